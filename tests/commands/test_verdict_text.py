"""A verdict leads, and what follows it stays short however many outputs there are."""

import jax
import numpy as np
import pytest

X = np.arange(1, 7, dtype="f")


@pytest.fixture
def run(cli, tmp_path):
    """Runs a module whose outputs are each `opcode(x)`, and gives the lines that are printed."""

    def lines(expected, x=X, opcode="negate", *options):
        shape, count = f"f32[{','.join(map(str, x.shape))}]", len(expected)
        (tmp_path / "m.hlo").write_text(
            f"ENTRY e {{ x = {shape} parameter(0) y = {shape} {opcode}(x)\n"
            f"ROOT all = ({', '.join([shape] * count)}) tuple({', '.join('y' * count)}) }}"
        )
        np.save(tmp_path / "x.npy", x)
        np.savez(tmp_path / "y.npz", *expected)
        files = [tmp_path / "m.hlo", "--arg", tmp_path / "x.npy", "--expect", tmp_path / "y.npz"]
        return cli("hlo", "run", *files, "--device", "reference", *options).out.splitlines()

    return lines


def test_a_few_small_outputs_follow_the_verdict(run):
    assert run([-X]) == [
        "matches the expected values (exactly)",
        "f32[6] on reference",
        "[-1., -2., -3., -4., -5., -6.]",
    ]


def test_many_outputs_are_counted(run):
    assert run([-X] * 40) == [
        "matches the expected values (exactly)",
        "40 outputs on reference; --json and --output give the values",
    ]


def test_a_long_output_is_only_named(run):
    x = np.ones((40, 2), "f")
    assert run([-x], x)[1:] == ["f32[40,2] on reference; --json and --output give the values"]


def test_three_wrong_outputs_are_shown_and_the_rest_named(run):
    lines = run([-X] * 20 + [X] * 20)
    assert lines[0] == "MISMATCH against the expected values"
    shown = [line.partition(",")[0] for line in lines if line.startswith("output ")]
    assert shown == ["output 20", "output 21", "output 22"]
    assert lines[-3:-1] == [
        "also wrong: outputs 23, 24, 25, 26, 27, 28, 29, 30 and 9 more",
        "20 of 40 outputs match",
    ]
    assert len(lines) < 40


def test_remarks_with_one_cause_share_a_line(run):
    x = np.float32([-1, 1, 1, 1])
    lines = run([np.float32([np.nan, 0, 0, 0])] * 5, x, "log", "--against", "f64")
    assert len(lines) < 10
    assert lines[1].startswith("outputs 0, 1, 2, 3 and 4 have 5 elements that could not be judged")


@pytest.mark.parametrize(
    ("expression", "x", "expected", "status"),
    [
        ("x - 1", "1.0", 1, "mismatch"),
        ("sin(x)", "3.14159265", 1, "mismatch"),
        ("sum(x)", "[0.7, 0.6, -1.3]", 0.5, "mismatch"),
        ("1 / sum(x)", "[0.7, 0.6, -1.2999999999]", 1e10, "inconclusive"),  # right, near a pole
    ],
)
def test_a_result_that_cancels_is_still_judged(cli, expression, x, expected, status):
    done = cli(
        "eval", expression, f"x={x}", "--expect", expected, "--device", "reference", "--json"
    )
    assert done.json["comparison"]["outputs"][0]["status"] == status


def test_chaos_that_saturates_does_not_pass_its_own_negation(cli, write, tmp_path):
    generator = np.random.default_rng(0)
    w, h = (generator.normal(size=dims).astype("f4") for dims in [(64, 64), 64])

    def run(w, h):
        return jax.lax.fori_loop(0, 100, lambda _, h: jax.numpy.tanh(w @ h), h)

    module = write("rnn.mlir", jax.jit(run).lower(w, h).as_text())
    np.savez(tmp_path / "args.npz", w, h)
    np.save(tmp_path / "negated.npy", -np.asarray(jax.jit(run)(w, h)))
    words = ["hlo", "run", module, tmp_path / "args.npz", "--expect", tmp_path / "negated.npy"]
    assert cli(*words, "--json").json["comparison"]["status"] == "inconclusive"
