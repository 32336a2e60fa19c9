"""StableHLO, as text or as bytecode. XLA converts it to HLO, in the worker."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from xlatools import limits
from xlatools.diagnostics import EngineError, InputError, Note, Source, Span
from xlatools.formats.converted import read_shielded
from xlatools.formats.exported import Exported
from xlatools.formats.iree import without_iree
from xlatools.formats.locations import with_readable_aliases, without_locations
from xlatools.formats.symbolic import UNNAMED, Sizes, sizes_for, symbols_in
from xlatools.ir import Instruction, Module
from xlatools.ir.original import Original
from xlatools.ir.places import with_parameter_paths, with_result_paths
from xlatools.ir.ports import MEMORY_KINDS, layouts_header
from xlatools.ir.strings import STRING
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.rewrite import each_instruction
from xlatools.runtime.client import worker_for
from xlatools.runtime.protocol.messages import FromStableHlo
from xlatools.runtime.protocol.stablehlo import REFUSED, Converted, Quantisation
from xlatools.shapes import Layout, ProgramShape, Shape
from xlatools.shapes.parse import TENSOR
from xlatools.text import braced, bytes_text, listed, shortened

Reading = tuple[Module, tuple[Note, ...]]

_PLATFORM_INDEX = "_platform_index"
_FUNCTION = re.compile(r'func\.func (private |public |nested )?@([\w.$-]+|"[^"\n]*")')
_LOST = (
    r'(?:dense_resource<__elided__>|opaque<"(?:elided_large_const|_)", "0xDEADBEEF">|dense<\.\.\.>)'
)
_ELIDED = re.compile(
    rf'"?(?:stablehlo|mhlo)\.constant"?'
    rf"(?: {_LOST}|\(\) <?\{{value = {_LOST} : {TENSOR}\}}>? : \(\) ->|) ?:? ({TENSOR})"
)
_OWN_LOCATION = re.compile(rf', metadata=\{{(?:op_\w+={STRING} )*+source_file="-"[^}}]*+\}}')
"""The metadata of an op with no location: MLIR gives it a position in a file called `-`."""
_COUNTS = {"replica_count": "mhlo.num_replicas", "num_partitions": "mhlo.num_partitions"}
_PLACEHOLDER = "xlatools.elided."
_NOW_ARRAYS = (
    "base_dilations|broadcast_dimensions|broadcast_sizes|dimensions|edge_padding_high|edge_padding_low"
    "|fft_length|interior_padding|lhs_dilation|limit_indices|permutation|rhs_dilation|slice_sizes"
    "|start_indices|strides|window_dilations|window_dimensions|window_strides"
)
_OLD_ARRAY = re.compile(rf"\b({_NOW_ARRAYS}) = dense<\[?([-\d, ]*)\]?> : tensor<(\d{{1,2}})xi64>")
_MHLO = re.compile(r'(?<![\w.])mhlo(?=\.\w+(?:"\(|[ <](?!=))|<)')


def read_bytecode(exported: Exported, name: str, entry: str | None, sizes: Sizes) -> Reading:
    if entry not in (None, "main"):
        hint = "convert it with `hlo convert --to hlo`, and choose a computation of that"
        raise InputError(
            "file.entry", "StableHLO bytecode is entered by its main function", hint, file=name
        )
    platforms, variants = exported.platforms, {}
    if len(platforms) > 1:
        if _PLATFORM_INDEX not in sizes.named:
            each = {
                x: replace(sizes, named={_PLATFORM_INDEX: i, **sizes.named})
                for i, x in enumerate(platforms)
            }
            sizes = each.pop("cpu" if "cpu" in platforms else platforms[0])
            variants = {x: partial(read_bytecode, exported, name, entry, each[x]) for x in each}
        if (index := sizes.named[_PLATFORM_INDEX]) >= len(platforms):
            message = f"{name} has no platform {index}; it is for {listed(platforms)}"
            raise InputError("dim.size", message, "they are counted from 0", file=name)
    converted, original = _convert(exported.bytecode, name, sizes, exported.unused)
    if converted.text is None:
        raise _refusal(converted.refusal or "", name, None)
    module = _module_of(converted, name, _platform(converted, sizes, platforms))
    module = module.standing_for(original._replace(variants=variants))
    return module, _notes(converted, sizes, platforms)


def read_stablehlo(
    source: Source, start: int, end: int, entry: str | None, sizes: Sizes
) -> Reading:
    code, name = source.text[start:end], source.name or "<text>"
    elided: list[Span] = []

    def placeholder(found: re.Match[str]) -> str:
        elided.append(Span(source, start + found.start(), start + found.end()))
        return f"stablehlo.custom_call @{_PLACEHOLDER}{len(elided) - 1}() : () -> {found[1]}"

    if any(sign in code for sign in ("elided", "0xDEADBEEF", "<...>")):
        code = _ELIDED.sub(placeholder, code)
    if code.count("func ") > code.count(".func "):
        code = re.sub(r"(?m)^(\s*)func (?=(?:\w+ )?@)", r"\1func.func ", code)
    code = without_iree(_entered_by(code, entry, name))
    converted, original = _convert(code, name, sizes)
    if converted.text is None and (readable := with_readable_aliases(code)) != code:
        converted, original = _convert(readable, name, sizes)
    if converted.text is None and (upgraded := _upgraded(code)) != code:
        code = upgraded
        converted, original = _convert(with_readable_aliases(code), name, sizes)
    if converted.text is None:
        why = converted.refusal or ""
        if (bare := without_locations(code)) != code:
            why = _convert(with_readable_aliases(bare), name, sizes)[0].refusal or why
        raise _refusal(why, name, _span_of(why, source, start, end))
    module = _module_of(converted, name, _platform(converted, sizes)).standing_for(original)
    if elided:
        module = each_instruction(module, lambda i: _as_elided(i, elided))
    return module, _notes(converted, sizes)


def _convert(
    code: str | bytes, file: str, sizes: Sizes, unused: Mapping[int, str] | None = None
) -> tuple[Converted, Original]:
    """A function with symbolic dimensions is read twice: for its parameters, and with their sizes."""
    named, unused = dict(sizes.named), unused or {}
    platform = named.pop(_PLATFORM_INDEX, 0)
    request = FromStableHlo(code, limits.conversion_bytes(len(code)), platform, unused)
    converted = _within_limits(request, file)
    original = Original(code, converted.jaxlib, platform, unused=frozenset(unused))
    if converted.text is not None or converted.refusal is not None:
        return converted, original
    try:
        dims = sizes_for(converted.parameters, replace(sizes, named=named), file)
    except InputError as error:
        if error.rule == "dim.missing" and symbols_in(converted.parameters) == [UNNAMED]:
            # HLO has `?` too: such a module cannot run, but it can be checked and converted.
            unsized = _within_limits(replace(request, sizes={}), file)
            if unsized.text is not None and sizes.of_arguments is None:
                return unsized, original
        raise
    own = {n - sum(gap < n for gap in unused): each for n, each in dims.items() if n not in unused}
    return _within_limits(replace(request, sizes=dims), file), original._replace(sizes=own)


def _within_limits(request: FromStableHlo, file: str) -> Converted:
    seconds = limits.conversion_seconds(len(request.code))
    try:
        return worker_for().call(request, seconds)
    except EngineError as error:
        if error.rule == "engine.timeout":
            limit = f"{seconds:g} s"
        elif error.rule == "engine.memory" or re.search(r"bad_alloc|out of memory", str(error)):
            limit = f"{bytes_text(request.memory_bytes)} of memory"
        else:
            raise
    message = f"converting the StableHLO in {file} takes more than the limit of {limit}"
    hint = "look for a huge number among its dimensions and attributes"
    raise InputError("limit.conversion", message, hint, file=file)


def _platform(converted: Converted, sizes: Sizes, platforms: Sequence[str] = ()) -> str | None:
    index = sizes.named.get(_PLATFORM_INDEX)
    if platforms:
        return platforms[index if index and len(platforms) > 1 else 0]
    return "?" if converted.takes_platform and index is None else None


def _module_of(converted: Converted, file: str, platform: str | None) -> Module:
    """XLA's conversion loses the counts of devices, the ports' layouts, and most of their names."""
    module = read_shielded(_OWN_LOCATION.sub("", converted.text or ""), converted.samples, file)
    counts = {
        key: count
        for key, attribute in _COUNTS.items()
        if (count := converted.module_attributes.get(attribute, "1").split()[0]) != "1"
    }
    header = {**module.attributes, **counts, **_layouts(module, converted)}
    module = replace(module, attributes=header, platform=platform)
    is_open = [port.is_open for port in converted.ports[1]]
    if len(set(is_open)) > 1 and spread_of(module).partitioner == "gspmd":
        # In a tuple's sharding, the converter writes an open result as a replicated one.
        flags = braced(str(x).lower() for x in is_open)
        module = replace(
            module, attributes={**header, "allow_spmd_sharding_propagation_to_output": flags}
        )
    module = with_parameter_paths(module, [parameter.path for parameter in converted.parameters])
    return with_result_paths(module, converted.result_paths)


def _layouts(module: Module, converted: Converted) -> dict[str, str]:
    """The header's entry for the orders and memory kinds that the function asks for, if it does."""
    spaces = {kind: space for space, kind in MEMORY_KINDS.items()}
    ports = [port for side in converted.ports for port in side]
    whole = Shape.tuple_of([*module.signature.parameters, module.signature.result]).without_layout()
    if len(ports) != len(list(whole.leaves())):
        return {}
    rest = iter(ports)

    def laid_out(leaf: Shape) -> Shape:
        port = next(rest)
        order = re.match(r"\{([\d,]+)", port.layout or "")
        axes = tuple(map(int, order[1].split(","))) if order else ()
        layout = Layout(axes) if sorted(axes) == list(range(leaf.rank)) else leaf.layout
        space = spaces.get(port.memory_kind or "", 0)
        return replace(leaf, layout=replace(layout, memory_space=space))

    *parameters, result = whole.map_leaves(laid_out).children
    return layouts_header(ProgramShape(tuple(parameters), result))


def _notes(converted: Converted, sizes: Sizes, platforms: Sequence[str] = ()) -> tuple[Note, ...]:
    notes = []
    if converted.ignored:
        text = f"ignored attributes of dialects that XLA does not know: {listed(converted.ignored)}"
        notes.append(Note("attributes", text))
    if converted.takes_platform:
        index = sizes.named.get(_PLATFORM_INDEX, 0)
        which = (
            f"{platforms[index]}, of {listed(platforms)}"
            if platforms
            else "one of several platforms"
        )
        text = f"took the code that was exported for {which} (--dim {_PLATFORM_INDEX}={index})"
        notes.append(Note("platform", text))
    if sizes.named.keys() - {_PLATFORM_INDEX} and not symbols_in(converted.parameters):
        notes.append(Note("no-effect", "--dim has no effect: no dimension is symbolic"))
    ports: dict[Quantisation, list[str]] = {}
    for port, quantisation in converted.quantised.items():
        ports.setdefault(quantisation, []).append(port)
    notes += [Note("quantised", _meaning(q, names)) for q, names in ports.items()]
    return tuple(notes)


def _meaning(q: Quantisation, ports: Sequence[str]) -> str:
    scales, zero_points = listed(q.scales), listed(q.zero_points)
    numbers = f"scale {scales} and zero point {zero_points}"
    if q.axis is not None:
        numbers = f"the scales {scales} along dimension {q.axis}, and the zero points {zero_points}"
    return (
        f"{listed(ports)}: quantised, so each value is a storage integer q in [{q.least}, {q.most}], "
        f"which stands for the {q.expressed} (q - zero point) * scale, with {numbers}"
    )


def with_counts_of(module: Module, code: str) -> str:
    """StableHLO that XLA made from `module`, with the module's counts of devices."""
    counts = "".join(
        f"{attribute} = {module.attributes[key]} : i32, "
        for key, attribute in _COUNTS.items()
        if key in module.attributes and attribute not in code
    )
    return re.sub(
        r"(?m)^(module @\S+ attributes \{)", lambda found: found[1] + counts, code, count=1
    )


def _as_elided(instruction: Instruction, spans: list[Span]) -> Instruction:
    if not instruction.target.startswith(_PLACEHOLDER):
        return instruction
    span = spans[int(instruction.target.removeprefix(_PLACEHOLDER))]
    return replace(instruction, opcode="constant", attributes={}, literal="{...}", **span._asdict())


def _entered_by(code: str, entry: str | None, file: str) -> str:
    """XLA enters by @main, so the chosen function takes that name."""
    headers = (_FUNCTION.search(line) for line in code.split("\n") if "func.func" in line)
    functions = {x[2].strip('"'): x[1] for x in headers if x and "/" not in x.string[: x.start()]}
    if not functions or (entry is None and "main" in functions):
        return code
    if entry is None:
        uncalled = [name for name in functions if len(re.findall(_reference(name), code)) == 1]
        public = [name for name in uncalled if functions[name] != "private "]
        candidates = public or uncalled or list(functions)
        if len(candidates) > 1:
            message = f"{file} has no function main; the candidates are {listed(candidates, 40)}"
            raise InputError("file.entry", message, "choose one with --entry", file=file)
        entry = candidates[0]
    entry = entry.removeprefix("@")
    if entry not in functions:
        hint = f"its functions are {listed(functions, 40)}"
        raise InputError("file.entry", f"{file} has no function {entry}", hint, file=file)
    if entry != "main":
        code = re.sub(_reference(entry), "@main", re.sub(_reference("main"), "@main.unused", code))
    return code.replace("func.func private @main(", "func.func @main(")


def _reference(name: str) -> str:
    return rf'@(?:{re.escape(name)}|"{re.escape(name)}")(?=\s*[(,}}>])'


def _upgraded(code: str) -> str:
    """Lists of integers used to be tensors, and the dialect used to be MHLO."""

    def as_array(found: re.Match[str]) -> str:
        numbers = re.findall(r"-?\d+", found[2])
        numbers *= int(found[3]) if len(numbers) == 1 else 1
        elements = f": {', '.join(numbers)}" if numbers else ""
        return f"{found[1]} = array<i64{elements}>"

    return _MHLO.sub("stablehlo", _OLD_ARRAY.sub(as_array, code))


def _span_of(why: str, source: Source, start: int, end: int) -> Span | None:
    place = re.search(r'-"?:(\d+):(\d+)', why)
    lines = source.text[start:end].split("\n")
    if place is None or not 0 < int(place[1]) <= len(lines):
        return None
    row = int(place[1]) - 1
    at = (
        start + sum(len(line) + 1 for line in lines[:row]) + min(int(place[2]) - 1, len(lines[row]))
    )
    return Span(source, at, at + 1)


def _refusal(why: str, file: str, span: Span | None) -> InputError:
    if failed := re.search(r"polymorphic shapes specification\. (.*?)\. Using the following", why):
        return InputError("dim.size", f"the sizes do not suit {file}: {failed[1]}", file=file)
    line = next((line for line in why.splitlines() if "error:" in line), why.partition("\n")[0])
    line = re.sub(r'^"-":\d+:\d+: ', "", line.rpartition("error: ")[2].removeprefix("UNKNOWN: "))
    if unsuited := re.match(r"'([\w.]+)' op (\w+ #\d+) must be .*, but got '(.*!quant\..*)'", line):
        line = f"{REFUSED}{unsuited[2]} of {unsuited[1]} cannot be {unsuited[3]}"
    line = shortened(line, 300)
    if line.startswith(REFUSED):
        return InputError("stablehlo.quantised", line, span=span, file=file)
    unknown = re.search(
        r"(?:custom op(?= '[\w.]+' is unknown)|unregistered operation) '((?:stablehlo|chlo|vhlo|sdy)\.\w+)'",
        line,
    )
    if unknown or "newer than" in why:
        message = f"jaxlib {version('jaxlib')} does not know {unknown[1] if unknown else 'this version of StableHLO'}"
        hint = "it needs a newer jax: pip install --upgrade jax (the newest needs Python 3.12)"
        return InputError("stablehlo.newer", message, hint, span, file)
    hint = "check that the text is whole, and that its syntax is current"
    return InputError(
        "stablehlo.invalid", f"XLA cannot read this StableHLO: {line}", hint, span, file
    )
