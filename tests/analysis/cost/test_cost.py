import numpy as np
import pytest
from support import FIXTURES

from xlatools.analysis.cost.work import module_cost
from xlatools.formats.load import load, loads, read_text
from xlatools.jobs.inspect import stats_of

ADD = """
sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
"""


def cost_of(body, before=""):
    return module_cost(loads(f"HloModule m\n{before}\nENTRY main {{\n{body}\n}}"))


def _convolution(x, kernel, strides, padding, **more):
    from jax import lax

    return lambda a, b: lax.conv_general_dilated(a, b, strides, padding, **more), x, kernel


def _einsum(spec, x, y):
    import jax.numpy as jnp

    return lambda a, b: jnp.einsum(spec, a, b), x, y


PRODUCTS = [
    (_einsum, ("ij,jk->ik", (64, 32), (32, 17)), {}),
    (_einsum, ("bhqd,bhkd->bhqk", (2, 3, 50, 8), (2, 3, 40, 8)), {}),
    (_einsum, ("abc,cbd->ad", (5, 6, 7), (7, 6, 9)), {}),
    (_einsum, ("i,i->", (1000,), (1000,)), {}),
    (_convolution, ((2, 3, 20, 20), (8, 3, 3, 3), (1, 1), "SAME"), {}),
    (_convolution, ((2, 3, 21, 20), (8, 3, 7, 5), (2, 3), "VALID"), {}),
    (_convolution, ((1, 8, 9, 9), (16, 2, 3, 3), (1, 1), "SAME"), {"feature_group_count": 4}),
    (_convolution, ((6, 4, 9), (12, 4, 3), (1,), "VALID"), {"batch_group_count": 3}),
    (_convolution, ((1, 2, 9, 9), (4, 2, 3, 3), (1, 1), [(2, 2)] * 2), {"lhs_dilation": (2, 3)}),
    (_convolution, ((1, 2, 30), (4, 2, 5), (2,), [(7, -2)]), {"rhs_dilation": (3,)}),
    (_convolution, ((1, 2, 5, 6, 7), (4, 2, 3, 3, 3), (1, 2, 1), "SAME"), {}),
]


@pytest.mark.parametrize(("make", "words", "more"), PRODUCTS)
def test_products_agree_with_the_cost_analysis_of_xla(make, words, more):
    import jax

    function, *shapes = make(*words, **more)
    lowered = jax.jit(function).lower(*(jax.ShapeDtypeStruct(s, np.float32) for s in shapes))
    ours = module_cost(loads(lowered.as_text("hlo")))
    assert ours.flops == pytest.approx(lowered.cost_analysis()["flops"], rel=0.02)


@pytest.mark.parametrize("form", ["before", "cpu", "gpu", "tpu"])
def test_a_convolution_counts_alike_in_fusions_and_library_calls(form):
    stats = stats_of(load(FIXTURES / "dumps" / "conv_pool" / f"{form}.hlo"))
    # 34 of the 36 (output, tap) pairs of each axis fall inside the image.
    convolution = 2 * 2 * 34 * 34 * 3 * 8
    assert convolution < stats.cost.flops < 1.08 * convolution
    assert not stats.cost.is_lower_bound


def test_a_reducer_counts_once_for_each_application():
    body = "x = f32[6,50] parameter(0)\nz = f32[] constant(0)\n"
    cost = cost_of(body + "ROOT r = f32[6] reduce(x, z), dimensions={1}, to_apply=sum", ADD)
    assert (cost.flops, cost.bytes_accessed) == (6 * 49, 4 * (300 + 1 + 6))


def test_a_fusion_moves_only_what_it_needs_of_its_operands():
    fused = """
    fused {
      table = f32[1000,8] parameter(0)
      row = s32[] parameter(1)
      zero = s32[] constant(0)
      old = f32[1,8] dynamic-slice(table, row, zero), dynamic_slice_sizes={1,8}
      new = f32[1,8] negate(old)
      ROOT out = f32[1000,8] dynamic-update-slice(table, new, row, zero)
    }"""
    body = "x = f32[1000,8] parameter(0)\ni = s32[] parameter(1)\n"
    cost = cost_of(body + "ROOT f = f32[1000,8] fusion(x, i), kind=kLoop, calls=fused", fused)
    assert (cost.flops, cost.bytes_accessed) == (8, 32 + 4 + 32)


def loop(
    start="s32[] constant(0)",
    step=1,
    test="i, limit), direction=LT",
    limit=10,
    more="",
    kind="s32",
    root="ROOT",
):
    """A loop whose body does 1,000 FLOPs and 1 more, and whose condition does 1."""
    text = f"""
    HloModule m
    body {{
      s = (s32[], f32[1000]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      x = f32[1000] get-tuple-element(s), index=1
      step = s32[] constant({step})
      next = s32[] add(step, i)
      y = f32[1000] negate(x)
      ROOT t = (s32[], f32[1000]) tuple(next, y)
    }}
    condition {{
      s = (s32[], f32[1000]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      limit = s32[] constant({limit})
      {root} go = pred[] compare({test}
    }}
    ENTRY main {{
      x = f32[1000] parameter(0)
      start = {start}
      s = (s32[], f32[1000]) tuple(start, x)
      ROOT w = (s32[], f32[1000]) while(s), condition=condition, body=body{more}
    }}"""
    return module_cost(loads(text.replace("s32", kind)))


@pytest.mark.parametrize(
    ("settings", "trips"),
    [
        ({}, 10),
        ({"step": 3}, len(range(0, 10, 3))),
        ({"start": "s32[] constant(20)"}, 0),
        ({"test": "i, limit), direction=LE"}, 11),
        ({"test": "limit, i), direction=GT", "step": 2}, 5),
        ({"test": "i, limit), direction=GE", "step": -2, "limit": -7}, len(range(0, -8, -2))),
        ({"test": "i, limit), direction=NE", "step": 5}, 2),
        (
            {
                "start": "s32[] parameter(1)",
                "more": ', backend_config={"known_trip_count":{"n":"7"}}',
            },
            7,
        ),
    ],
)
def test_loops_count_once_for_each_trip(settings, trips):
    cost = loop(**settings)
    assert (cost.flops, cost.is_lower_bound) == (1001 * trips + trips + 1, False)


@pytest.mark.parametrize(
    ("most", "trips"), [("constant(7)", 7), ("constant(30)", 10), ("multiply(i, i)", 1)]
)
def test_a_condition_of_two_tests_ends_with_the_first_to_fail(most, trips):
    test = f"""i, limit), direction=LT
      most = s32[] {most}
      also = pred[] compare(i, most), direction=LT
      ROOT both = pred[] and(go, also)"""
    cost = loop(test=test, root="")
    assert (cost.flops // 1000, cost.is_lower_bound) == (trips, trips == 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"start": "s32[] parameter(1)"},
        {"step": 0},
        {"step": -1},
        {"test": "i, limit), direction=NE", "step": 3},
        {"kind": "s8", "step": 100, "limit": 120},
    ],
)
def test_other_loops_give_a_lower_bound(settings):
    cost = loop(**settings)
    assert (cost.flops, cost.is_lower_bound) == (1001 + 2, True)


def test_nested_loops_of_jax_multiply():
    import jax

    def inner(x, n):
        return jax.lax.fori_loop(0, n, lambda _, y: y @ y, x)

    def outer(x):
        return jax.lax.scan(lambda y, _: (jax.jit(inner)(y, 5), None), x, length=7)[0]

    text = jax.jit(outer).lower(jax.ShapeDtypeStruct((64, 64), np.float32)).as_text("hlo")
    cost = module_cost(loads(text))
    assert cost.flops == pytest.approx(7 * 5 * 2 * 64**3, rel=1e-4)
    assert not cost.is_lower_bound


def test_a_conditional_counts_as_its_costliest_branch():
    branches = """
    cheap { x = f32[9] parameter(0)  ROOT y = f32[9] negate(x) }
    dear { x = f32[9] parameter(0)  y = f32[9] negate(x)  ROOT z = f32[9] add(x, y) }"""
    body = "p = pred[] parameter(0)\nx = f32[9] parameter(1)\n"
    body += "ROOT c = f32[9] conditional(p, x, x), true_computation=cheap, false_computation=dear"
    assert cost_of(body, branches).flops == 18


@pytest.mark.parametrize(
    ("root", "reason"),
    [
        ("f32[4,4] frobnicate(x)", "frobnicate"),
        ('f32[4,4] custom-call(x), custom_call_target="my_kernel"', "my_kernel"),
        ("f32[4,4] dot(x, x), lhs_contracting_dims={7}, rhs_contracting_dims={0}", "dimension 7"),
        ("f32[?,4] negate(x)", "?"),
    ],
)
def test_what_cannot_be_counted_is_named(root, reason):
    text = f"HloModule m\nENTRY e {{\nx = f32[4,4] parameter(0)\nROOT y = {root}\n}}"
    cost = stats_of(read_text(text, "m", check=False).module).cost
    assert cost.is_lower_bound
    assert reason in cost.gaps[0]


@pytest.mark.parametrize(
    ("target", "results", "written"),
    [
        ("__cublas$lt$matmul", "f32[8], f32[8], s8[4096]", 64),
        ("__cublas$gemm", "s8[8], s8[4096]", 8),
        ("__cudnn$convForward", "f32[8], u8[4096]", 32),
        ("__cudnn$fmhaSoftmax", "f32[8], u8[4096], f32[2]", 40),
        ("__cub$DeviceRadixSort", "f32[8], u8[8], u8[4096]", 40),
        ("__cusolver$cholesky", "f32[8], f32[4096], s32[]", 36),
        ("cusolver_getrf", "f32[8], s32[2], s32[], f32[4096]", 44),
        ("cublas_geqrf_batched", "f32[8], f32[2], s8[64], s8[64]", 40),
        ("lapack_sgesdd", "f32[8], f32[2], f32[4], f32[4], s32[], s32[16], f32[4096]", 76),
        ("cusolver_getrf_ffi", "f32[8], s32[2], s32[]", 44),
        ("quantise", "f32[8], u8[4096]", 4128),
    ],
)
def test_a_workspace_is_not_moved(target, results, written):
    call = f'c = ({results}) custom-call(x), custom_call_target="{target}"'
    assert cost_of(f"x = f32[8] parameter(0)\nROOT {call}").bytes_accessed == 32 + written


@pytest.mark.parametrize(
    "scratch",
    [
        's8[4096] custom-call(), custom_call_target="__nop"',
        "s8[4096] get-tuple-element(c), index=1",
    ],
)
def test_a_workspace_is_not_moved_in_a_fusion(scratch):
    fused = f"""f {{
      p = f32[8] parameter(0)
      c = (f32[8], s8[4096]) custom-call(p), custom_call_target="__cublas$gemm"
      y = f32[8] get-tuple-element(c), index=0
      w = {scratch}
      ROOT t = (f32[8], s8[4096]) tuple(y, w)
    }}"""
    body = "x = f32[8] parameter(0)\nROOT r = (f32[8], s8[4096]) fusion(x), kind=kCustom, calls=f"
    assert cost_of(body, fused).bytes_accessed == 64
