"""NumPy files of the types that NumPy lacks, and numbers out of range in any file."""

import ml_dtypes
import numpy as np
import pytest

from xlatools import InputError
from xlatools.shapes import Shape, parse_shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.values.npy import read_headers, write_arrays
from xlatools.values.specs import read_value


@pytest.mark.parametrize("dtype", [dtype for dtype in ARRAY_TYPES if dtype.is_narrow])
@pytest.mark.parametrize(("name", "dims"), [("x.npy", ()), ("x.npz", (2, 3))])
def test_a_saved_array_names_its_type(tmp_path, dtype, name, dims):
    x, path = np.ones(dims, getattr(ml_dtypes, dtype.numpy_name)), str(tmp_path / name)
    write_arrays(path, [x])
    stored = np.load(path, allow_pickle=False)
    stored = stored["arr_0"] if name == "x.npz" else stored
    assert stored.dtype.names == (dtype.numpy_name,)
    for back in (read_value(path).array(), read_value(stored).array(), stored.view(x.dtype)):
        assert (back.dtype, back.shape, back.tobytes()) == (x.dtype, dims, x.tobytes())
    assert [header.shape for header in read_headers(path).values()] == [Shape(dtype, dims)]


def test_one_type_is_never_read_as_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.array([0.5, 1], ml_dtypes.float8_e5m2)
    write_arrays(tmp_path / "new.npy", [x])
    np.savez(tmp_path / "raw.npz", x.view("V1"), x.astype(ml_dtypes.bfloat16).view("V2"))
    assert read_value("f8e4m3fn[2]=new.npy").array().tolist() == [0.5, 1]
    for value in ("f8e5m2[2]=new.npy", "new.npy"):
        with pytest.raises(InputError) as caught:
            read_value(value).array_for(parse_shape("f8e4m3fn[2]"), "x")
        assert caught.value.rule == "value.type"
    assert read_value("f8e5m2[2]=raw.npz:arr_0").array().tolist() == [0.5, 1]
    only_type = read_value("raw.npz:arr_1").array_for(parse_shape("bf16[2]"), "x")
    assert only_type.tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.txt", "shape { element_type: 99999999999 dimensions: 1 } f32s: 1"),
        ("x.txt", "shape { element_type: S32 dimensions: 1 } s32s: 99999999999"),
        ("x.txt", "shape { element_type: F32 dimensions: 1 } f32s: 1 dynamic_sizes: -1"),
        ("x.txt", "f32[0,9223372036854775807] {}"),
        ("x.txt", f"f32[<=2]({'9' * 5000}) {{1}}"),
        ("x.json", '{"shape": "f32[0,9223372036854775807]", "value": []}'),
        ("x.json", f'{{"shape": "c64[]", "value": [{"9" * 350}, 1]}}'),
    ],
    ids=lambda text: text[:40],
)
def test_numbers_out_of_range_are_bad_input(write, name, content):
    with pytest.raises(InputError):
        read_value(str(write(name, content))).array()


def test_a_raw_file_takes_the_modules_type_and_says_so(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.array([0.5, 1], ml_dtypes.float8_e5m2).view("V1"))
    module = "ENTRY e {\n ROOT x = f8e5m2[2] parameter(0)\n}"
    for given, expected in ((tmp_path / "x.npy", "[0.5, 1]"), ("[0.5, 1]", tmp_path / "x.npy")):
        words = "--arg", given, "--expect", expected, "--device", "reference"
        done = cli("hlo", "run", "-", *words, stdin=module)
        assert done.status == 0 and "raw bytes" in done.err
