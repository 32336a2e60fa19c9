"""The commands and Python functions that no other group times.

Each runs on an input and on one eight times as large, and beside a peer where a user has one.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

import jax
import numpy as np

import xlatools
from xlatools import lazy
from xlatools.programs.einsum import explain_einsum
from xlatools.shapes import parse_shape

XLATOOLS = Path(sys.executable).with_name("xlatools")
FACTOR, GROWTH = 8, 10
SCRATCH = tempfile.TemporaryDirectory()
NUMBERS = count()
"""For names and inputs that nothing has seen yet."""


def written(name, text):
    (path := Path(SCRATCH.name, name)).parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def saved(name, *dims, high=None):
    generator = np.random.default_rng(0)
    array = generator.integers(0, high, dims, "i4") if high else generator.random(dims, "f4")
    np.save(path := Path(SCRATCH.name, f"{name}.npy"), array)
    return path


def layers(n, last="tanh", name="layers"):
    """A module of n residual layers, of four instructions each."""
    lines = [
        f"w{i} = f32[16,16] parameter({i + 1})\n"
        f"d{i} = f32[4,16] dot(x{i}, w{i}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\n"
        f"t{i} = f32[4,16] {last if i == n // 2 else 'tanh'}(d{i})\n"
        f'x{i + 1} = f32[4,16] maximum(x{i}, t{i}), metadata={{op_name="jit(f)/layer_{i}/max"}}\n'
        for i in range(n)
    ]
    text = f"HloModule {name}\nENTRY e {{\nx0 = f32[4,16] parameter(0)\n{''.join(lines)}}}\n"
    return written(f"{name}/{last}{n}.hlo", text)


def folder(n):
    for i in range(n):
        path = written(f"dump{n}/m{i}.hlo", layers(8 + i % 5).read_text())
    return path.parent


def suite(n):
    case = "  - {{name: c{0}, einsum: 'ij,jk', args: ['f32[{0},4]', 'f32[4,4]'], against: reference}}\n"
    return written(
        f"suite{n}.yaml", "version: 1\ncases:\n" + "".join(map(case.format, range(1, n + 1)))
    )


def report(n):
    lines = (f"{i}. Size: 1.00M\n Shape: f32[{i + 1},3]{{1,0:T(8,128)}}\n" for i in range(n))
    return written("report.log", "".join(lines))


def many_shapes(n):
    return f"({', '.join(f'f32[{i + 1},3]' for i in range(n))})"


def out(name):
    (path := Path(SCRATCH.name, name)).unlink(missing_ok=True)
    return f"--output={path}"


def fresh(suffix):
    return out(f"{next(NUMBERS)}{suffix}")


def chain(n):
    """The spec of a product of n matrices, and their shapes."""
    return ", ".join(f"a{i} a{i + 1}" for i in range(n)) + f" -> a0 a{n}", ["f32[4,4]"] * n


COMMANDS = {
    "shape of a tuple": (1000, lambda n: ["shape", many_shapes(n)]),
    "shape --sharding, by devices": (
        512,
        lambda n: ["shape", "f32[4096,64]", "--sharding", "P('d')", "--mesh", f"d={n}"],
    ),
    "shape equal": (1000, lambda n: ["shape", "equal", *[many_shapes(n)] * 2]),
    "shape encode": (1000, lambda n: ["shape", "encode", many_shapes(n)]),
    "shape scan": (1000, lambda n: ["shape", "scan", report(n)]),
    "shape reshape": (
        500,
        lambda n: [
            "shape",
            "reshape",
            f"f32[{n},3,10]{{2,1,0:T(2,4)}}",
            f"f32[{3 * n},10]{{1,0:T(2,4)}}",
        ],
    ),
    "float": (200, lambda n: ["float", *(f"0.{i}" for i in range(n)), "--type", "bf16"]),
    "einsum, by operands": (8, lambda n: ["einsum", chain(n)[0], *chain(n)[1]]),
    "einsum --json, by elements": (
        250,
        lambda n: ["einsum", "ij->ji", saved("x", n, 1000), "--json"],
    ),
    "eval, by terms": (
        20,
        lambda n: ["eval", " + ".join(f"sin(x * {i})" for i in range(n)), "x=f32[8]"],
    ),
    "eval of a CSV file": (
        10_000,
        lambda n: ["eval", "sum(x)", "x=" + str(written("x.csv", "1,2.25,3,4,5.5\n" * n))],
    ),
    "hlo graph": (250, lambda n: ["hlo", "graph", layers(n), fresh(".dot")]),
    "hlo extract": (250, lambda n: ["hlo", "extract", layers(n), f"x{n - 1}", fresh(".hlo")]),
    "hlo convert to StableHLO": (250, lambda n: ["hlo", "convert", layers(n), fresh(".mlir")]),
    "hlo compile": (100, lambda n: ["hlo", "compile", layers(n)]),
    "hlo run": (100, lambda n: ["hlo", "run", layers(n)]),
    "hlo run --print": (100, lambda n: ["hlo", "run", layers(n), "--print", "t*"]),
    "hlo run --find-nan": (100, lambda n: ["hlo", "run", layers(n, "log"), "--find-nan"]),
    "hlo run --audit": (25, lambda n: ["hlo", "run", layers(n), "--audit"]),
    "hlo compare": (25, lambda n: ["hlo", "compare", layers(n), layers(n, "sine")]),
    "hlo bisect": (
        25,
        lambda n: ["hlo", "bisect", layers(n), "--against", "reference", "--atol", 0],
    ),
    "hlo reduce": (
        25,
        lambda n: [
            "hlo",
            "reduce",
            layers(n, "sine"),
            "--command",
            "grep -q sine {}",
            fresh(".hlo"),
        ],
    ),
    "hlo ls": (50, lambda n: ["hlo", "ls", folder(n)]),
    "hlo check of a folder": (50, lambda n: ["hlo", "check", folder(n)]),
    "test": (20, lambda n: ["test", suite(n)]),
    "devices list": (32, lambda n: ["devices", "list", "--cpu-devices", n]),
}

SCRIPT = "import sys, jax, jax.numpy as jnp, numpy as np; x, y = map(np.load, sys.argv[1:3]); "
BESIDE_JAX = {
    "einsum": ("x @ y", lambda x, y: ["einsum", "ij,jk->ik", x, y]),
    "eval": ("jnp.tanh(x) * y", lambda x, y: ["eval", "tanh(x) * y", f"x={x}", f"y={y}"]),
    "matrix batch-dot": ("x @ y", lambda x, y: ["matrix", "batch-dot", x, y]),
    "gather": ("x[y]", lambda x, y: ["gather", x, y, "--like", "x[i]"]),
    "scatter": ("x.at[y].add(1)", lambda x, y: ["scatter", x, y, "--like", "x.at[i].add(1)"]),
}


def least(work, rounds=3):
    """`work` prepares a call, and gives it. Only the call is timed."""
    times = []
    for _ in range(rounds):
        call, start = work(), time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def process(*words):
    def call():
        done = subprocess.run(list(map(str, words)), capture_output=True, cwd=SCRATCH.name)
        assert done.returncode < 2, done.stderr

    return call


def lazy_steps(n):
    x = lazy.Tensor([1.0, 2.0])
    for step in range(n):
        x = x * 0.5 + step
    lazy.barrier()


def running(n):
    module = xlatools.load(layers(n + next(NUMBERS) % 4))
    return partial(
        xlatools.run, module, *(np.ones(x.dims, "f4") for x in module.signature.parameters)
    )


FUNCTIONS = {
    "load": (250, lambda n: partial(xlatools.load, layers(n))),
    "run": (50, running),
    "parse_shape": (2000, lambda n: partial(parse_shape, many_shapes(n + next(NUMBERS)))),
    "explain_einsum": (8, lambda n: partial(explain_einsum, *chain(n))),
    "lazy tensors": (100, lambda n: partial(lazy_steps, n)),
}


def commands():
    for name, (n, words) in COMMANDS.items():
        pair = (least(lambda: process(XLATOOLS, *words(k)), 2) for k in (FACTOR * n, n))  # noqa: B023
        yield f"`{name}`: {FACTOR * n:,}", f"itself on {n:,}", *pair, GROWTH
    for name, (formula, words) in BESIDE_JAX.items():
        for n in (8, 4096):
            x, y = saved("x", n, n), saved("y", n, high=n) if "[y]" in formula else saved("y", n, n)
            script = f"{SCRIPT}np.save('peer.npy', jax.jit(lambda x, y: {formula})(x, y))"
            ours = least(lambda: process(XLATOOLS, *words(x, y), out("ours.npy")))  # noqa: B023
            theirs = least(lambda: process(sys.executable, "-c", script, x, y))  # noqa: B023
            yield (
                f"`{name}` of {n:,}x{n:,}",
                "a script over jax",
                ours,
                theirs,
                0.5 if n == 8 else 1,
            )


def functions():
    for name, (n, work) in FUNCTIONS.items():
        pair = (least(partial(work, k)) for k in (FACTOR * n, n))
        yield f"Python's `{name}`: {FACTOR * n:,}", f"itself on {n:,}", *pair, GROWTH
    for n in (64, 1 << 24):
        for name, peer, *calls in beside_peers(np.random.default_rng(0).random(n, "f4")):
            pair = (least(lambda call=call: call) for call in calls)
            yield f"Python's `{name}` of {n:,} elements", peer, *pair, None


def beside_peers(x):
    def product():
        return lambda x: jax.lax.tanh(x) * x

    y, negated = x * np.float32(1 + 2**-22), jax.jit(jax.lax.neg)
    module, near = xlatools.load(negated.lower(x)), partial(np.testing.assert_allclose, rtol=1e-4)
    yield "compare", "`assert_allclose`", lambda: xlatools.compare(x, y), lambda: near(x, y)
    yield (
        "check",
        "`jit` and `assert_allclose`",
        lambda: xlatools.check(product(), x),
        lambda: near(jax.jit(product())(x), np.tanh(x) * x),
    )
    yield "run", "a compiled `jit`", lambda: xlatools.run(module, x), lambda: np.asarray(negated(x))
