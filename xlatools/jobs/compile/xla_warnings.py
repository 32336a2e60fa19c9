"""What XLA logs while it compiles, as warnings in the user's terms."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from xlatools.analysis.cost.resharding import Partitioning, agreed
from xlatools.diagnostics import Diagnostic, InputError
from xlatools.ir import Instruction, Module
from xlatools.ir.computation import UNKNOWN
from xlatools.ir.origins import Origin
from xlatools.ir.strings import nested
from xlatools.shapes import Shape, parse_shape
from xlatools.text import shortened

_ENTRY = re.compile(r"^(?:([IWEF])\d{4} \S+ +\d+|[\d-]+ [\d:.]+: ([IWEF])) (\S+)\] ", re.M)
_INSTRUCTION = re.compile(r"%[\w.\-]+ = \(?(\w+\[[\d,]*\]).*? ([\w\-]+)\(")
_METADATA = re.compile(r'metadata=(\{(?:"(?:[^"\\]|\\.)*"|[^{}"])*\})')
_BRACES = nested("{", "}", 4)
_RESHARDING = re.compile(rf"from sharding ({_BRACES}) to ({_BRACES})")
_TOOK = re.compile(r"The operation took (?:(\d+)h)?(?:(\d+)m)?([\d.]+)s")

FOLDING = "compile.constant-folding"
FOLDING_HINT = "pass the array as an argument, or put it through jax.lax.optimization_barrier"


class _Entry(NamedTuple):
    site: str
    """The line of XLA that logged it."""
    text: str
    origin: Origin
    shape: Shape | None
    opcode: str


def xla_warnings(log: str, module: Module, partitioning: Partitioning) -> list[Diagnostic]:
    """`module` is the compiled one."""
    entries, found = _entries(log, module, partitioning), []
    placed = {move for x in entries if x.origin.op_name for move in _RESHARDING.findall(x.text)}
    for x in entries:
        if "ematerialization" in x.text and (shardings := _RESHARDING.search(x.text)):
            # The partitioner also warns as it tries a way out on stand-ins, which have no metadata.
            if x.origin.op_name or shardings.groups() not in placed:
                found.append(_rematerialization(x, shardings[1], shardings[2], partitioning))
        elif "Constant folding an instruction" in x.text:
            if took := _TOOK.match(x.text):
                seconds = sum(float(n or 0) * 60**k for k, n in enumerate(took.groups()[::-1]))
                message = f"constant folding spent {seconds:.1f} s on {x.opcode} {x.shape}"
                found.append(_warning(FOLDING, message, x.origin, FOLDING_HINT))
        elif "slow_operation_alarm" not in x.site or _TOOK.match(x.text):
            said = shortened(" ".join(_METADATA.sub("", x.text).replace("***", "").split()), 200)
            found.append(_warning("compile.xla", f"XLA says: {said}", x.origin))
    unique = list(dict.fromkeys(found))
    last = {warning.rule: warning for warning in unique}
    return [x if x is last[x.rule] else replace(x, hint=None) for x in unique]


def _entries(log: str, module: Module, partitioning: Partitioning) -> list[_Entry]:
    entries, fields = [], _ENTRY.split(log)[1:]
    for level, older_level, site, text in zip(*[iter(fields)] * 4, strict=True):
        if (level or older_level) != "I":
            x, metadata = _INSTRUCTION.search(text), _METADATA.search(text)
            origin = _origin(metadata[1], module, partitioning) if metadata else Origin()
            shape = None
            with suppress(InputError):
                shape = x and parse_shape(x[1])
            entries.append(_Entry(site, text, origin, shape, x[2] if x else ""))
    return entries


def _origin(metadata: str, compiled: Module, partitioning: Partitioning) -> Origin:
    """The log numbers stack frames as a dump does. A finished module may number them anew."""
    x = Instruction("", UNKNOWN, "", (), {"metadata": metadata})
    origin = (partitioning.before or compiled).own_origin(x)
    if partitioning.before or "stack_frame_id" not in metadata:
        return origin
    given, primitive = partitioning.given, (origin.op_name or "").rpartition("/")[2]
    every = {given.origins.of(home.name, y) for home in given.computations.values() for y in home}
    alike = [
        y for y in every if y.scope == origin.scope and f"/{y.op_name}".endswith(f"/{primitive}")
    ]
    if origin.source in {y.source for y in alike}:
        return origin
    return alike[0] if agreed(y.source for y in alike) else origin._replace(stack=())


def _rematerialization(x: _Entry, old: str, new: str, partitioning: Partitioning) -> Diagnostic:
    before, after = ((x.shape and partitioning.spec(text, x.shape)) or text for text in (old, new))
    known = agreed(
        (reason.origin, reshard.array)
        for reason in partitioning.reasons()
        if (reshard := reason.reshard) and reason.operand == x.origin
        if reshard.before == before and reshard.after in (after, None)
    )
    origin, array = known or (x.origin, "an array")
    message = (
        f"involuntary full rematerialization: each device gathers all of {array} "
        f"to go from {before} to {after}"
    )
    hint = "make the two agree, or add a sharding constraint that moves one axis at a time"
    return _warning("compile.rematerialization", message, origin, hint)


def _warning(rule: str, message: str, origin: Origin, hint: str | None = None) -> Diagnostic:
    source = origin.source and str(origin.source)
    return Diagnostic(rule, message, hint, severity="warning", source=source)
