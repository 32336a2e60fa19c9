import pytest

X = "[[1,2],[3,4]]"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["triangle", X], [[1, 0], [3, 4]]),
        (["triangle", X, "--upper", "-k", "1"], [[0, 2], [0, 0]]),
        (["symmetrize", X, "--lower"], [[1, 3], [3, 4]]),
        (["symmetrize", X, "--upper"], [[1, 2], [2, 4]]),
        (["diagonal", X, "-k", "-1"], [3]),
        (["diagonal", X, "-k", "2"], []),
        (["set-diagonal", X, "[0.5]", "-k", "1"], [[1, 0.5], [3, 4]]),
        (["set-diagonal", X, "-1"], [[-1, 2], [3, -1]]),
        (["transpose", "[[1+2j, 3j]]", "--conjugate"], [[[1, -2]], [[0, -3]]]),
        (["slice", X, "--starts", "1", "--sizes", "1"], [[2], [4]]),
        (["batch-dot", X, X], [[7, 10], [15, 22]]),
        (["batch-dot", X, X, "--transpose-x"], [[10, 14], [14, 20]]),
        (["batch-dot", X, X, "--transpose-y"], [[5, 11], [11, 25]]),
    ],
)
def test_each_option_reaches_its_operation(cli, words, expected):
    assert cli("matrix", *words, "--device", "reference", "--json").values == [expected]


def test_clamping_is_noted(cli):
    done = cli("matrix", "slice", X, "--starts", "5,-1", "--sizes", "1,1", "--json")
    assert done.values == [[[3]]] and "clamped to {1,0}" in done.json["notes"][0]


def test_one_commands_output_feeds_another(cli):
    upper = cli("matrix", "triangle", "bf16[2,2]=iota", "--upper", "--json").out
    done = cli("matrix", "transpose", "-", "--json", stdin=upper)
    assert done.json["outputs"] == [{"shape": "bf16[2,2]", "value": [[0, 0], [1, 3]]}]
