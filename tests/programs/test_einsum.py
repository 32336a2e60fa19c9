import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEVICES

import xlatools
from xlatools import InputError
from xlatools.programs.einsum import einsum_program, explain_einsum, normalize_einsum, parse_einsum
from xlatools.shapes import DType
from xlatools.values.arrays import numpy_type


def run(spec, *values, device="reference", **options):
    module, arrays = einsum_program(spec, values, **options)
    return xlatools.run(module, *arrays, device=device)[0]


def refusal(spec, *values, **options):
    with pytest.raises(InputError) as caught:
        explain_einsum(spec, values, **options)
    return caught.value.diagnostics


def codes(term):
    """XLA's numbers for a term whose ellipsis stands for three dimensions."""
    dots = iter((-3, -2, -1))
    return tuple(next(dots) if c == "." else ord(c) for c in term)


@pytest.mark.parametrize(
    "terms",
    [
        "ab bc ac",
        "Bab Bbc Bac",
        "ab cd dcba",
        "abc abd cbd",
        "...ab ...bc ...ac",
        "a...bc ...abd cbd...",
        "...ab ...bc ac",
        "...b ...bc ...c",
        "...abz ...bc ...ac",
        "...ab ...bcz ...ac",
        "abz bc ac",
        "ab bcz ac",
        "a b c",
        "...a ...b ...c",
        "abb bcc ac",
        "ab bc ad",
    ],
)
def test_xla_grammar_accepts(terms):
    x, y, out = terms.split()
    spec = f"{x},{y}->{out}"
    assert parse_einsum(spec, len(x), len(y)) == (codes(x), codes(y), codes(out))
    # Each also runs. With ones throughout, an element counts the terms that were summed.
    result = run(spec, np.ones((2,) * len(x)), np.ones((2,) * len(y)), strict=True)
    summed = set(codes(x) + codes(y)) - set(codes(out))
    dims = [2 if label in codes(x) + codes(y) else 1 for label in codes(out)]
    np.testing.assert_array_equal(result, np.full(dims, 2.0 ** len(summed)), strict=True)


@pytest.mark.parametrize(
    "spec", ["", "a", "ab->ba", "ab,bc,cd->ad", "a...b...,bc->a...c", "abc, abc->a", "abc,ab1->a"]
)
def test_xla_grammar_refuses(spec):
    with pytest.raises(InputError):
        parse_einsum(spec, 3, 3)
    assert refusal(spec, "f32[2,2,2]", "f32[2,2,2]", strict=True)[0].rule in (
        "einsum.strict",
        "einsum.syntax",
    )


def test_xla_parser_wants_an_output_and_checks_rank_only_for_an_ellipsis():
    assert parse_einsum("a,...b->...", 7, 2) == ((97,), (-1, 98), (-1,))
    for spec in ("ab,bc", "...abc,a->a"):
        with pytest.raises(InputError):
            parse_einsum(spec, 2, 2)


@pytest.mark.parametrize(
    ("spec", "normalized"),
    [
        ("a,b->ab", ""),
        ("ba", "ba->ab"),
        ("ab,dc", "ab,dc->abcd"),
        ("a,b", "a,b->ab"),
        ("...ba,ca...", "...ba,ca...->...bc"),
        ("aB", "aB->Ba"),
    ],
)
def test_normalize(spec, normalized):
    assert normalize_einsum(spec) == normalized


@st.composite
def einsums(draw):
    """A spec that NumPy accepts, and its operands, whose products are exact."""
    sizes = {c: draw(st.sampled_from([2, 3, 2, 3, 4, 2, 3, 1, 3, 2, 3, 0])) for c in "abcAB"}
    batch = draw(st.lists(st.integers(1, 3), max_size=2))
    dtype = draw(st.sampled_from(["int32", "float32", "float64", "complex64", "uint8", "bool"]))
    generator = np.random.default_rng(draw(st.integers(0, 99)))
    terms, arrays = [], []
    for _ in range(draw(st.integers(1, 5))):
        marks = draw(st.lists(st.sampled_from("abcAB"), max_size=4))
        own = {c: 1 if draw(st.integers(0, 5)) == 5 else sizes[c] for c in dict.fromkeys(marks)}
        dims = [own[c] for c in marks]
        if draw(st.booleans()):
            at, hidden = draw(st.integers(0, len(marks))), batch[draw(st.integers(0, 2)) :]
            marks.insert(at, "...")
            dims[at:at] = [draw(st.sampled_from([size, 1])) for size in hidden]
        values = generator.integers(-2, 3, dims)
        if dtype == "complex64":
            values = values + 1j * generator.integers(-2, 3, dims)
        terms.append("".join(marks))
        arrays.append(np.asarray(values).astype(dtype))
    spec = draw(st.sampled_from([",", " , "])).join(terms)
    if draw(st.booleans()):
        kept = [c for c in "abcAB" if c in spec and draw(st.booleans())] + ["..."] * ("." in spec)
        spec += "->" + "".join(draw(st.permutations(kept)))
    return spec, arrays


def check_against_numpy(case, device):
    spec, arrays = case
    expected = np.asarray(np.einsum(spec, *arrays))
    np.testing.assert_array_equal(run(spec, *arrays, device=device), expected, strict=True)
    assert explain_einsum(spec, arrays).result.shape.dims == expected.shape


@settings(max_examples=5 * settings().max_examples)
@given(einsums())
def test_the_reference_agrees_with_numpy(case):
    check_against_numpy(case, "reference")


@given(einsums())
def test_xla_agrees_with_numpy(case):
    check_against_numpy(case, "cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_extensions(device):
    x = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    assert run("...a->a", x, device=device).tolist() == x.sum((0, 1)).tolist()
    assert run("abc->zc", x, device=device).tolist() == [x.sum((0, 1)).tolist()]
    assert run("a->aa", [1, 2], device=device).tolist() == [[1, 0], [0, 2]]
    cube = np.zeros((3, 2, 3, 3), np.int32)
    np.einsum("baaa->ab", cube.transpose(1, 0, 2, 3))[...] = x.sum(2).T
    np.testing.assert_array_equal(run("bac->abaa", x, device=device), cube)


@pytest.mark.parametrize("device", DEVICES)
def test_a_diagonal_touches_nothing_else(device):
    x = np.array([[-0.0, np.nan], [np.inf, 2]], np.float32)
    assert run("aa->a", x, device=device).tobytes() == np.diagonal(x).tobytes()
    assert run("a->aa", [np.inf, 1.0], device=device).tolist() == [[np.inf, 0], [0, 1]]


def test_a_sum_of_nothing_is_zero_beside_infinity():
    assert run("a,b->a", [np.inf], "f32[0]").tolist() == [0]


def test_narrow_types_are_summed_without_stalling_or_wrapping():
    assert run("a->", "bf16[1024]=ones", device="cpu").item() == 1024
    assert run("a,a", "pred[256]=ones", "pred[256]=ones", device="cpu").item() is True


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (["bf16[1]=2", [3]], "bf16"),
        (["s8[1]=2", "u8[1]=3"], "s16"),
        (["s64[1]=2", "f16[1]=3"], "f16"),
        (["s32[1]=2", [3.0]], "f32"),
    ],
)
def test_operands_promote_as_in_jax(values, dtype):
    result = run("a,a", *values)
    assert (result.dtype, float(result)) == (numpy_type(DType(dtype)), 6)


def test_the_plan_of_a_chain():
    plan = explain_einsum("ab,bc,c->a", ["f32[100,200]", "f32[200,300]", "f32[300]"]).to_json()
    assert [step["equation"] for step in plan["steps"]] == ["bc,c->b", "ab,b->a"]
    assert plan["flops"] == 2 * 200 * 300 + 2 * 100 * 200
    assert plan["left_to_right_flops"] == 2 * 100 * 200 * 300 + 2 * 100 * 300
    assert plan["naive_flops"] == 3 * 100 * 200 * 300
    assert plan["largest_intermediate"] == {"shape": "f32[200]", "elements": 200, "bytes": 800}


def test_roles_and_dimension_numbers():
    plan = explain_einsum("kbis,bjk->bijn", ["f32[5,2,3,7]", "f32[2,4,5]"]).to_json()
    roles = {label["name"]: (label["size"], label["role"]) for label in plan["labels"]}
    assert roles == {
        "k": (5, "contracted"),
        "b": (2, "batch"),
        "i": (3, "free"),
        "s": (7, "summed"),
        "j": (4, "free"),
        "n": (1, "new"),
    }
    (dot,) = (step for step in plan["steps"] if step["kind"] == "dot")
    assert (dot["lhs_batch_dims"], dot["rhs_batch_dims"]) == ((1,), (0,))
    assert (dot["lhs_contracting_dims"], dot["rhs_contracting_dims"]) == ((0,), (2,))


def test_every_clash_is_reported_at_its_label():
    faults = refusal("ab,ba,cc", "f32[2,3]", "f32[4,5]", "f32[1,6]")
    assert [(fault.rule, fault.span.start) for fault in faults] == [
        ("einsum.size", 3),
        ("einsum.size", 4),
        ("einsum.size", 7),
    ]
    assert "size 4" in faults[0].message and "but 3" in faults[0].message


@pytest.mark.parametrize(
    ("spec", "values", "rule"),
    [
        ("ab", ["f32[2]"], "einsum.rank"),
        ("a", ["f32[2,2]"], "einsum.rank"),
        ("...ab", ["f32[2]"], "einsum.rank"),
        ("a,a", ["f32[2]"], "einsum.operands"),
        ("a", [], "einsum.operands"),
        ("a", ["f32[?]"], "einsum.operands"),
        ("...,...", ["f32[2]", "f32[3]"], "einsum.size"),
        ("a->a->a", ["f32[2]"], "einsum.syntax"),
        ("a->a,a", ["f32[2]"], "einsum.syntax"),
        ("....a", ["f32[2]"], "einsum.syntax"),
        ("é", ["f32[2]"], "einsum.syntax"),
        ("a", ["f8e8m0fnu[2]"], "einsum.type"),
        ("a->" + "a" * 33, ["f32[2]"], "limit.rank"),
        pytest.param("," * 256, [1] * 257, "limit.einsum", id="operands"),
        pytest.param(" " * 10_001, [1], "limit.einsum", id="characters"),
    ],
)
def test_refusals(spec, values, rule):
    assert refusal(spec, *values)[0].rule == rule


def test_as_many_operands_as_the_limit_allows():
    assert run(",".join("a" * 256), *[[1.0, 2.0, -1.0]] * 127, *[[1.0, 0.5, -1.0]] * 129) == 2.25


def test_mutated_specs_give_numpys_result_or_a_refusal():
    generator, arrays = random.Random(0), [np.arange(6).reshape(2, 3), np.arange(9).reshape(3, 3)]
    pieces = [*"abcZ,.-> 1(\0\né\ud800", "...", "->"]
    outcomes = {"agrees": 0, "extension": 0, "refused": 0}
    for _ in range(1200):
        marks = list(generator.choice(["ab,bc->ac", "...a,...b", "a...,bb->...a", "ab,cb"]))
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(marks) + 1)
            marks[at : at + generator.randint(0, 1)] = generator.choices(
                pieces, k=generator.randint(0, 1)
            )
        spec = "".join(marks)
        try:  # NumPy stops reading at a NUL
            expected = None if "\0" in spec else np.einsum(spec, *arrays)
        except ValueError:
            expected = None
        try:
            got = run(spec, *arrays)
        except InputError:
            assert expected is None, spec
            outcomes["refused"] += 1
        else:
            assert (
                explain_einsum(spec, arrays).notes
                if expected is None
                else np.array_equal(got, expected)
            ), spec
            outcomes["extension" if expected is None else "agrees"] += 1
    assert min(outcomes.values()) > 10
