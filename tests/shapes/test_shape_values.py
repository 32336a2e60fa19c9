"""Shapes as values: their text, equality, hashes, copies and protos."""

import copy
import pickle
from dataclasses import FrozenInstanceError, replace
from itertools import combinations

import pytest

from xlatools.diagnostics import InputError
from xlatools.shapes import TOKEN, DType, Layout, ProgramShape, Shape, parse_program_shape
from xlatools.shapes import parse_shape as parse
from xlatools.shapes.equality import differences
from xlatools.shapes.proto import decode_program_shape, decode_shape, encode_shape

OPAQUE = Shape(DType.OPAQUE)
SCALAR = Shape(DType.F32)
TILED_SCALAR = Shape(DType.F32, layout=Layout((), tiles=((256,),)))
MATRIX = Shape(DType.U32, (1, 2))
COLUMNS = Shape(DType.S32, (3, 4), layout=Layout((0, 1)))
TUPLE = Shape.tuple_of([OPAQUE, SCALAR, MATRIX, COLUMNS])
NESTED = Shape.tuple_of([TUPLE, MATRIX, TOKEN])
DYNAMIC = Shape(DType.S32, (5, 2), (True, False))
ALL = [OPAQUE, TOKEN, SCALAR, TILED_SCALAR, MATRIX, COLUMNS, TUPLE, NESTED, DYNAMIC]

TUPLE_TEXT = "(opaque[], f32[], u32[1,2], s32[3,4])"
NESTED_TEXT = f"({TUPLE_TEXT}, u32[1,2], token[])"


@pytest.mark.parametrize("shape", ALL, ids=repr)
def test_shape_survives_its_proto(shape):
    assert decode_shape(encode_shape(shape)) == shape


@pytest.mark.parametrize(
    ("shape", "plain", "with_layout"),
    [
        (OPAQUE, "opaque[]", "opaque[]"),
        (TOKEN, "token[]", "token[]"),
        (SCALAR, "f32[]", "f32[]"),
        (TILED_SCALAR, "f32[]", "f32[]{:T(256)}"),
        (MATRIX, "u32[1,2]", "u32[1,2]{1,0}"),
        (COLUMNS, "s32[3,4]", "s32[3,4]{0,1}"),
        (TUPLE, TUPLE_TEXT, "(opaque[], f32[], u32[1,2]{1,0}, s32[3,4]{0,1})"),
        (
            NESTED,
            NESTED_TEXT,
            "((opaque[], f32[], u32[1,2]{1,0}, s32[3,4]{0,1}), u32[1,2]{1,0}, token[])",
        ),
    ],
)
def test_shape_text(cli, shape, plain, with_layout):
    assert (str(shape), shape.text(layout=True)) == (plain, with_layout)
    assert parse(with_layout) == shape
    [shown] = cli("shape", with_layout, "--json").json["shapes"]
    assert (shown["text"], shown["text_with_layout"]) == (plain, with_layout)


def test_dynamic_shape_text():
    shape = Shape(DType.F32, (23, 44, 55), (True, False, True))
    assert shape.text(layout=True) == "f32[<=23,44,<=55]{2,1,0}"
    assert str(shape.with_dynamic(2, False)) == "f32[<=23,44,55]"
    assert shape.with_dynamic(2, False).text(layout=True) == "f32[<=23,44,55]{2,1,0}"
    assert str(shape) == "f32[<=23,44,<=55]"


@pytest.mark.parametrize(
    ("other", "aspects"),
    [
        ("f32[23,44]{0,1}", ["order"]),
        ("f32[44,23]{1,0}", ["dimensions", "dimensions"]),
        ("s32[44,23]{1,0}", ["type", "dimensions", "dimensions"]),
        ("f32[23,44]{1,0}", []),
    ],
)
def test_equality(other, aspects):
    shape = Shape(DType.F32, (23, 44), layout=Layout((1, 0)))
    assert (shape == parse(other)) == (not aspects)
    assert [d.aspect for d in differences(shape, parse(other))] == aspects


def test_is_static():
    assert all(shape.is_static for shape in (OPAQUE, TOKEN, MATRIX, TUPLE, NESTED))
    assert not MATRIX.with_dynamic(1).is_static
    assert not TUPLE.with_subshape([2], TUPLE.subshape([2]).with_dynamic(1)).is_static
    assert not NESTED.with_subshape([0, 2], DYNAMIC).is_static
    assert not parse("b(f32[<=2])").is_static


def test_one_dimension_becomes_dynamic():
    assert MATRIX.with_dynamic(1).dynamic == (False, True)
    assert COLUMNS.with_dynamic(0).text(layout=True) == "s32[<=3,4]{0,1}"
    changed = TUPLE.with_subshape([2], MATRIX.with_dynamic(1))
    assert str(changed) == "(opaque[], f32[], u32[1,<=2], s32[3,4])"
    assert TUPLE.is_static


def test_program_shape_survives_its_proto():
    parameters = ["f32[1,2,3]", "token[]", "s64[]", "(s32[], (token[]), f32[42,42])"]
    names = ("foo", "bar", "baz", "qux qux")
    program = ProgramShape(tuple(map(parse, parameters)), parse("f32[7]"), names)
    again = decode_program_shape(encode_shape(program))
    assert (again.parameters, again.result) == (program.parameters, program.result)
    assert again.names == names
    assert parse_program_shape(str(program)) == program


@pytest.mark.parametrize(
    "names", [(), ("arg0", "scalar", "matrix", "matrix2", "tuple", "nested_tuple")]
)
def test_program_shape_text(cli, names):
    program = ProgramShape((OPAQUE, SCALAR, MATRIX, COLUMNS, TUPLE, NESTED), NESTED, names)
    expected = (
        "({}: opaque[], {}: f32[], {}: u32[1,2], {}: s32[3,4], "
        f"{{}}: {TUPLE_TEXT}, {{}}: {NESTED_TEXT}) -> {NESTED_TEXT}"
    ).format(*names or ["(unknown)"] * 6)
    assert str(program) == expected
    assert parse_program_shape(program.text(layout=True)) == program
    assert cli("shape", expected, "--json").json["shapes"][0]["text"] == expected


def test_hashes_follow_equality():
    for shape in ALL:
        assert hash(parse(shape.text(layout=True))) == hash(shape)
    for a, b in combinations(ALL, 2):
        assert a != b
        assert hash(a) != hash(b)
    assert len({parse("f32[<=2]{0:M(8)}"), parse("f32[<=2]")}) == 1


@pytest.mark.parametrize(
    "shape", [Shape(DType.INVALID), parse("f32[1,2,2]{2,1,0}"), parse("f32[1,2,2]{2,1,0:T(2,128)}")]
)
def test_copies_are_equal_and_immutable(shape):
    for made in (replace(shape), copy.deepcopy(shape), pickle.loads(pickle.dumps(shape))):
        assert made == shape
        assert made.text(layout=True) == shape.text(layout=True)
    with pytest.raises(FrozenInstanceError):
        shape.dims = (3,)


def test_subshapes_come_with_their_paths():
    found = [(path, str(shape)) for path, shape in parse("((s8[]), b(f32[2]))").subshapes()]
    assert found == [
        ((), "((s8[]), b(f32[2]))"),
        ((0,), "(s8[])"),
        ((0, 0), "s8[]"),
        ((1,), "b(f32[2])"),
        ((1, 0), "f32[2]"),
    ]
    assert TUPLE.with_subshape([], SCALAR) == SCALAR


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda: TUPLE.subshape([4]), "shape.path"),
        (lambda: TUPLE.with_subshape([-1], SCALAR), "shape.path"),
        (lambda: TUPLE.with_subshape([2, 0], SCALAR), "shape.path"),
        (lambda: parse("b(f32[2])").with_subshape([0], TOKEN), "shape.buffer"),
        (lambda: MATRIX.with_dynamic(2), "shape.dimension"),
        (lambda: TUPLE.with_dynamic(0), "shape.dimension"),
        (lambda: parse("f32[?]").with_dynamic(0, False), "shape.unbounded"),
    ],
)
def test_impossible_copies_are_refused(change, rule):
    with pytest.raises(InputError) as caught:
        change()
    assert caught.value.rule == rule


@pytest.mark.parametrize(
    ("a", "b", "ignore"),
    [
        ("f32[1,2]{1,0}", "f32[1,2]{0,1}", "order"),
        ("f32[2]", "f32[2]{0:T(8)}", "tiles"),
        ("f32[2]", "f32[2]{0:L(8)}", "tail-alignment"),
        ("f32[2]", "f32[2]{0:#(u32)}", "index-type"),
        ("f32[2]", "f32[2]{0:*(u32)}", "pointer-type"),
        ("s4[2]", "s4[2]{0:E(4)}", "element-size"),
        ("f32[2]", "f32[2]{0:S(1)}", "memory-space"),
        ("f32[2]", "f32[2]{0:SC(0:1)}", "splits"),
        ("(f32[2,3])", "(f32[2,3]{0,1:T(8)S(1)})", "layout"),
        ("f32[2]", "bf16[2]", "precision"),
        ("f32[2]", "bf16[2]", "type"),
        ("f32[2]", "s32[2]", "type"),
        ("f32[2]", "f32[3]", "dimensions"),
        ("f32[2]", "f32[<=2]", "dynamic"),
        ("f32[?]", "f32[<=2]", "dynamic"),
    ],
)
def test_ignoring_one_aspect(a, b, ignore):
    assert differences(parse(a), parse(b))
    assert differences(parse(a), parse(b), ["names"])
    assert not differences(parse(a), parse(b), [ignore])


@pytest.mark.parametrize(
    ("a", "b", "ignore"),
    [
        ("f32[2]", "s32[2]", ["precision"]),
        ("f32[2]", "f32[<=3]", ["dynamic"]),
        ("f32[2]", "f32[2,1]", ["dimensions", "layout"]),
        ("f32[]", "token[]", ["type"]),
        ("opaque[]", "token[]", ["type"]),
        ("f32[]", "b(f32[])", ["type", "layout"]),
        ("(f32[])", "b(f32[])", ["type", "layout"]),
    ],
)
def test_what_ignoring_leaves(a, b, ignore):
    assert differences(parse(a), parse(b), ignore)
