"""Finding commands by their files, and loading only the one that is asked for.

A command's file has a function `command` that returns a `Report`. Its docstring is its help: a
summary line, then a paragraph that starts with "Example:". Its parameters are typer's, except
that one annotated with a dataclass stands for all the options that the dataclass declares.
The help lists them under its `heading`. `--json`, `-q` and `-v` are added to every command, and
passed to one that has a parameter `as_json`, `quiet` or `verbose`. `MAIN_OPTIONS`, in the file or
in its group's `__init__.py`, names the options that `-h` shows; without it, `-h` shows all.
A function `help_sections` may add rows to `--help`.
"""

import dataclasses
import inspect
import os
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, get_type_hints

import typer
from typer.core import TyperCommand

from .output import Report

Path = tuple[str, ...]

_PACKAGE = __name__.rsplit(".", 2)[0]
_FOLDER = os.path.dirname(os.path.dirname(__file__))
COMMON_HEADING = "General options"
_COMMON = {
    "as_json": Annotated[bool, typer.Option("--json", help="Print one JSON object.")],
    "quiet": Annotated[
        bool, typer.Option("--quiet", "-q", help="Print no notes, and nothing of what passed.")
    ],
    "verbose": Annotated[
        bool, typer.Option("--verbose", "-v", help="Show XLA's log, and tracebacks.")
    ],
}


def children(path: Path) -> list[str]:
    """The commands and groups in a group; none for a command."""
    folder = os.path.join(_FOLDER, *path)
    names = os.listdir(folder) if os.path.isdir(folder) else []
    stems = (name.removesuffix(".py") for name in names if not name.startswith(("_", ".")))
    return sorted(stem.replace("_", "-") for stem in stems if "." not in stem)


def module_at(path: Path) -> ModuleType:
    return import_module(".".join([_PACKAGE, *(word.replace("-", "_") for word in path)]))


def descend(words: Sequence[str]) -> tuple[Path, list[str]]:
    """The command or group that the first words name, and the other words."""
    path: Path = ()
    rest = list(words)
    while rest and rest[0] in children(path):
        path += (rest.pop(0),)
    return path, rest


def resolve(words: Sequence[str]) -> tuple[Path, list[str]]:
    """The same, with a group's default command where the words name none."""
    path, rest = descend(words)
    default = getattr(module_at(path), "DEFAULT", None) if children(path) else None
    if default and rest[:1] not in (["--help"], ["-h"]):
        path += (default,)
    return path, rest


def documentation(path: Path) -> tuple[str, str, str]:
    """The summary, the example and the rest of the help of a command or a group."""
    module = module_at(path)
    text = inspect.cleandoc((module if children(path) else module.command).__doc__ or "")
    summary, example, *rest = [*text.split("\n\n", 2), ""]
    return summary, example, rest[0] if rest else ""


def main_options(path: Path) -> list[str]:
    """The options for `-h`: the command's own, then its group's."""
    places = (path, path[:-1])
    return [x for place in places for x in getattr(module_at(place), "MAIN_OPTIONS", "").split()]


def build(path: Path) -> TyperCommand:
    """The typer command. Invoking it returns the function's report."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(path[-1], add_help_option=False)(flat_function(path))
    command = typer.main.get_command(app)
    assert isinstance(command, TyperCommand)
    return command


def _groups(hints: dict[str, Any]) -> dict[str, Any]:
    return {
        name: hint
        for name, hint in hints.items()
        if name != "return" and dataclasses.is_dataclass(hint)
    }


def headings(path: Path) -> dict[str, str]:
    """The heading of each option in a group: that of the class that first declares it, if any."""
    found = dict.fromkeys(_COMMON, COMMON_HEADING)
    for group in _groups(get_type_hints(module_at(path).command)).values():
        for cls in group.__mro__:
            found |= dict.fromkeys(inspect.get_annotations(cls), getattr(cls, "heading", "Options"))
    return found


def flat_function(path: Path) -> Callable[..., Report]:
    """The command's function, with a parameter for each option in its groups, and the common ones."""
    function: Callable[..., Report] = module_at(path).command
    hints = get_type_hints(function, include_extras=True)
    groups = _groups(hints)
    declared: dict[str, tuple[Any, Any]] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in groups:
            inner = get_type_hints(groups[name], include_extras=True)
            declared |= {
                f.name: (inner[f.name], f.default) for f in dataclasses.fields(groups[name])
            }
        else:
            declared[name] = hints[name], parameter.default
    declared |= {name: (hint, False) for name, hint in _COMMON.items()}

    def flat(**values: Any) -> Report:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        return function(**{name: value for name, value in values.items() if name in hints})

    flat.__annotations__ = {name: hint for name, (hint, _) in declared.items()}
    flat.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint
            )
            for name, (hint, default) in declared.items()
        ]
    )
    return flat
