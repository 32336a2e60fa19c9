"""StableHLO as its producers write it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import FIXTURES

import xlatools
from xlatools import limits
from xlatools.formats.load import loads
from xlatools.ir.places import parameter_path, result_paths

EXPORTED = FIXTURES / "exported"
REFERENCE = ("--device", "reference", "--json")


def main(parameters, result, body):
    return f"func.func @main({parameters}) -> {result} {{\n{body}\nreturn %y : {result}\n}}"


def test_a_constant_start_is_not_folded(cli):
    body = """%at = stablehlo.constant dense<170> : tensor<ui8>
    %y = stablehlo.dynamic_slice %x, %at, sizes = [2] : (tensor<256xi32>, tensor<ui8>) -> tensor<2xi32>"""
    code = main("%x: tensor<256xi32>", "tensor<2xi32>", body)
    assert cli("hlo", "run", "-", "--arg", "s32[256]=iota", *REFERENCE, stdin=code).values == [
        [170, 171]
    ]


@pytest.mark.parametrize(
    ("element", "body", "opcodes"),
    [
        ("i32", "%y = stablehlo.subtract %x, %x : T", ["subtract"]),
        (
            "i32",
            "%c = stablehlo.constant dense<3> : T\n%y = stablehlo.add %c, %c : T",
            ["constant", "add"],
        ),
        (
            "f32",
            "%c = stablehlo.constant dense<1.0> : T\n%y = stablehlo.multiply %x, %c : T",
            ["constant", "multiply"],
        ),
        (
            "f32",
            "%n = stablehlo.negate %x : T\n%p = stablehlo.compare GT, %x, %n : (T, T) -> tensor<i1>\n"
            "%y = stablehlo.select %p, %x, %n : tensor<i1>, T",
            ["negate", "compare", "select"],
        ),
        ("complex<f32>", "%y = stablehlo.log_plus_one %x : T", ["log-plus-one"]),
    ],
)
def test_operations_arrive_as_written(element, body, opcodes):
    module = loads(
        main("%x: T", "T", body)
        .replace(" T", f" tensor<{element}>")
        .replace("(T", f"(tensor<{element}>")
    )
    assert [x.opcode for x in module.entry if x.opcode != "parameter"] == opcodes


@pytest.mark.parametrize("locations", [False, True])
def test_operations_that_a_model_repeats_arrive_as_written_too(locations):
    def layer(x, z):
        shifted = x.T[::-1] * 1.0 - x.max(0, keepdims=True)  # its broadcast is three instructions
        x = jnp.where(x > 0, jnp.tanh(shifted @ x), x - x) + (jnp.float32(2) + jnp.float32(3))
        return x / 8, jnp.sqrt(z) + x[0]

    def model(x, z):
        for i in range(40):
            with jax.named_scope(f"layer_{i}"):
                x, z = layer(x, z)
        return jax.lax.fori_loop(0, 2, lambda _, y: layer(y, z)[0] + x, x), z

    arguments = np.linspace(-1, 1, 16, dtype="f").reshape(4, 4), np.complex64([1, 1j, -2 + 1j, 3])
    code = jax.jit(model).lower(*arguments).as_text(debug_info=locations)
    module = loads(code)
    for name in ("multiply", "subtract", "add", "sqrt", "transpose", "reverse"):
        assert sum(x.opcode == name for x in module.instructions()) == code.count(f"hlo.{name} ")
    assert "custom-call" not in module.opcodes
    if locations:
        dots = [module.origins.of(module.entry_name, x) for x in module.entry if x.opcode == "dot"]
        assert [str(x.scope) for x in dots] == [f"layer_{i}" for i in range(40)]
        assert {x.source.line for x in dots} == {layer.__code__.co_firstlineno + 2}
    results = xlatools.run(module, *arguments, device="reference")
    for got, wanted in zip(results, model(*map(jnp.asarray, arguments)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4)


def test_sizes_that_are_computed_are_still_folded(cli):
    body = """%two = stablehlo.constant dense<2> : tensor<1xi32>
    %four = stablehlo.add %two, %two : tensor<1xi32>
    %y = stablehlo.dynamic_iota %four, dim = 0 : (tensor<1xi32>) -> tensor<4xi32>"""
    done = cli("hlo", "run", "-", *REFERENCE, stdin=main("", "tensor<4xi32>", body))
    assert done.values == [[0, 1, 2, 3]]


def test_locations_and_names_survive():
    def inner(x):
        return jnp.log(x)

    def outer(params):
        with jax.named_scope("layer"):
            return {"loss": inner(params["w"]), "w": -params["w"]}

    module = loads(jax.jit(outer).lower({"w": np.ones(3, "f")}).as_text(debug_info=True))
    (log,) = (x for x in module.instructions() if x.opcode == "log")
    assert module.source_line(log)[:2] == (__file__, inner.__code__.co_firstlineno + 1)
    assert "layer/log" in log.attributes["metadata"] and "outer" in module.frames.text
    assert [parameter_path(x) for x in module.entry.parameters] == ["params['w']"]
    assert result_paths(module) == ["result['loss']", "result['w']"]


def test_other_vendors_attributes_and_lost_locations(cli):
    parameter = '%x: tensor<2xf32> {acme.kind = #acme.kind<input>, jax.arg_info = "p"} loc(#loc3)'
    body = "%y = stablehlo.negate %x {acme.tiles = [#acme.tile<2>]} : tensor<2xf32> loc(#loc12)"
    code = main(parameter, "tensor<2xf32>", body)
    done = cli("hlo", "run", "-", "--arg", "p=[1, -2]", *REFERENCE, stdin=code)
    assert done.values == [[-1, 2]] and "acme.kind and acme.tiles" in done.err


def test_other_vendors_operations_are_named(cli):
    code = main(
        "%x: tensor<f32>", "tensor<f32>", '%y = "acme.f"(%x) : (tensor<f32>) -> tensor<f32>'
    )
    (error,) = cli("hlo", "run", "-", *REFERENCE, stdin=code).json["errors"]
    assert error["line"] == 2 and "acme.f is no part of StableHLO" in error["message"]


@pytest.fixture(scope="module")
def polymorphic():
    def model(params, x):
        return x.reshape(x.shape[0], -1, 2).sum(2) @ params["w"]

    b, c = jax.export.symbolic_shape("b, c")
    shapes = {"w": jax.ShapeDtypeStruct((c, 1), "f")}, jax.ShapeDtypeStruct((b + 1, 2 * c), "f")
    return jax.export.export(jax.jit(model))(*shapes).mlir_module()


def test_arguments_decide_symbolic_dimensions(cli, polymorphic):
    given = ("--arg", "x=[[1, 2, 3, 4], [5, 6, 7, 8]]", "--arg", "[[1], [10]]")
    assert cli("hlo", "run", "-", *given, *REFERENCE, stdin=polymorphic).values == [[[73], [161]]]


def test_dim_decides_symbolic_dimensions(cli, polymorphic, write):
    module = xlatools.load(write("f", polymorphic), dims={"b": 4, "c": 3})
    assert [x.dims for x in module.signature.parameters] == [(3, 1), (5, 6)]
    words = ("--dim", "b=1", "--arg", "f32[3,1]")
    done = cli("hlo", "run", "-", *words, *REFERENCE, stdin=polymorphic)
    assert done.json["outputs"][0]["shape"] == "f32[2,1]"


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        ((), "dim.missing"),
        (("--dim", "b=1,z=1"), "dim.unknown"),
        (("--dim", "b=0,c=1"), "dim.size"),
        (("--dim", "b=1,c=2000000000"), "dim.size"),
        (("--dim", "b"), "usage"),
        (("--arg", "x=f32[2,5]"), "value.shape"),
        (("--arg", "x=f32[2]"), "value.shape"),
    ],
)
def test_sizes_that_do_not_fit(cli, polymorphic, words, rule):
    done = cli("hlo", "run", "-", *words, *REFERENCE, stdin=polymorphic)
    assert (done.status, done.rules) == (2, [rule])


def test_an_argument_sizes_the_parameter_of_its_full_name(cli):
    body = """%zero = stablehlo.constant dense<0> : tensor<i32>
    %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<?xi32>, tensor<i32>) -> tensor<i32>"""
    code = main("%x: tensor<?xi32>", "tensor<i32>", body)
    text = cli("hlo", "convert", "-", "--dim", "?=2", stdin=code).out
    name = loads(text).entry.parameters[0].name
    assert cli("hlo", "run", "-", "--arg", f"{name}=[3, 4]", *REFERENCE, stdin=code).values == [7]


def test_dimensions_without_names(cli):
    body = """%dims = shape.shape_of %x : tensor<?xf32> -> tensor<1xindex>
    %y = stablehlo.dynamic_broadcast_in_dim %c, %dims, dims = [] : (tensor<f32>, tensor<1xindex>) -> tensor<?xf32>"""
    code = main("%x: tensor<?xf32>, %c: tensor<f32>", "tensor<?xf32>", body)
    for words in (("--arg", "0=[1, 2]"), ("--dim", "?=2")):
        assert cli("hlo", "run", "-", *words, "--arg", "1=7", *REFERENCE, stdin=code).values == [
            [7, 7]
        ]


def test_an_exported_file(cli):
    """Of `x.sum(1)`, for the shape `batch, 3`."""
    done = cli("hlo", "run", EXPORTED / "row_sums.jax", "--arg", "x=[[1, 2, 3]]", *REFERENCE)
    assert done.values == [[6]]


def test_an_exported_file_takes_all_its_arguments_and_chooses_a_platform(cli):
    """Of `f(x, unused, key, y) = x * y + (1 on a CPU, else 2)`, for a TPU and a CPU."""
    given = [word for x in ("[1, 2]", "s8[3,1]", "u32[2]", "[3, 4]") for word in ("--arg", x)]
    words = ("hlo", "run", EXPORTED / "two_platforms.jax", *given, *REFERENCE)
    assert cli(*words).values == [[4, 9]]
    assert cli(*words, "--dim", "_platform_index=0").values == [[5, 10]]


def test_a_cut_off_exported_file_is_refused(write):
    data = (EXPORTED / "two_platforms.jax").read_bytes()
    for cut in (6, len(data) // 4, len(data) // 2):
        with pytest.raises(xlatools.InputError):
            xlatools.load(write("cut", data[:cut]))


def test_converting_has_a_memory_limit(cli, monkeypatch):
    monkeypatch.setattr(limits, "conversion_bytes", lambda size: 200 << 20)
    body = """%y = stablehlo.convolution(%x, %x) dim_numbers = [b, 2147483648, f]x[0, i, o]->[b, 0, f], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (T, T) -> T"""
    code = main("%x: T", "T", body).replace("T", "tensor<1x1x1xf32>")
    assert cli("hlo", "run", "-", *REFERENCE, stdin=code).rules == ["limit.conversion"]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("stablehlo.future %x", "stablehlo.newer"),
        ("stablehlo.compare WRONG, %x, %x", "stablehlo.invalid"),
    ],
)
def test_only_an_unknown_operation_asks_for_a_newer_jax(cli, line, rule):
    code = main("%x: tensor<f32>", "tensor<f32>", f"%y = {line} : tensor<f32>")
    assert cli("hlo", "run", "-", *REFERENCE, stdin=code).rules == [rule]
