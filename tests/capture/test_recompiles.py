"""`hlo ls` says why a captured script compiled again. Each line of a script says what it causes."""

import re
import sys

import pytest
from support import spawn

from xlatools import load
from xlatools.ir.places import parameter_path

SCRIPT = """
import collections, dataclasses, functools
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
seconds = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, time, **_: seconds.extend([time] * ("backend_compile" in event))
)
x, square = np.ones(4, "f"), np.ones((2, 2), "f")
mesh = jax.sharding.Mesh(jax.devices(), "d")
on_one = jax.device_put(x, jax.devices()[0])

def on_mesh(*spec):
    return jax.device_put(square, jax.NamedSharding(mesh, jax.P(*spec)))

@dataclasses.dataclass(frozen=True)
class Config:
    rate: float
    name: str = "mine"

class Opaque:
    pass

@functools.partial(jax.jit, static_argnames="how")
def static(x, how=0):
    return -x

static(x, how=-1)
static(x[:2], how=-1)  # x: f32[4] -> f32[2]
static(x, how=-2)  # static how: -1 -> -2
static(x, -2)  # how is now passed by position
static(x, Config(0.5))  # static how: -2 -> Config(rate=0.5, name='mine')
static(x, Config(0.25))  # static how.rate: 0.5 -> 0.25
static(x, Opaque())  # static how: Config(rate=0.25, name='mine') -> <Opaque object>
static(x, Opaque())  # static how is a new object that does not equal the earlier one
static(x)  # how is no longer passed

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    w: dict
    mode: str = dataclasses.field(default="train", metadata={"static": True})

@jax.jit
def tree(state, rate, unused=None):
    return state.w["a"] * rate + state.w["b"]

w = {"a": x, "b": x}
tree(State(w), 0.5, x)
tree(State({"b": x, "a": x}), 0.25, x)
tree(State(w), np.float32(1), on_one)  # rate: weak f32[] -> f32[] (Python numbers have a weak type)
tree(State(w, "eval"), 0.5, x)  # static state.mode: 'train' -> 'eval'
tree(State(w | {"c": None}), 0.5, x)  # the pytree gained state.w['c']
tree(State(dict.fromkeys(w, on_one)), 0.5, x)  # state.w['a'] and state.w['b'] are now committed to cpu:0

Pair = collections.namedtuple("Pair", "left right")
total = jax.jit(sum)
total(Pair(x, x))
total(Pair(x, x[:1]))  # iterable.right: f32[4] -> f32[1]

@jax.jit
def placed(x):
    return -x

placed(square)
with jax.default_matmul_precision("highest"):
    placed(square)  # jax_default_matmul_precision: None -> 'highest'
with jax.enable_x64(True):
    placed(square)  # jax_enable_x64: False -> True
with jax.set_mesh(mesh):
    placed(square)  # the mesh: none -> mesh(d=2)
placed(on_mesh("d"))  # x is now committed to P('d') on mesh(d=2)
placed(on_mesh("d", None))
placed(on_mesh())  # sharding of x: P('d') on mesh(d=2) -> P() on mesh(d=2)

one, other = jax.jit(lambda x: -x), jax.jit(lambda x: -x)
one(x), other(x[:2])

def make():
    def made(x):
        return -x
    return jax.jit(made)

make()(x)
make()(x)  # a new function object, and jax keeps compiles for each object

def made(x, n):
    return x * n

early, late = (jax.jit(made, static_argnums=1).lower(x, n) for n in (2, 3))
late.compile()
early.compile()  # static n: 3 -> 2
jax.jit(made, static_argnums=1, donate_argnums=0).lower(x, 2).compile()  # x is now donated

jax.lax.iota("f", 3)
jax.lax.iota("f", 5)  # static shape: (3,) -> (5,)

jax.vmap(static, (0, None))(square, 7)
jax.vmap(static, (0, None))(square, 8)  # static how: 7 -> 8

jax.clear_caches()
one(x)  # jax.clear_caches() dropped the earlier compile
print(len(seconds), sum(seconds))
"""

EQUINOX = """
import equinox as eqx, jax, numpy as np
x, key = np.ones(2, "f"), jax.random.key(0)

@eqx.filter_jit
def step(model, x, rate):
    return model(x) * rate

step(eqx.nn.MLP(2, 2, 2, 1, key=key), x, 0.5)
step(eqx.nn.MLP(2, 2, 2, 1, key=key), x, 0.25)  # static rate: 0.5 -> 0.25
step(eqx.nn.MLP(2, 2, 2, 1, jax.nn.gelu, key=key), x, 0.5)  # static model.activation: relu -> gelu
"""

NNX = """
from flax import nnx
import numpy as np
model, x = nnx.Dropout(0.5, rngs=nnx.Rngs(0)), np.ones(2, "f")

@nnx.jit
def step(model, x):
    return model(x)

step(model, x)
step(model, x[:1])  # x: f32[2] -> f32[1]
model.eval()
step(model, x)  # static model.deterministic: False -> True
"""


def captured(folder, script, *flags):
    (folder / "train.py").write_text(script)
    done = spawn("capture", "-o", "out", *flags, "--", sys.executable, "train.py", cwd=folder)
    assert done.status == 0, done.err
    return done.out


def causes(modules):
    changes = (change for module in modules for change in module["changes"])
    return sorted((int(x["source"].rpartition(":")[2]), x["why"]) for x in changes)


def promised(script):
    lines = enumerate(script.splitlines(), 1)
    return [(number, [line.partition("  # ")[2]]) for number, line in lines if "  # " in line]


def test_each_compile_has_its_line_time_and_cause(tmp_path, cli):
    count, seconds = captured(tmp_path, SCRIPT).split()[:2]
    modules = cli("hlo", "ls", tmp_path / "out", "--json").json["modules"]
    assert causes(modules) == promised(SCRIPT)
    assert sum(x["compiles"] for x in modules) == int(count)
    assert 0 < sum(x["compile_s"] for x in modules) <= float(seconds)
    for name, counts in {"jit__lambda": [1, 2], "jit_made": [2, 3]}.items():
        assert sorted(x["compiles"] for x in modules if x["name"] == name) == counts
    shown = cli("hlo", "ls", tmp_path / "out", "--module", "jit_static").out
    assert re.search(r"3: called at train.py:30, .* s; against 1:\n +static how: -1 -> -2", shown)
    assert "vmap(jit_static) (train.py:24) was compiled 2 times" in shown
    [file] = (tmp_path / "out").glob("*.jit_tree.*")
    [alone] = cli("hlo", "ls", file, "--json").json["modules"]
    assert (alone["compiles"], alone["compile_s"] > 0) == (1, True)


@pytest.mark.parametrize(
    ("library", "script"), [("equinox", EQUINOX), ("flax.nnx", NNX)], ids=["eqx", "nnx"]
)
def test_wrappers_keep_the_users_names(tmp_path, cli, library, script):
    pytest.importorskip(library, exc_type=ImportError)
    captured(tmp_path, script, "--module", "step")
    assert causes(cli("hlo", "ls", tmp_path / "out", "--json").json["modules"]) == promised(script)
    [file] = (tmp_path / "out").glob("*.capture")
    *state, last = map(parameter_path, load(file).entry.parameters)
    assert last == "x" and state and all(path.startswith("model.") for path in state)
