# What einsum, gather and scatter say when they run nothing.

einsum_plan:
  _about: With --explain.
  normalized: string -- The spec with its output, and with spaces only around words.
  shape: string -- Of the result.
  flops: integer -- The cost of the steps. As in XLA, each product in a dot counts 2.
  left_to_right_flops: integer -- The cost of pairing the operands as they are written.
  path: integer[][] -- The order of the products, as NumPy writes it and --path takes it.
  naive_flops: integer -- The cost of one nest of loops, which is the product of all sizes times the
    number of operands. For one operand it is flops.
  largest_intermediate: intermediate
  labels: einsum_label[]
  steps: einsum_step[]

intermediate:
  _about: The largest array that a step makes, the result included.
  shape: string
  elements: integer
  bytes: integer

einsum_label:
  name: string -- A letter or a word. The dimensions of the ellipsis are numbered from 0.
  size: integer
  role: xlatools.programs.einsum_plan.Role -- A batch label is in several operands and the output, a
    contracted one in several operands, a free one in one operand and the output, a summed one in one
    operand, and a new one in the output alone.
  operands: integer[] -- The operands that have it, counted from 0.
  stretched: integer[] -- The operands in which it has size 1, and is broadcast.
  diagonal: integer[] -- The operands that repeat it.
  writes_diagonal: boolean -- Whether the output repeats it.

einsum_step:
  kind: xlatools.programs.einsum_plan.Kind -- split and merge reshape groups, squeeze drops dimensions
    that broadcast, and sum sums labels that nothing else has. arrange transposes to the output, adds
    new labels and writes diagonals. convert widens for --accumulate. zeros stands for all when a size is 0.
  name: string -- Of its result.
  inputs: string[] -- The names of operands, and of earlier steps.
  equation: string
  shape: string -- Of its result.
  flops: integer
  lhs_batch_dims?: integer[] -- For a dot.
  rhs_batch_dims?: integer[] -- For a dot.
  lhs_contracting_dims?: integer[] -- For a dot.
  rhs_contracting_dims?: integer[] -- For a dot.

indexing_check:
  _about: With --check, if no rule is broken.
  shape: string -- Of the result.

indexing_explanation:
  _about: With --explain.
  shape: string
  summary: string -- What it does, in words.
  attributes: string{} -- The dimension numbers, as HLO text.
  numpy: string | null -- The same in NumPy, if that can be written.
  jax: string | null -- The same as one call of jax.lax, if that can be written.
  starts: string | null -- The op's start indices in NumPy, from the arrays that a pattern names. The
    other keys then call them starts. Null if they are the INDICES, which are called i.
  remarks: string[]
  library: string -- Whose meaning the indices have, such as XLA, NumPy, JAX or PyTorch.
  around: string[] -- The steps before and after the op that give them that meaning.
  dimensions: indexed_dimension[] -- Of a gather's result, or of a scatter's updates.
  trace: traced_element[]
  out_of_range: integer | null -- How many windows leave the operand. Null if the indices have no values.
  out_of_range_examples: stray_index[]

indexed_dimension:
  size: integer
  source: enum(indices, operand) -- The array whose dimension it follows.
  axis: integer -- Which dimension of that array.
  text: string

traced_element:
  _about: One element of a gather's result or a scatter's updates, and its place in the operand.
  index: integer[]
  operand_index: integer[] | null -- Null if it is unknown, dropped, filled or refused.
  text: string

stray_index:
  _about: A start index whose window leaves the operand.
  batch: integer[] -- Its place among the indices.
  start: integer[]
  clamped: integer[] | null -- Where it is moved to. Null if it is dropped, filled or refused.
