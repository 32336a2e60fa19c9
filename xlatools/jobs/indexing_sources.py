"""Finding one gather or scatter in a module, a fragment of one, or a pasted line."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from xlatools.diagnostics import InputError, Source, did_you_mean
from xlatools.files import decode, display_name, read_bytes
from xlatools.ir import Instruction, Module
from xlatools.ir.places import named
from xlatools.jobs.indexing_constants import in_module, in_text
from xlatools.ops import Context, make_op
from xlatools.programs.gather import COMBINERS
from xlatools.programs.gather_paste import KEYS, Pasted, find_pastes, is_paste
from xlatools.text import listed

Found = TypeVar("Found", Instruction, Pasted)


def read_source(opcode: str, source: str) -> Pasted:
    """`source` is `FILE[:NAME]`, `-` for standard input, or the text itself."""
    from xlatools.formats.load import Selection, read_data, read_file, read_text
    from xlatools.formats.pasted import cleaned

    if is_paste(source):
        file, name, text = "<text>", "", source
    else:
        path, name = _path_and_name(source)
        file, data = display_name(path), None if os.path.isdir(path) else read_bytes(path)
        decoded = None if data is None else decode(data)
        if decoded is None or not is_paste(decoded):
            loaded = (
                read_file(path, check=False)
                if data is None
                else read_data(data, file, Selection(), check=False)
            )
            return _in_module(loaded.valid_module(), opcode, name, loaded.file)
        text = decoded

    def scanned(whole: Callable[[], Pasted] | None = None) -> list[Pasted]:
        clean = cleaned(file, text)
        pastes = find_pastes(Source(None, clean.text) if text is source else clean, opcode)
        if len(ours := [p for p in pastes if p.opcode == opcode and name in ("", p.name)]) == 1:
            constants = in_text(ours[0], clean.text, whole)
            pastes[pastes.index(ours[0])] = replace(ours[0], constants=constants)
        return pastes

    @cache
    def whole() -> Pasted:
        return _in_module(read_text(text, file, check=False).valid_module(), opcode, name, file)

    if "func.func" in text and not name:  # converting StableHLO would load jax
        ours = [p for p in scanned(whole) if p.opcode == opcode]
        if len(ours) == 1 and ours[0].shapes and ours[0].combine in (None, *COMBINERS):
            return _of_arrays(ours[0])
    try:
        return whole()
    except InputError as error:
        pastes = scanned()
        matches = [p for p in pastes if name in ("", p.name)]
        is_one = [p.opcode for p in matches].count(opcode) == 1
        if not pastes or (error.rule.startswith("from.") and not is_one):
            raise
    return _of_arrays(_chosen(pastes, matches, opcode, name, file))


def _path_and_name(source: str) -> tuple[str, str]:
    path, colon, name = source.rpartition(":")
    if not colon or os.path.exists(source):
        path, name = source, ""
    return path, name.removeprefix("%")


def _in_module(module: Module, opcode: str, name: str, file: str) -> Pasted:
    """The named gather or scatter of a module, the rest of which need not be valid."""
    every = list(module.instructions())
    matches = [i for _, i in named(module, name)] if name else every
    instruction = _chosen(every, matches, opcode, name, file)
    home = next(
        computation
        for computation in module.computations.values()
        if computation.instructions.get(instruction.name) is instruction
    )
    missing = [x for x in instruction.operands if x not in home.instructions]
    if missing := missing or [x for x in instruction.callees if x not in module.computations]:
        raise InputError("file.fragment", f"the module never defines {listed(missing)}", file=file)
    shapes = tuple(shape.without_layout() for shape in home.operand_shapes(instruction))
    found = _of_arrays(Pasted(opcode, instruction.name, {}, shapes), instruction)
    found = replace(found, constants=in_module(module, home, instruction))
    op = make_op(instruction, Context.of(module))
    numbers = {key: getattr(op, key) for key in KEYS[opcode] if key in instruction.attributes}
    if opcode == "gather":
        return replace(found, numbers=numbers)
    callee = instruction.attributes["to_apply"]
    combiner = Module(callee, {c.name: c for c in module.callees_first([callee])}, callee)
    return replace(found, numbers=numbers, combine=combiner)


def _of_arrays(found: Pasted, instruction: Instruction | None = None) -> Pasted:
    wanted = 2 if found.opcode == "gather" else 3
    too_few = instruction is not None and len(found.shapes) < wanted
    shapes = filter(None, [*found.shapes, found.result])
    if too_few or len(found.shapes) > wanted or not all(shape.is_array for shape in shapes):
        message = f"{found.name} is not a {found.opcode} of {wanted} arrays"
        span = instruction.span() if instruction else None
        raise InputError("from.operands", message, "`hlo extract` takes out any instruction", span)
    return found


def _chosen(
    every: Sequence[Found], matches: Sequence[Found], opcode: str, name: str, file: str
) -> Found:
    found = [x for x in matches if x.opcode == opcode]
    if len(found) == 1:
        return found[0]
    names = [x.name for x in every if x.opcode == opcode]
    hint = f"name one as FILE:NAME; it has {listed(names)}" if names else None
    other = "scatter" if opcode == "gather" else "gather"
    if found:
        message = f"there are {len(found):,} {opcode}s{f' called {name}' if name else ''}"
    elif name and matches:
        message = f"the opcode of {name} is {matches[0].opcode}, not {opcode}"
    else:
        message = f"there is no {opcode}{f' called {name}' if name else ''}"
        hint = did_you_mean(name, names) or hint
    if hint is None and any(x.opcode == other for x in every):
        hint = f"it has a {other}: use xlatools {other}"
    raise InputError("from.instruction", message, hint, file=file)
