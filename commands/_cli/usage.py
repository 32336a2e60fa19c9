"""What is said of a command line that is wrong."""

import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from xlatools.diagnostics import InputError, did_you_mean
from xlatools.text import listed, shortened

from . import registry
from .fast_parse import Line


def _name(path: registry.Path) -> str:
    return " ".join(["xlatools", *path])


def _everything(path: registry.Path = ()) -> Iterator[registry.Path]:
    for child in registry.children(path):
        yield (*path, child)
        yield from _everything((*path, child))


def unknown_command(group: registry.Path, rest: Sequence[str]) -> InputError:
    """The fault of words that follow a group, and name none of its commands."""
    word, names = rest[0], registry.children(group)
    every = f"the commands are {', '.join(names)}"
    if word.startswith("-"):
        return misplaced_option(group, rest) or InputError(
            "usage", f"{word} needs a command before it", every
        )
    elsewhere = [f"`{_name(path)}`" for path in _everything() if path[-1] == word]
    if word == "version":
        hint = "write `xlatools --version`"
    elif elsewhere:
        hint = f"did you mean {' or '.join(elsewhere)}?"
    elif os.path.isfile(word) and group in ((), ("hlo",), ("bench",)):
        command = ("bench", "hlo") if group == ("bench",) else ("hlo", "run")
        hint = f"to run a module, write `{_name(command)} {shlex.quote(word)}`"
    else:
        hint = did_you_mean(word, names) or every
    return InputError("usage", f"{_name(group)} has no command {shortened(word)!r}", hint)


def misplaced_option(group: registry.Path, rest: Sequence[str]) -> InputError | None:
    """The fault of an option between a group and its command, if a command does follow."""
    at = next((i for i, word in enumerate(rest) if word in registry.children(group)), 0)
    if not at or not rest[0].startswith("-") or os.path.exists(rest[at]):
        return None
    end = rest.index("--", at) if "--" in rest[at:] else len(rest)  # no option follows a --
    mended = shlex.join([*group, *rest[at:end], *rest[:at], *rest[end:]])
    message = f"{rest[0].partition('=')[0]} goes after the command"
    return InputError("usage", message, f"write `xlatools {mended}`")


def require_known_options(path: registry.Path, line: Line) -> None:
    for word in [*(name for name, _ in line.options), *line.option_lookalikes()]:
        if word in line.declared:
            continue
        hint = _option_hint(word, line) or f"see {_name(path)} --help"
        raise InputError("usage", f"{_name(path)} has no option {shortened(word)}", hint)


def _option_hint(word: str, line: Line) -> str | None:
    long = [name for name in [*line.declared, "--help"] if name.startswith("--")]
    bare = word.lstrip("-").partition("=")[0]
    if bare in ("o", "output") and "--save" in long:
        return "to keep the timings, use --save"
    if len(bare) == 1:
        starting = [name for name in long if name[2] == bare] or {f"-{bare}"} & {*line.declared}
        return f"did you mean {' or '.join(starting)}?" if 0 < len(starting) < 4 else None
    if hint := did_you_mean(f"--{bare.replace('_', '-')}", long):
        return hint
    short = line.declared.get(word[:2])
    return f"write {word[:2]} {word[2:]}" if short and short.kind is not bool else None


def reworded(path: registry.Path, line: Line, error: Any) -> InputError:
    """One of typer's errors, in the words that the help uses."""
    message, hint = error.format_message(), f"see {_name(path)} --help"
    parameter = getattr(error, "param", None)
    texts = [
        (spelling, text)
        for spelling, text in line.options
        if parameter and line.declared[spelling].name == parameter.name
    ]
    if texts and (option := line.declared[texts[-1][0]]).kind in (int, float):
        spelling, text = texts[-1]
        wanted = "an integer" if option.kind is int else "a number"
        if option.info.metavar == "SECONDS":
            wanted = "a time, such as 2, 100ms or 5m"
        for bound, word in ((option.info.min, "least"), (option.info.max, "most")):
            wanted += "" if bound is None else f", at {word} {bound}"
        message = f"{spelling} takes {wanted}, not {shortened(text or '')!r}"
    elif parameter and not texts and parameter.required:
        is_option = parameter.param_type_name == "option"
        message = f"{parameter.opts[0] if is_option else parameter.metavar.rstrip('.')} is missing"
        example = registry.documentation(path)[1].partition(":")[2].strip().splitlines()[0]
        hint = f"try `{example}`, or {hint}"
    elif extra := line.extra_values():
        message = f"{_name(path)} has no use for {listed(repr(shortened(x)) for x in extra)}"
    elif flags := [
        s for s, text in line.options if text is not None and line.declared[s].kind is bool
    ]:
        message = f"{flags[0]} takes no value"
    return InputError("usage", message, hint)
