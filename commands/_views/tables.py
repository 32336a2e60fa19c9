"""What the commands that look inside a module share."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import InputError, require_at_least
from xlatools.text import bytes_text, listed, shortened

from .._cli.output import show_rest, table

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.analysis.cost.advice import Advice
    from xlatools.values.deferred import Array


def require_choice(value: str, option: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError("usage", f"{option} cannot be {value!r}", f"use {', '.join(choices)}")


def grouping_of(by: str | None, depth: int | None, choices: Collection[str]) -> str | None:
    """What `--by` and `--depth` ask for. A depth alone means scopes."""
    require_at_least(depth, "--depth", 1)
    if by is None:
        return "scope" if depth else None
    require_choice(by, "--by", choices)
    if depth and by != "scope":
        raise InputError("usage", f"--depth does not apply to --by {by}", "use --by scope")
    return by


def show_section(
    console: Console,
    title: str,
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    more: int = 0,
) -> None:
    console.print(f"\n{title}", style="bold")
    console.print(table(headers, rows))
    show_rest(console, more)


def show_array(console: Console, array: Array) -> None:
    from xlatools.values.display import array_text

    console.print(*array_text(array, console.width).split("\n"), sep="\n")


def show_buffers(
    console: Console, title: str, buffers: Sequence[Mapping[str, Any]], more: int
) -> None:
    """Buffers as they are in the JSON."""
    rows = (
        [
            bytes_text(b["bytes"]),
            shortened(b["name"], 20),
            b["shape"].partition("{")[0],
            b["kind"],
            tail(b["path"] or os.path.basename(b["source"] or ""), 22),
        ]
        for b in buffers
    )
    show_section(console, title, [">size", "buffer", "shape", "kind", "source"], rows, more)


def show_advice(console: Console, advice: Sequence[Advice]) -> None:
    if advice:
        rows = ([bytes_text(each.bytes), each.text] for each in advice)
        show_section(console, "What would lower the peak", [">by up to", ""], rows)


def distinct(names: Sequence[str], most: int) -> list[str]:
    """The ends of the names; but they stay whole if that would make two look alike."""
    tails = [tail(name, most) for name in names]
    return tails if len(set(tails)) == len(set(names)) else list(names)


def tail(text: str, most: int) -> str:
    """The end of a path or a scope, which tells the most."""
    return text if len(text) <= most else "..." + text[3 - most :]


def lost_text(lost: Sequence[str]) -> str:
    """What must follow a figure that is not about the user's whole module."""
    return f", but for another program: the module without {listed(lost)}" if lost else ""
