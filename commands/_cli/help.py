"""The help of a command or a group. It is plain text, which a terminal gets in colour."""

from __future__ import annotations

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from xlatools.text import counted

from . import registry
from .output import Report

if TYPE_CHECKING:
    from rich.console import Console

Rows = Sequence[tuple[str, str]]

_WIDEST = 100
_WIDEST_TERM = 26
_VALUE = re.compile(r"(?<![A-Z]=)\bVALUE|^NAME=VALUE\.\.\.")
"""An array, unlike the VALUE of a compile option."""
_VALUES: Rows = [
    ("3, '[[1,2],[3,4]]'", "A number, or nested lists."),
    ("'f32[2,3]'", "Random values of this shape."),
    ("'f32[2,3]=iota'", "Or =zeros, =ones, =eye, a number or a file."),
    ("'s32[2] {0, 2}'", "An XLA literal."),
    ("x.npy", "Or .json, .csv or .npz; d.npz:NAME picks one array."),
    ("-", "Another command's --json, or a .npy, from a pipe."),
]
_STYLES = {
    r"(?m)^(Examples?|Usage|[A-Z][\w ]*(?=:$)):": "bold green",
    r"(?<![\w'-])--[a-z][\w-]*": "cyan",
}


def help_report(path: registry.Path, status: int = 0, is_short: bool = False) -> Report:
    """A short help has one paragraph of details, and only the command's main options."""
    width = max(min(shutil.get_terminal_size().columns, _WIDEST), 40)
    summary, example, details = registry.documentation(path)
    name = " ".join(["xlatools", *path])
    usages, sections, footer = [], dict[str, Rows](), []
    command = registry.resolve(path)[0]  # a group's default command, whose name may be left out
    if not registry.children(command):
        arguments, sections, left_out = _command_help(command, is_short)
        usages.append(" ".join([name, "[OPTIONS]", *arguments]))
        if left_out is not None:
            details = details.partition("\n\n")[0]
            footer.append(f"`{name} --help` shows {counted(left_out, 'more option')}.")
    if names := registry.children(path):
        usages.append(f"{name} COMMAND [OPTIONS] [ARGUMENTS]")
        sections["Commands"] = [(n, registry.documentation((*path, n))[0]) for n in names]
        if not path:
            sections["Options"] = [("-V, --version", "Show the version.")]
        footer.append(f"See `{name} COMMAND -h` for more on each.")
    paragraphs = [summary, *filter(None, details.split("\n\n"))]
    terms = [term for rows in sections.values() for term, _ in rows]
    column = max(len(term) for term in terms if len(term) <= min(_WIDEST_TERM, width // 2))
    blocks = [
        "\n".join(_continued(line, width) for line in example.splitlines()),
        "\n".join(
            _wrapped(usage, width, "   or: " if i else "Usage: ", " " * 7)
            for i, usage in enumerate(usages)
        ),
        *(_wrapped(paragraph, width) for paragraph in paragraphs),
        *(
            "\n".join([f"{title}:", *_rows(rows, column, width)])
            for title, rows in sections.items()
        ),
        *(["\n".join(_wrapped(line, width) for line in footer)] if footer else []),
    ]
    text = "\n\n".join(blocks) + "\n"
    if not (sys.stdout.isatty() or os.environ.get("FORCE_COLOR")):
        return Report.of_text(text, status)
    return Report(lambda: {"text": text}, lambda console: _show(console, text, terms), status)


def _command_help(
    path: registry.Path, is_short: bool
) -> tuple[list[str], dict[str, Rows], int | None]:
    """A command's arguments, its sections, and how many options they leave out, if they are cut."""
    parameters = registry.build(path).params
    arguments = [_usage_word(p) for p in parameters if p.param_type_name == "argument"]
    sections, left_out = dict[str, Rows](_sections(path, parameters)), None
    if is_short and (main := _main_rows(path, parameters)):
        sections = {"Arguments": sections["Arguments"], "Options": main}
        left_out = len(parameters) - len(arguments) - len(main)
    sections = {title: rows for title, rows in sections.items() if rows}
    if any(_VALUE.search(text) for rows in sections.values() for row in rows for text in row):
        sections["A VALUE is one of"] = _VALUES
    if not is_short:
        sections |= getattr(registry.module_at(path), "help_sections", dict)()
    return arguments, sections, left_out


def _usage_word(argument: Any) -> str:
    word: str = argument.metavar or argument.name.upper()
    return word if argument.required or word.startswith("[") else f"[{word}]"


def _sections(path: registry.Path, parameters: Sequence[Any]) -> dict[str, list[tuple[str, str]]]:
    headings = registry.headings(path)
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
    for parameter in parameters:
        if parameter.param_type_name == "argument":
            sections["Arguments"].append((parameter.metavar, parameter.help or ""))
        else:
            heading = headings.get(parameter.name, "Options")
            sections.setdefault(heading, []).append(_option_row(parameter))
    sections[registry.COMMON_HEADING].append(("-h, --help", "Show the main options, or all."))
    return sections


def _main_rows(path: registry.Path, parameters: Sequence[Any]) -> list[tuple[str, str]]:
    by_flag = {flag: parameter for parameter in parameters for flag in parameter.opts}
    flags = [flag for flag in registry.main_options(path) if flag in by_flag]
    return [_option_row(by_flag[flag]) for flag in [*flags, "--json"]] if flags else []


def _option_row(option: Any) -> tuple[str, str]:
    term = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    text = option.help or ""
    if option.secondary_opts:
        text += f" [default: {(option.opts if option.default else option.secondary_opts)[0]}]"
    if option.is_flag:
        return term, text
    if option.required:
        text += " [required]"
    elif option.default not in (None, ""):
        text += f" [default: {option.default}]"
    return f"{term} {option.metavar or 'TEXT'}", text


def _wrapped(text: str, width: int, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        " ".join(text.split()),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _continued(command: str, width: int) -> str:
    """A long command on several lines that a shell takes as one. An option stays with its value."""
    if len(command) <= width or "#" in command:
        return command
    word = r"""(?:'[^']*'|"[^"]*"|\S)+"""
    lines = [""]
    for part in re.findall(rf"\s*(?:--\S+ (?!-))?{word}", command):
        if len(lines[-1] + part) > width - 2:
            lines.append("   ")
        lines[-1] += part
    return " \\\n".join(lines)


def _rows(rows: Rows, column: int, width: int) -> Iterator[str]:
    """A term that is too long for its column has its text on the next line."""
    indent = " " * (column + 4)
    for term, text in rows:
        if len(term) > column or not text:
            yield f"  {term}"
        if text:
            yield _wrapped(
                text, width, indent if len(term) > column else f"  {term:{column}}  ", indent
            )


def _show(console: Console, plain: str, terms: Sequence[str]) -> None:
    from rich.text import Text

    text = Text(plain)
    for pattern, style in _STYLES.items():
        text.highlight_regex(pattern, style)
    text.highlight_regex(rf"(?m)^  ({'|'.join(map(re.escape, terms))})(?=  |$)", "bold cyan")
    console.print(text, end="")
