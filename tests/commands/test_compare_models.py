"""`hlo compare` of captures, of two batch sizes, of bits, and inside a `shard_map`."""

import io
import shutil
import sys
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax
from support import spawn

SCRIPT = """
import sys
import jax, jax.numpy as jnp, numpy as np

rng = np.random.default_rng(0)
w, x = (rng.normal(size=dims).astype("f") for dims in ((16, 24), (32, 16)))
scale = np.abs(w).max(0) / 7
models = {
    "f32": ({"w": w}, x),
    "bf16": ({"w": w.astype(jnp.bfloat16)}, x.astype(jnp.bfloat16)),
    "int8": ({"w": np.round(w / scale).astype(np.int8), "scale": scale}, x),
    "other": ({"w": w[::-1]}, x),
    "short": ({"w": w}, x[:2]),
}
for name, args in models.items():
    def predict(params, x):
        y = x @ params["w"].astype(x.dtype)
        return y * params["scale"] if "scale" in params else y
    predict.__name__ = name
    np.save(f"{sys.argv[1]}/{name}.npy", np.asarray(jax.jit(predict)(*args), "f8"))
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each model's capture, and what it gave in its script."""
    folder = tmp_path_factory.mktemp("models")
    (folder / "models.py").write_text(SCRIPT)
    script = sys.executable, folder / "models.py", folder
    assert spawn("capture", "-o", folder / "calls", "--", *script).status == 0
    return {
        x.stem: (next(folder.glob(f"calls/*.jit_{x.stem}.*.capture")), np.load(x))
        for x in folder.glob("*.npy")
    }


@pytest.fixture
def compare(cli, models):
    return lambda a, b, *flags: cli("hlo", "compare", models[a][0], models[b][0], *flags)


def figures(a, b):
    p, q, norm = log_softmax(a, -1), log_softmax(b, -1), np.linalg.norm
    return {
        "relative_error": norm(a - b) / norm(a),
        "cosine": (a * b).sum() / norm(a) / norm(b),
        "kl": (np.exp(p) * (p - q)).sum(-1).mean(),
        "top1": (a.argmax(-1) == b.argmax(-1)).mean(),
    }


@pytest.mark.parametrize(("name", "status"), [("bf16", 0), ("int8", 1), ("other", 1)])
def test_captures_run_on_their_own_arguments(compare, models, name, status):
    outcome = compare("f32", name, "--logits", "--json")
    (metric,) = outcome.json["metrics"]
    wanted = figures(models["f32"][1], models[name][1])
    assert outcome.status == status
    assert {key: metric[key] for key in wanted} == pytest.approx(wanted)
    unlike = {"bf16": [], "int8": ["params['w']", "params['scale']"], "other": ["params['w']"]}
    assert [x["name"] for x in outcome.json["arguments"]] == unlike[name]


@pytest.mark.parametrize("name", ["bf16", "int8"])
@pytest.mark.parametrize(("flag", "key"), [("--max-kl", "kl"), ("--max-error", "relative_error")])
def test_a_gate_replaces_the_verdict(compare, models, name, flag, key):
    figure = figures(models["f32"][1], models[name][1])[key]
    within, over = (compare("f32", name, flag, figure * x) for x in (1.01, 0.99))
    assert (within.status, over.status) == (0, 1)
    assert within.out.startswith(f"within {flag}") and over.out.startswith("NOT WITHIN")


def test_a_named_argument_replaces_that_of_both_captures(compare):
    found = compare("f32", "int8", "--arg", "x=f32[32,16]=zeros", "--json").json
    assert found["metrics"][0]["relative_error"] == 0


def test_a_second_run_that_recorded_other_bits_is_a_mismatch(cli, models, tmp_path):
    first, output = models["f32"]
    second = shutil.copy(first, tmp_path / "second.capture")
    assert cli("hlo", "compare", first, second, "--atol", 0, "--conclusive").status == 0
    changed = io.BytesIO()
    np.save(changed, np.nextafter(output.astype("f"), np.float32(99)))
    with zipfile.ZipFile(first) as old, zipfile.ZipFile(second, "w") as new:
        for name in old.namelist():
            new.writestr(name, changed.getvalue() if name == "results/0.npy" else old.read(name))
    found = cli("hlo", "compare", first, second, "--atol", 0, "--json").json
    assert found["comparison"]["mismatches"] == output.size and found["b"]["device"] == "recorded"


def test_folders_are_compared_call_by_call(cli, write, tmp_path):
    script = write(
        "steps.py",
        """import sys, jax, numpy as np
step = jax.jit(lambda x: x * 2)
for n in range(3):
    step(np.float32([n, 1 + (n == int(sys.argv[1]))]))""",
    )
    for name in "19":
        command = "capture", "--call", "all", "-o", tmp_path / name, "--", sys.executable
        assert spawn(*command, script, name).status == 0
    late = cli("hlo", "compare", tmp_path / "9", tmp_path / "1", "--atol", 0)
    assert late.status == 1 and "call 1 is the first of 3 calls to fail" in late.err
    found = cli("hlo", "compare", tmp_path / "9", tmp_path / "1", "--max-error", 1, "--json").json
    assert found["ok"] and found["metrics"][0]["relative_error"] == pytest.approx(0.5**0.5)


def test_captures_of_two_batch_sizes_share_rows(compare):
    found = compare("f32", "short", "--json").json
    assert found["ok"] and found["batch"] == [32, 2] and found["comparison"]["judged"] == 48


ONE_OUTPUT = "ENTRY e { x = f32[2,2] parameter(0) ROOT y = f32[2,2] OP(x) }"


@pytest.mark.parametrize("flag", ["--max-kl", "--max-error"])
@pytest.mark.parametrize("ops", [("log", "log"), ("abs", "log")])
def test_a_gate_does_not_pass_on_nans(cli, write, flag, ops):
    files = (write(f"{i}.hlo", ONE_OUTPUT.replace("OP", op)) for i, op in enumerate(ops))
    flags = "--arg", "f32[2,2]=-1", "--device", "reference", flag, 9
    assert cli("hlo", "compare", *files, *flags).status == 1


def test_masked_logits_do_not_hide_an_error(cli, write):
    files = (write(f"{op}.hlo", ONE_OUTPUT.replace("OP", op)) for op in ("copy", "floor"))
    flags = "--arg", "[[1.5,-1e9],[2.5,-inf]]", "--device", "reference", "--logits", "--json"
    (metric,) = cli("hlo", "compare", *files, *flags).json["metrics"]
    assert metric["relative_error"] == pytest.approx(np.hypot(0.5, 0.5) / np.hypot(1.5, 2.5))
    assert (metric["kl"], metric["top1"]) == (0, 1)


def test_a_kl_gate_needs_logits(cli, write):
    scalar = write("a.hlo", "ENTRY e { x = f32[] parameter(0) ROOT y = f32[] abs(x) }")
    outcome = cli("hlo", "compare", scalar, scalar, "--max-kl", 1, "--json")
    assert outcome.json["errors"][0]["rule"] == "compare.logits"


@pytest.fixture
def lowered(cli, write):
    """Compares two functions, each lowered for arrays of its dimensions."""

    def run(a, b, *flags, device="reference"):
        files = []
        for name, (function, *dims) in zip("ab", (a, b), strict=True):
            shapes = (jax.ShapeDtypeStruct(x, "f4") for x in dims)
            text = jax.jit(function).trace(*shapes).lower(lowering_platforms=("cpu",))
            files.append(write(f"{name}.mlir", text.as_text(debug_info=True)))
        return cli("hlo", "compare", *files, "--device", device, "--json", *flags).json

    return run


def opcodes(found):
    return [found["first_divergence"][side]["opcode"] for side in "ab"]


def test_zero_tolerance_names_the_first_bits_that_differ(lowered):
    found = lowered(
        (lambda x, y, z: jnp.tanh((x / 3 + y + z) * x), *[(64,)] * 3),
        (lambda x, y, z: jnp.tanh((x / 3 + z + y) * x), *[(64,)] * 3),
        *("--atol", 0),
    )
    assert opcodes(found) == ["add", "add"] and found["first_divergence"]["in_bits"]
    assert found["first_divergence"]["error"] < 1e-6


def test_zero_tolerance_sees_one_element_of_a_large_array(lowered):
    nudge = np.float32(1 + 2**-23)

    def model(factor):
        def function(x):
            at = jnp.arange(x.size) == 1_234_567
            return -jnp.abs(x * jnp.where(at, factor, 1))

        return function, (1 << 21,)

    assert opcodes(lowered(model(1), model(nudge), "--atol", 0)) == ["multiply", "multiply"]


def rows(x, w, table, centred=False):
    h = jnp.tanh(x @ w).transpose(1, 0, 2)
    h = (h - h.mean(1, keepdims=True) if centred else h).reshape(-1, 4)
    picked = table[(h[:, 0] > 0).astype(int)] + h
    y = picked.reshape(4, -1, 4).transpose(1, 0, 2)
    return y, y.sum()


@pytest.mark.parametrize("sizes", [(1, 4), (6, 4)])
def test_two_batch_sizes_are_compared_on_their_shared_rows(lowered, sizes):
    found = lowered(*((rows, (n, 4, 4), (4, 4), (2, 4)) for n in sizes))
    assert found["ok"] and found["batch"] == list(sizes)
    assert [x["judged"] for x in found["comparison"]["outputs"]] == [16 * min(sizes), 0]
    assert max(x["error_out"] for x in found["scopes"][:-1]) < 1e-6


def test_what_mixes_the_rows_is_named(lowered):
    found = lowered(*((lambda *x: rows(*x, True), (n, 4, 4), (4, 4), (2, 4)) for n in (2, 4)))
    assert not found["ok"] and opcodes(found) == ["reduce", "reduce"]


def test_arguments_for_the_smaller_batch_begin_the_larger(lowered):
    found = lowered(*((lambda x: x - x.mean(), (n,)) for n in (4, 2)), "--arg", "[1,3]")
    assert found["comparison"]["outputs"][0]["worst"][0]["expected"] in (-1, 1)


def test_another_width_is_no_batch(lowered):
    found = lowered(*((jnp.dot, (3, n), (n, 3)) for n in (2, 4)))
    assert found["errors"][0]["rule"] == "compare.arguments"


def layers(x, up, down, axis=None, fault=None):
    for i in range(2):
        with jax.named_scope(f"layer_{i}"):
            wrong = fault if i else None
            h = jnp.tanh(x @ up)
            if wrong == "multiply":  # on some devices only
                h *= jnp.where(jax.lax.axis_index("data") == 1, 1.01, 1)
            y = (h.reshape(-1, h.shape[-1]) @ down).reshape(x.shape)
            if axis and fault == "scattered":
                y = jax.lax.psum_scatter(y, axis, scatter_dimension=2, tiled=True)
                y = jax.lax.all_gather(y, axis, axis=2, tiled=True)
            elif axis:
                reduce = {"divide": jax.lax.pmean, "all-reduce": jax.lax.pmax}
                y = reduce.get(wrong, jax.lax.psum)(y, axis)
            x = jnp.sin(x + y)
    return x


MESH = jax.sharding.AbstractMesh((2, 2), ("data", "model"), (jax.sharding.AxisType.Auto,) * 2)


def split(fault):
    specs = jax.P("data"), jax.P(None, "model"), jax.P("model")
    function = jax.shard_map(
        lambda *arrays: layers(*arrays, "model", fault),
        mesh=MESH,
        in_specs=specs,
        out_specs=specs[0],
        check_vma=False,
    )
    return function, (2, 3, 8), (8, 6), (6, 8)


PLAIN = layers, (2, 3, 8), (8, 6), (6, 8)


@pytest.mark.parametrize("form", [None, "scattered"])
def test_values_inside_a_shard_map_pair_with_whole_ones(lowered, form):
    found = lowered(PLAIN, split(form))
    assert found["ok"] and [x["scope"] for x in found["scopes"]][:2] == ["layer_0", "layer_1"]
    assert all(x["paired"] >= 5 and x["error_out"] < 1e-5 for x in found["scopes"][:2])


@pytest.mark.parametrize("fault", ["multiply", "divide", "all-reduce"])
@pytest.mark.parametrize("right", [PLAIN, split(None)], ids=["plain", "split"])
def test_a_fault_inside_a_shard_map_is_named(lowered, right, fault):
    found = lowered(right, split(fault))
    assert opcodes(found)[1] == fault and found["first_divergence"]["scope"] == "layer_1"


@pytest.mark.parametrize(("axis", "opcode"), [(None, "reduce"), ("model", "all-reduce")])
def test_a_missing_or_misplaced_collective_is_named(lowered, axis, opcode):
    def whole(x):
        return jnp.tanh((x - x.sum(0)) * 2) + 1

    def body(x):
        total = jax.lax.psum(x.sum(0), axis) if axis else x.sum(0)
        return jnp.tanh((x - total) * 2) + 1

    specs = {"in_specs": jax.P("data"), "out_specs": jax.P("data"), "check_vma": False}
    found = lowered((whole, (4, 3)), (jax.shard_map(body, mesh=MESH, **specs), (4, 3)))
    assert opcodes(found) == ["reduce", opcode]


def test_a_split_sum_is_where_the_bits_part(lowered):
    found = lowered(PLAIN, split(None), "--atol", 0, device="cpu")
    assert opcodes(found)[1] == "all-reduce" and found["first_divergence"]["scope"] == "layer_0"


def test_a_large_module_is_ranked_on_samples_as_on_the_whole(cli, write):
    module = """ENTRY e { x = bf16[N] parameter(0) k = bf16[] constant(30)
      ks = bf16[N] broadcast(k), dimensions={} t = bf16[N] tanh(x) up = bf16[N] add(t, ks)
      down = bf16[N] subtract(up, ks) ROOT y = bf16[N] sine(down) }"""
    x = np.linspace(-2, 2, 3 << 20).astype(jnp.bfloat16)
    np.save(path := write("x.npy", ""), x)
    flags = (
        "--arg",
        path,
        "--device",
        "reference",
        "--against",
        "f64",
        "--json",
        "-o",
        f"{path}.npz",
    )
    found = cli("hlo", "run", write("a.hlo", module.replace("N]", f"{x.size}]")), *flags).json
    exact = np.sin(t := np.tanh(x.astype(float)))
    alone = np.sin((t + 30).astype(jnp.bfloat16).astype(float) - 30)
    wanted = np.linalg.norm(alone - exact) / np.linalg.norm(np.maximum(abs(alone), abs(exact)))
    first = found["ranking"]["instructions"][0]
    assert (first["instruction"], first["error"]) == ("up", pytest.approx(wanted, rel=0.02))


def test_bits_that_differ_only_in_a_fusion_are_found(cli, write):
    steps = " ".join(f"a{i + 1} = f32[64] maximum(a{i}, y)" for i in range(9))
    file = write(
        "a.hlo",
        f"""ENTRY e {{ x = f32[64] parameter(0) y = f32[64] parameter(1) a0 = f32[64] add(x, y) {steps}
        p = f32[64] multiply(a9, x) sum = f32[64] add(p, y) q = f32[64] abs(sum) ROOT z = f32[64] negate(q) }}""",
    )
    found = cli("hlo", "compare", file, file, "--against", "reference", "--atol", 0, "--json").json
    if found["ok"]:
        pytest.skip("this processor has no fused multiply-add")
    assert found["first_divergence"]["a"]["instruction"] == "sum"
