import pytest

from xlatools import InputError
from xlatools.jobs.bench.sweeps import points


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1..4", "1|2|3|4"),
        ("128..1000*2", "128|256|512"),
        ("0..100+50", "0|50|100"),
        ("-1..1", "-1|0|1"),
        ("1, 2..8*2, 100", "1|2|4|8|100"),
        ("0..0.3+0.1", "0|0.1|0.2|0.3"),
        ("08..10", "08|09|10"),
        (r"a\,b,c\\,d\e", r"a,b|c\|d\e"),
        (r"ij\,jk,ij\,kj->ik", "ij,jk|ij,kj->ik"),
        ("ij,jk->ik,...ij,kj->...ik,ii->", "ij,jk->ik|...ij,kj->...ik|ii->"),
        ("ii->i,ij", "ii->i|ij"),
        ("x,einsum('i,i->',x,x)", "x|einsum('i,i->',x,x)"),
        ("f32[2,3]{0,1},x[:, i],[(0,1),(0,1)]", "f32[2,3]{0,1}|x[:, i]|[(0,1),(0,1)]"),
        ("a[,b", "a[|b"),
        ("...ij,../a.hlo,1..2.hlo,1...5,a..b", "...ij|../a.hlo|1..2.hlo|1...5|a..b"),
    ],
)
def test_values(text, values):
    assert [point.values["n"] for point in points([f"n={text}"])] == values.split("|")


def test_a_repeated_name_adds_values():
    assert [*map(str, points(["n=1,2", "t=a", "n=2,3"]))] == ["n=1 t=a", "n=2 t=a", "n=3 t=a"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("8..1", "is empty"),
        ("0..8*2", "never ends"),
        ("1..8*1", "never ends"),
        ("1..8+0", "never ends"),
        ("1..8+-1", "never ends"),
        ("1..999999999999", "limit of 1,000"),
        ("1..", "cannot read the range"),
        ("1..8x2", "cannot read the range"),
        ("1,,2", "cannot read the sweep"),
    ],
)
def test_mistakes(text, said):
    with pytest.raises(InputError, match=said):
        points([f"n={text}"])
