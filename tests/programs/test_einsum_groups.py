"""einops' grouped axes."""

import numpy as np
import pytest
from support import DEVICES

import xlatools
from xlatools import InputError, lazy
from xlatools.programs.einsum import einsum_program, explain_einsum

# Each is the spec, its sizes and shapes, and then the same with every group split.
CASES = [
    ("b n (h d), b m (h d) -> b h n m", "h=2", [(2, 3, 8), (2, 5, 8)], (2, 2, 3, 5),
     "bnhd,bmhd->bhnm", [(2, 3, 2, 4), (2, 5, 2, 4)]),
    ("b h n m, b m (h d) -> b n (h d)", {}, [(2, 2, 3, 5), (2, 5, 8)], (2, 3, 8),
     "bhnm,bmhd->bnhd", [(2, 2, 3, 5), (2, 5, 2, 4)]),
    ("(a b), (b c), c -> (c a)", {}, [(6,), (12,), (4,)], (8,), "ab,bc,c->ca", [(2, 3), (3, 4), (4,)]),
    ("batch (heads dim) -> (dim heads) batch", {"dim": 3}, [(2, 6)], (6, 2), "bhd->dhb", [(2, 2, 3)]),
    ("... (h d) -> h (... d)", {"h": 2}, [(3, 5, 8)], (2, 60), "xyhd->hxyd", [(3, 5, 2, 4)]),
    ("a 1 b () -> () b (a 1) 1", {}, [(2, 1, 3, 1)], (1, 3, 2, 1), "ab->ba", [(2, 3)]),
    ("ij,kl->(ik)(jl)", {}, [(2, 3), (4, 5)], (8, 15), "ij,kl->ikjl", [(2, 3), (4, 5)]),
    ("(i j) i", {}, [(6, 2)], (3,), "iji", [(2, 3, 2)]),
    ("(h d), h, h -> d", {}, [(6,), (1,), (2,)], (3,), "hd,h,h->d", [(2, 3), (1,), (2,)]),
    ("1 -> ", {}, [(1,)], (), "->", [()]),
    ("(a b), b -> (b a)", {}, [(0,), (3,)], (0,), "ab,b->ba", [(0, 3), (3,)]),
]  # fmt: skip


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("spec", "sizes", "shapes", "dims", "letters", "split"), CASES)
def test_groups_are_reshapes(device, spec, sizes, shapes, dims, letters, split):
    given = [np.arange(1, 1 + np.prod(x), dtype=np.int32).reshape(x) for x in shapes]
    expected = np.einsum(letters, *map(np.reshape, given, split)).reshape(dims)
    module, arrays = einsum_program(spec, given, sizes=sizes)
    result = xlatools.run(module, *arrays, device=device)[0]
    np.testing.assert_array_equal(result, expected, strict=True)


def test_plain_numbers_in_groups_get_a_type_that_holds_the_result():
    spec, x = "(a b), (a b) -> a", [100_000, 1, 2, 3]
    module, arrays = einsum_program(spec, [x, x], sizes="a=2")
    assert xlatools.run(module, *arrays, device="reference")[0].tolist() == [10**10 + 1, 13]
    t = lazy.Tensor(x, device="reference")
    assert lazy.einsum(spec, t, t, sizes={"a": 2}).tolist() == [10**10 + 1, 13]


def test_the_steps_are_written_with_the_groups():
    plan = explain_einsum("n (h d) -> (n h)", ["f32[3,8]"], sizes="h=2").to_json()
    assert [(step["kind"], step["equation"], step["shape"]) for step in plan["steps"]] == [
        ("split", "n (h d) -> n h d", "f32[3,2,4]"),
        ("sum", "n h d -> n h", "f32[3,2]"),
        ("merge", "n h -> (n h)", "f32[6]"),
    ]


def test_sizes_make_grouped_operands_or_go_with_values(cli):
    spec = "n (h d), m (h d) -> h n m"
    for words in (["--sizes", "n=3,m=5,h=2,d=4"], ["f32[3,8]", "f32[5,8]", "--sizes", "d=4"]):
        assert "gives f32[2,3,5]" in cli("einsum", spec, *words, "--explain").out


@pytest.mark.parametrize(
    ("spec", "shape", "sizes", "said"),
    [
        ("(h d) -> h", "[8]", "", "leaves h and d open"),
        ("(h d) -> h", "[8]", "h=3", "no multiple of 3"),
        ("(h d) -> h", "[8]", "h=0", "no multiple of 0"),
        ("(h d) -> h", "[0]", "h=0", "leaves d open"),
        ("(h d) -> h", "[8]", "h=3,d=2", "which is not 6"),
        ("(h d) -> h", "[8]", "x=2", "no operand has the label x"),
        ("n (h d) -> h", "[3,8]", "h=2,n=4", "but 4 in the sizes"),
        ("(h d) -> h r", "[8]", "h=2", "no operand has the axis r"),
        ("1 a -> a", "[2,3]", "", "which is not 1"),
        ("(a 2) -> a", "[4]", "", "only 1"),
        ("a 11 -> (a)", "[4,1,1]", "", "only 1"),
        ("(a ...) -> a", "[4]", "", "cannot hold an ellipsis"),
        ("(a (b c)) -> a", "[4]", "", "cannot hold a group"),
        ("(a b -> a", "[4]", "", "not closed"),
        ("a b -> (a b", "[4,2]", "", "not closed"),
        ("a b) -> a", "[4]", "", "closes no group"),
        ("(h d) -> h", "[2,4]", "h=2", "names 1 dimension"),
    ],
)
def test_mistakes(spec, shape, sizes, said):
    with pytest.raises(InputError, match=said):
        explain_einsum(spec, [f"f32{shape}"], sizes=sizes)
