import pytest
from support import DEVICES

import xlatools
from xlatools.formats.load import loads
from xlatools.harness.options import RunOptions
from xlatools.jobs.suites.checks import exposed
from xlatools.jobs.suites.collect import collect
from xlatools.jobs.suites.run import run_case

T = "tensor<2xf32>"
EFFECT = "{has_side_effect = true}"


def call(check, attributes=EFFECT):
    return f"stablehlo.custom_call @check.{check}(%a, %b) {attributes} : ({T}, {T}) -> ()"


def function(body, a="1.0", b="1.0", head="@main"):
    return f"""func.func {head}() {{
  %a = stablehlo.constant dense<[5.0, {a}]> : {T}
  %b = stablehlo.constant dense<[5.0, {b}]> : {T}
  {body}
  func.return
}}
"""


def ulps(count):
    """That many floats above 1."""
    return f"0x{0x3F800000 + count:08X}"


@pytest.fixture
def results(write):
    def run(text, device="reference"):
        cases = collect([str(write("p.mlir", text))], ()).cases
        return [run_case(case, RunOptions(device=device)) for case in cases]

    return run


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        (call("expect_eq"), "1.0", ulps(1)),
        (call("expect_eq", ""), "1.0", "0x7FC00000"),
        (call("expect_close"), ulps(3), ulps(4)),
        (call("expect_close", "{max_ulp_difference = 9 : ui64}"), ulps(9), ulps(10)),
        (call("expect_almost_eq"), "1.0009", "1.0011"),
        (call("expect_almost_eq"), "1.0", "0x7F800000"),
        (f"%r = {call('eq', '')}".replace("-> ()", "-> tensor<i1>"), "1.00009", "1.00011"),
        (f"check.expect_eq %a, %b : {T}", "1.0", ulps(1)),
        (f"check.expect_close %a, %b : {T}, {T}", ulps(1), ulps(2)),
        (f"check.expect_close %a, %b, min_ulp_difference = 1 : {T}, {T}", ulps(1), "1.0"),
        (f"check.expect_almost_eq %a, %b : {T}", "1.00009", "1.00011"),
        (f"check.expect_almost_eq %a, %b, tolerance = 0.5 : {T}", "1.4", "1.6"),
        (f"check.expect_eq_const %a, dense<[5.0,\n1.0]> : {T}", "1.0", "2.0"),
        (
            f"check.expect_almost_eq_const %a, dense<5.0> : {T} {{tolerance = 2.0 : f64}}",
            "3.5",
            "2.5",
        ),
    ],
)
def test_each_check_has_its_bound(results, check, passing, failing):
    (good,), (bad,) = (results(function(check, a)) for a in (passing, failing))
    assert (good.status, good.message) == ("passed", None)
    assert (bad.status, bad.errors) == ("failed", ())
    assert "on line 4" in bad.message


def test_nan_matches_nan_and_zeros_are_equal(results):
    for a, b in (("0x7FC00000", "0xFFC00001"), ("0.0", "-0.0")):
        assert results(function(call("expect_eq"), a, b))[0].status == "passed"


@pytest.mark.parametrize("device", DEVICES)
def test_a_check_is_judged_each_time_that_it_is_called(results, device):
    helper = f"func.func private @same(%a: {T}, %b: {T}) {{\n{call('expect_eq')}\nfunc.return\n}}\n"
    calls = "\n".join(f"func.call @same(%a, {x}) : ({T}, {T}) -> ()" for x in ("%a", "%b", "%a"))
    (result,) = results(helper + function(calls, "2.5"), device)
    assert result.message.splitlines() == [
        "check.expect_eq on line 2: 1 of 2 elements differ",
        "at [1]: got 2.5, expected 1 (off by 1.5)",
    ]


def test_parts_and_functions_are_all_run(results):
    good, bad = (function(call("expect_eq"), a, head=f"@f{a[0]}") for a in ("1.0", "2.0"))
    first, second = results(f"{good}// -----\n{good}{bad}")
    assert (first.status, second.status, second.line) == ("passed", "failed", 7)
    assert "on line 17" in second.message


GENERIC = (
    f'"stablehlo.custom_call"(%a, %b) {{call_target_name = "check.expect_eq"}} : ({T}, {T}) -> ()'
)
BRANCH = f"""%j = stablehlo.constant dense<0> : tensor<i32>
  %k = stablehlo.abs %j : tensor<i32>
  %r = "stablehlo.case"(%k) ({{
    {call("expect_eq")}
    stablehlo.return %a : {T}
  }}, {{ stablehlo.return %b : {T} }}) : (tensor<i32>) -> {T}"""


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (function(""), "check.none"),
        (function(f"// {call('expect_eq')}"), "check.none"),
        (function(f"{call('expect_eq')}\n{GENERIC}"), "check.lost"),
        (
            function(call("expect_eq")) + function(call("expect_eq"), head="private @f"),
            "check.lost",
        ),
        (function(call("expect_true")), "check.unknown"),
        (function(BRANCH), "check.nested"),
    ],
    ids=["none", "comment", "no effect", "never called", "unknown", "in a branch"],
)
def test_a_check_that_is_not_judged_is_no_pass(results, text, rule):
    (result,) = results(text)
    assert (result.status, [error["rule"] for error in result.errors]) == ("failed", [rule])


def test_the_device_computes_from_parameters():
    program = exposed(loads(function(call("expect_eq"), "2.0")))
    assert "constant" not in program.module.opcodes
    assert sorted(x.tolist() for x in program.constants.values()) == [[5, 1], [5, 2]]


def test_every_replica_is_judged(results):
    text = """module attributes {mhlo.num_replicas = 2 : i32} { func.func @main() {
      %id = stablehlo.replica_id : tensor<ui32>
      check.expect_eq_const %id, dense<0> : tensor<ui32>
      func.return
    } }"""
    assert results(text)[0].message.startswith("replica 1: check.expect_eq on line 3")


def iree(check, a="1.0", b="1.0", head="@test"):
    return function(check, a, b, head).replace("stablehlo.constant", "util.unfoldable_constant")


TRUTH = f"""%c = stablehlo.compare EQ, %a, %b : ({T}, {T}) -> tensor<2xi1>
  %s = stablehlo.slice %c [1:2] : (tensor<2xi1>) -> tensor<1xi1>
  %r = stablehlo.reshape %s : (tensor<1xi1>) -> tensor<i1>
  %e = tensor.extract %r[] : tensor<i1>
"""


@pytest.mark.parametrize(
    ("check", "a", "passing", "failing"),
    [
        (f"check.expect_eq(%a, %b) : {T}", "1.0", "1.0", ulps(1)),
        (f"check.expect_eq(%a, %b) : {T}", "0.0", "0.0", "-0.0"),
        (f"check.expect_eq_const(\n%b,\ndense<[5.0,\n2.0]> : {T}\n) : {T}", "1.0", "2.0", "1.0"),
        (f"check.expect_almost_eq(%a, %b) : {T}", "1.0", "1.00009", "1.00011"),
        (f"check.expect_almost_eq(%a, %b) : {T}", "0x7FC00000", "0x7FC00000", "1.0"),
        (f"check.expect_almost_eq(%a, %b, atol 0.5) : {T}", "1.0", "1.4", "1.6"),
        (f"check.expect_almost_eq(%a, %b) {{atol = 0.5 : f32}} : {T}", "1.0", "1.4", "1.6"),
        (f"check.expect_almost_eq(%a, %b, rtol 0.5) : {T}", "1.0", "1.9", "0.6"),
        (f"check.expect_almost_eq(%a, %b, rtol 0.5) : {T}", "1.0", "1.0", "0x7F800000"),
        (
            f"check.expect_almost_eq_const(%b, dense<5.0> : {T}, atol 1.0, rtol 0.2) : {T}",
            *("1.0", "6.9", "7.1"),
        ),
        (TRUTH + "check.expect_all_true(%c) : tensor<2xi1>", "1.0", "1.0", "2.0"),
        (TRUTH + "check.expect_true(%e) : i1", "1.0", "1.0", "2.0"),
        (TRUTH + "check.expect_false(%e) : i1", "1.0", "2.0", "1.0"),
    ],
)
def test_irees_checks_pass_and_fail_at_their_bounds(results, check, a, passing, failing):
    good, bad = results(iree(check, a, passing, "@good") + iree(check, a, failing, "@bad"))
    assert (good.status, bad.status, bad.errors) == ("passed", "failed", ())


@pytest.mark.parametrize("device", DEVICES)
def test_each_of_irees_tests_stands_alone(results, device):
    equal = f"check.expect_eq(%a, %b) : {T}"
    dynamic = f"""%d = flow.tensor.dynamic_constant dense<[-5.0,
      -1.0]> : {T} -> tensor<?xf32>
    %n = stablehlo.negate %d : tensor<?xf32>
    %s = tensor.cast %n : tensor<?xf32> to {T}
    %h:2 = util.optimization_barrier %s, %b : {T}, {T}
    check.expect_eq(%h#0, %h#1) : {T}"""
    text = "".join(
        [
            iree(equal, b="2.0", head="private @helper"),
            iree(f"%c = linalg.unknown %a\n{equal}", head="@foreign"),
            iree(dynamic, head="@main"),
            iree(dynamic, b="2.0", head="@wrong"),
            iree("call @helper() : () -> ()", head="@calls"),
            iree("%n = util.unfoldable_constant 7 : i32\ncheck.expect_true(%n) : i32"),
        ]
    )
    found = {x.name.rpartition("::")[2]: x for x in results(f"module {{ {text} }}", device)}
    assert [name for name, x in found.items() if x.status == "passed"] == ["main", "test"]
    assert found["foreign"].errors[0]["rule"] == "stablehlo.invalid"
    line = 1 + text.count("\n", 0, text.rindex("check.expect_eq(%h"))
    assert f"on line {line}:" in found["wrong"].message
    assert "on line 4:" in found["calls"].message


@pytest.mark.parametrize(
    "text",
    [
        iree(f"check.expect_eq(%a, %b) : {T}")
        + iree(f"check.expect_eq(%a, %b) : {T}", head="private @unused"),
        iree(f"check.expect_less(%a, %b) : {T}"),
        iree(f"check.expect_eq(%a) : {T}"),
        iree(f"check.expect_true(%a, %b) : {T}"),
        iree(f"check.expect_eq(%a, %b, ulps 3) : {T}"),
    ],
)
def test_an_iree_check_that_is_not_judged_fails(results, text):
    (result,) = results(text)
    assert result.status == "failed" and result.errors[0]["rule"] != "internal"


@pytest.mark.parametrize("device", DEVICES)
def test_any_command_reads_irees_constants(device):
    module = loads(f"""func.func @main() -> tensor<?xf32> {{
      %d = flow.tensor.dynamic_constant dense<[2.0, 3.0]> : {T} -> tensor<?xf32>
      %c = flow.tensor.constant dense<4.0> : {T}
      %p = stablehlo.multiply %d, %c : (tensor<?xf32>, {T}) -> tensor<?xf32>
      return %p : tensor<?xf32>
    }}""")
    assert xlatools.run(module, device=device)[0].tolist() == [8, 12]
