"""The files that a command line names as outputs, and those that a forgotten value would."""

import os
from collections.abc import Sequence
from itertools import takewhile

from xlatools.diagnostics import InputError
from xlatools.files import name_outputs

from .fast_parse import Line


def claim_outputs(line: Line, words: Sequence[str]) -> None:
    """Raises InputError if an output is named twice, or was not meant as one."""
    writers = {name for name, option in line.declared.items() if hasattr(option.info, "writes")}
    given = [(line.declared[name], path) for name, path in line.options if name in writers and path]
    last = {option.name: path for option, path in given if option.kind is not list}
    name_outputs([*last.values(), *(path for option, path in given if option.kind is list)])
    for at, word in enumerate(words):
        if word in writers and _is_expanded_pattern(words[at + 1 :]):
            path = words[at + 1]
            message = f"{word} would replace {path}, which looks like the first match of a pattern"
            hint = f"give {word} a file of its own; if you do mean that one, write {word}={path}"
            raise InputError("file.overwrite", message, hint, file=path)


def _is_expanded_pattern(words: Sequence[str]) -> bool:
    """True if the words begin as a shell expands `*.hlo` or `step*.hlo`: with all that match.

    No content tells `-o *.hlo` from `-o a.hlo b.hlo`, and only one of the two can be undone.
    """
    from glob import escape, glob

    stem = os.path.splitext(words[0])[0] if words else ""
    alike = list(takewhile(lambda word: word.startswith(f"{stem}."), words))
    if len(alike) > 2 and alike == sorted(glob(f"{escape(stem)}.*")):
        return True  # `m.*`. Two would rather be `-o m.hlo m.mlir`, run for the second time.
    suffix, names = os.path.splitext(words[0])[1] if words else "", []
    for word in words:
        if not (suffix and word.endswith(suffix) and os.path.isfile(word)) or word in names:
            break
        names.append(word)
    if len(names) < 2 or names[0] not in (min(names), min(names, key=_collated)):
        return False
    folders = {os.path.dirname(name) for name in names}
    start = _shared(names)
    end = _shared([name.removeprefix(start)[::-1] for name in names])[::-1]
    # Two in different folders are rather `-o build/model.hlo src/model.hlo`.
    is_likely = len(folders) == 1 or len(names) > 2
    middles = "*", "?" * (len(names[0]) - len(start) - len(end))
    patterns = (f"{escape(start)}{middle}{escape(end)}" for middle in middles)
    return is_likely and any({*glob(pattern)} == {*names} for pattern in patterns)


def _shared(texts: Sequence[str]) -> str:
    """The characters that all begin with."""
    return os.path.commonprefix(texts)  # noqa: RUF071


def _collated(name: str) -> str:
    """Most locales sort names without regard to case or punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))
