"""The steps of a compile, from the files that XLA dumps between its passes."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from xlatools.diagnostics import InputError
from xlatools.files import write_file
from xlatools.text import safe_file_name

_FIRST = ".before_optimizations.txt"
_STEP = re.compile(r"(.*)\.(\d{4,})\.(.*?)\.after_(.*?)\.before_(.*)\.txt")
"""What a pass dumps while it works has no `before`."""
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%?[\w.\-]+ = ", re.M)


@dataclass(frozen=True)
class Step:
    """The module as one pass left it."""

    name: str
    pipeline: str
    instructions: int
    file: str


def dump_options(folder: str, passes: str) -> dict[str, object]:
    """Makes XLA write the module after each pass that matches and that changes it."""
    return {"xla_dump_to": folder, "xla_dump_hlo_pass_re": passes, "xla_dump_hlo_as_text": True}


class _Dump(NamedTuple):
    module: str
    number: int
    pipeline: str
    after: str
    before: str
    path: Path


def _dumps(folder: str) -> list[_Dump]:
    """The states between passes, module by module and in order."""
    found = filter(None, map(_STEP.fullmatch, os.listdir(folder)))
    return sorted(_Dump(x[1], int(x[2]), x[3], x[4], x[5], Path(folder, x[0])) for x in found)


def changing_passes(folder: str) -> list[str]:
    """The passes that changed any module, and then those that never returned."""
    found: list[str] = []
    pipelines = {"pipeline-start", "pipeline-end"}
    digests: dict[str, bytes] = {}
    coming: dict[str, str] = {}
    for dump in _dumps(folder):
        digest = sha256(dump.path.read_bytes()).digest()
        if digests.get(dump.module, digest) != digest and dump.after != "pipeline-start":
            found.append(dump.after)
        digests[dump.module], coming[dump.module] = digest, dump.before
        pipelines.add(dump.pipeline)
    unfinished = [name for name in coming.values() if name not in pipelines]
    return list(dict.fromkeys([*found, *unfinished]))


def dumped(folder: str) -> list[tuple[str, str, Path]]:
    """The pass, the pipeline and the file of each dump of the first module, in order."""
    names = sorted(os.listdir(folder))
    first = next((name for name in names if name.endswith(_FIRST)), None)
    if first is None:
        return []
    module = first.removesuffix(_FIRST)
    steps = [(x.after, x.pipeline, x.path) for x in _dumps(folder) if x.module == module]
    return [("input", "", Path(folder, first)), *steps]


def around_pass(folder: str, name: str) -> list[str]:
    """The module before a pass, and after it if it returned. The dumps must have asked for it."""
    dumps = _dumps(folder)
    before = [x for x in dumps if x.before == name][:1]
    after = [x for x in dumps if x.after == name][: len(before)]
    return [x.path.read_text(errors="replace") for x in (*before, *after)]


def steps_folder(path: str | None) -> str:
    """An empty folder for the steps: the one that is named, or a new temporary one."""
    if path is None:
        return tempfile.mkdtemp(prefix="xlatools-passes-")
    try:
        os.makedirs(path, exist_ok=True)
        is_empty = not os.listdir(path)
    except OSError as error:
        message = f"cannot make the folder {path}: {error.strerror or error}"
        raise InputError("file.write", message, file=path) from None
    if not is_empty:
        hint = "name a new or empty one, so that the steps of two compiles do not mix"
        raise InputError("file.write", f"the folder {path} is not empty", hint, file=path)
    return path


def save_steps(dumps: str, folder: str, optimised: str | None) -> list[Step]:
    """Write each state that differs from the one before it, numbered in order."""
    steps: list[Step] = []
    previous = None
    for name, pipeline, text in _states(dumps, optimised):
        if text.split() != previous:
            previous = text.split()
            stem = safe_file_name(name)[:100]
            file = os.path.join(folder, f"{len(steps):03}-{stem}.hlo")
            write_file(file, text)
            steps.append(Step(name, pipeline, len(_INSTRUCTION.findall(text)), file))
    return steps


def _states(dumps: str, optimised: str | None) -> Iterator[tuple[str, str, str]]:
    states = dumped(dumps)
    for i, (name, pipeline, path) in enumerate(states):
        if name == "pipeline-start":
            # A change that shows here was made by a pass that runs this pipeline, and that the
            # pipeline before it names when it goes on; or else outside any pass.
            outer = states[i - 1][1]
            resumed = next((later for later, home, _ in states[i:] if home == outer), name)
            is_inside = resumed != name
            name, pipeline = (resumed, outer) if is_inside else ("between-passes", pipeline)
        yield name, pipeline, path.read_text(errors="replace")
    if optimised is not None:
        yield "output", "", optimised
