"""The entries of `input_output_alias` and `output_to_operand_aliasing`."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

Path = tuple[int, ...]

_PATH = r"\{([\d,\s]*)\}"
_ALIAS = re.compile(rf"{_PATH}\s*:\s*\(\s*(\d+)\s*(?:,\s*{_PATH})?")


class Alias(NamedTuple):
    """An output that lies in the memory of one part of a parameter or an operand."""

    output: Path
    number: int
    part: Path
    text: str


def aliases(text: str) -> Iterator[Alias]:
    """Each entry of `{{0}: (1, {}), ...}`."""
    for entry in _ALIAS.finditer(text):
        yield Alias(
            path_in(entry[1]), path_in(entry[2])[0], path_in(entry[3] or ""), f"{entry[0]})"
        )


def donors(header: Mapping[str, str]) -> Iterator[tuple[int, Path]]:
    """The parameter and its part, for each entry of `buffer_donor={(0, {}), ...}`."""
    for entry in re.finditer(rf"\(\s*(\d{{1,9}})\s*,\s*{_PATH}", header.get("buffer_donor", "")):
        yield int(entry[1]), path_in(entry[2])


def donated_parts(header: Mapping[str, str]) -> set[tuple[int, Path]]:
    """Each parameter and part that a module's header donates, whether or not to a given output."""
    aliased = {(x.number, x.part) for x in aliases(header.get("input_output_alias", ""))}
    return aliased.union(donors(header))


def path_in(text: str) -> Path:
    return tuple(map(int, re.findall(r"\d{1,9}", text)))
