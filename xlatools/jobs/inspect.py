"""Looking inside files: their stats, their differences and their pictures.

A module need not be able to run, or even keep every shape rule. Only its names must resolve.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from glob import escape, glob

from xlatools import limits
from xlatools.analysis.cost.collectives import is_collective
from xlatools.analysis.cost.layers import INFERRED
from xlatools.analysis.cost.resharding import Partitioning
from xlatools.analysis.cost.stats import Stats
from xlatools.analysis.diff.changes import Diff, diff_modules
from xlatools.diagnostics import (
    EngineError,
    InputError,
    XlatoolsError,
    read_each,
)
from xlatools.files import require_writable, write_file
from xlatools.formats.folders import folder_of
from xlatools.formats.load import Loaded, Selection, read_file
from xlatools.ir import Module
from xlatools.ops.custom import is_bookkeeping
from xlatools.ops.traits import plain_opcode
from xlatools.text import shortened
from xlatools.verify import require_valid

_PICTURE_FORMATS = ("svg", "png", "pdf", "dot")
_GRAPHVIZ_SECONDS = 120


def read_graph(path: str, selection: Selection | None = None) -> Module:
    """The module in a file, if it is a graph. Raises InputError with its faults if not."""
    return graph_in(read_file(path, selection, check=False))


def graph_in(loaded: Loaded) -> Module:
    module = loaded.valid_module()
    if not _names_resolve(module):
        require_valid(module)
        message = "an instruction calls a computation that is never defined"
        raise InputError(
            "computation.undefined", message, "define it above its caller", file=loaded.file
        )
    return module


def read_pair(paths: Sequence[str], selection: Selection | None = None) -> list[Module | None]:
    """The modules to compare. The null device, which git gives for an absent file, is None."""
    if list(paths) == ["-", "-"]:
        raise InputError("usage", "only one of the modules can come from standard input")
    return read_each(paths, lambda p: None if p == os.devnull else read_graph(p, selection))


def diff_of(modules: Sequence[Module | None], ignore: Collection[str] = ()) -> Diff:
    """Pallas kernels are compared as code, unless their whole `backend_config` is left out."""
    if "backend-config" not in ignore and any(x and x.has_kernels for x in modules):
        from xlatools.passes.library.mosaic.listing import with_kernels_listed

        modules = [x and with_kernels_listed(x) for x in modules]
    return diff_modules(modules[0], modules[1], ignore)


def _names_resolve(module: Module) -> bool:
    depths: dict[str, int] = {}
    for computation in module.callees_first([module.entry_name]):
        if not all(callee in depths for callee in computation.callees):
            return False
        depth = depths[computation.name] = 1 + max(
            map(depths.__getitem__, computation.callees), default=0
        )
        if depth > limits.NESTING:
            return False
        defined: set[str] = set()
        for instruction in computation:
            if not defined.issuperset(instruction.operands) or (
                "control-predecessors" in instruction.attributes
                and not defined.issuperset(instruction.control_predecessors)
            ):
                return False
            defined.add(instruction.name)
    return True


def stats_of(module: Module) -> Stats:
    """With the FLOPs of the library calls whose meaning is known."""
    calls = (i for i in module.instructions() if plain_opcode(i.opcode) == "custom-call")
    if all(map(is_bookkeeping, calls)):
        return Stats(module)
    from xlatools.passes.library import expand_library_calls

    try:
        return Stats(module, expand_library_calls(module, strict=False))
    except XlatoolsError:
        return Stats(module)  # it breaks a shape rule; its calls are then reported as not counted


def with_dumped_input(stats: Stats, path: str) -> Stats:
    """A compiler drops the names of mesh axes. Its dump of the input, beside `path`, has them."""
    if not any(map(is_collective, stats.module.opcodes)):
        return stats
    inputs = glob(os.path.join(escape(os.path.dirname(path)), "*.before_optimizations.*"))
    for dumped in folder_of([path, *inputs]).compiles:
        if dumped.stages.get("after_optimizations") == path and len(dumped.stages) > 1:
            with suppress(XlatoolsError):
                given = read_graph(dumped.stages["before_optimizations"])
                return replace(stats, partitioning=Partitioning(given))
    return stats


def caveats(stats: Stats, by_layer: bool = False) -> Iterator[str]:
    """What a reader of the figures must know, apart from why they are a lower bound."""
    module = stats.module
    if "conditional" in stats.opcodes or (
        stats.expanded and "conditional" in stats.expanded.opcodes
    ):
        yield "each conditional counts as its costliest branch"
    if any("?" in instruction.shape.text(layout=True) for instruction in stats.reached):
        yield "arrays with a ? dimension count as empty, so the peak memory is a lower bound too"
    if module.attributes.get("num_partitions", "1") != "1" and not module.is_optimised:
        yield "the module is not partitioned yet, so its shapes are those of all devices together"
    if by_layer and stats.layers.are_inferred:
        yield INFERRED


def picture_format(path: str) -> str:
    """The format that a file's name asks for. Refuses now what could not be written later."""
    import shutil

    suffix = "dot" if path == "-" else os.path.splitext(path)[1][1:].lower()
    if suffix not in _PICTURE_FORMATS:
        hint = "end its name in .svg, .png, .pdf or .dot"
        raise InputError("usage", f"cannot tell which kind of picture {path} is to be", hint)
    require_writable(path)
    if suffix != "dot" and shutil.which("dot") is None:
        hint = (
            "install Graphviz (apt install graphviz, brew install graphviz), or write a .dot file"
        )
        raise EngineError("graphviz.missing", f"a .{suffix} picture needs the program dot", hint)
    return suffix


def write_picture(dot: str, path: str) -> None:
    kind = picture_format(path)
    write_file(path, dot if kind == "dot" else _rendered(dot, kind))


def _rendered(dot: str, kind: str) -> bytes:
    import subprocess

    hint = "draw less with --max-nodes or --around, or write a .dot file"
    try:
        done = subprocess.run(
            ["dot", f"-T{kind}"], input=dot.encode(), capture_output=True, timeout=_GRAPHVIZ_SECONDS
        )
    except subprocess.TimeoutExpired:
        message = f"Graphviz did not finish within {_GRAPHVIZ_SECONDS} s"
        raise EngineError("graphviz.timeout", message, hint) from None
    if done.returncode or not done.stdout:
        said = shortened(done.stderr.decode(errors="replace").strip(), 300)
        raise EngineError("graphviz.failed", f"Graphviz failed: {said or done.returncode}", hint)
    return done.stdout
