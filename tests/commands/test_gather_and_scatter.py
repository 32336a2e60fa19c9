import random
import shlex

import pytest
from support import DEVICES, packages_loaded_by

SQUARE = "[[1,2,3],[4,5,6],[7,8,9]]"
DUMP = """HloModule m
halve {
  old = f32[] parameter(0)
  new = f32[] parameter(1)
  ROOT q = f32[] divide(old, new)
}
ENTRY main {
  x = f32[3,3]{0,1} parameter(0)
  i = s32[2] parameter(1)
  columns = f32[3,2] gather(x, i), offset_dims={0}, collapsed_slice_dims={1},
    start_index_map={1}, index_vector_dim=1, slice_sizes={3,1}
  wide = f32[2,4] gather(x, i), offset_dims={1}, collapsed_slice_dims={0},
    start_index_map={0}, index_vector_dim=1, slice_sizes={1,4}
  ROOT s = f32[3,3] scatter(x, i, columns), update_window_dims={0}, inserted_window_dims={1},
    scatter_dims_to_operand_dims={1}, index_vector_dim=1, to_apply=halve
}
"""


@pytest.fixture
def say(cli, write):
    """Runs a command line with --json, on the reference unless it names a device."""
    dump = write("a dump.hlo", DUMP)

    def run(line):
        words = [word.replace("DUMP", str(dump)) for word in shlex.split(line)]
        return cli(words[0], "--device", "reference", *words[1:], "--json")

    return run


@pytest.mark.parametrize("device", DEVICES)
def test_gather_with_every_number_given(say, device):
    done = say(
        f"gather {SQUARE} [0,2] --offset-dims 1 --collapsed-slice-dims 0 --start-index-map 0 "
        f"--index-vector-dim 1 --slice-sizes 1,3 --device {device}"
    )
    assert done.json["outputs"] == [{"shape": "s32[2,3]", "value": [[1, 2, 3], [7, 8, 9]]}]
    assert not done.err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"gather {SQUARE} [[0,2],[2,1]] --offset-dims '' --start-index-map 0,1", [3, 8]),
        (f"gather {SQUARE} [2,0] --like 'x[:, i]'", [[3, 1], [6, 4], [9, 7]]),
        (f"gather {SQUARE} [2,0] --from DUMP:%columns", [[3, 1], [6, 4], [9, 7]]),
        (f"gather {SQUARE} [2,0] --from DUMP:wide --slice-sizes 1,2", [[7, 8], [1, 2]]),
        ("gather 1.5 's32[0]' --start-index-map '' --slice-sizes ''", 1.5),
        ("scatter [1,2,3] [2,0] [7,8]", [8, 2, 7]),
        ("scatter [1,2,3] [[2],[0]] [[7],[8]]", [8, 2, 7]),
        ("scatter [1,2,3] [1] [7]", [1, 7, 3]),
        ("scatter [[1,2],[3,4]] [1] [7,8]", [[1, 2], [7, 8]]),
        ("scatter 's32[5]=0' [0,3] [[1,2],[3,4]]", [1, 2, 0, 3, 4]),
        ("scatter [1,2,3] [2,2] 0.5 --combine add", [1, 2, 4]),
        ("scatter [true,false] [1,0] [true,false] --combine add", [True, True]),
        ("scatter 'u8[2,2]=1' [1] [[5],[6]] --like 'x[:, i]' --combine mul", [[1, 5], [1, 6]]),
        ("scatter 's32[3,2]=0' [0,2] [5,6] --like 'x[i]'", [[5, 6], [0, 0], [5, 6]]),
        ("scatter 'f32[3,3]=8' [0,0] 2 --from DUMP", [[2, 8, 8]] * 3),
        ("scatter 'f32[3,3]=8' [0,0] 2 --from DUMP --combine add", [[12, 8, 8]] * 3),
        ("scatter 's32[6]=0' 's32[3]' 1 --like 'x[i:i+2]' --combine add", [1] * 6),
        ("scatter [2147483647,0] [0] 1 --combine add", [2**31, 0]),
        ("scatter [100000,1] [0,0] [100000,3] --combine mul", [3 * 10**10, 1]),
        ("scatter [16777216,0.5] [0] 1 --like x.at[i].add(u)", [2**24 + 1, 0.5]),
        ("scatter [0.5,0.5] [0] 123456789", [123456789, 0.5]),
        ("scatter 's8[1]=127' [0] 1 --combine add", [-128]),
        ("scatter 'f32[2]=1' [0] 'f64[1]=0.5' --like 'x[i] += u'", [1.5, 1]),
        ("scatter [1,2] [1] --like 'x.at[i].max(jnp.inf)'", [1, "inf"]),
        ("gather [1,2] [2,-1] --like 'jnp.take(x, i, fill_value=5000000000)'", [5 * 10**9, 2]),
        (f"gather {SQUARE} [[0,1]] --like 'x[i, j - 2]'", [3]),
        (f"gather {SQUARE} --like 'np.take(x, [2, 0], axis=0)'", [[7, 8, 9], [1, 2, 3]]),
        (f"gather {SQUARE} [1] --like 'x[arange(len(i)), i]'", [2]),
        ("scatter [[1,2],[3,4]] [1] 1 --like 'x.at[i, j].add(1)'", [[1, 2], [3, 5]]),
        ("scatter [2147483647,0] --like 'x[:] += 1'", [2**31, 1]),
        ("gather 's32[300]=iota' 's8[1]=-1' --like x[i]", [299]),
        ("gather 's32[2,3]=iota' 'u8[1]=1' [-1] --like 'x[i, j]'", [5]),
        ("gather 's32[5]=iota' [-3,3] --like x[i:i+2]", [[2, 3], [3, 4]]),
    ],
)
def test_values(say, line, expected):
    assert say(line).values == [expected]


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("gather [1,2,3] [-1,1]", "1 of 2 start indices is out of range, and clamped"),
        ("gather [1,2,3] [-1,1]", "XLA does not count from the end"),
        (
            "gather [1,2,3] [1,0] --slice-sizes 2",
            "filled in offset_dims={1}, collapsed_slice_dims={}",
        ),
        ("gather [1,2,3] 's32[2]' --like x[i] --seed 4", "generated the indices from seed 4"),
        (
            "scatter [1,2,3] [3,4] 0 --like x.at[i]",
            "2 of 2 start indices are out of range, and dropped",
        ),
        ("scatter [1,2,3] [1,1] [4,5] --like x[i]", "in any order"),
    ],
)
def test_surprises_are_noted(say, line, note):
    done = say(line)
    assert done.status == 0
    assert note in done.err


def test_the_shared_options_apply(say):
    assert say("gather [1,2,3] [2] --like x[i] --expect [3]").status == 0
    assert say("gather [1,2,3] [2] --like x[i] --expect [2]").status == 1
    text = say("scatter 'f32[99999999999]' 's32[2]' 1 --combine max --emit hlo").json["text"]
    assert "scatter(" in text
    assert "maximum(" in text


def test_check_needs_only_shapes(say):
    done = say("gather 'f32[1000000,1000000]' 's32[8,128]' --like x[i] --check")
    assert done.json == {"ok": True, "shape": "f32[8,128,1000000]"}


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        (
            "gather 'f32[3,4]' 'f32[2]' --collapsed-slice-dims 0 --slice-sizes 2,5",
            ["gather.I2", "gather.C9", "gather.C21"],
        ),
        ("gather 'f32[3,4]' 's32[5,3]' --start-index-map 0,7", ["gather.C3", "gather.C19"]),
        ("gather --from DUMP:wide", ["gather.C21"]),
        ("scatter 'f32[3,4]' 's32[2]' 's32[5,9]'", ["scatter.C4", "scatter.C4", "scatter.C6"]),
        ("scatter 'f32[3,4]' 's32[2]' 'f32[2,3]' --like x[i]", ["scatter.C4"]),
        ("scatter 'f32[3,4]' 'f32[2]' 1 --like x[i]", ["scatter.I2"]),
        ("scatter 'f32[3,4]' 's32[2]' 1 --index-vector-dim 5", ["scatter.C22"]),
    ],
)
def test_broken_rules_are_findings_of_check_and_errors_of_a_run(say, line, rules):
    checked, ran = say(f"{line} --check"), say(line)
    assert (checked.status, ran.status) == (1, 2)
    assert checked.rules == ran.rules == rules
    assert all(error["hint"] for error in checked.json["errors"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gather [1]", "got 1 value"),
        ("gather 'f32[?,2]' [0] --explain", "unknown size"),
        ("gather [1] [0] --offset-dims a", "--offset-dims"),
        ("gather [1] [0] --like x[i] --slice-sizes 1", "cannot go with slice_sizes"),
        ("gather [1] [0] --check --expect 1", "runs nothing"),
        ("gather --from DUMP", "there are 2 gathers"),
        ("gather --from DUMP:colums", "did you mean columns"),
        ("gather --from DUMP:s", "is scatter, not gather"),
        ("gather --from missing.hlo:g --check", "cannot read missing.hlo"),
        ("scatter [1] [0] 1 --combine sum", "cannot combine"),
        ("scatter 'u8[2]' [0] 300", "does not fit in u8"),
        ("scatter 'f32[2]' [0] 16777217", "would become 16777216"),
        ("scatter 's32[2]' [0] 'f32[1]' --like 'x[i] = u'", "scatter.C6"),
        ("gather [1,2,3] [3] --like x[i] --emit hlo", "an error in NumPy"),
        ("gather [1,2,3] [-2] --like x[i:i+2]", "slice -2:0"),
        ("gather [1,2,3] [2] --like x.at[i:i+2]", "slice 2:4"),
        ("scatter [1,2,3] [0,1] --like 'x[i:i+2] = 0'", "overlap"),
        ("gather [[1,2]] [0.5] [0] --like 'x[i, j]'", "not integers"),
        ("gather [[1,2]] [0] --like 'x[0, [1]]'", "never uses the indices"),
        ("gather [[1,2]] 's32[1]' --like 'x[i, 2]'", "index 2 is outside dimension 1"),
        ("gather [1,2] 's32[1]' --like 'x[i + 1]'", "give them as data"),
        ("gather [1,2] 'u8[1]=0' --like 'x[i - 1]'", "needs s32 or s64"),
        ("gather 'f32[0]' 's32[1]' --like 'jnp.take(x, i)'", "no element"),
        ("gather 'u8[2]' [0] --like 'jnp.take(x, i, fill_value=-1)'", "does not fit in u8"),
        ("""gather [1] [0] --like 'np.take(x, i, mode="fill")'""", "cannot use this mode"),
        ("gather [1] [0] --like 'x.at[i].get(mode=m)'", "cannot use this mode"),
        ("gather [1] [0] --like 'torch.gather(x, 0, i, fill_value=0)'", "cannot use fill_value"),
        ("gather [1] [0] --like 'np.gather(x, 0, i)'", "of PyTorch and TensorFlow"),
    ],
)
def test_bad_usage(say, line, cause):
    done = say(line)
    assert done.status == 2
    assert cause in done.out


def test_explain_a_gather(say, cli):
    told = say("gather 'f32[3,4]' [2,9] --like 'x.at[:, i]' --explain").json
    assert (told["shape"], told["numpy"], told["out_of_range"]) == ("f32[3,2]", "x[:, i]", 1)
    assert [(d["source"], d["axis"]) for d in told["dimensions"]] == [
        ("operand", 0),
        ("indices", 0),
    ]
    assert told["out_of_range_examples"] == [{"batch": [1], "start": [9], "clamped": [3]}]
    text = cli("gather", "f32[3,4]", "[2,9]", "--like", "x.at[:, i]", "--explain").out
    assert "result[2, 1] = x[2, i[1]] = x[2, 3], clamped" in text
    assert max(map(len, text.splitlines())) <= 80


def test_what_stands_around_the_op_is_shown(say):
    line = "gather 'f32[3]' [-1,3] --like 'jnp.take(x, i, fill_value=7)'"
    told, text = say(f"{line} --explain").json, say(f"{line} --emit hlo").json["text"]
    assert (told["library"], told["out_of_range"]) == ("JAX", 1)
    assert [step.split()[:2] for step in told["around"]] == [
        ["before:", "select"],
        ["after:", "select"],
    ]
    assert [trace["operand_index"] for trace in told["trace"]] == [[2], None]
    assert (text.count(" select("), text.count(" gather(")) == (2, 1)
    assert "select" not in say("gather 'f32[3]' [-1,3] --emit hlo").json["text"]


def test_an_index_that_the_library_refuses_fails_a_check_and_is_explained(say):
    line = "gather 'f32[3]' [0,3] --like x[i]"
    assert (say(f"{line} --check").status, say(line).status) == (1, 2)
    assert "refused" in say(f"{line} --explain").json["remarks"][0]


def test_plain_numbers_stay_narrow_where_the_result_fits(say):
    done = say("scatter [2000000000,0] [1] 2000000000 --combine add")
    assert done.json["outputs"][0]["shape"] == "s32[2]"


def test_explain_a_scatter(say):
    told = say("scatter 'f32[3]' [2,9] 1 --combine max --explain").json
    assert told["numpy"] == "np.maximum.at(x, np.s_[i], u)"
    assert [trace["operand_index"] for trace in told["trace"]] == [[2], None]


def test_explain_makes_up_no_indices(say):
    told = say("gather --from DUMP:columns --explain").json
    assert told["out_of_range"] is None
    assert told["trace"][-1]["text"] == "result[2, 1] = x[2, i[1]]"


@pytest.mark.parametrize(
    ("words", "absent"),
    [
        (["gather", "f32[3,4]", "s32[2]", "--check"], {"jax", "numpy", "rich"}),
        (["scatter", "f32[3,4]", "s32[2]", "1", "--like", "x[i]", "--explain"], {"jax", "numpy"}),
        (["gather", "f32[3]", "s32[2]", "--like", "jnp.take(x, i)", "--check"], {"jax", "numpy"}),
        (["scatter", "f32[3]", "s32[2]", "--like", "x[i] += 1", "--explain"], {"jax", "numpy"}),
        (["gather", "f32[3,4]", "[0,7]", "--explain"], {"jax"}),
    ],
)
def test_describing_loads_no_jax(words, absent, cli, monkeypatch):
    assert absent.isdisjoint(packages_loaded_by(*words))
    monkeypatch.setattr("xlatools.runtime.client.Worker.start", pytest.fail)
    assert cli(*words).status == 0


def test_any_numbers_give_an_answer_or_a_refusal():
    from xlatools import InputError, run
    from xlatools.jobs.indexing import gather_call, scatter_call
    from xlatools.programs.gather import GatherNumbers

    pick, valid = random.Random(0), 0

    def some(low):
        return tuple(pick.randint(low, 3) for _ in range(pick.randint(0, 3)))

    for _ in range(1500):
        lists = [some(-1) if pick.random() < 0.15 else None for _ in range(6)]
        numbers = GatherNumbers(*lists[:5], pick.choice([None] * 6 + [-1, 0, 1, 2]), lists[5])
        x, i, u = (f"s32{list(some(0))}{pick.choice(['', '=iota'])}" for _ in range(3))
        like = pick.choice([None, None, "x[i]", "x[..., i:i+2]", "jnp.take(x, i, 0)"])
        try:
            if pick.random() < 0.5:
                call = gather_call([x, i], numbers, like)
            else:
                call = scatter_call([x, i, pick.choice([u, "1"])], numbers.as_scatter(), like)
            module = call.module()
            arrays = call.arrays()
        except InputError:
            continue
        valid += 1
        (result,) = run(module, *arrays, device="reference")
        assert result.shape == module.signature.result.dims
        assert call.explanation().text()
    assert valid > 100
