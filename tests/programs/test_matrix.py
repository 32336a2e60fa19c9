import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICES

import xlatools
from xlatools import InputError
from xlatools.programs.einsum import einsum_program
from xlatools.programs.matrix import matrix_program

NAN = float("nan")
DIAGONALS = {  # of 0 to 23 as [2,3,4]
    0: [[0, 5, 10], [12, 17, 22]],
    1: [[1, 6, 11], [13, 18, 23]],
    2: [[2, 7], [14, 19]],
    3: [[3], [15]],
    4: [[], []],
    -1: [[4, 9], [16, 21]],
    -2: [[8], [20]],
    -3: [[], []],
    -4: [[], []],
}
DIAGONALS_4D = {  # of 0 to 47 as [2,2,4,3]
    0: [[[0, 4, 8], [12, 16, 20]], [[24, 28, 32], [36, 40, 44]]],
    1: [[[1, 5], [13, 17]], [[25, 29], [37, 41]]],
    2: [[[2], [14]], [[26], [38]]],
    3: [[[], []], [[], []]],
    4: [[[], []], [[], []]],
    -1: [[[3, 7, 11], [15, 19, 23]], [[27, 31, 35], [39, 43, 47]]],
    -2: [[[6, 10], [18, 22]], [[30, 34], [42, 46]]],
    -3: [[[9], [21]], [[33], [45]]],
    -4: [[[], []], [[], []]],
}
BATCH = np.float32(
    [
        [[2, 0, 1, 2], [3, 6, 0, 1], [4, 7, 9, 0], [5, 8, 10, 11]],
        [[16, 24, 8, 12], [24, 61, 82, 48], [8, 82, 456, 106], [12, 48, 106, 62]],
    ]
)
ROWS = np.float32([[[9, 1, 0, 0]], [[2, 4, 0, 0]]])

each_type = pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])


def runner(device):
    def run(name, *values, **options):
        module, arrays = matrix_program(name, values, **options)
        return xlatools.run(module, *arrays, device=device)[0]

    return run


@pytest.fixture(params=DEVICES)
def matrix(request):
    return runner(request.param)


def same(got, expected, dtype):
    np.testing.assert_array_equal(got, np.array(expected, dtype), strict=True)


def test_triangle(matrix):
    expected = [
        [[0, 0, 0, 0], [4, 5, 0, 0], [8, 9, 10, 0]],
        [[12, 0, 0, 0], [16, 17, 0, 0], [20, 21, 22, 0]],
    ]
    same(matrix("triangle", "s32[2,3,4]=iota"), expected, "int32")


@pytest.mark.parametrize("upper", [False, True])
def test_symmetrize(matrix, upper):
    x = np.float32([[1, NAN, NAN], [2, 3, NAN], [4, 5, 6]])
    x = matrix("transpose", x) if upper else x
    same(matrix("symmetrize", x, upper=upper), [[1, 2, 4], [2, 3, 5], [4, 5, 6]], "float32")


@pytest.mark.parametrize("upper", [False, True])
def test_symmetrize_complex(matrix, upper):
    x = np.complex64(
        [
            [complex(1, NAN), NAN, NAN],
            [2 + 7j, complex(3, NAN), NAN],
            [4 + 8j, 5 + 9j, complex(6, NAN)],
        ]
    )
    x = matrix("transpose", x, conjugate=True) if upper else x
    expected = [[1, 2 - 7j, 4 - 8j], [2 + 7j, 3, 5 - 9j], [4 + 8j, 5 + 9j, 6]]
    same(matrix("symmetrize", x, upper=upper), expected, "complex64")


@each_type
def test_get_diagonal(matrix, dtype):
    for k, expected in DIAGONALS.items():
        same(matrix("diagonal", np.arange(24, dtype=dtype).reshape(2, 3, 4), k=k), expected, dtype)


@each_type
def test_get_diagonal_4d(matrix, dtype):
    x = np.arange(48, dtype=dtype).reshape(2, 2, 4, 3)
    for k, expected in DIAGONALS_4D.items():
        same(matrix("diagonal", x, k=k), expected, dtype)


@each_type
def test_set_diagonal(matrix, dtype):
    x = np.arange(24, dtype=dtype).reshape(2, 3, 4)
    for k, old in DIAGONALS.items():
        changed = matrix("set-diagonal", x, np.array(old, dtype) + 1, k=k)
        same(np.diagonal(changed, k, 1, 2) - 1, old, dtype)
        same(changed, x + np.eye(3, 4, k), dtype)


def test_row_batch_dot(matrix):
    picked = matrix("slice", BATCH, starts=(1, 0), sizes=(1, 4))
    same(matrix("batch-dot", picked, matrix("transpose", ROWS)), [[[33]], [[292]]], "float32")


@pytest.mark.parametrize("device", DEVICES)
def test_row_einsum(device):
    picked = runner(device)("slice", BATCH, starts=(1, 0), sizes=(1, 4))
    module, arrays = einsum_program("abc,adc->abd", [picked, ROWS], strict=True)
    same(xlatools.run(module, *arrays, device=device)[0], [[[33]], [[292]]], "float32")


@given(st.lists(st.integers(0, 4), min_size=2, max_size=4), st.integers(-5, 5))
def test_agrees_with_numpy_at_any_size(dims, k):
    matrix, x = runner("reference"), np.arange(1, 1 + np.prod(dims)).reshape(dims)
    same(matrix("triangle", x, k=k), np.tril(x, k), x.dtype)
    same(matrix("triangle", x, k=k, upper=True), np.triu(x, k), x.dtype)
    same(matrix("diagonal", x, k=k), np.diagonal(x, k, -2, -1), x.dtype)
    same(matrix("set-diagonal", x, -7, k=k), np.where(np.eye(*dims[-2:], k), -7, x), x.dtype)
    same(matrix("batch-dot", x, x, transpose_x=True), x.mT @ x, x.dtype)
    same(matrix("batch-dot", x[None], x, transpose_y=True), x[None] @ x.mT, x.dtype)


@pytest.mark.parametrize("k", [2**32, -(2**32), 10**30])
def test_a_far_diagonal_does_not_wrap(k):
    matrix, x = runner("reference"), np.ones((2, 2), np.int32)
    same(matrix("triangle", x, k=k), x * (k > 0), "int32")
    same(matrix("diagonal", x, k=k), [], "int32")
    same(matrix("set-diagonal", x, 5, k=k), x, "int32")


def test_a_slice_is_clamped_and_its_starts_are_arguments(matrix):
    same(matrix("slice", BATCH, starts=[2**32, -1], sizes=[2, 3]), BATCH[:, 2:, :3], "float32")
    _, arrays = matrix_program("slice", [BATCH], starts=[1], sizes=[2])
    assert arrays[1] == 1


@pytest.mark.parametrize(
    ("name", "values", "options", "rule"),
    [
        ("triangle", [[1, 2]], {}, "matrix.rank"),
        ("triangle", ["f8e8m0fnu[2,2]"], {}, "matrix.type"),
        ("triangle", ["f32[?,2]"], {}, "matrix.operands"),
        ("symmetrize", ["f32[2,3]"], {}, "matrix.square"),
        ("set-diagonal", ["f32[3,3]", [1, 2]], {}, "matrix.diagonal"),
        ("set-diagonal", ["u8[2,2]", [1, 256]], {}, "value.range"),
        ("batch-dot", ["f32[2,1]", "f32[3,2]"], {}, "matrix.size"),
        ("batch-dot", ["f32[2,3,3]", "f32[4,3,3]"], {}, "matrix.batch"),
        ("slice", ["f32[2,3]"], {"starts": [0], "sizes": [4]}, "matrix.slice"),
        ("slice", ["f32[2,3]"], {"starts": [0], "sizes": [1, 1]}, "matrix.slice"),
        ("slice", ["f32[2]"], {"starts": [0, 0], "sizes": [1, 1]}, "matrix.slice"),
        ("slice", ["f32[2]"], {"starts": [2**70], "sizes": [1]}, "value.range"),
        ("slice", ["f32[2]"], {}, "matrix.slice"),
        ("diagonal", ["f32[2,2]"], {"k": "1"}, "matrix.option"),
        ("diagonal", ["f32[2,2]"], {"upper": True}, "matrix.option"),
        ("diagonal", [], {}, "matrix.operands"),
        ("diagnal", ["f32[2,2]"], {}, "matrix.name"),
    ],
)
def test_refusals(name, values, options, rule):
    with pytest.raises(InputError) as caught:
        matrix_program(name, values, **options)
    assert caught.value.rule == rule
