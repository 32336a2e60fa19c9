# Running a module, and judging its result.

run:
  _about: After a run.
  device: string -- The device that really ran it.
  outputs: output[] -- The arrays in the result, in order. With several devices, the first one's.
  comparison: verdict | null -- The first of the comparisons that failed, else the first inconclusive
    one, else the first. Null if there are none.
  comparisons: verdict[] -- One for each of --against, --expect and a recorded result, and for each
    device that has arrays of its own.
  ranking?: error_ranking -- With --against f64.

emitted:
  _about: With --emit, which runs nothing.
  text: string -- With --emit, the module.

output:
  _with: array
  path?: string -- Its pytree path, if the module records one, as only StableHLO and captures do.

comparison:
  _about: How two results compare, array by array.
  ok: boolean -- Whether something was judged, and nothing is wrong or unexplained.
  status: xlatools.values.compare.Status -- The gravest of its outputs', or inconclusive if nothing
    was judged.
  conclusive: boolean -- Whether it found a mismatch, or else could judge every output.
  elements: integer
  judged: integer -- The elements at which a wrong value would have shown.
  mismatches: integer -- The elements that are wrong.
  outputs: output_comparison[]

verdict:
  _about: How one device's outputs compare with another source.
  against: string -- What they were compared with, such as a device, `expected` or `recorded`.
  replica?: integer -- Which device, where devices have arrays of their own.
  _with: comparison

output_comparison:
  _about: How one array compares. An error is "inf" where no tolerance could bridge it.
  status: xlatools.values.compare.Status -- With match, every judged element is legal and within the
    tolerances. With rounding, some are beyond those, but legal. It is inconclusive if most could not
    be judged or a difference was not explained, and not comparable if it depends on rng. With a
    mismatch, no legal evaluation of the module gives this value.
  reason: string | null -- Why elements were not judged, or what is known of a mismatch.
  path?: string -- Its pytree path, if the module records one.
  shape: string | null -- Null if only the other side has this output.
  expected_shape: string | null -- Null if the other side lacks this output.
  elements: integer
  judged: integer -- The elements at which a wrong value would have shown.
  mismatches: integer -- The elements that are wrong.
  worst: wrong_element[] -- Up to five.
  max_abs_error: figure
  max_rel_error: figure
  max_ulp_error: figure -- In units in the last place.
  atol: figure -- The given one, or the fixed one of its type.
  rtol: figure -- The given one, or the fixed one of its type.
  passing_atol: figure -- The least atol that would pass, with rtol as it is.
  passing_rtol: figure -- The least rtol that would pass, with atol as it is.

wrong_element:
  index: integer[]
  got: value
  expected: value
  allowed?: figure -- The error that rounding explains there, if it explains any.

error_ranking:
  _about: What adds the most rounding error, against f64.
  error: figure -- The relative error of the device's outputs.
  explained: figure -- The error of the reference's outputs, when it rounds everything.
  complete: boolean -- Whether the search ended in time.
  instructions: instruction_error[]
  scopes: layer_error[]

instruction_error:
  _with: place
  error: figure -- The outputs' error, if nothing else is rounded.

layer:
  _with: scope
  scope: string | null -- The named scopes; in a module without any, a source line.
  iteration: integer | null -- The trip of the loop that it is in, from 0.

layer_error:
  _with: layer
  error: figure -- The outputs' error, if nothing else is rounded.

audit:
  _about: A check of each of the device's inner values against the values before it.
  instructions: integer -- The instructions that compute or move something.
  checked: integer -- How many of them were checked.
  skipped_trips: 0 -- Always 0.
  faults: audit_fault[]

audit_fault:
  _about: A value that does not follow from those that the device gave before it.
  _with: place
  region: string[] -- The instructions that lead to it from the values that were checked before.
  comparison: output_comparison

# hlo run

module_runs:
  _about: With one module, its keys are at the top level too. If that was run for several recorded
    calls, `outputs` and `replicas` there are the first call's, and the other keys are those of the
    first that failed, if one did.
  modules: module_run[] -- One for each module, and for each recorded call. A script that takes any
    number of modules should read this, since with several their keys are not at the top level.
  _with: module_run?

module_run:
  file: string
  execution?: integer -- For a call that a folder recorded, its number, from 0 for each compile.
  ok: boolean
  errors: diagnostic[]
  _kinds: run, not_run, emitted
  replica_count?: integer -- With several devices.
  num_partitions?: integer -- With several devices.
  replicas?: output[][] -- Each device's outputs, if devices have arrays of their own.
  audit?: audit -- With --audit.
  runs?: integer -- With a --runs above 1, the number that were made.
  seed?: integer -- With a --runs above 1, the seed of the run that is shown.
  printed?: printed_value[] -- With --print. Where devices have values of their own, one for each.
  nan?: birth | null -- With --find-nan, the first NaN or infinity in the module. With --finite, the
    same as nan_in_output.
  nan_in_output?: birth | null -- With --find-nan or --finite, the origin of what reaches the outputs.
  not_finite?: counted_bad_output[] -- With --find-nan or --finite, each output that is not finite.

not_run:
  _about: The module could not be run.
  outputs: output[] -- Empty if it could not be run.
  comparison: verdict | null

printed_value:
  _with: place
  device: string -- The device that computed it.
  replica?: integer -- Which device, where devices have values of their own.
  values: array[] -- The arrays in the instruction's value.

birth:
  _about: An instruction whose result has a NaN or an infinity that its operands did not have.
  _with: place
  kind: enum(nan, inf)
  index: integer[] -- Of one such element.
  count: integer -- How many elements are so.
  operands: birth_operand[]
  device: string -- The device that computed it.
  replica?: integer -- Which device, if there are several.
  becomes_nan?: birth -- For an infinity, where a NaN is made from it on its way to the outputs.

birth_operand:
  name: string
  _with: array
  value?: value -- Absent above 1,024 elements.
  element: value | null -- The one that the bad element was made from, if the instruction works
    element by element.

bad_output:
  output: integer -- Its number.
  name: string | null -- Its pytree path, if that is known.
  kind: enum(nan, inf)

counted_bad_output:
  _with: bad_output
  count: integer -- How many elements are so.

# capture

captured:
  _about: After the script has run. With --json its standard output goes to standard error.
  captures: saved_call[]
  script_status: integer -- The script's exit status. Negative for a signal.
  nan?: suspect_call | null -- With --find-nan. Null if no NaN or infinity was found that counts.

saved_call:
  module: string
  call: integer | null -- The number of the call, from 0. Null for a module that XLA dumped.
  file: string
  bytes: integer -- The size of what was saved.

suspect_call:
  _about: The first call whose outputs are not finite, and the instruction that made them so. If none
    was found, `instruction` is null, `source` and `stack` are the call's, and the instruction's other
    keys are absent.
  module: string
  call: integer -- The number of the call, from 0.
  call_stack: string[] -- Where the script made the call, the innermost frame first.
  file: string | null -- The capture, if it was saved.
  outputs: bad_output[] -- The outputs that are not finite.
  _with: birth?
  instruction: string | null -- Its name. Null if none was found.
  source: string | null -- The file:line of the instruction, or else of the call.
  stack: string[] -- All its frames, the innermost first.

# hlo compare

compared_modules:
  _about: Two programs, compared.
  a: compared_side
  b: compared_side
  comparison: verdict -- A is `got`, and B is `expected`.
  metrics: metric[]
  batch: integer[] | null -- A's batch size and B's, if they differ.
  arguments: unlike_argument[] -- The recorded arguments that differ.
  paired: integer -- The number of pairs of inner values.
  first_divergence: divergence | null -- Null if none was found.
  scopes: layer_growth[]

compared_side:
  file: string
  device: string
  values: integer -- The number of its inner values that could be paired.

metric:
  _about: The figures for one output. Each is null if it was not measured.
  output: integer -- Its number.
  path: string | null -- Its pytree path.
  relative_error: figure | null -- |A - B| / |A|, without the huge negative values of masks and what
    is not finite on both sides. For integers, the share of elements that differ.
  cosine: figure | null -- Of the angle between the two, for floats.
  kl: figure | null -- KL(A||B) of their softmaxes along the last axis, in nats, as a mean over rows.
  top1: figure | null -- The share of rows whose largest element is at the same place.

unlike_argument:
  name: string
  a: string | null -- Its shape in A. Null if A does not take it.
  b: string | null -- Its shape in B. Null if B does not take it.
  error: figure | null -- The relative error between the two, if they can be compared.

divergence:
  _about: Where the two programs first part.
  a: place
  b: place
  _with: scope
  iteration: integer | null -- The trip of the loop that it is in, from 0.
  only_in: enum(a, b) | null -- The side whose instruction changes a value that the other uses as it is.
  in_bits: boolean -- True if this is the first pair that differs at all, which may be by rounding.
  suspects: string[] -- If one side is a Pallas kernel, the lines of it that are not cleared.
  error: figure -- The relative error there.

layer_growth:
  _with: layer
  error_in: figure -- The largest relative error among the float values that enter it.
  error_out: figure -- The largest among those that leave it.
  paired: integer -- The number of its pairs of values.

# test

test_results:
  _about: The results of the cases. A file that cannot be read is one failed case, and its faults are
    in the top-level `errors` too.
  device: string
  passed: integer
  failed: integer
  skipped: integer
  cases: test_case[]

test_case:
  name: string
  file: string
  line: integer | null -- Null if it is not known.
  status: enum(passed, failed, skipped)
  message: string | null -- Why it failed, or was skipped.
  errors: diagnostic[] -- The errors that stopped it.
  seconds: number
