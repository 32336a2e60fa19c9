# shape and float.

shape:
  _about: In sizes, `<=N` counts as N. With a `?` they are all null.
  text: string -- As XLA prints it.
  text_with_layout: string
  kind: enum(array, tuple, buffer, token, opaque, program)
  static: boolean -- Whether no dimension is dynamic.
  elements: integer | null -- Without padding.
  bytes: integer | null -- Without padding.
  padded_bytes: integer | null -- With the padding of tiles and L(n).
  wasted_bytes: integer | null -- padded_bytes less bytes.
  _kinds: array_shape, tuple_shape, program_shape

array_shape:
  _about: An array.
  type: string -- The element type of an array.
  dimensions: dimension[]
  dynamic: boolean[] -- For each dimension.
  minor_to_major: integer[]
  padding: padding[] | null -- The causes of padding, the worst first. Null if they are not known.
  least_padded: least_padded | null -- The array in its best order. Null if that is not known.

dimension: integer | null -- A size, or a bound. Null for a `?`.

tuple_shape:
  _about: A tuple, a buffer, a token or an opaque value.
  children: shape[] -- The elements of a tuple or a buffer.

program_shape:
  _about: A program.
  parameters: parameter_shape[] -- Of a program.
  result: shape -- Of a program.

parameter_shape:
  name: string | null
  _with: shape

padding:
  cause: enum(dimension, rank, tail) -- With rank, the tile has more dimensions than the array. With
    tail, the cause is L(n).
  dimensions: integer[] -- The padded dimension, or those that a `*` folds into one.
  size: integer -- In elements, before padding.
  padded: integer -- In elements, after padding.

least_padded:
  text_with_layout: string
  minor_to_major: integer[]
  padded_bytes: integer

decoded_shapes:
  _about: The shapes in the messages.
  shapes: shape[]

shown_shapes:
  _about: The shapes that were given.
  shapes: shown_shape[]
  target?: string -- With --target, the compiler that chose the layouts.

shown_shape:
  name?: string -- If the input names it.
  _with: shape
  shard?: shape -- With a sharding, what one device holds.
  sharding?: sharding -- Of a sharded array.
  shardings?: sharding[] -- Of a sharded tuple, one for each leaf.

sharding:
  _about: A spelling is null where it cannot express the sharding. JAX has no sub-axes, and only HLO
    has manual subgroups.
  hlo: string | null
  shardy: string | null
  partition_spec: string | null
  mesh: mesh | null -- Null if no mesh is known.
  tiles: integer[] -- The number of parts along each dimension.
  copies: integer | null -- The number of devices that hold equal data. Null for {replicated} without a mesh.
  devices: device_shard[] | null -- Null for {replicated} without a mesh.

mesh:
  axes: integer{} -- The size of each axis, by its name.
  device_ids: integer[]

device_shard:
  device: integer
  start: integer[] -- In each dimension.
  stop: integer[] -- In each dimension, one past the last index.
  bytes: integer -- What it holds of the array.
  padding_bytes: integer

encoded_shape:
  _about: A shape as a protobuf message.
  message: enum(ShapeProto, ProgramShapeProto)
  hex: string -- The bytes that XLA writes.
  text?: string -- With --text, protobuf's text format.

shape_equality:
  _about: Two shapes, compared.
  equal: boolean
  differences: shape_difference[]

shape_difference:
  where: string -- The parameter, the tuple element and the dimension. Empty for the whole shape.
  aspect: enum(structure, rank, type, precision, dimensions, dynamic, names, order, tiles,
    tail-alignment, index-type, pointer-type, element-size, memory-space, splits) -- Apart from the
    first two, a word that --ignore takes.
  a: string -- What the first shape has there.
  b: string -- What the second shape has there.

offset:
  _about: Where an element lies in memory.
  offset: integer -- In elements, padding included, through all levels of tiles.
  index: integer[] | null -- Null for padding.
  byte_offset: integer
  bit_offset: integer -- Within that byte.
  padded_elements: integer -- The array's number of elements, with padding.

reshape:
  _about: What a reshape does.
  common_factors: integer[][] -- The pairs of positions in the two lists of dimensions at which the
    products of the dimensions before them are equal.
  is_bitcast: boolean | null -- Whether the result can be the operand's own memory. Null if there is
    neither a proof nor an element that moves, as for layouts with SC(...), and for some unusual tiles
    on arrays of over 131,072 elements.
  reason: string

scan:
  _about: The shapes in a log. The stated figures are the report's own, for one device and its last
    failure, and are null if it does not state them.
  shapes: scanned_shape[] -- The most wasteful first; all, unless --top is given.
  allocations: integer
  wasted_bytes: integer -- Of the allocations, or if there are none, of one array of each shape.
  total_bytes: integer -- Of the allocations.
  stated_total_bytes: integer | null
  stated_capacity_bytes: integer | null
  stated_argument_bytes: integer | null
  stated_output_bytes: integer | null
  stated_temporary_bytes: integer | null
  memory_space: string | null -- The memory that ran out, where a TPU names it, such as hbm, vmem or smem.
  arguments_fit: boolean | null -- Whether the stated arguments are within the stated capacity.
  sources: source_total[]

scanned_shape:
  _about: Its sizes are those of one array, and are the report's where it has them.
  _with: shape
  allocations: integer -- How many of the report's allocations are like it. 0 if it is only mentioned.
  total_wasted_bytes: integer -- Of all those, or else of one array.
  total_bytes: integer -- Of all those, or else of one array, with padding.
  sources: string[] -- The lines that made them, or "(arguments)".
  line: integer -- Where it first appears in the log.
  operator: string | null -- The op_name of the first allocation.
  likely_layout: string | null -- If the report shows no tiles, a TPU layout that has the reported size.
  shared_with: string[] -- Other arrays that use the same allocation at other times.

source_total:
  source: string | null -- The line that made the allocations.
  allocations: integer
  total_bytes: integer

floats:
  _about: With numbers.
  values: float[] -- One for each number and type.

float_bits:
  text: string -- XLA's text, which reads back as this value. An f32 has 6 digits, or 9 if it needs them.
  bits: string -- In hex, such as 0x3dcd.

float:
  _about: A number, rounded to a type. What is undefined, or too large for an f64, is null.
  input: string -- As given.
  type: string
  _with: float_bits
  exact: string -- Every digit of the value.
  class: xlatools.values.exact.Category
  sign: integer -- The field of the bits.
  exponent: integer -- The field of the bits, so it is biased.
  mantissa: integer -- The field of the bits.
  rounding: xlatools.values.exact.Rounding -- An underflow is to zero.
  error: number | null -- The value minus the input.
  relative_error: number | null -- That error divided by the input.
  ulp_error: number | null -- That error divided by ulp.
  ulp: number | null -- What the mantissa's last bit is worth.
  below: float_bits | null -- The next value down.
  above: float_bits | null -- The next value up.
  split?: float_split -- With --split.

float_split:
  _about: An f64 as the sum of two f32 values.
  hi: float_bits
  lo: float_bits
  error: number | null -- Their sum minus the f64.

float_types:
  _about: With --type alone.
  types: float_type[]

float_type:
  type: string
  bits: integer
  exponent_bits: integer
  mantissa_bits: integer
  bias: integer
  largest: number
  smallest_normal: number
  smallest_subnormal: number | null -- Null if the type has no subnormals.
  epsilon: number -- The gap between 1 and the next value.
  exact_integers_to: integer -- Every integer from 1 to this one is a value.
  infinities: boolean -- Whether the type has them.
  nan: boolean -- Whether the type has one.
