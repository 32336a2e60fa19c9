import ml_dtypes
import numpy as np
import pytest

from xlatools import compare


def f32(*numbers):
    return np.array(numbers, np.float32)


@pytest.mark.parametrize(
    ("got", "expected", "ok"),
    [
        (f32(np.nan, np.inf, 0.0), f32(-np.nan, np.inf, -0.0), True),
        (f32(np.nan), f32(1), False),
        (f32(1), f32(np.nan), False),
        (f32(3e38), f32(np.inf), False),
        (f32(-np.inf), f32(np.inf), False),
        (f32(1 + 1e-6), f32(1), True),
        (f32(1.001), f32(1), False),
        (f32(2e-20), f32(1e-20), False),
        (f32(1, 1, 1e-7), f32(1, 1, 0), True),
        (f32(1e9, 1, 1.1), f32(1e9, 1, 1), False),
        (f32(0), f32(1e-40), True),
        (np.array([1 + 1e-9]), np.array([1.0]), False),
        (np.array([1.008], ml_dtypes.bfloat16), np.array([1], ml_dtypes.bfloat16), True),
        (np.array([2**62 + 1]), np.array([2**62]), False),
        (np.array([2**63 - 1]), np.array([-(2**63)]), False),
        (np.array([True]), np.array([False]), False),
        (np.array([1 + 1j], "c8"), np.array([1 - 1j], "c8"), False),
        (f32(1), np.array([1.0]), False),
        (f32(1, 1), f32(1), False),
        ([f32(1)], [f32(1), f32(1)], False),
        (f32(), f32(), True),
    ],
)
def test_default_verdicts(got, expected, ok):
    assert compare(got, expected).ok is ok


def test_an_element_must_be_beyond_both_tolerances_to_fail():
    got, expected = f32(101, 0.5), f32(100, 0)
    assert compare(got, expected, atol=0.5, rtol=0.01)
    assert not compare(got, expected, atol=0.5)
    assert not compare(got, expected, rtol=0.01)


def test_the_report_of_a_mismatch():
    expected = np.full((3, 1 << 19), 4, np.float32)
    got = expected.copy()
    got[0, 1], got[2, 7] = 5, 6
    (report,) = compare(got, expected).outputs
    assert (report.mismatches, [d.index for d in report.worst]) == (2, [(2, 7), (0, 1)])
    assert (report.max_abs_error, report.max_rel_error, report.max_ulp_error) == (2, 0.5, 2**22)
    assert compare(got, expected, atol=report.passing_atol)
    assert compare(got, expected, rtol=report.passing_rtol)
