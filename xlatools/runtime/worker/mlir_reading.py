"""StableHLO as producers write it, made into a module that XLA's converter takes. In the worker."""

import re
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

from xlatools.runtime.protocol.stablehlo import Dim, Parameter, Port, Quantisation
from xlatools.runtime.worker import jaxlib_private, mlir_quantised
from xlatools.runtime.worker.mlir_shield import operations

_FOREIGN = re.compile(r'"(?:[^"\\]|\\.)*"|[#!](?!(?:stablehlo|chlo|mhlo|sdy|quant)\b)(\w+)[.<]')
_NAME_KEYS = ("jax.arg_info", "tf._user_specified_name", "mhlo.parameter_name")
_SPECIFICATIONS = re.compile(r"polymorphic shapes specifications: (.*?)\. (?:Obtained|Please)")


def bytecode(module: Any) -> bytes:
    stream = BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def parse(code: str | bytes) -> tuple[Any, tuple[str, ...]]:
    """The module in the current context, and the other vendors' attributes that it has lost."""
    context, ignored = ir.Context.current, set[str]()
    if "!quant" in code if isinstance(code, str) else b"quant" in code:
        mlir_quantised.load_dialect()
    try:
        module = ir.Module.parse(code)
    except ir.MLIRError as error:
        if not re.search(r"(?i)unregistered ?dialect|dialect '\w+' is unknown", str(error)):
            raise
        context.allow_unregistered_dialects = True
        try:
            module = ir.Module.parse(code)
        finally:
            context.allow_unregistered_dialects = False
        for op in operations(module):
            if not context.is_registered_operation(op.name):
                raise ValueError(
                    f"{op.location}: error: {op.name} is no part of StableHLO"
                ) from None
            _drop_foreign(op, ignored)
    if any(op.operation.name.startswith("vhlo.") for op in module.body):
        module = stablehlo.deserialize_portable_artifact(context, bytecode(module))
    return module, tuple(sorted(ignored))


def _drop_foreign(op: Any, ignored: set[str]) -> None:
    def is_kept(name: str, value: Any) -> bool:
        is_data = isinstance(value, ir.DenseElementsAttr)
        if is_data or not any(_FOREIGN.findall(str(value))):
            return True
        ignored.add(name)
        return False

    for name in list(op.attributes):
        value = op.attributes[name]
        if name in ("arg_attrs", "res_attrs"):
            kept = [{x.name: x.attr for x in each if is_kept(x.name, x.attr)} for each in value]
            op.attributes[name] = ir.ArrayAttr.get([ir.DictAttr.get(each) for each in kept])
        elif name != "function_type" and not is_kept(name, value):
            del op.attributes[name]


def _refined(module: Any) -> Any:
    """With the static shapes that follow from those of the parameters."""
    if any(op.name.startswith("shape.") for op in operations(module)):
        stablehlo.register_stablehlo_passes()
        passes = PassManager.parse("builtin.module(func.func(shape-legalize-to-stablehlo))")
        passes.run(module.operation)
    return ir.Module.parse(jaxlib_private.refine_shapes(bytecode(module)))


def functions(module: Any) -> dict[str, Any]:
    found = (op.operation for op in module.body)
    return {op.attributes["sym_name"].value: op for op in found if op.name == "func.func"}


class Function:
    """A function whose signature is being edited. `update` writes the edits back."""

    def __init__(self, op: Any) -> None:
        self._op, self.block = op, op.regions[0].blocks[0]
        self._results = op.attributes["function_type"].value.results
        self.argument_attributes = self._attributes_in("arg_attrs", len(self.block.arguments))
        self.result_attributes = self._attributes_in("res_attrs", len(self._results))

    def _attributes_in(self, key: str, count: int) -> list[dict[str, Any]]:
        lists = self._op.attributes[key] if key in self._op.attributes else [()] * count
        return [{named.name: named.attr for named in each} for each in lists]

    def update(self) -> None:
        inputs = [argument.type for argument in self.block.arguments]
        attributes = self._op.attributes
        attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, self._results))
        for key, each in (("arg", self.argument_attributes), ("res", self.result_attributes)):
            attributes[f"{key}_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(x) for x in each])


class Main(Function):
    """The function that XLA enters by."""

    def __init__(self, module: Any) -> None:
        self._module = module
        main = functions(module).get("main")
        if main is None or not main.regions[0].blocks:
            raise ValueError("it defines no function main")
        super().__init__(main)

    @property
    def result_paths(self) -> tuple[str | None, ...]:
        return tuple(_text(attributes, "jax.result_info") for attributes in self.result_attributes)

    @property
    def ports(self) -> tuple[list[Port], list[Port]]:
        """The parameters' ports, and the results'."""
        return list(map(_port, self.argument_attributes)), list(map(_port, self.result_attributes))

    def fix_platform(self, index: int) -> bool:
        """A function that was exported for several platforms is told first which one it is on.

        Gives True if this is one.
        """
        constants = (_text(x, "jax.global_constant") for x in self.argument_attributes)
        if "_platform_index" not in constants:
            return False
        argument = self.block.arguments[0]
        with ir.InsertionPoint.at_block_begin(self.block):
            value = ir.Attribute.parse(f"dense<{index}> : {argument.type}")
            argument.replace_all_uses_with(stablehlo.constant(value))
        self.block.erase_argument(0)
        del self.argument_attributes[0]
        self.update()
        return True

    def name_arguments(self) -> None:
        """An exported function's names are on the one that `main` wraps, after its own arguments."""
        if (wrapped := functions(self._module).get("_wrapped_jax_export_main")) is not None:
            inner = list(wrapped.regions[0].blocks[0].arguments)
            for outer, named in zip(list(self.block.arguments)[::-1], inner[::-1], strict=False):
                if _name_in(named.location) and not _name_in(outer.location):
                    outer.set_location(named.location)

    def add_unused(self, types: Mapping[int, str]) -> None:
        """Arguments at these positions, counted after the tokens that come first."""
        if not types:
            return
        old = list(zip(self.block.arguments, self.argument_attributes, strict=True))
        tokens = sum(not isinstance(x.type, ir.ShapedType) for x, _ in old)
        kept, self.argument_attributes = iter(old), []
        for position in range(-tokens, len(old) + len(types) - tokens):
            if position in types:
                self.block.add_argument(ir.Type.parse(types[position]), ir.Location.unknown())
                self.argument_attributes.append({})
            else:
                argument, attributes = next(kept)
                moved = self.block.add_argument(argument.type, argument.location)
                argument.replace_all_uses_with(moved)
                self.argument_attributes.append(attributes)
        for _ in old:
            self.block.erase_argument(0)
        self.update()

    def use_storage_types(self) -> dict[str, Quantisation]:
        """Makes every quantised tensor of the module its integers, and gives this function's."""
        signature = self._op.attributes["function_type"].value
        mlir_quantised.lower(self._module)
        self._results = self._op.attributes["function_type"].value.results
        found = {}
        for side, kinds in (("parameter", signature.inputs), ("result", signature.results)):
            for i, kind in enumerate(kinds):
                each = mlir_quantised.quantisations(kind)
                for j, quantisation in enumerate(each):
                    if quantisation:
                        found[f"array {j} of " * (len(each) > 1) + f"{side} {i}"] = quantisation
        return found

    def parameters(self) -> tuple[Parameter, ...]:
        found = []
        for argument, attributes in zip(
            self.block.arguments, self.argument_attributes, strict=True
        ):
            names = (_text(attributes, key) for key in _NAME_KEYS)
            path, kind = (
                _name_in(argument.location) or next(filter(None, names), None),
                argument.type,
            )
            if isinstance(kind, ir.RankedTensorType) and kind.encoding is None:
                dims = tuple("?" if size < 0 else size for size in kind.shape)
                found.append(Parameter(str(kind.element_type), dims, path))
            else:
                found.append(Parameter(str(kind), None, path))
        dynamic = [i for i, parameter in enumerate(found) if "?" in (parameter.dims or ())]
        named = _symbolic_shapes(self._module) if dynamic else []
        if [len(dims) for dims in named] == [len(found[i].dims or ()) for i in dynamic]:
            for i, dims in zip(dynamic, named, strict=True):
                found[i] = found[i]._replace(dims=dims)
        return tuple(found)

    def with_sizes(self, sizes: Mapping[int, Sequence[int]]) -> Any:
        """The module with these dimensions for its dynamic parameters, and the shapes that follow."""
        attributes, key = self._module.operation.attributes, "jax.uses_shape_polymorphism"
        if not sizes and not (key in attributes and attributes[key].value):
            return self._module
        for position, dims in sizes.items():
            argument = self.block.arguments[position]
            dynamic = argument.type
            argument.set_type(ir.RankedTensorType.get(list(dims), dynamic.element_type))
            with ir.InsertionPoint.at_block_begin(self.block):
                widened = stablehlo.convert(dynamic, argument)
            argument.replace_all_uses_except(widened, widened.owner.operation)
        self.update()
        return _refined(self._module)


def _port(attributes: Mapping[str, Any]) -> Port:
    """A sharding is open if there is none, or if Shardy may split a dimension further."""
    layout, kind = _text(attributes, "mhlo.layout_mode"), _text(attributes, "mhlo.memory_kind")
    sharding = attributes.get("sdy.sharding", attributes.get("mhlo.sharding"))
    return Port(
        None if layout == "default" else layout,
        None if kind == "device" else kind,
        "jax.buffer_donor" in attributes,
        sharding is None or "?}" in str(sharding),
    )


def _text(attributes: Mapping[str, Any], key: str) -> str | None:
    value = attributes.get(key)
    return (value.value or None) if isinstance(value, ir.StringAttr) else None


def _name_in(location: Any) -> str | None:
    return str(location.name_str) if isinstance(location, ir.NameLoc) else None


def _symbolic_shapes(module: Any) -> list[tuple[Dim, ...]]:
    """The shapes of the dynamic arguments. JAX writes them only in the messages of its checks."""
    for op in operations(module):
        message = op.attributes["error_message"].value if "error_message" in op.attributes else ""
        if found := _SPECIFICATIONS.search(message):
            shapes = re.findall(r"\.shape = \((.*?),?\)(?=,\s*(?:kw)?args|$)", found[1])
            return [tuple(map(_dim, _split(shape))) for shape in shapes]
    return []


def _split(shape: str) -> list[str]:
    """At the commas that are not inside a call such as `mod(b, 2)`."""
    parts: list[str] = []
    for part in shape.split(","):
        if parts and parts[-1].count("(") > parts[-1].count(")"):
            parts[-1] += f",{part}"
        else:
            parts.append(part)
    return parts


def _dim(text: str) -> Dim:
    return int(text) if text.strip().isdecimal() else text.strip()
