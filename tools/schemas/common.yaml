# What every command prints, and the records that many share.

answer:
  ok: boolean -- Whether the exit status is 0. A command that stops on an error may lack all the keys
    of its result, so test this first.
  errors?: diagnostic[] -- Usually absent if there are none.
  warnings?: diagnostic[] -- Usually absent if there are none.
  notes?: string[] -- The notes that went to standard error. Absent if there are none.

stopped:
  _about: The command stopped on an error.
  ok: false
  errors: diagnostic[]

help:
  _about: With --help.
  text: string -- With --help, the help.

diagnostic:
  _about: An error or a warning.
  rule: string -- A stable name for the fault, such as gather.C21 or usage.
  message: string
  file: string | null -- Null if the fault is in no file.
  line: integer | null -- Counted from 1, in the file as it was given or else in the argument at fault.
  column: integer | null -- Counted from 1.
  hint: string | null -- What would work. It advises only options that the command has.
  source?: string -- The file:line of the user's program that it is about, if that is known.

array:
  shape: string -- Such as s32[2,3].
  value?: value -- Absent with --output.
  digits?: digits -- Present if an integer is beyond 2^53, since jq 1.6 and JavaScript round such
    numbers. xlatools restores the integers from it when it reads the array back.

value: number | boolean | enum(nan, inf, -inf) | value[] -- A scalar, or nested lists. NaN and the
  infinities are strings, a complex number is [re, im], and integers are written in full.

digits: string | digits[] -- The lists of an array's value, with each integer as a string.

figure: number | enum(nan, inf, -inf) -- A number. NaN and the infinities are strings.

scope:
  scope: string | null -- The named scopes, without jit, jvp, transpose, loops and checkpoints, as in
    encoder/block_0.
  pass: enum(forward, backward) | null -- Null for what is not differentiated.

origin:
  source: string | null -- The innermost stack frame outside site-packages, dist-packages and Python's
    library, as file:line. In a called function that may be a frame of the call. If every frame is in
    a package, it is the innermost.
  stack: string[] -- All frames, the innermost first. A function with several callers has the frames
    that they share, unless a run shows which call it was.
  _with: scope

place:
  _about: Where an instruction is. What is not known is null.
  instruction: string -- Its name.
  opcode: string
  computation: string
  line: integer | null -- In the module's file.
  _with: origin
  op_name: string | null -- From its metadata, with the names of the enclosing calls before it.
  iteration: integer | null -- Which of its runs is meant, from 0, if it runs more than once.

written:
  _about: With --output.
  output: string -- The path that was written.

script:
  _about: The script for a shell.
  text: string -- The completion script.

schema:
  _about: With --schema.
  text: string -- With --schema, the schema.

version:
  _about: The answer to `xlatools --version`.
  version: string -- The version of xlatools.
