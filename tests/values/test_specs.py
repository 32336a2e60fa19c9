import json
import shlex

import ml_dtypes
import numpy as np
import pytest

from xlatools.diagnostics import XlatoolsError
from xlatools.shapes import parse_shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.values.arrays import from_bits, numpy_type, shape_of
from xlatools.values.jsonable import array_json
from xlatools.values.literals import literal_text, parse_literal
from xlatools.values.npy import write_arrays
from xlatools.values.specs import read_value, split_name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-3", np.int32(-3)),
        ("-2.5e1", np.float32(-25)),
        ("true", np.True_),
        ("1+2j", np.complex64(1 + 2j)),
        ("[[1, 2], [3, 4.5],]", np.array([[1, 2], [3, 4.5]], "f4")),
        ("[nan, -inf]", np.array([np.nan, -np.inf], "f4")),
        ("s32[2] {0, 2}", np.array([0, 2], "i4")),
        ("s8[2,2]{0,1} { {1, 2}, {3, 4} }", np.array([[1, 2], [3, 4]], "i1")),
        ("c64[] (1, -2)", np.complex64(1 - 2j)),
        ("f64[2,3]=iota", np.arange(6.0).reshape(2, 3)),
        ("u8[2]=ones", np.ones(2, "u1")),
        ("pred[2]=zeros", np.zeros(2, bool)),
        ("bf16[2,2,3]=eye", np.stack([np.eye(2, 3)] * 2).astype(ml_dtypes.bfloat16)),
        ("s64[1]=-9007199254740993", np.array([-(2**53) - 1])),
        ("u64[2]=[18446744073709551615, 0]", np.array([2**64 - 1, 0], "u8")),
        ("f32[0,3]=[]", np.zeros((0, 3), "f4")),
    ],
)
def test_forms(text, expected):
    np.testing.assert_array_equal(read_value(text).array(), np.asarray(expected), strict=True)


def test_a_bare_shape_is_seeded_and_touching_braces_are_a_layout():
    one, again, other = (read_value("s32[40]{0}").array(seed=seed) for seed in (1, 1, 2))
    assert (one == again).all() and (one != other).any()


@pytest.mark.parametrize(
    ("text", "shape", "rule"),
    [
        ("300", "u8[]", "value.range"),
        ("-1", "u64[]", "value.range"),
        ("2.5", "s32[]", "value.range"),
        ("2", "pred[]", "value.range"),
        ("1e39", "f32[]", "value.range"),
        ("1e999", "f64[]", "value.range"),
        ("500", "f8e4m3fn[]", "value.range"),
        ("100", "f4e2m1fn[]", "value.range"),
        ("1j", "f32[]", "value.range"),
        ("s8[200]=iota", "s8[200]", "value.range"),
        ("s32[2] {1, 2}", "f32[2]", "value.type"),
        ("f32[2,3]=ones", "f32[3,2]", "value.shape"),
        ("1", "f32[2]", "value.shape"),
        ("[[1], [2, 3]]", "f32[2]", "value.ragged"),
        ("[1, x]", "f32[2]", "value.number"),
        ("[1 2]", "f32[2]", "value.syntax"),
        ("s32[3] {1, 2}", "s32[3]", "constant.literal"),
        ("f32[2]=zeroes", "f32[2]", "value.fill"),
        ("missing.npy", "f32[2]", "file.read"),
        ("f32[1000000,1000000]", "f32[1000000,1000000]", "limit.memory"),
    ],
)
def test_what_does_not_fit_is_refused(text, shape, rule):
    with pytest.raises(XlatoolsError) as error:
        read_value(text).array_for(parse_shape(shape), "x")
    assert error.value.rule == rule


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("x=1", ("x", "1")),
        ("f32[2]=1", (None, "f32[2]=1")),
        ("x=f32[2]=1", ("x", "f32[2]=1")),
        ("a/b=[1]", ("a/b", "[1]")),
        ("a/b=c.npy", (None, "a/b=c.npy")),
    ],
)
def test_names(text, parts):
    assert split_name(text) == parts


def any_bits(dtype):
    bits = np.random.default_rng(0).integers(0, 2**64, (2, 3, 40), np.uint64)
    return bits % 2 == 1 if dtype == "pred" else from_bits(bits, dtype.real).view(numpy_type(dtype))


@pytest.mark.parametrize("dtype", ARRAY_TYPES)
def test_every_type_survives_text_json_and_files(dtype, tmp_path):
    x = any_bits(dtype)
    assert parse_literal(literal_text(x), shape_of(x))[0].tobytes() == x.tobytes()
    write_arrays(tmp_path / "x.npy", [x])
    assert read_value(f"{shape_of(x)}={tmp_path}/x.npy").array().tobytes() == x.tobytes()
    (tmp_path / "x.json").write_text(json.dumps({"outputs": [array_json(x)]}, allow_nan=False))
    back = read_value(tmp_path / "x.json").array()
    assert back.dtype == x.dtype
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            *(a.astype("c16" if dtype.is_inexact else "i8") for a in (back, x))
        )


def test_numpy_files(tmp_path):
    x = np.arange(6).reshape(2, 3)
    np.save(tmp_path / "odd.npy", np.asfortranarray(x.astype(">i4")))
    np.testing.assert_array_equal(
        read_value(tmp_path / "odd.npy").array(), x.astype("i4"), strict=True
    )
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    np.savez(tmp_path / "objects.npz", np.array([{}]))
    np.save(tmp_path / "raw.npy", np.zeros(2, "V2"))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "odd.npy").read_bytes()[:-3])
    (tmp_path / "text.npz").write_text("hello")
    for name, words in {
        "objects.npy": "objects",
        "objects.npz": "objects",
        "raw.npy": "bf16",
        "cut.npy": "cut off",
        "text.npz": "not a whole",
    }.items():
        with pytest.raises(XlatoolsError, match=words):
            read_value(tmp_path / name).array()


def test_a_failed_check_fails_the_next_command_in_a_pipe(cli):
    failed = cli("eval", "x*2", "x=[1,2]", "--expect", "[2,5]", "--device", "reference", "--json")
    result = cli("eval", "sum(a)", "a=-", "--device", "reference", stdin=failed.out)
    assert result.status == 2
    assert "does not match (against: expected)" in result.err


def test_a_csv_column_is_a_vector_if_one_is_wanted(write):
    assert read_value(write("x.csv", "n\n1\n2\n")).array_for(
        parse_shape("s8[2]"), "x"
    ).tolist() == [1, 2]


@pytest.mark.parametrize("name", ["w", "arr_0", "a/b", "params['w']", "a:b", "layer.0.npy.x"])
def test_one_member_of_an_archive_is_read_alone(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez(tmp_path / "d.npz", config=np.array([{}]), **{name: np.arange(3.0)})
    assert read_value(f"d.npz:{name}").array().tolist() == [0, 1, 2]
    assert read_value(f"s8[3]=d.npz:{name}").array().dtype == np.int8


@pytest.mark.parametrize("text", ["d.npz", "d.npz:", "d.npz:nothing"])
def test_the_hint_for_an_archive_can_be_followed(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", **{"p['w']": 1.5, "b": 2})
    with pytest.raises(XlatoolsError) as caught:
        read_value(text)
    hint = caught.value.diagnostics[0].hint
    assert "p['w'] and b" in hint
    assert read_value(*shlex.split(hint.partition("as in ")[2])).array() == 1.5


def test_a_file_with_a_members_name_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez(tmp_path / "d.npz", w=1)
    (tmp_path / "d.npz:w").write_text("s32[] 2")
    assert read_value("d.npz:w").array() == 2


def test_outputs_are_picked_by_number_and_a_pipe_serves_twice(cli):
    record = json.dumps({"outputs": [array_json(np.int32(7)), array_json(np.int32(2))]})
    done = cli("eval", "a - b", "a=-:1", "b=-:0", "--device", "reference", stdin=record)
    assert done.out.split()[-1] == "-5"


@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        (np.array([0.1, 1e-60, -np.inf, np.nan]), "f32"),
        (np.array([0.1, 3e38]), "bf16"),
        (np.array(2.5), "f16"),
        (np.array([-(2**31), 5]), "s32"),
        (np.array([2**60, -3]), "f32"),
        (np.array([3.0, 2.0**62]), "s64"),
        (np.array([0, 1]), "pred"),
        (np.array([True]), "f32"),
        (np.array([0.1 + 2j]), "c64"),
        (np.array([0.1]), "c64"),
        (np.array([-8, 7]), "s4"),
        (np.zeros((0, 2)), "f32"),
    ],
)
def test_a_shape_converts_a_file(stored, dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save(tmp_path / "x.npy", stored)
    shape = parse_shape(f"{dtype}{list(stored.shape)}")
    found = read_value(f"{shape}=x.npy").array()
    assert shape_of(found) == shape
    assert found.tobytes() == stored.astype(numpy_type(shape.dtype)).tobytes()


@pytest.mark.parametrize(
    ("stored", "shape", "rule"),
    [
        ([1e39], "f32[1]", "value.range"),
        (1e39j, "c64[]", "value.range"),
        ([np.inf], "f8e4m3fn[1]", "value.range"),
        ([2**31], "s32[1]", "value.range"),
        ([-1], "u64[1]", "value.range"),
        ([2**24 + 1], "f32[1]", "value.range"),
        (2**63 - 1, "f64[]", "value.range"),
        ([2.0**63], "s64[1]", "value.range"),
        ([0.5], "s32[1]", "value.range"),
        ([np.nan], "s32[1]", "value.range"),
        ([2], "pred[1]", "value.range"),
        ([1j], "f32[1]", "value.range"),
        (np.uint16([0x3F80]), "bf16[1]", "value.type"),
        ([1.0, 2.0], "f32[3]", "value.shape"),
    ],
)
def test_a_conversion_that_does_more_than_round_is_refused(
    stored, shape, rule, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    np.save(tmp_path / "x.npy", stored)
    with pytest.raises(XlatoolsError) as caught:
        read_value(f"{shape}=x.npy")
    assert caught.value.rule == rule
