"""`--stub`: reading what the user says that custom calls mean, and choosing for each call."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlatools.analysis.flow import Taint
from xlatools.diagnostics import InputError, Note
from xlatools.files import PathLike, display_name, note_input
from xlatools.formats.load import Selection, read_file
from xlatools.formats.symbolic import Dims, Sizes
from xlatools.ir import Module
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.library.stubs import (
    OPERAND,
    Signature,
    Site,
    StandIn,
    gives_zeros,
    operands_text,
    stub_hint,
    with_plain_calls,
    with_stand_ins,
    with_zeros,
)
from xlatools.passes.lower.buffers import without_buffers
from xlatools.shapes import Shape
from xlatools.text import counted, listed

_WRONG_SIZES = ("dim.missing", "dim.size", "value.shape")


StandIns = Mapping[str, PathLike | Module | Sequence[PathLike | Module | None] | None]
"""For each target, what would follow its `=` in `--stub`, or a module; or a list of those."""


class Stub(NamedTuple):
    name: str
    """A target, or `%` and the name of one call."""
    meaning: str | Module | None
    """`operand:N`, a file or a module. None for zeros."""


@dataclass(frozen=True)
class StubOptions:
    """What the user says that custom calls mean."""

    readings: Sequence[Sequence[Stub]] = ()
    """For each stub, the ways to read it, longest name first: a target may hold `=`."""
    modules: dict[object, Module] = field(default_factory=dict, compare=False)
    """The files that have been read. Many cases may share them, and a pipe can be read only once."""

    @staticmethod
    def parse(texts: Iterable[str]) -> "StubOptions":
        """From the values of `--stub`. Each file counts as an input, whether or not a call needs it."""
        readings = []
        for text in dict.fromkeys(texts):
            cuts = [at for at in reversed(range(len(text))) if text[at] == "="]
            readings.append([Stub(text, None), *(Stub(text[:at], text[at + 1 :]) for at in cuts)])
            for at in cuts:
                note_input(text[at + 1 :])
        return StubOptions(readings)

    @staticmethod
    def of(stand_ins: StandIns | None) -> "StubOptions":
        """From the `stubs` of a Python call."""
        if not isinstance(stand_ins, Mapping | None):
            hint = "write stubs={'my_kernel': 'operand:0'}"
            raise InputError("usage", "stubs must be a mapping from targets", hint)
        readings = []
        for name, given in (stand_ins or {}).items():
            for x in given if isinstance(given, list | tuple) else [given]:
                if not isinstance(x, str | os.PathLike | Module | None):
                    message = f"a {type(x).__name__} cannot stand in for {name}"
                    raise InputError("usage", message, "give 'operand:N', a path, a Module or None")
                readings.append([Stub(name, os.fspath(x) if isinstance(x, os.PathLike) else x)])
        return StubOptions(readings)

    def __bool__(self) -> bool:
        return bool(self.readings)


class Prepared(NamedTuple):
    """A module as it is to run, and notes on how it differs from the user's."""

    module: Module
    notes: list[Note]
    from_zeros: set[int]
    """The outputs that depend on a stub's zeros."""


def stubbed(module: Module, options: StubOptions) -> Prepared:
    """The module with a stand-in for each call that a stub names. Raises InputError if none fits."""
    if not options:
        return Prepared(module, [], set())
    chooser = _Chooser(module, options)
    marked = chooser.replaced(module, ())
    notes = list(chooser.notes())
    if not any(map(gives_zeros, marked.instructions())):
        return Prepared(marked, notes, set())
    outputs = Taint(marked, lambda op: gives_zeros(op.instruction)).outputs
    return Prepared(with_zeros(marked), notes, outputs)


class _Chooser:
    def __init__(self, module: Module, options: StubOptions) -> None:
        self._options, self._grid = options, spread_of(module).grid
        self._named: dict[int, Stub] = {}
        """By position, the stubs that name a call, each as it was read."""
        self._uses: dict[int, list[Site]] = {}
        self._stubbed: dict[int, Module] = {}
        """By the id of a stub's module, that module with its own calls replaced."""

    def replaced(self, module: Module, within: tuple[int, ...]) -> Module:
        """`within` has the stubs whose modules this is part of, which cannot stand in again."""
        plain, sites = with_plain_calls(without_buffers(module))
        names = {name for site in sites for name in (site.call.target, f"%{site.name}")}
        stubs = {}
        for i, readings in enumerate(self._options.readings):
            if stub := next((x for x in readings if x.name in names), None):
                stubs[i] = self._named[i] = stub
        chosen = [choice for site in sites for choice in self._choice(site, stubs, within)]
        return with_stand_ins(plain, chosen) if chosen else module

    def _choice(
        self, site: Site, stubs: Mapping[int, Stub], within: tuple[int, ...]
    ) -> Iterator[tuple[Site, StandIn | None]]:
        """A call's own name goes before its target. Then a module goes first, and zeros last."""
        own = {i: x for i, x in stubs.items() if x.name == f"%{site.name}" and not within}
        stubs = own or {i: x for i, x in stubs.items() if x.name == site.call.target}
        offers = {i: self._offer(x, site.signature) for i, x in stubs.items() if i not in within}
        for kind in (Module, tuple, type(None)):
            if len(fitting := [i for i, x in offers.items() if isinstance(x, kind)]) > 1:
                both = listed(_described(stubs[i]) for i in fitting)
                message = f"{both} each fit {_called(site)}"
                hint = f"drop one, or name this call alone with --stub '%{site.name}=...'"
                raise InputError("stub.ambiguous", message, hint, site.call.span())
            if fitting:
                self._uses.setdefault(i := fitting[0], []).append(site)
                stand_in = offers[i]
                assert not isinstance(stand_in, str)
                if isinstance(stand_in, Module):
                    if id(stand_in) not in self._stubbed:
                        self._stubbed[id(stand_in)] = self.replaced(stand_in, (*within, i))
                    stand_in = self._stubbed[id(stand_in)]
                yield site, stand_in
                return
        if offers and len(offers) == len(stubs):  # a module may call what it stands in for
            message = f"{_called(site)} is {site.signature}, but {listed(offers.values())}"
            hint = stub_hint({site.call.target: [site.signature]})
            raise InputError("stub.signature", message, hint, site.call.span())

    def _offer(self, stub: Stub, signature: Signature) -> StandIn | str | None:
        """What the stub gives for a call; or, as text, why that does not fit."""
        if stub.meaning is None:
            return None
        if positions := _positions(stub):
            if signature.passes(positions):
                return positions
            if max(positions) >= len(signature.operands):
                return f"it has no operand {max(positions)}"
            shapes = [signature.operands[i] for i in positions]
            result = Shape.tuple_of(shapes) if len(shapes) > 1 else shapes[0]
            return f"{_described(stub)} would give {result}"
        try:
            module = self._module(stub.meaning, signature)
        except InputError as error:
            if error.rule not in _WRONG_SIZES:
                raise
            return f"no sizes make {_described(stub)} fit ({error.diagnostics[0].message})"
        if not signature.fits(Signature.of(module)):
            return f"{_described(stub)} is {Signature.of(module)}"
        spread = spread_of(module)
        if spread.is_global or (spread.devices > 1 and spread.grid != self._grid):
            why = "is sharded" if spread.is_global else f"has {spread.grid}"
            message = f"{_described(stub)} {why}, so it cannot stand in for a call"
            hint = "give a module for one device, or for each device of the module that calls it"
            raise InputError("stub.devices", message, hint)
        return module

    def _module(self, source: str | Module, signature: Signature) -> Module:
        """A file is read once, or once for each set of sizes if it has symbolic dimensions."""
        if isinstance(source, Module):
            return source
        read = self._options.modules
        dims = tuple(shape.dims for shape in Shape.tuple_of(signature.operands).arrays())
        if (module := read.get((source, None)) or read.get((source, dims))) is None:
            asked = []

            def sizes(parameters: Module) -> dict[int, Dims]:
                asked.append(parameters)
                count = len(Shape.tuple_of(parameters.signature.parameters).arrays())
                return dict(enumerate(dims[:count]))

            module = read_file(source, Selection(sizes=Sizes(of_arguments=sizes))).valid_module()
            read[source, dims if asked else None] = module
        return module

    def notes(self) -> Iterator[Note]:
        named, uses = self._named, self._uses
        if zeros := sorted(named[i].name for i in uses if named[i].meaning is None):
            text = f"replaced the results of {listed(zeros)} with zeros, so values are not the module's own"
            yield Note("stubbed", text)
        for i in sorted(uses):
            if (stub := named[i]).meaning is not None:
                calls = counted(len(uses[i]), "call")
                text = f"{_described(stub)} stood in for {calls} of {stub.name}"
                yield Note("stubbed", text + _unlike(uses[i]))
        readings = enumerate(self._options.readings)
        if absent := sorted({each[-1].name for i, each in readings if i not in named}):
            text = f"the module never calls {listed(absent)}, so there is nothing to stub"
            yield Note("no-effect", text)
        for i in sorted(named.keys() - uses.keys()):
            text = f"no call of {named[i].name} is left for {_described(named[i])}"
            yield Note("no-effect", text)


def _positions(stub: Stub) -> tuple[int, ...]:
    """The operands that a stub passes on; none if it is of another kind."""
    if not isinstance(stub.meaning, str):
        return ()
    numbers = stub.meaning.removeprefix(OPERAND)
    if stub.meaning and numbers == stub.meaning:
        return ()
    if not re.fullmatch(r"[0-9]{1,9}(, ?[0-9]{1,9})*", numbers):
        message = f"cannot read {stub.meaning!r} as a stub for {stub.name}"
        hint = f"write a module's file, or {OPERAND}0, or for a tuple {OPERAND}0,2"
        raise InputError("usage", message, hint)
    return tuple(map(int, numbers.split(",")))


def _described(stub: Stub) -> str:
    if stub.meaning is None:
        return "zeros"
    if isinstance(stub.meaning, Module):
        return f"the module {stub.meaning.name}"
    positions = _positions(stub)
    return operands_text(positions) if positions else display_name(stub.meaning)


def _called(site: Site) -> str:
    return f"the call {site.name} of {site.call.target}"


def _unlike(sites: Sequence[Site]) -> str:
    """A warning to append if the calls' configurations differ: one target may serve many kernels."""
    kinds = {site.call.attributes.get("backend_config", ""): site.name for site in sites}
    if len(kinds) == 1:
        return ""
    names = listed((f"%{name}" for name in kinds.values()), 4)
    return f", although the backend_config of {names} differs; a stub may name one call instead"
