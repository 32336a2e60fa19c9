"""The message classes of ShapeProto and ProgramShapeProto, built without XLA's .proto files."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from xlatools.shapes.dtypes import DType

_SPELT_OTHERWISE = {DType.INVALID: "PRIMITIVE_TYPE_INVALID", DType.OPAQUE: "OPAQUE_TYPE"}

_ENUMS = {
    "PrimitiveType": {d.number: _SPELT_OTHERWISE.get(d, d.name) for d in DType},
    "DimLevelType": dict(
        enumerate(["DIM_DENSE", "DIM_COMPRESSED", "DIM_SINGLETON", "DIM_LOOSE_COMPRESSED"])
    ),
    "Format": dict(enumerate(["INVALID_FORMAT", "DENSE", "SPARSE"])),
}

# Each field's number, name and type. A type that ends with * is repeated.
_MESSAGES = {
    "TileProto": [(1, "dimensions", "int64*")],
    "SplitConfigProto": [(1, "dimension", "int64"), (2, "split_indices", "int64*")],
    "LayoutProto": [
        (1, "minor_to_major", "int64*"),
        (4, "format", "Format"),  # only old versions of XLA write it
        (6, "tiles", "TileProto*"),
        (7, "element_size_in_bits", "int64"),
        (8, "memory_space", "int64"),
        (9, "dim_level_types", "DimLevelType*"),
        (10, "physical_shape", "ShapeProto"),
        (11, "index_primitive_type", "PrimitiveType"),
        (12, "pointer_primitive_type", "PrimitiveType"),
        (13, "dim_unique", "bool*"),
        (14, "dim_ordered", "bool*"),
        (15, "dynamic_shape_metadata_prefix_bytes", "int64"),
        (16, "tail_padding_alignment_in_elements", "int64"),
        (17, "split_configs", "SplitConfigProto*"),
    ],
    "ShapeProto": [
        (2, "element_type", "PrimitiveType"),
        (3, "dimensions", "int64*"),
        (4, "tuple_shapes", "ShapeProto*"),
        (5, "layout", "LayoutProto"),
        (6, "is_dynamic_dimension", "bool*"),
    ],
    "ProgramShapeProto": [
        (1, "parameters", "ShapeProto*"),
        (2, "result", "ShapeProto"),
        (3, "parameter_names", "string*"),
    ],
}


def _pool() -> Any:
    """A separate descriptor pool, so that a program may load XLA's real descriptors beside ours."""
    file = descriptor_pb2.FileDescriptorProto(name="shapes.proto", package="xla", syntax="proto3")
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number in sorted(values):
            enum.value.add(name=values[number], number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, spelling in fields:
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if spelling[-1] == "*" else field.LABEL_OPTIONAL
            kind = spelling.rstrip("*")
            if kind.islower():
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            else:
                field.type = field.TYPE_ENUM if kind in _ENUMS else field.TYPE_MESSAGE
                field.type_name = f".xla.{kind}"
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _pool()
ShapeProto: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("xla.ShapeProto"))
ProgramShapeProto: Any = message_factory.GetMessageClass(
    _POOL.FindMessageTypeByName("xla.ProgramShapeProto")
)
