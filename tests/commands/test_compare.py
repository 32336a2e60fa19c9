"""`hlo compare`, and `--against f64`."""

import ml_dtypes
import numpy as np
import pytest
from support import FIXTURES, transformers

SCALED = """ENTRY e { x = T[64] parameter(0) k = T[] constant(K) ks = T[64] broadcast(k), dimensions={}
  t = T[64] tanh(x) y = T[64] multiply(t, ks) ROOT z = T[64] exponential(y) }"""


def scaled(factor="0.7", dtype="f32"):
    return SCALED.replace("K", factor).replace("T[", f"{dtype}[")


@pytest.fixture
def compare(cli, write):
    def run(a, b, *flags, device="reference"):
        files = write("a.hlo", a), write("b.hlo", b)
        outcome = cli("hlo", "compare", *files, "--device", device, "--json", *flags)
        assert outcome.status == int(not outcome.json["ok"]) or outcome.status == 2, outcome.err
        return outcome.json

    return run


def status(found):
    return found["comparison"]["status"]


@pytest.mark.parametrize("dtype", ["f64", "bf16", "f16", "f8e4m3fn"])
def test_a_narrower_type_is_no_difference(compare, dtype):
    for pair in ((scaled(), scaled(dtype=dtype)), (scaled(dtype=dtype), scaled())):
        found = compare(*pair)
        assert status(found) in ("match", "rounding") and found["first_divergence"] is None
        assert found["comparison"]["judged"] > 32 and found["paired"] == 4


@pytest.mark.parametrize(("dtype", "factor"), [("f32", "0.70001"), ("bf16", "0.75")])
def test_a_changed_constant_shows_at_its_user(compare, dtype, factor):
    for pair in ((scaled(), scaled(factor, dtype)), (scaled(factor, dtype), scaled())):
        found = compare(*pair)
        assert status(found) == "mismatch"
        assert [found["first_divergence"][side]["instruction"] for side in "ab"] == ["y", "y"]


@pytest.mark.parametrize(
    "narrowing",
    [
        "copy(x)",
        "pad(x, low), padding=0_0x0_0",
        "select(signs, x, x)",
        "reduce(deep, low), dimensions={2}, to_apply=last",
    ],
)
def test_a_tpu_dump_may_narrow_without_a_convert(compare, narrowing):
    module = f"""HloModule m, is_scheduled=true
    last {{ a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }}
    ENTRY e {{ x = f32[16,16] parameter(0) w = f32[16,16] parameter(1) low = f32[] constant(-inf)
      signs = pred[16,16] compare(x, w), direction=GT  deep = f32[16,16,1] reshape(x)
      short = T[16,16] {narrowing}  same = T[16,16] bitcast(short)
      y = f32[16,16] dot(same, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
      ROOT z = f32[16,16] OP(y, w) }}"""

    def written(dtype, last="add"):
        return module.replace("T[", f"{dtype}[").replace("OP", last)

    assert status(compare(written("f32"), written("bf16"), device="cpu")) == "rounding"
    assert status(compare(written("f32"), written("bf16", "subtract"))) == "mismatch"


def test_a_tpu_dump_is_like_its_program(cli):
    files = (FIXTURES / "dumps/conv_pool" / name for name in ("before.hlo", "tpu.hlo"))
    assert status(cli("hlo", "compare", *files, "--device", "cpu", "--json").json) == "rounding"


def test_the_values_inside_are_the_devices(compare):
    found = compare(scaled(), scaled("0.701"), device="cpu")
    assert found["first_divergence"]["b"]["instruction"] == "y"
    assert found["first_divergence"]["error"] == pytest.approx(0.001 / 0.701, rel=1e-3)


def test_rounded_arguments_and_constants_may_cancel(compare):
    near = np.linspace(0.29, 0.31, 16).tolist()
    module = f"""ENTRY e {{ x = T[16] parameter(0) k = T[16] constant({{{str(near)[1:-1]}}})
      ROOT y = T[16] subtract(x, k) }}"""
    found = compare(
        *(module.replace("T[", f"{t}[") for t in ("f32", "bf16")), "--arg", str([0.3001] * 16)
    )
    assert status(found) == "rounding" and found["comparison"]["judged"] == 16


def test_an_overflow_is_not_rounding(compare):
    module = "ENTRY e { x = T[2] parameter(0) y = T[2] multiply(x, x) ROOT z = T[2] sqrt(y) }"
    found = compare(*(module.replace("T[", f"{t}[") for t in ("f32", "f16")), "--arg", "[1,300]")
    assert status(found) == "mismatch" and found["first_divergence"]["b"]["instruction"] == "y"


def test_integers_must_be_equal(compare):
    module = "ENTRY e { x = s32[8] parameter(0) y = s32[8] parameter(1) ROOT z = s32[8] OP(x, y) }"
    found = compare(module.replace("OP", "add"), module.replace("OP", "subtract"))
    assert status(found) == "mismatch" and found["first_divergence"]["a"]["instruction"] == "z"


def test_what_could_not_differ_is_no_match(compare):
    assert status(compare(scaled(), scaled())) == "inconclusive"
    assert status(compare(scaled("nan"), scaled("nan", "bf16"))) == "inconclusive"
    assert not compare(scaled(), scaled(), "--conclusive")["ok"]


def test_unlike_arguments_are_refused(compare):
    for other in (scaled().replace("[64]", "[8,8]"), "ENTRY e { ROOT k = f32[] constant(1) }"):
        assert compare(scaled(), other)["errors"][0]["rule"] == "compare.arguments"


def test_arguments_pair_by_their_paths(compare):
    module = """ENTRY e { x = f32[4] parameter(%d), metadata={op_name="x"}
      y = f32[4] parameter(%d), metadata={op_name="y"} ROOT z = f32[4] subtract(x, y) }"""
    assert status(compare(module % (0, 1), module % (1, 0))) == "match"


def test_the_replica_that_differs_is_followed(compare):
    module = """HloModule m, replica_count=2
    ENTRY e { x = f32[] parameter(0) i = u32[] replica-id() n = f32[] convert(i)
      y = f32[] OP(x, n) ROOT z = f32[] tanh(y) }"""
    found = compare(module.replace("OP", "add"), module.replace("OP", "subtract"))
    assert found["comparison"]["replica"] == 1
    assert found["first_divergence"]["a"]["instruction"] == "y"


def test_replicas_whose_dynamic_sizes_differ_are_judged_but_not_measured(compare):
    module = """HloModule m, replica_count=2
    ENTRY e { x = f32[4] parameter(0) i = u32[] replica-id() n = s32[] convert(i)
      one = s32[] constant(1) k = s32[] add(n, one) y = f32[4] OP(x)
      ROOT z = f32[<=4] set-dimension-size(y, k), dimensions={0} }"""
    pair = module.replace("OP", "abs"), module.replace("OP", "negate")
    found = compare(*pair, "--arg", "[1,2,3,4]")
    assert status(found) == "mismatch" and found["metrics"][0]["relative_error"] is None
    assert not compare(*pair, "--max-error", 9)["ok"]


@pytest.fixture(scope="module")
def model():
    return transformers.text(3)


def test_a_planted_error_names_its_layer(compare, model, tmp_path):
    planted = transformers.text(3, planted=(1, "output"))
    found = compare(model, planted, "--plot", tmp_path / "errors.svg")
    assert found["first_divergence"]["scope"] == "layer_1"
    assert found["first_divergence"]["only_in"] == "b"
    scopes = {x["scope"]: (x["error_in"], x["error_out"]) for x in found["scopes"]}
    assert scopes["layer_0"] == (0, 0)
    assert scopes["layer_1"] == (0, pytest.approx(1e-3, rel=0.01))
    assert "first divergence" in (tmp_path / "errors.svg").read_text()


def test_a_scan_with_remat_pairs_with_the_unrolled_model(compare, model):
    found = compare(model, transformers.text(3, scan=True, remat=True))
    assert status(found) == "match" and found["paired"] > 0.95 * found["a"]["values"]


CANCELLING = """ENTRY e { x = bf16[64] parameter(0) k = bf16[] constant(30)
  ks = bf16[64] broadcast(k), dimensions={} t = bf16[64] tanh(x) up = bf16[64] add(t, ks)
  down = bf16[64] subtract(up, ks) ROOT y = bf16[64] sine(down) }"""


def test_f64_ranks_the_rounding_that_a_cancellation_reveals(cli, write, tmp_path):
    x = np.linspace(-2, 2, 64).astype(ml_dtypes.bfloat16).astype(float)
    flags = "--arg", str(x.tolist()), "--device", "reference", "--against", "f64", "--json"
    found = cli("hlo", "run", write("a.hlo", CANCELLING), *flags).json
    exact = np.sin(np.tanh(x))
    alone = np.sin((np.tanh(x) + 30).astype(ml_dtypes.bfloat16).astype(float) - 30)
    first = found["ranking"]["instructions"][0]
    assert found["ok"] and first["instruction"] == "up"
    wanted = np.linalg.norm(alone - exact) / np.linalg.norm(np.maximum(abs(alone), abs(exact)))
    assert first["error"] == pytest.approx(wanted)


def test_f64_finds_one_narrow_instruction_among_many(cli, write):
    steps = [f"x{i + 1} = f32[8] sine(x{i})" for i in range(100)]
    steps[37] = "short = f16[8] convert(x37) x38 = f32[8] convert(short)"
    module = f"ENTRY e {{ x0 = f32[8] parameter(0) {' '.join(steps)} }}"
    flags = "--device", "reference", "--against", "f64", "--json"
    ranking = cli("hlo", "run", write("a.hlo", module), *flags).json["ranking"]
    assert ranking["instructions"][0]["instruction"] == "short" and ranking["complete"]


def test_f64_shows_an_overflow_and_cannot_judge_integers(cli, write):
    module = "ENTRY e { x = T[2] parameter(0) y = T[2] multiply(x, x) ROOT z = T[2] divide(y, x) }"
    flags = "--arg", "[1,300]", "--device", "reference", "--against", "f64", "--json"
    found = cli("hlo", "run", write("a.hlo", module.replace("T[", "f16[")), *flags).json
    assert status(found) == "mismatch" and found["ranking"]["instructions"][0]["instruction"] == "y"
    found = cli("hlo", "run", write("b.hlo", module.replace("T[", "s32[")), *flags).json
    assert status(found) == "inconclusive"


def test_compare_follows_f64_inside(compare):
    found = compare(CANCELLING, CANCELLING, "--against", "f64")
    assert found["ok"] and found["b"]["device"] == "f64" and found["scopes"][0]["error_out"] > 0.01
