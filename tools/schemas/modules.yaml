# Reading modules: hlo check, convert, ls, stats, compile, diff and graph.

checked_modules:
  _about: The findings of all modules are in the top-level `errors` and `warnings` too, which are
    present even if they are empty.
  modules: checked_module[] -- One for each file, or for each module of a file that holds several.
  errors: diagnostic[]
  warnings: diagnostic[]

checked_module:
  file: string
  number?: integer -- Counted from 1, in a file that holds several modules.
  name?: string -- In a file that holds several modules.
  ok: boolean
  instructions: integer
  errors: diagnostic[]
  warnings: diagnostic[]

converted:
  _about: Without --output.
  text: string -- The converted module.

graph:
  _about: A drawing of a module.
  nodes: integer -- The instructions that were drawn.
  total_nodes: integer -- How many there would be without --max-nodes.
  cut: boolean -- Whether some were left out.
  text?: string -- Without --output, the graph in DOT.
  _with: written?

# hlo ls

listing:
  _about: The modules in files and folders.
  modules: listed_module[]

module_sizes:
  instructions: integer | null -- Null if no call was saved.
  argument_bytes: integer
  output_bytes: integer
  stages: enum(before_optimizations, after_optimizations)[] -- The stages that have files.
  executions: integer -- The number of runs whose arguments were recorded.

compile_event:
  compile_s: number | null -- For captures, the seconds that the compile took.
  source: string | null -- For captures, the file:line of the call that compiled it.

listed_module:
  _about: A function, if a capture tells functions apart, or else all the modules of a name. Its sizes
    are those of its largest compile.
  name: string
  defined: string | null -- For captures, the function's file:line.
  transforms: string[] -- For captures, what was applied to it, such as vmap.
  compiles: integer
  compile_s: number | null -- For captures, the seconds of all its compiles.
  source: string | null -- For captures, the call site of its first compile.
  _with: module_sizes
  versions: module_version[] -- Each compile that has a file.
  changes: recompile[]

module_version:
  signature: string
  files: string[]
  _with: module_sizes, compile_event

recompile:
  _about: How a compile differs from the one before, or from the one most like it if a capture says which.
  old: string -- The signature before.
  new: string -- The signature after.
  cause: enum(signature, body, none, unknown) -- What differs. It is unknown if the bodies could not
    be compared.
  differences: changed_part[] -- The arguments and results that differ.
  _with: compile_event
  why: string[] -- For captures, the reasons as sentences.
  reasons: recompile_reason[] -- For captures, what differs among the things that jax's caches look at.

changed_part:
  name: string
  old: string | null -- Null if the earlier compile lacks it.
  new: string | null -- Null if the later compile lacks it.

recompile_reason:
  kind: string -- Such as type, static, structure, sharding, donation, setting or function.
  _with: changed_part

# hlo stats

totals:
  instructions: integer
  flops: integer
  bytes_accessed: integer -- What the instructions read and write.
  peak_bytes: integer -- The most memory that is alive at once.

stats:
  _about: The costs of a module, worked out without compiling it.
  module: string -- Its name.
  signature: string
  parameters: parameter[]
  result: string -- Its shape.
  result_paths: path[] -- The pytree path of each output. Only StableHLO and captures record them.
  _with: totals, collectives
  computations: integer
  opcodes: integer{} -- Each opcode and its count.
  lower_bound: boolean -- Whether the totals are only at least so much.
  lower_bound_reasons: string[]
  scheduled: boolean -- Whether the module has the compiler's own order of instructions.
  peak_at: string -- The instruction at which memory peaks.
  peak_buffers: buffer[] -- The buffers alive at the peak, the largest first; all, unless --top is given.
  advice: advice[]
  padding_bytes: integer
  padding: padded_buffers[] -- All, unless --top is given.
  custom_calls: integer{} -- Each target and its count.
  by: enum(opcode, instruction, source, scope) -- What the rows of `ranking` are.
  ranking: cost_row[] -- All, unless --top is given.
  compiled?: compile_summary -- If a gate compiled the module.

path: string | null -- A pytree path. Null if it is not known.

parameter:
  name: string
  path: string | null -- Its pytree path, such as params['dense']['kernel'].
  shape: string
  bytes: integer -- With padding.

buffer:
  name: string -- The instruction that makes it.
  shape: string
  bytes: integer -- With padding.
  kind: enum(argument, constant, output, temporary)
  path: string | null -- The pytree path of an argument.
  _with: origin

advice:
  _about: What would lower the peak.
  kind: enum(donate, checkpoint, policy, padding)
  bytes: integer -- About the most that it can save.
  text: string

padded_buffers:
  _about: The buffers of one shape.
  shape: string
  buffers: integer -- How many.
  bytes: integer
  padding_bytes: integer

cost_row:
  _about: The instructions that share an opcode, a source line or a scope; or one instruction. Only
    rows by scope have `scope` and `pass`.
  name: string
  _with: totals, scope?
  peak_bytes: integer -- Of the buffers that they make, those alive at the module's peak.

collectives:
  collective_bytes: integer -- The sum of the collectives' bytes.
  collective_totals: collective_totals
  collectives: collective[]

collective_totals:
  _about: Each key maps names to the collectives' bytes under them, the largest first. What has no
    such name is left out.
  axes: integer{} -- A name is the mesh axes, joined by commas.
  pass: integer{}
  scope: integer{}
  source: integer{}
  constraint: integer{}

collective_part:
  bytes: integer -- Of its operands on one device, over all its runs.
  _with: origin
  reshard: reshard | null -- The change of sharding that it makes, if that is known.
  constraint: string | null -- The file:line of the sharding constraint that it reshards to or from.

collective:
  _about: The keys from `source` to `constraint` are those of its largest part.
  name: string
  opcode: string
  shape: string
  groups: string | null -- Its replica_groups or source_target_pairs, as the module writes them.
  runs: integer -- How often it runs.
  result_bytes: integer -- Of its result on one device, over all its runs.
  axes: string[] -- The mesh axes along which its devices differ. Empty if their names are not known.
  _with: collective_part
  parts: collective_part[] -- One for each collective that XLA combined into this one.

reshard:
  array: string -- A parameter's path, or else the shape of the whole array.
  from: string | null -- A PartitionSpec. Null for partial sums.
  to: string | null -- A PartitionSpec. Null if it is not known.

# hlo compile

compile_summary:
  target: string -- What it was compiled for.
  kind: string -- The kind of device.
  devices: integer
  compile_s: number -- Seconds.
  instructions: instruction_counts
  memory: memory
  lost: string[] -- What the compiler did not get of the module, in words. With any, the figures are
    another program's.

instruction_counts:
  before: integer
  after: integer | null -- Null if the compiler gave no module.

memory:
  _about: The compiler's figures for one device.
  argument_bytes: integer
  output_bytes: integer
  temp_bytes: integer
  alias_bytes: integer -- What the outputs share with donated arguments.
  code_bytes: integer
  host_bytes: integer -- What the program keeps in the host's memory. The other figures leave it out.
  total_bytes: integer -- Arguments, outputs and temporaries, less alias_bytes.
  capacity_bytes: integer -- The memory of one device.
  fits: boolean

compilation:
  _about: A compiled module. XLA's own warnings are in `warnings`.
  _with: compile_summary, collectives
  fits: boolean -- Whether it fits in the memory of one device.
  largest_buffers: buffer[] -- The largest buffers alive at the peak.
  advice: advice[]
  output: string | null -- The saved file.
  text?: string | null -- Without --output, the optimised module, or null if the compiler gave up.
  profile?: compile_phase[] -- With --profile, the longest first.
  profile_causes?: slow_compile_cause[] -- With --profile.
  passes?: pass[] -- With --passes or --passes-dir.
  passes_folder?: string | null -- The folder with the passes' files.
  comparison?: verdict -- With --against.
  first_wrong_pass?: pass | null -- With --against.
  ranking?: error_ranking -- With --against f64.

compile_phase:
  name: string -- A pass, code generation, or the rest.
  time_s: number

slow_compile_cause:
  kind: enum(constant, loop)
  source: string | null -- Its file:line in the user's program.
  text: string

pass:
  _about: The module as one pass left it.
  name: string
  pipeline: string
  instructions: integer
  file: string

targets:
  _about: With --list-targets.
  targets: target[]

target:
  name: string -- What --target takes.
  platform: string
  kind: string
  memory_bytes: integer | null -- Of one device, roughly. Null for this machine's CPU.
  extra: string | null -- The extra of xlatools that installs its compiler.
  available: boolean -- Whether that compiler is installed.

# hlo diff

diff:
  _about: How two modules differ.
  added: diffed_instruction[]
  removed: diffed_instruction[]
  changed: changed_instruction[]
  totals: diff_totals | null -- Null if nothing differs.

diffed_instruction:
  name: string
  computation: string
  opcode: string
  shape: string
  text: string -- The instruction as HLO.
  line: integer | null -- In the module's file.
  _with: origin

changed_instruction:
  _about: Two instructions that correspond. A change of the module's header has only `fields`, and the
    rest is null.
  name: string | null -- Its name before.
  before: diffed_instruction | null
  after: diffed_instruction | null
  fields: changed_field[]

changed_field:
  field: string
  before: string | null -- Null if that side lacks it.
  after: string | null -- Null if that side lacks it.

diff_totals:
  before: totals
  after: totals
  lower_bound: boolean -- Whether the totals are only at least so much.
