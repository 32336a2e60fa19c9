import numpy as np
import pytest

from xlatools.lazy.expression import trace_expression


def test_plain_numbers_are_multiplied_on_the_device(cli):
    assert cli("eval", "20 * 30", "--json").json["outputs"] == [{"shape": "s32[]", "value": 600}]
    text = str(trace_expression("20 * 30", {}).module)
    assert text.count("parameter(") == 2 and "multiply(" in text and "constant" not in text


def test_named_values_and_files(cli, tmp_path):
    w = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
    np.save(tmp_path / "w.npy", w)
    done = cli(
        "eval",
        "tanh(x @ w)",
        "x=f32[2,3]=iota",
        f"w={tmp_path}/w.npy",
        "--against",
        "reference",
        "--json",
    )
    assert done.status == 0
    np.testing.assert_allclose(done.values[0], np.tanh(np.arange(6).reshape(2, 3) @ w), atol=1e-6)


def test_several_outputs_and_a_leading_minus(cli):
    done = cli("eval", "-x*2, x.sum()", "x=[1,2]", "y=0", "--device", "reference", "--json")
    assert done.values == [[-2, -4], 3] and done.json["notes"] == ["the expression does not use y"]


def test_random_values_follow_the_seed(cli):
    def drawn(seed):
        words = "x, y", "x=f32[4]", "y=f32[4]", "--seed", seed, "--device", "reference", "--json"
        return cli("eval", *words).values

    assert drawn(1) == drawn(1) != drawn(2) and drawn(1)[0] != drawn(1)[1]


def test_emit_needs_neither_a_worker_nor_the_memory(cli, monkeypatch):
    monkeypatch.delattr("xlatools.runtime.client.Worker.start")
    done = cli("eval", "x @ x * sqrt(2)", "x=f32[1000000,1000000]", "--emit", "hlo")
    assert "%x = f32[1000000,1000000]" in done.out


def test_python_is_never_run(cli, tmp_path):
    done = cli("eval", f"open('{tmp_path}/made', 'w')", "--json")
    assert done.rules == ["eval.name"] and not list(tmp_path.iterdir())


@pytest.mark.parametrize("values", [["[1]"], ["x=1", "x=2"], ["2x=1"], ["if=1"]])
def test_bad_names(cli, values):
    assert cli("eval", "1", *values, "--device", "reference", "--json").rules == ["eval.name"]


def test_an_unknown_function_leads_to_the_list_of_all(cli):
    from xlatools.lazy.vocabulary import FUNCTIONS, TYPES

    assert "`xlatools eval --help` lists the functions" in cli("eval", "convolve(1)").err
    assert FUNCTIONS.keys() - TYPES <= {*cli("eval", "--help").out.replace(",", " ").split()}


def test_a_typed_division_by_zero_gets_a_note(cli):
    for divisor, is_noted in (("s32[2]=iota", True), ("s32[2]=[-1,1]", False)):
        done = cli("eval", "5 % (x * 1)", f"x={divisor}", "--device", "reference")
        assert ("divided by zero" in done.err) == is_noted


@pytest.mark.parametrize("command", [["eval"], ["bench", "eval"]])
def test_an_emitted_module_has_the_expressions_numbers(cli, command):
    words = ["p * x ** 2 + arange(2) * k + 0.5", "x=f32[2]", "p=f32[]", "k=10", "--emit", "hlo"]
    text = cli(*command, *words).out
    done = cli("hlo", "run", "-", "x=[2, 3]", "p=2", "--device", "reference", "--json", stdin=text)
    assert done.values == [[8.5, 28.5]] and "notes" not in done.json


def test_pad_keeps_the_arrays_type(cli):
    done = cli("eval", "np.pad(i, 1, constant_values=2.7)", "i=s8[1]=5", "--json")
    assert done.json["outputs"] == [{"shape": "s8[3]", "value": [2, 5, 2]}]
