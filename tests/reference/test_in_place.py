"""The reference reuses and frees buffers, and nobody who still holds one may notice."""

import random
import tracemalloc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from xlatools.formats.load import loads
from xlatools.ops import ownership
from xlatools.ops.ownership import writable
from xlatools.ops.platforms import platform_of
from xlatools.reference import perturbed
from xlatools.reference.interpreter import Interpreter
from xlatools.reference.noise import Noise, Noisy
from xlatools.reference.perturbed import InDouble

N = 16
A, PAIR = f"s32[{N}]", f"(s32[{N}], s32[{N}])"
STATE = f"(s32[], {A}, {A})"
CALLEES = f"""HloModule m
add {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = s32[] add(a, b) }}
same {{ ROOT x = {A} parameter(0) }}
mark {{ x = {A} parameter(0)  u = s32[1] constant({{-7}})  i = s32[] constant(3)
  ROOT r = {A} dynamic-update-slice(x, u, i) }}
both {{ x = {A} parameter(0)  y = {A} parameter(1)  m = {A} call(x), to_apply=mark
  ROOT r = {A} subtract(m, y) }}
more {{ s = {STATE} parameter(0)  i = s32[] get-tuple-element(s), index=0
  x = {A} get-tuple-element(s), index=1  m = {A} call(x), to_apply=mark
  first = s32[1] slice(m), slice={{[3:4]}}  k = s32[] reshape(first)  four = s32[] constant(-4)
  n = s32[] subtract(four, k)  ROOT r = pred[] compare(i, n), direction=LT }}
swap {{ s = {STATE} parameter(0)  i = s32[] get-tuple-element(s), index=0  one = s32[] constant(1)
  x = {A} get-tuple-element(s), index=1  y = {A} get-tuple-element(s), index=2
  u = s32[2] slice(y), slice={{[5:7]}}  z = {A} dynamic-update-slice(x, u, i)
  j = s32[] add(i, one)  ROOT r = {STATE} tuple(j, y, z) }}
"""


def put(x, update, start):
    return np.concatenate([x[:start], update, x[start + len(update) :]])


def mark(x):
    return put(x, np.int32([-7]), 3)


def swapped(x, y):
    for i in range(3):
        x, y = y, put(x, y[5:7], i)
    return x, y


def loop(index):
    return (
        f"$t = {STATE} tuple(zero, $x, $y)  $w = {STATE} while($t), condition=more, body=swap "
        f"$r = {A} get-tuple-element($w), index={index + 1}",
        lambda x, y: swapped(x, y)[index],
    )


# Each makes $r from $x and $y, as a new array, a view or an update.
MOVES = [
    (f"$r = {A} add($x, $y)", np.add),
    (f"$r = {A} copy($x)", lambda x, y: x),
    (f"$r = {A} call($x), to_apply=same", lambda x, y: x),
    (f"$t = s32[4,4] reshape($x)  $r = {A} reshape($t)", lambda x, y: x),
    (f"$t = u32[{N}] bitcast-convert($x)  $r = {A} bitcast-convert($t)", lambda x, y: x),
    (f"$r = {A} reverse($x), dimensions={{0}}", lambda x, y: x[::-1]),
    (f"$t = s32[1] slice($x), slice={{[3:4]}}  $w = s32[] reshape($t)  $r = {A} broadcast($w), dimensions={{}}", lambda x, y: np.full(N, x[3])),
    (f"$t = {PAIR} tuple($x, $y)  $w = {A} call($x), to_apply=mark  $v = {A} get-tuple-element($t), index=0  $r = {A} add($w, $v)", lambda x, y: mark(x) + x),
    (f"$t = s32[9] slice($y), slice={{[0:9]}}  $r = {A} dynamic-update-slice($x, $t, two)", lambda x, y: put(x, y[:9], 2)),
    (f"$t = s32[12] dynamic-slice($y, two), dynamic_slice_sizes={{12}}  $r = {A} dynamic-update-slice($x, $t, zero)", lambda x, y: put(x, y[2:14], 0)),
    (f"$t = s32[2] slice($y), slice={{[3:5]}}  $r = {A} scatter($x, threes, $t), update_window_dims={{}}, inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add", lambda x, y: put(x, x[3:4] + y[3] + y[4], 3)),
    (f"$r = {A} call($x, $y), to_apply=both", lambda x, y: mark(x) - y),
    (f"$r = {A} fusion($x), kind=kLoop, calls=mark", lambda x, y: mark(x)),
    (f"$r = {A} conditional(zero, $x, $y), branch_computations={{mark, same}}", lambda x, y: mark(x)),
    loop(0),
    loop(1),
]  # fmt: skip


def drawn(seed):
    """A module of random moves, its argument, and its outputs by NumPy without any reuse."""
    draw, argument = random.Random(seed), np.arange(N, dtype=np.int32) * 100
    values = {"p": argument.copy(), "c": np.arange(N, dtype=np.int32)}
    lines = [
        f"p = {A} parameter(0)  c = {A} constant({{{str(list(range(N)))[1:-1]}}})",
        "zero = s32[] constant(0)  two = s32[] constant(2)  threes = s32[2] constant({3, 3})",
    ]
    for i in range(10):
        (text, meaning), (x, y) = draw.choice(MOVES), draw.choices(list(values)[-3:], k=2)
        lines.append(text.replace("$x", x).replace("$y", y).replace("$", f"n{i}"))
        values[f"n{i}r"] = meaning(values[x], values[y])
    kept = ["n9r", draw.choice(list(values))]
    lines.append(f"ROOT out = {PAIR} tuple({', '.join(kept)})")
    text = CALLEES + "ENTRY e {\n" + "\n".join(lines) + "\n}"
    return loads(text), argument, [values[name] for name in kept]


JITTERED = partial(Noisy, noise=Noise())
KINDS = [
    InDouble,
    perturbed.InTurn,
    partial(perturbed.Choosing, seed=0, reasons=set()),
    partial(perturbed.Hardware, platform=platform_of("tpu")),
    JITTERED,
]


@pytest.fixture
def reuses(monkeypatch):
    """For each array that only its update held, whether it was reused."""
    answers, real = [], ownership._has_own_memory
    monkeypatch.setattr(
        ownership, "_has_own_memory", lambda x: answers.append(real(x)) or answers[-1]
    )
    return answers


def test_random_aliases_change_no_value(reuses):
    for seed in range(60):
        module, argument, expected = drawn(seed)
        plain = Interpreter(module)
        for interpreter in (plain, plain, KINDS[seed % len(KINDS)](module)):  # constants must last
            np.testing.assert_array_equal(interpreter.run([argument]), expected, f"seed {seed}")
        np.testing.assert_array_equal(argument, np.arange(N) * 100)
    assert min(reuses.count(True), reuses.count(False)) > 40


class Keeping(Interpreter):
    """Keeps every result, and reads every operand again."""

    def __init__(self, module, hands_over):
        super().__init__(module)
        self.seen, self.is_done = [], hands_over

    def hands_over(self, op):
        return self.is_done or super().hands_over(op)

    def step(self, op, operands):
        before = [] if self.is_done else jax.tree.map(np.copy, list(operands))
        result = super().step(op, operands)
        np.testing.assert_equal([] if self.is_done else list(operands), before)
        self.seen.append((result, jax.tree.map(np.copy, result)))
        return result


def test_observers_and_subclasses_keep_what_they_saw():
    seen = []

    def observer(computation, instruction, operands, result):
        assert len(operands) == len(instruction.operands)
        seen.append(([*operands, result], jax.tree.map(np.copy, [*operands, result])))

    for seed in range(6):
        module, argument, _ = drawn(seed)
        Interpreter(module, observer=observer).run([argument])
        for keeper in (Keeping(module, False), Keeping(module, True)):
            keeper.run([argument])
            seen += keeper.seen
    for now, then in seen:
        assert [x.tolist() for x in jax.tree.leaves(now)] == [
            x.tolist() for x in jax.tree.leaves(then)
        ]


@pytest.mark.parametrize(
    ("make", "is_reused"),
    [
        (lambda: [np.ones(4)], True),
        (lambda: [np.ones(4).reshape(2, 2)], True),
        (lambda: [np.ones(4)] * 2, False),
        (lambda: [(x := np.ones(4)), x[1:]], False),
        (lambda: [(x := np.ones(4))[:2], x[1:]], False),
        (lambda: [(x := np.ones(4)), memoryview(x)], False),
        (lambda: [np.ones((2, 3)).T], False),
        (lambda: [np.broadcast_to(np.ones(1), (1,))], False),
        (lambda: [np.frombuffer(memory := bytearray(8)), memory], False),
        (lambda: [np.frombuffer(memory := bytearray(16))[1:], memory], False),
    ],
)
def test_only_memory_that_nothing_else_reaches_is_reused(make, is_reused):
    values = make()
    assert (writable(values, 0) is values[0]) == is_reused


def stacking(xs):
    return lax.scan(lambda h, x: (h + x, h), xs[0], xs)[1]


def reading_the_old_buffer(xs):
    def step(i, state):
        buffer, total, _ = state
        return buffer.at[i].set(total), total + buffer[i], buffer[i]

    return lax.fori_loop(0, len(xs), step, (xs, xs[0], xs[0]))


def nested(xs):
    def inner(i, buffer):
        return lax.cond(i % 3 > 0, lambda b: b.at[i].add(1), lambda b: b, buffer)

    return lax.fori_loop(
        0, len(xs) // 2, lambda i, b: lax.fori_loop(2 * i, 2 * i + 2, inner, b), xs
    )


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (stacking, Interpreter),
        (stacking, JITTERED),
        (reading_the_old_buffer, Interpreter),
        (nested, Interpreter),
    ],
)
def test_a_loop_copies_its_buffer_at_most_once(function, kind, reuses):
    xs = np.arange(60, dtype=np.float32).reshape(30, 2)
    lowered = jax.jit(function).lower(xs)
    outputs = kind(loads(lowered.as_text("hlo"))).run([xs])
    np.testing.assert_equal(outputs, jax.tree.leaves(jax.device_get(lowered.compile()(xs))))
    assert reuses.count(True) >= (19 if function is nested else 29)


def test_operands_are_freed_inside_calls_and_loops():
    def chain(x):
        return lax.fori_loop(0, 3, lambda i, y: jax.jit(lambda z: -abs(-z))(y), jnp.negative(x))

    x = np.ones(1 << 18, np.float32)
    module = loads(jax.jit(chain).lower(x).as_text("hlo"))
    tracemalloc.start()
    Interpreter(module).run([x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * x.nbytes


@pytest.mark.parametrize("size", [5, 4000])
@pytest.mark.parametrize(
    ("root", "meaning"),
    [
        ("tuple(u, v)", lambda a, b, u, v: (u, v)),
        ("tuple(b, a)", lambda a, b, u, v: (b, a)),
        ("tuple(d, a)", lambda a, b, u, v: (u - b, a)),
    ],
)
def test_colliding_updates_apply_in_order(size, root, meaning):
    scalars = " ".join(f"{name} = s32[] parameter({i})" for i, name in enumerate("abuv"))
    module = loads(f"""HloModule m
        f {{ {scalars}  d = s32[] subtract(u, b)  ROOT r = (s32[], s32[]) {root} }}
        ENTRY e {{ p = s32[{size}] parameter(0)  i = s32[200] parameter(1)  u = s32[200] parameter(2)
          x = s32[{size}] negate(p)  v = s32[200] negate(u)
          ROOT r = (s32[{size}], s32[{size}]) scatter(x, p, i, u, v), update_window_dims={{}}, to_apply=f,
            inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim=1 }}""")
    p, u = np.arange(size, dtype=np.int32), np.arange(200, dtype=np.int32) ** 2
    indices = np.random.default_rng(0).geometric(0.3, 200).astype(np.int32) - 2
    a, b = -p, p.copy()
    for i, update in zip(indices, u, strict=True):
        if 0 <= i < size:
            a[i], b[i] = meaning(a[i], b[i], update, -update)
    np.testing.assert_array_equal(Interpreter(module).run([p, indices, u]), [a, b])
