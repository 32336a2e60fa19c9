"""`hlo graph`."""

from typing import Annotated

from xlatools.analysis.drawing import COLOURINGS, View, draw
from xlatools.diagnostics import InputError, Note, require_at_least
from xlatools.jobs.inspect import picture_format, read_graph, stats_of, write_picture
from xlatools.text import counted

from .._cli.output import Report, printable
from .._options import option, output_option
from .._options.inputs import ModuleFile, Pick
from .._views.tables import require_choice

MAIN_OPTIONS = "--output --around --depth --fusions --color --max-nodes --module"


def command(
    file: ModuleFile,
    pick: Pick,
    output: Annotated[
        str,
        output_option(
            "--output", "FILE", "A .svg, .png, .pdf or .dot file. - prints DOT.", short="-o"
        ),
    ] = "-",
    fusions: Annotated[str, option("--fusions", "HOW", "collapsed or open.")] = "collapsed",
    around: Annotated[
        str | None, option("--around", "INSTRUCTION", "Draw only what is near this.")
    ] = None,
    depth: Annotated[
        int | None, option("--depth", "N", "Arrows to follow from --around. Default: 2.")
    ] = None,
    color: Annotated[
        str, option("--color", "WHAT", "Shade by cost, flops, bytes or none.")
    ] = "cost",
    max_nodes: Annotated[
        int, option("--max-nodes", "N", "Cut a larger graph down to this.")
    ] = View.max_nodes,
) -> Report:
    """Draw a module, with its costly instructions shaded.

    Example: xlatools hlo graph model.hlo --output model.svg

    Pictures need Graphviz; DOT text needs nothing. A graph that is too large to read is cut down
    to its costliest part, and says so. For a line or a scope, --around takes its costliest
    instruction. `cost` is the larger of an instruction's shares of FLOPs and of bytes.
    """
    require_choice(fusions, "--fusions", ("collapsed", "open"))
    require_choice(color, "--color", COLOURINGS)
    require_at_least(max_nodes, "--max-nodes", 1)
    if depth is not None and around is None:
        raise InputError("usage", "--depth counts from an instruction", "name one with --around")
    depth = View.depth if depth is None else depth
    require_at_least(depth, "--depth", 0)
    picture_format(output)
    cost = stats_of(read_graph(file, pick.selection())).cost
    drawing = draw(cost, View(fusions == "open", around, depth, color, max_nodes))
    data = {"nodes": drawing.nodes, "total_nodes": drawing.total_nodes, "cut": bool(drawing.cut)}
    notes = [Note("cut", f"{drawing.cut}; see --around and --max-nodes")] if drawing.cut else []
    if output == "-":
        return Report(lambda: {**data, "text": drawing.dot}, drawing.dot, notes=notes)
    write_picture(drawing.dot, output)
    said = f"drew {counted(drawing.nodes, 'instruction')} in {printable(output)}\n"
    return Report(lambda: {**data, "output": output}, said, notes=notes, confirms=True)
