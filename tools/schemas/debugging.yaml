# hlo bisect, reduce, extract and fuzz.

outcome:
  _about: How a run ended.
  kind: xlatools.harness.trial.Kind -- An error is XLA's refusal, and a hang exceeds --timeout. A case
    is invalid if the device to compare with cannot run it.
  message: string | null -- What XLA said, if there is no result.
  comparison: comparison | null -- Null if there is no result.
  replica?: integer -- With several devices, the one that fares worst.

partitioning:
  only_when_partitioned: boolean | null -- Whether a sharded module is right on one device without
    its shardings. Null for other modules, and if that cannot be judged.

bisection:
  _about: The search for an instruction and a pass.
  instruction: string | null -- The name of the instruction that is blamed.
  place: place | null -- That instruction's.
  verdict: enum(agrees, rounding, inconclusive, mismatch, crash) -- With crash, XLA crashed, exceeded
    --timeout or refused the module; failure.kind says which.
  device: string
  against: string -- What is taken to be right.
  inside: place[] -- The calls, branches and loops around the instruction, outermost first.
  confirmed: boolean -- Whether it fails alone.
  region: string[] -- The names of the instructions that fail together.
  failure: outcome -- For the whole module.
  passes: string[] -- The passes whose removal cures it.
  workarounds: string[] -- An XLA_FLAGS line for each of those. The partitioner has no such line.
  passes_tried: string[] | null -- Null if there was no search.
  compiles: integer -- How many modules it tried before the passes.
  _with: partitioning
  audit?: audit -- If an audit ran.

release_search:
  _about: With --jax, the search for the release in which the answer changed.
  changed_in: string | null -- The first release with the other answer.
  unchanged_until: string -- The last release with the first answer.
  verdict: enum(fixed, broken, changed, unchanged, inconclusive) -- With --jax.
  against: string
  releases: string[] -- All in the range.
  tried: release_answer[] -- The oldest first.
  comparison: comparison | null -- Of the two neighbours, or of the ends. Null if one gave no result.

release_answer:
  jax: string -- The release.
  kind: enum(agrees, mismatch, inconclusive, crash, hang, error) -- How it compares with --against.
    Rounding agrees.
  message: string | null -- Why there is no result.

reduction:
  _about: The small module that still fails.
  instructions_before: integer -- In all computations.
  instructions_after: integer -- In all computations.
  trials: integer -- How many candidates were tried.
  failure: outcome | command_failure -- Of the small module.
  devices: integer -- How many the small module takes.
  _with: partitioning
  ending: xlatools.jobs.debug.reduce.job.Ending -- Why the search stopped.
  output: string -- The file with the small module.
  arguments: string | null -- The file with its arguments, if it has any.
  expected: string | null -- The file with its expected outputs, if only those tell that it fails.
  report: string | null -- The file that --report named.

command_failure:
  _about: With --command, which alone judges the module.
  kind: enum(command)

extraction:
  _about: One instruction and its operands, as a module. A part of a manual region becomes a
    partitioned module, and its saved arguments are the shards.
  instruction: string
  computation: string -- The one that it came from.
  instructions: integer -- The number in the new module.
  parameters: string[] -- The names of the new module's parameters.
  device?: string -- With --save-args, the device whose values were saved.
  text?: string -- Without --output, the module.
  _with: written?

campaign:
  _about: What the fuzzer tried and found.
  modules_tried: integer -- The modules that ran on the device.
  inconclusive: integer -- How many of them could not be judged.
  skipped: integer -- Modules that were likely to crash or hang again, or that the reference could not run.
  declined: declined_modules[]
  unreduced: integer -- Failures that looked like a finding, and were left.
  seed: integer
  seconds: number
  interrupted: boolean
  findings: finding[]
  unrepeated: finding[] -- Failures that never showed again. Their `repeats` is never.

declined_modules:
  message: string -- What the device said when it declined them.
  count: integer

finding:
  file: string -- The reduced module.
  arguments: string | null -- The file with its arguments. Null if it has none.
  report: string -- The file with its bug report.
  kind: enum(mismatch, error, crash, hang)
  passes: string[] -- It is right without any one of these.
  count: integer -- The number of failures that were traced to it.
  known: string | null -- The known fault or rewrite that it is a case of.
  repeats: xlatools.jobs.fuzz.causes.Repeats -- Whether it fails when it is run again.
  opcodes: string[] -- The opcodes that the failure needs.
  instructions: integer -- The number in the reduced module.
  message: string | null -- What XLA said, if there is no result.
  comparison: comparison | null -- For a mismatch.
  module_number: integer -- Of the generated module that it was reduced from.
