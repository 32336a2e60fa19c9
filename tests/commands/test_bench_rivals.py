"""Several specs, expressions or patterns in one benchmark."""

import json

import pytest

QUICK = "--runs", "2", "--device", "reference"


@pytest.fixture
def ranked(cli):
    def run(*words, key="flops"):
        results = cli("bench", *words, *QUICK, "--json").json["results"]
        assert sorted(x["rank"] for x in results) == list(range(1, len(results) + 1))
        return {x["name"]: x[key] for x in results}

    return run


def test_specs_share_values_or_sizes(ranked):
    assert ranked("einsum", "ij,jk->ik", "ij,jk", "f32[2,3]", "f32[3,4]") == {
        "ij,jk->ik": 48,
        "ij,jk": 48,
    }
    sizes = "--sizes", "i=2,j=3,k=4"
    assert ranked("einsum", "ij,jk->ik", "ij,j->i", *sizes) == {"ij,jk->ik": 48, "ij,j->i": 12}
    swept = ranked("einsum", "{s}", *sizes, "--sweep", "s=ij,jk->ik,ij,j->i")
    assert list(swept.values()) == [48, 12]


def test_a_size_that_no_spec_uses_is_refused(cli):
    done = cli("bench", "einsum", "i->", "j->", "--sizes", "i=2,j=3,k=4", *QUICK)
    assert done.status == 2 and "no operand has the label k" in done.err


def test_orders(ranked):
    paths = "--path", "best", "--path", "[(0,1),(0,1)]"
    assert ranked("einsum", "ij,jk,k", "--sizes", "i=5,j=5,k=5", *paths) == {
        "ij,jk,k best": 50 + 50,
        "ij,jk,k [(0,1),(0,1)]": 250 + 50,
    }


def test_expressions(ranked):
    found = ranked("eval", "(x@x)@v", "x=f32[4,4]", "x@(x@v)", "x==x", "v=f32[4]")
    assert found == {"(x@x)@v": 128 + 32, "x@(x@v)": 32 + 32, "x==x": 16}


def test_a_value_without_its_name_is_no_expression(cli):
    assert "has no name" in cli("bench", "eval", "x + 1", "f32[4]", *QUICK).err


def test_patterns(ranked):
    likes = "--like", "x[i]", "--like", "x[:, i]"
    found = ranked("gather", "f32[9,7]", "s32[5]", *likes, key="description")
    assert found["x[i]"].endswith("f32[5,7]") and found["x[:, i]"].endswith("f32[9,5]")
    likes = "--like", "x[i] = u", "--like", "x[i] += u"
    assert len(ranked("scatter", "f32[9]", "s32[5]", "f32[5]", *likes)) == 2


def test_output_in_place_of_save_gets_a_hint_and_spares_a_baseline(cli, tmp_path):
    path, words = tmp_path / "a.json", ("bench", "eval", "x + 1", "x=[1]", *QUICK)
    done = cli(*words, "-o", path)
    assert done.status == 0 and "use --save" in done.err
    assert json.loads(path.read_text())["outputs"][0]["value"] == [2]
    assert cli(*words, "--save", path).status == 0
    saved, done = path.read_text(), cli(*words, "-o", path)
    assert done.status == 2 and "use --save" in done.err and path.read_text() == saved
