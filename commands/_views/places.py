"""How instructions are shown: where they are, their values, and the NaNs that they make."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from xlatools.text import shortened

from .tables import show_array

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.ir.places import Place
    from xlatools.jobs.debug.values import Sighting


def instruction_text(place: Place, most: int) -> str:
    """The instruction as the module has it, without its layout and annotations."""
    from dataclasses import replace

    from xlatools.ir.printer import print_instruction
    from xlatools.ops.base import ANNOTATIONS

    x = place.instruction
    attributes = {key: text for key, text in x.attributes.items() if key not in ANNOTATIONS}
    text = print_instruction(replace(x, attributes=attributes), short=True)
    return shortened(text.replace(x.shape.text(layout=True), str(x.shape), 1), most)


def show_place(console: Console, place: Place) -> None:
    """The instruction, then where it comes from."""
    console.print(f"  {instruction_text(place, 236)}", style="bold")
    span = place.instruction.span()
    line = f", {span.source.name}:{span.position.line}" if span else ""
    console.print(f"  in {place.computation}{iteration_text(place)}{line}")
    if origin := " ".join(filter(None, [str(place.source or ""), place.op_name])):
        console.print(f"  from {origin}")


def iteration_text(place: Place) -> str:
    return "" if place.iteration is None else f", iteration {place.iteration:,}"


def show_sightings(console: Console, sightings: list[Sighting], entry: str) -> None:
    from xlatools.values.arrays import shape_of

    for sighting in sightings:
        place = sighting.place
        name = place.instruction.name
        if place.computation != entry:
            name = f"{place.computation}/{name}"
        for i, array in enumerate(sighting.arrays):
            index = f"{{{i}}}" if place.instruction.shape.is_tuple else ""
            label = name + index + iteration_text(place)
            label += f", {sighting.holder.label}" if sighting.holder else ""
            source = f", from {os.path.basename(str(place.source))}" if place.source else ""
            heading = f"{label}: {shape_of(array)} on {sighting.device}{source}"
            console.print(heading, style="bold")
            show_array(console, array)
