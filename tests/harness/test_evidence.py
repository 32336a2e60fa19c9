"""What decides a verdict: an instruction's own rule, the platform, and the audit either way."""

import numpy as np
import pytest
import scipy.linalg
from ml_dtypes import bfloat16
from support.faults import PLUS, Faulty, case_of, like_a_tpu, on

from xlatools.diagnostics import EngineError
from xlatools.engines.reference import ReferenceEngine
from xlatools.harness import evaluations
from xlatools.harness.audit import cuts
from xlatools.harness.evidence import Evidence, Question
from xlatools.harness.judge import Tolerance, judge
from xlatools.harness.result import Result
from xlatools.ops.errors import Error
from xlatools.ops.platforms import CPU, platform_of
from xlatools.values.causes import Cause

f32 = np.float32


def normal(*dims, seed=0):
    return np.random.default_rng(seed).standard_normal(dims).astype(f32)


def entry(body, callees=""):
    return f"HloModule m\n{callees}\nENTRY e {{\n{body}\n}}"


def stored(text, arguments, outputs, platform=CPU):
    """Of outputs that such a platform recorded."""
    right = Result.of(ReferenceEngine(), case_of(text, *arguments))
    recorded = Result("recorded", [list(map(np.asarray, outputs))], origin=platform)
    return judge(right, recorded, Tolerance())[0].comparison


def unaudited(text, arguments, outputs):
    """Of outputs from a device that cannot run again."""
    case = case_of(text, *arguments)
    sides = (
        Result("cpu", [list(map(np.asarray, outputs))], case),
        Result.of(ReferenceEngine(), case),
    )
    return judge(*sides, Tolerance())[0].comparison


def on_device(device, case):
    sides = (Result.of(engine, case) for engine in (device, ReferenceEngine()))
    return judge(*sides, Tolerance())[0].comparison


def faults(device, case):
    return [
        (x.place.instruction.name, x.place.iteration)
        for x in Result.of(device, case).audit().faults
    ]


def cut(x, bits):
    """Each f32, or each part of a c64, rounded to so many bits of mantissa."""
    dropped = 23 - bits
    return ((x.view(np.uint32) + (1 << dropped - 1)) >> dropped << dropped).view(x.dtype)


class TestPlatforms:
    X = np.abs(normal(200)) + f32(2)

    @pytest.mark.parametrize(
        ("name", "kind", "legal", "wrong"),
        [
            ("cpu", None, 3, 50),
            ("gpu", "NVIDIA H100", 3, 50),
            ("tpu", "TPU v5 lite", 4000, 20_000),
            ("tpu", None, 4000, 20_000),
            ("tpu", "TPU v5", 60, 400),
            ("tpu", "TPU v6 lite", 3, 50),
            ("tpu", "TPU7x", 3, 50),
        ],
    )
    def test_a_function_has_its_devices_budget(self, name, kind, legal, wrong):
        text, right = entry("x = f32[200] parameter(0) y = f32[200] log(x)"), np.log(self.X)
        for ulps, ok in ((legal, True), (wrong, False)):
            got = right + f32(ulps) * np.spacing(right)
            assert stored(text, [self.X], [got], platform_of(name, kind)).ok is ok

    def test_the_highest_accuracy_has_a_cpus(self):
        text = entry(
            "x = f32[200] parameter(0) y = f32[200] exponential(x), result_accuracy={mode=highest}"
        )
        right = np.exp(self.X)
        assert stored(text, [self.X], [right + 50 * np.spacing(right)], platform_of("tpu")).is_wrong

    @pytest.mark.parametrize(
        ("name", "asked", "bits", "ok"),
        [
            ("gpu", "", 10, True),
            ("gpu", "", 7, False),
            ("gpu", ", algorithm=dot_f32_f32_f32", 10, False),
            ("gpu", ", algorithm=dot_bf16_bf16_f32", 7, True),
            ("cpu", ", algorithm=dot_bf16_bf16_f32", 7, True),
            ("cpu", "", 10, False),
            ("tpu", "", 7, True),
            ("tpu", ", operand_precision={high,high}", 7, False),
            ("tpu", ", operand_precision={high,high}", 15, True),
        ],
    )
    def test_a_product_keeps_the_bits_that_it_asks_for(self, name, asked, bits, ok):
        text = entry(f"""x = f32[16,64] parameter(0) y = f32[64,16] parameter(1)
            z = f32[16,16] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{asked}""")
        x, y = normal(16, 64), normal(64, 16, seed=1)
        assert stored(text, [x, y], [cut(x, bits) @ cut(y, bits)], platform_of(name)).ok is ok

    @pytest.mark.parametrize(("name", "ok"), [("tpu", True), ("gpu", False)])
    def test_a_tpus_f64_is_two_f32(self, name, ok):
        x = np.random.default_rng(0).standard_normal(50)
        high = x.astype(f32).astype(float)
        got = -(high + (x - high).astype(f32))
        text = entry("x = f64[50] parameter(0) y = f64[50] negate(x)")
        assert stored(text, [x], [got], platform_of(name)).ok is ok
        assert stored(text, [x], [-high], platform_of(name)).is_wrong

    def test_a_softmax_from_a_tpu(self):
        text = entry(
            """x = f32[8,64] parameter(0) e = f32[8,64] exponential(x)
            s = f32[8] reduce(e, f32[] constant(0)), dimensions={1}, to_apply=plus
            p = f32[8,64] divide(e, f32[8,64] broadcast(s), dimensions={0}) y = f32[8,64] log(p)""",
            PLUS,
        )
        case = case_of(text, normal(8, 64))
        assert on_device(Faulty(like_a_tpu, "tpu"), case).ok
        assert not faults(Faulty(like_a_tpu, "tpu"), case)
        assert on_device(Faulty(like_a_tpu, "cpu"), case).is_wrong


class TestOwnRules:
    def test_a_convert_that_truncates(self):
        text = entry("""x = f32[64] parameter(0) e = f32[64] exponential(x)
            short = bf16[64] convert(e) y = bf16[64] multiply(short, short)""")
        cutting = on("convert", lambda _, x: (x.view(np.uint32) >> 16 << 16).view(f32))
        assert faults(Faulty(cutting), case_of(text, normal(64))) == [("short", None)]

    def test_a_row_of_sums_is_held_to_its_own_terms(self):
        text = entry(
            "x = f32[64,64] parameter(0) y = f32[64] reduce(x, f32[] constant(0)), dimensions={1}, to_apply=plus",
            PLUS,
        )
        x = normal(64, 64) * f32([[1e6]] * 63 + [[1]])
        sums = x.sum(1)
        assert stored(text, [x], [sums]).ok
        assert stored(text, [x], [sums + f32([0] * 63 + [1e-3])]).is_wrong

    def test_a_noisy_mask_does_not_widen_its_neighbours(self):
        text = entry("""x = bf16[64,64] parameter(0) m = bf16[64,64] parameter(1)
            t = bf16[64,64] tanh(x) s = bf16[64,64] add(t, m) y = bf16[64,64] multiply(s, x)""")
        x, mask = normal(64, 64).astype(bfloat16), (np.tri(64, k=-1) * -1e9).astype(bfloat16)
        got = (np.tanh(x) + mask) * x
        assert stored(text, [x, mask], [got]).ok
        got[3, 40] += bfloat16(0.5)
        assert not stored(text, [x, mask], [got]).ok

    @pytest.mark.parametrize(("shift", "ok"), [(0, True), (-1, True), (-0.5, False), (1, False)])
    def test_a_floor_at_a_tie_may_fall_either_way_and_no_other(self, shift, ok):
        text = entry("""x = f32[8] parameter(0) ten = f32[8] parameter(1)
            q = f32[8] divide(x, ten) y = f32[8] floor(q)""")
        k = np.arange(1, 9, dtype=f32)
        assert stored(text, [10 * k, k * 0 + 10], [k + f32(shift)]).ok is ok

    @pytest.mark.parametrize("scale", [1e-7, 1, 1e7])
    def test_packed_factors_keep_their_own_scales(self, scale):
        text = entry("""a = f32[4,4] parameter(0)
            r = (f32[4,4], s32[4], s32[]) custom-call(a), custom_call_target="lapack_sgetrf_ffi"
            lu = f32[4,4] get-tuple-element(r), index=0 y = f32[4,4] negate(lu)""")
        a = (normal(4, 4) + 4 * np.eye(4, dtype=f32)) * f32(scale)
        right = -scipy.linalg.lu_factor(a.astype(float))[0].astype(f32)
        assert stored(text, [a], [right]).ok
        for triangle in (np.tril(right, -1), np.triu(right)):
            assert stored(text, [a], [right + triangle / 100]).is_wrong

    @pytest.mark.parametrize(("scale", "ok"), [(1.2e-38, True), (1e-30, False)])
    def test_the_products_in_a_sum_may_be_flushed(self, scale, ok):
        text = entry("""x = f32[40] parameter(0) y = f32[40] parameter(1)
            z = f32[] dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}""")
        assert stored(text, [np.full(40, 0.5, f32), np.full(40, scale, f32)], [f32(0)]).ok is ok

    SORT = entry(
        """x = f32[40] parameter(0) at = s32[40] iota(), iota_dimension=0
        both = (f32[40], s32[40]) sort(x, at), dimensions={0}, to_apply=less
        order = s32[40] get-tuple-element(both), index=1""",
        """less { a = f32[] parameter(0) b = f32[] parameter(1) i = s32[] parameter(2)
        j = s32[] parameter(3) ROOT r = pred[] compare(a, b), direction=LT }""",
    )

    def test_ties_must_still_give_a_permutation(self):
        x, order = f32([0] * 10 + [*range(1, 31)]), np.arange(40, dtype=np.int32)
        order[:10] = np.random.default_rng(5).permutation(10)
        comparison = stored(self.SORT, [x], [order])
        assert comparison.ok and comparison.judged == 40
        order[0] = order[1]
        assert not stored(self.SORT, [x], [order]).ok

    @pytest.mark.parametrize(("last", "ok"), [(77, True), (76.5, False), (0, False)])
    def test_one_of_many_colliding_updates(self, last, ok):
        text = entry(
            """x = f32[2] parameter(0) at = s32[100,1] parameter(1) new = f32[100] parameter(2)
            y = f32[2] scatter(x, at, new), update_window_dims={}, inserted_window_dims={0},
              scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=last""",
            "last { a = f32[] parameter(0) ROOT b = f32[] parameter(1) }",
        )
        arguments = np.zeros(2, f32), np.zeros((100, 1), np.int32), np.arange(1, 101, dtype=f32)
        assert stored(text, arguments, [f32([last, 0])]).ok is ok


def factors_of(routine, a):
    """The call's result and options, and other right factors than the reference's."""
    signs, info = f32([1, -1, -1, 1]), np.int32(0)
    if routine == "gesdd":
        u, s, vt = np.linalg.svd(a)
        shapes = "f32[4,4], f32[4], f32[4,4], f32[4,4], s32[]"
        return shapes, [np.zeros_like(a), s, u * signs, vt * signs[:, None], info], 2
    if routine == "syevd":
        values, vectors = np.linalg.eigh(a)
        return "f32[4,4], f32[4], s32[]", [vectors * signs, values, info], 0
    if routine == "potrf":
        return "f32[4,4], s32[]", [np.linalg.cholesky(a) + np.triu(a, 1), info], 0
    if routine == "getrf":
        lu, pivots = scipy.linalg.lu_factor(a.astype(float))
        return "f32[4,4], s32[4], s32[]", [lu.astype(f32), pivots + 1, info], 0
    (packed, taus), _ = scipy.linalg.qr(a.astype(float), mode="raw")
    return "f32[4,4], f32[4]", [packed.astype(f32), taus.astype(f32)], 0


@pytest.mark.parametrize("routine", ["gesdd", "syevd", "potrf", "getrf", "geqrf"])
def test_a_factorisation_is_judged_by_its_residual(routine):
    q = np.linalg.qr(normal(4, 4).astype(float))[0]
    a = (q * [1, 1 + 1e-7, 1e-4, 3] @ q.T).astype(f32)  # two of its vectors mix freely
    shapes, factors, changed = factors_of(routine, a)
    call = f'custom-call(a), custom_call_target="lapack_s{routine}_ffi"'
    text = entry(f"a = f32[4,4] parameter(0) r = ({shapes}) {call}")
    assert stored(text, [a], factors).ok
    factors[changed][1, 0] += f32(0.01)
    assert not stored(text, [a], factors).ok


def test_lapack_may_or_may_not_notice_a_nan():
    text = entry("""a = f32[2,2] parameter(0)
        r = (f32[2,2], s32[]) custom-call(a), custom_call_target="lapack_spotrf_ffi"
        status = s32[] get-tuple-element(r), index=1""")
    for status in (0, 1):
        assert stored(text, [f32([[np.nan, 0], [0, 1]])], [np.int32(status)]).ok
    assert stored(text, [f32([[1, 0], [0, 1]])], [np.int32(1)]).is_wrong


def loop(name, step, trips):
    """A computation of this name that applies `step` to x so many times."""
    state = "(s32[], f32[2])"
    return f"""{name}_more {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0
        ROOT less = pred[] compare(i, s32[] constant({trips})), direction=LT }}
    {name}_trip {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0
        x = f32[2] get-tuple-element(s), index=1
        y = f32[2] {step}
        ROOT t = {state} tuple(s32[] add(i, s32[] constant(1)), y) }}
    {name} {{ x = f32[2] parameter(0) s = {state} tuple(s32[] constant(0), x)
        w = {state} while(s), condition={name}_more, body={name}_trip
        ROOT last = f32[2] get-tuple-element(w), index=1 }}"""


def calling(name, callees):
    return entry(f"x = f32[2] parameter(0) r = f32[2] call(x), to_apply={name}", callees)


class TestTheAuditDecides:
    GROWING = calling("grow", loop("grow", "divide(x, f32[2] constant({0.998, 0.998}))", 150))
    CASE = case_of(GROWING, f32([1, 3]))
    DRIFT = staticmethod(on("divide", lambda right, *_: right + 2 * np.spacing(right)))

    def test_it_acquits_an_error_that_repeats_in_every_trip(self):
        assert on_device(Faulty(self.DRIFT), self.CASE).ok

    def test_without_a_device_that_is_inconclusive(self):
        comparison = stored(self.GROWING, self.CASE.arrays, Faulty(self.DRIFT).run(self.CASE)[0])
        assert (comparison.status, comparison.ok) == ("inconclusive", False)

    def test_one_that_crashes_acquits_nothing(self):
        class Crashing(Faulty):
            def run(self, case, timeout=None):
                if case.module.signature.result.is_tuple:
                    raise EngineError("engine.crash", "XLA crashed")
                return super().run(case, timeout)

        (output,) = on_device(Crashing(self.DRIFT), self.CASE).outputs
        assert (output.status, output.cause, output.ok) == ("inconclusive", Cause.NO_AUDIT, False)

    def test_nor_does_a_run_that_gave_other_outputs(self):
        class Unsteady(Faulty):
            def run(self, case, timeout=None):
                is_traced = case.module.signature.result.is_tuple
                return ReferenceEngine().run(case) if is_traced else super().run(case)

        assert not on_device(Unsteady(self.DRIFT), self.CASE).ok

    @pytest.mark.parametrize("step", [0, 6, 7, 30, 48])
    def test_every_trip_of_nested_loops_is_audited(self, step, monkeypatch):
        monkeypatch.setattr(cuts, "_MOST_SLOTS", 3)
        inner = loop("inner", "add(x, f32[2] constant({1, 1}))", 7)
        text = calling("outer", inner + loop("outer", "call(x), to_apply=inner", 7))

        def skipping(right, x, y):
            return right + 1 if x.ndim and x[0] == step else None

        found = faults(Faulty(on("add", skipping)), case_of(text, f32([0, 0])))
        assert found == [("y", step % 7)]


class TestAPoleAfterACancellation:
    """Far-flung particles in a periodic box: their distances are mostly rounding error."""

    TEXT = entry(
        """x = f32[400,3] parameter(0) base = f32[400] parameter(1) other = f32[400] parameter(2)
        box = f32[400,3] broadcast(f32[] constant(3.6)), dimensions={}
        images = f32[400,3] round-nearest-even(f32[400,3] divide(x, box))
        d = f32[400,3] subtract(x, f32[400,3] multiply(box, images))
        r2 = f32[400] reduce(f32[400,3] multiply(d, d), f32[] constant(0)), dimensions={1}, to_apply=plus
        r4 = f32[400] multiply(r2, r2) force = f32[400] divide(other, f32[400] multiply(r4, r4))
        ROOT both = (f32[400], f32[400]) tuple(f32[400] add(base, force), f32[400] sine(other))""",
        PLUS,
    )

    def judged(self, base, fault=1):
        """Of a device that fuses the product into the difference."""
        x, other, box = normal(400, 3) * f32(1e7), normal(400, seed=1), f32(3.6)
        d = (x - np.round(x / box).astype(float) * float(box)).astype(f32)
        outputs = base + other / (d * d).sum(1) ** 4, np.sin(other) * f32(fault)
        return unaudited(self.TEXT, [x, np.full(400, base, f32), other], outputs).outputs

    @pytest.mark.parametrize("base", [0, 1000])
    def test_its_rare_large_errors_are_no_mismatch(self, base):
        assert self.judged(base)[0].status != "mismatch"

    def test_it_excuses_no_output_that_does_not_follow_from_it(self):
        assert self.judged(0, fault=1.001)[1].status == "mismatch"


@pytest.mark.parametrize("is_cheap", [True, False])
@pytest.mark.parametrize(("got", "ok"), [(1e38, True), (2e38, False)])
def test_a_product_that_is_fused_into_a_sum_need_not_overflow(got, ok, is_cheap, monkeypatch):
    if not is_cheap:
        monkeypatch.setattr(evaluations, "_CHEAP", 0)
    text = entry("""x = f32[] parameter(0) y = f32[] parameter(1) z = f32[] parameter(2)
        r = f32[] subtract(f32[] multiply(x, y), z)""")
    comparison = unaudited(text, [f32(2e38), f32(2), f32(3e38)], [f32(got)])
    assert comparison.ok is ok


def test_nor_is_that_a_fault_where_a_cut_shows_the_overflow():
    step = "multiply(f32[2] multiply(x, f32[2] constant({1024, 1024})), f32[2] constant({0.002, 0.002}))"
    factors = []

    def regrouping(right, x, y):
        factors.append(x)
        return factors[-2] * (1024 * y) if y[0] < 1 else None

    case = case_of(calling("grow", loop("grow", step, 6)), f32([1e36, 1]))
    device = Faulty(on("multiply", regrouping))
    assert np.isfinite(device.run(case)[0][0]).all()
    assert not faults(device, case) and not on_device(device, case).is_wrong


def test_without_the_reference_a_difference_is_unexplained():
    text = entry('x = f32[2] parameter(0) y = f32[2] custom-call(x), custom_call_target="mine"')
    case = case_of(text, f32([1, 2]))
    sides = (Result(name, [[f32([1, y])]], case) for name, y in (("a", 2), ("b", 2.00001)))
    (output,) = judge(*sides, Tolerance())[0].comparison.outputs
    assert (output.cause, output.ok) == (Cause.NO_REFERENCE, False)


def test_a_wrong_zero_among_huge_sums_is_not_put_down_to_fast_math():
    text = entry("x = f32[20] parameter(0) y = f32[20] add(x, x)")
    case = case_of(text, f32([1e20] * 5 + [1] * 15))
    (output,) = on_device(Faulty(on("add", lambda right, *_: right * 0)), case).outputs
    assert (output.status, output.cause) == ("mismatch", None)


class TestExitStatus:
    KERNEL = entry("""x = f32[4] parameter(0) k = f32[4] custom-call(x), custom_call_target="mine"
        product = f32[4] multiply(k, x) total = f32[4] add(k, x)
        ROOT both = (f32[4], f32[4]) tuple(product, total)""")

    def test_what_follows_only_from_a_stub_is_not_judged(self, cli, write):
        words = write("m.hlo", self.KERNEL), "--stub", "mine", "--against", "reference"
        done = cli("hlo", "run", *words, "--json")
        statuses = [output["status"] for output in done.json["comparison"]["outputs"]]
        assert (done.status, statuses) == (0, ["inconclusive", "match"])

    def test_a_device_may_meet_itself_only_if_it_is_named_twice(self, cli, monkeypatch):
        monkeypatch.delenv("XLATOOLS_DEVICE", raising=False)
        words = "einsum", "i,i", "f32[4]", "f32[4]", "--against", "cpu"
        assert [cli(*words, *more).status for more in ((), ("--device", "cpu"))] == [1, 0]

    def test_typed_values_may_lack_digits_and_stored_ones_may_not(self, cli, write, tmp_path):
        words = "hlo", "run", write("m.hlo", entry("x = f32[] parameter(0) y = f32[] sqrt(x)"))
        np.save(tmp_path / "y.npy", f32(1.41421 + 2e-5))
        for expected, status in (("1.41423", 0), (tmp_path / "y.npy", 1)):
            done = cli(*words, "--arg", "2", "--device", "reference", "--expect", expected)
            assert done.status == status

    def test_two_modules_differ_by_less_than_their_rounding(self, cli, write):
        text = entry("""x = bf16[256] parameter(0) t = bf16[256] tanh(x) u = bf16[256] sine(x)
            small = bf16[256] multiply(u, bf16[256] broadcast(bf16[] constant(0.002)), dimensions={})
            y = bf16[256] add(t, small)""")
        files = write("a.hlo", text), write("b.hlo", text.replace("add(", "subtract("))
        done = cli("hlo", "compare", *files, "--device", "reference", "--json")
        assert done.status == 1 and "double" in done.json["comparison"]["outputs"][0]["reason"]


class TestThresholds:
    """Made-up trials of a 64 by 64 output, since no small module depends on one threshold alone."""

    def doubted(self, centre, error, sizes):
        """Where `centre + error` is doubted, after a trial with errors of each relative size."""
        got, generator = (centre + error).astype(np.float32), np.random.default_rng(0)
        question = Question(got, np.ones(got.size, bool))
        evidence = Evidence(question, centre, Error(), False, False)
        for size in sizes:
            evidence.add_trial(centre * (1 + size * generator.normal(size=centre.shape)))
        return evidence.finding(np.inf).doubted.reshape(centre.shape)

    def test_one_trial_that_jumped_does_not_excuse_an_error_everywhere(self):
        centre = 1 + np.random.default_rng(1).random((64, 64))
        assert self.doubted(centre, centre * 3e-3, [1e-6] * 3 + [1e-2]).mean() > 0.25
        assert not self.doubted(centre, centre * 3e-3, [3e-3] * 4).any()

    def test_huge_masks_do_not_widen_the_noise_of_their_rows_and_columns(self):
        centre, error = 1 + np.random.default_rng(1).random((64, 64)), np.zeros((64, 64))
        centre[np.triu_indices(64, 1)], error[40, 20] = -1e9, 1e-3
        assert np.argwhere(self.doubted(centre, error, [1e-5] * 2)).tolist() == [[40, 20]]
