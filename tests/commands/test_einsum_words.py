"""Words for axes, --sizes and --accumulate."""

import numpy as np
import pytest

import xlatools
from xlatools.programs.einsum import einsum_program, explain_einsum
from xlatools.shapes import DType
from xlatools.values.arrays import numpy_type


def operands(*shapes):
    return [np.arange(np.prod(dims), dtype=np.int32).reshape(dims) for dims in shapes]


@pytest.mark.parametrize(
    ("spec", "letters", "shapes"),
    [
        ("batch seq d, d out -> batch seq out", "bsd,do->bso", [(2, 3, 4), (4, 5)]),
        ("... q_len d, ... k_len d -> ... q_len k_len", "...qd,...kd->...qk", [(2, 3, 4), (5, 4)]),
        ("row row ->", "ii->", [(3, 3)]),
        ("dim, dim ->", "i,i->", [(3,), (3,)]),
        ("x1 x0", "ba", [(2, 3)]),
        ("aa b, b cc, cc dd -> dd aa", "ab,bc,cd->da", [(2, 3), (3, 4), (4, 2)]),
        ("ab c, cd -> ab d", "abc,cd->abd", [(2, 3, 4), (4, 5)]),
    ],
)
def test_words_give_what_letters_do(spec, letters, shapes):
    module, arrays = einsum_program(spec, operands(*shapes))
    found = xlatools.run(module, *arrays, device="reference")[0]
    np.testing.assert_array_equal(found, np.einsum(letters, *arrays))


def test_letters_win_where_both_fit_and_a_note_says_so(cli):
    words = ["einsum", "... seq d -> ... d", "f32[2,3,4,5]", "--explain", "--json"]
    done = cli(*words).json
    assert done["shape"] == "f32[5]" and "--words" in done["notes"][0]
    assert cli(*words, "--words").json["shape"] == "f32[2,3,5]"


@pytest.mark.parametrize(
    ("spec", "sizes", "shape"),
    [
        ("ij,jk->ik", "i=2,j=3,k=4", "bf16[2,4]"),
        ("i j, jk", "i = 2, j=3 k=4", "bf16[2,4]"),
        ("... seq d -> ... d", "...=2x3,seq=4,d=5", "bf16[2,3,5]"),
        ("nn,nn->nn", "nn=7", "bf16[7]"),
    ],
)
def test_sizes_stand_in_for_operands(cli, spec, sizes, shape):
    done = cli("einsum", spec, "--sizes", sizes, "--type", "bf16", "--explain", "--json")
    assert done.json["shape"] == shape


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["row col -> col rwo", "f32[2,3]"], "did you mean row?"),
        (["row col -> col", "f32[2,3,4]"], "one word for each"),
        (["ij, jk -> ik", "f32[2]", "f32[2]"], "one letter for each"),
        (["b (h d) -> b h d", "f32[2,4]"], "give --sizes h=N"),
        (["ij,jk", "--sizes", "i=2,j=3"], "no size for k"),
        (["ij", "--sizes", "i=2,j=3,n=1"], "no operand has the label n"),
        (["i", "--sizes", "i=-2"], "cannot read"),
        (["i", "f32[2]", "--sizes", "i=2"], "stands in"),
        (["i", "f32[2]", "--type", "bf16"], "--type is for"),
        (["i->", "f32[2]", "--accumulate", "bf16"], "cannot accumulate"),
        (["i->", "s8[2]", "--accumulate", "u32"], "cannot accumulate"),
    ],
)
def test_mistakes(cli, words, said):
    done = cli("einsum", *words, "--explain")
    assert done.status == 2 and said in done.err


@pytest.mark.parametrize(
    ("narrow", "wide", "spec", "device"),
    [
        *(("s8", "s32", spec, "reference") for spec in ("ij->i", "ij->ji", "ij,kl->ik", "ij,j,ik")),
        *((n, w, "ij,jk", "cpu") for n, w in [("s8", "s32"), ("u8", "s32"), ("bf16", "f32")]),
        *((n, w, "ij,jk", "cpu") for n, w in [("s8", "f32"), ("pred", "s32"), ("f8e4m3fn", "f32")]),
    ],
)
def test_accumulate_is_as_if_the_operands_were_wide(narrow, wide, spec, device):
    square = np.random.default_rng(0).integers(0, 128, (9, 9)).astype(numpy_type(DType(narrow)))
    terms = spec.partition("->")[0].split(",")
    given = [square if len(term) == 2 else square[0] for term in terms]
    module, arrays = einsum_program(spec, given, accumulate=wide)
    assert {x.dtype for x in module.signature.parameters} == {narrow}
    expected = np.einsum(spec, *(x.astype(numpy_type(DType(wide))) for x in given))
    found = xlatools.run(module, *arrays, device=device)[0]
    np.testing.assert_array_equal(found, expected, strict=True)
    assert explain_einsum(spec, given, accumulate=wide).result.shape.dtype == wide
