# bench. A key that ends in _s is in seconds.

benchmark:
  _about: The timings. `--save FILE.json` writes these keys and `warnings`, without `ok`.
  format: enum(xlatools-bench)
  version: 1 -- Of the format. Keys may be added without a new version.
  device: string | null -- Null if the cases ran on several.
  environment: environment -- What all cases share. What differs is only in each result's own.
  results: timing[] -- In the order given.
  profile_changes?: profile_change[] -- With a profile of several cases, the largest change first.
    Lines are paired by their file's name, so two checkouts line up.
  comparisons?: case_verdict[] -- With --against or --expect.

not_timed:
  _about: A result is wrong, so nothing was timed.
  results: timing[] -- Empty if a result is wrong.
  comparisons: case_verdict[]

case_verdict:
  name: string -- The case.
  _with: verdict

environment:
  _about: The facts about a machine and its software that can change a timing.
  date?: string -- In ISO 8601, in UTC.
  system?: string -- The operating system, its release and the architecture.
  cpu?: string -- The processor.
  cores?: integer -- How many the process may use.
  device?: string
  kind?: string -- The kind of device.
  devices?: integer -- How many took part in a collective.
  processes?: integer -- How many the cluster has; otherwise 1.
  xla_flags?: string -- XLA_FLAGS.
  xlatools?: string -- Its version.
  python?: string -- Its version.
  jax?: string -- Its version.
  jaxlib?: string -- Its version.
  numpy?: string -- Its version, on the reference.
  runtime?: string -- The version of the device's runtime.

ran_on:
  device: string | null
  jax: string | null -- Its version. Null if jax had no part in it.
  jaxlib: string | null -- Its version.

ratio:
  ratio: number
  ratio_low: number | null -- The low end of the ratio's confidence interval. Null if the runs are too
    few to show any noise.
  ratio_high: number | null -- The high end. If the interval holds 1, the order is not established.

timing:
  _about: One case. Times are in seconds.
  name: string -- What `bench compare` pairs by.
  description: string -- The module's signature.
  parameters: string{} -- The sweep's values.
  _with: ran_on, ratio?
  environment: environment
  xla: string[] -- The compile options.
  portable: boolean -- Whether `lost` has anything.
  lost: string[] -- What XLA did not get of the module, in words. With any, the figures are another program's.
  median_s: number -- Of one run, from starting it until its results are ready. Arguments are already
    on the device; donated ones get their first values again, outside the clock.
  low_s: number | null -- The low end of a 95% confidence interval for the median. Null for a single run.
  high_s: number | null -- The high end of that interval.
  min_s: number
  runs: integer
  outliers: integer -- Runs that are over 10% and five robust standard deviations from the median of
    their launch.
  compile_s: number | null -- From the module's code to a loaded executable, in a compiler that has
    already started.
  transfer_s: number | null -- Putting the arguments on the device. A CPU may use them where they lie.
  first_run_s: number | null -- The first run in a process. It is not among the samples.
  overhead_s: number | null -- The median of a module that does next to nothing. It is not subtracted.
  contention: number | null -- The time that threads wanted a core, divided by the time that they had
    one; near 1 on an idle machine. Null without Linux's scheduler statistics.
  flops: integer | null -- As `hlo stats` counts them, for all devices together, in the module as
    written, before XLA fuses or removes anything.
  flops_per_s: number | null -- flops over the median.
  bytes_accessed: integer | null -- Counted in the same way as flops.
  bytes_per_s: number | null -- bytes_accessed over the median.
  cost_is_lower_bound: boolean -- Whether those counts are incomplete, as for a loop with no known trip count.
  peak_bytes: integer | null -- Arguments, results and temporaries on one device, as the compiler planned them.
  samples_s: number[] -- Every run, in order.
  runs_per_launch: integer[] -- The counts that cut samples_s into launches.
  rank?: integer -- Among cases that are alternatives, with 1 for the fastest.
  ratio?: number -- Its median over the fastest one's. The interval is of 95%.
  message_bytes?: integer -- The size of a collective, as nccl-tests defines it.
  algorithm_bytes_per_s?: number -- message_bytes over the median.
  bus_bytes_per_s?: number -- That times a factor for n devices, which is 2(n-1)/n for all-reduce, 1
    for collective-permute, and (n-1)/n for the others.
  profile?: hotspot[] -- With --profile or --by.
  profile_totals?: profile_total[] -- With --by, or a profile of several cases.

hotspot:
  _about: One compiled instruction. A fusion is one. A loop or a call is left out if its contents are listed.
  name: string
  opcode: string -- Time under a name that the module lacks has the opcode "(unplaced)".
  calls: number -- In one run on one device.
  time_s: number -- Of all those calls.
  share: number -- Of all instructions' time, from 0 to 1.
  instruction: string | null -- The instruction of the user's module that it came from; for a fusion,
    the one that XLA names it after. Null for what the compiler added, and for a name that several
    computations use.
  _with: origin
  source: string | null -- The line of the program that made that instruction, or else its line in the HLO file.

profile_total:
  _about: The compiled instructions of one source line, or of one layer and pass; only the latter have
    `scope` and `pass`. A fusion that spans two layers counts under one.
  name: string
  instructions: integer
  time_s: number -- In one run on one device.
  share: number -- Of all instructions' time, from 0 to 1.
  _with: scope?

profile_change:
  _about: One source line, or one layer and pass, in the profiles of all cases.
  name: string
  times_s: profiled_time[] -- In the order of `results`.
  change_s: number -- From the first case to the one that is furthest from it.

profiled_time: number | null -- Seconds. Null for a case that has no profile.

benchmark_comparison:
  _about: Two saved benchmarks, compared.
  max_slowdown: number -- The bound, as a fraction, so 0.1 is 10%.
  results: timing_pair[]
  removed: string[] -- The cases that only the old file has.
  added: string[] -- The cases that only the new file has.

timing_pair:
  _about: One case in both files. A key that starts with old_ is the old file's.
  name: string
  verdict: xlatools.jobs.bench.compare.Verdict -- A regression is past the bound and outside the noise,
    and inconclusive is past the bound but within the noise. Slower and faster are outside the noise,
    but not past the bound.
  median_s: number
  old_median_s: number
  _with: ratio, ran_on
  ratio: number -- The new median over the old.
  description: string -- The module's signature.
  old_description: string
  old_device: string | null
  old_jax: string | null
  old_jaxlib: string | null
