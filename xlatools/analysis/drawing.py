"""A module as a Graphviz drawing: which instructions are shown, and their DOT text."""

from __future__ import annotations

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from xlatools.analysis.cost.layers import scope_label
from xlatools.analysis.cost.traffic import size
from xlatools.analysis.cost.work import Cost, Item
from xlatools.diagnostics import InputError, did_you_mean
from xlatools.ir import Computation, Module
from xlatools.ir.origins import Origin
from xlatools.ir.places import made_by, named, parameter_path
from xlatools.ops import facts
from xlatools.text import bytes_text, count_text, counted, listed, shortened

COLOURINGS = ("cost", "flops", "bytes", "none")

_MEASURES = {"cost": "share of FLOPs or of bytes moved", "flops": "FLOPs", "bytes": "bytes moved"}
_HEAT = ("#ffffff", "#fff3d6", "#fed98e", "#fdae6b", "#f4795b")
_ARGUMENT = "#dbe9f6"
_CROWD = 10
"""Neighbours that an instruction may have before they count for less."""
_WIDTH = 44
"""Characters in a line of a label."""


@dataclass(frozen=True)
class View:
    open_fusions: bool = False
    around: str | None = None
    """An instruction, as `name` or `computation/name`."""
    depth: int = 2
    colour: str = "cost"
    max_nodes: int = 80


@dataclass(frozen=True)
class Drawing:
    dot: str
    nodes: int
    total_nodes: int
    """How many there would be without the limit."""
    cut: str | None
    """What the picture says about being cut down, if it was."""


@dataclass(eq=False, slots=True)
class _Node:
    item: Item
    number: int
    flops: int
    bytes: int
    parent: _Node | None
    """The instruction in whose box the node is drawn."""
    sources: list[tuple[_Node, str]] = field(default_factory=list)
    """The nodes that point at this one, with the DOT attributes of each arrow."""
    users: dict[_Node, None] = field(default_factory=dict)
    constants: list[str] = field(default_factory=list)
    weight: float = 0.0

    @property
    def neighbours(self) -> list[_Node]:
        return [*(source for source, _ in self.sources), *self.users]


def draw(cost: Cost, view: View) -> Drawing:
    module = cost.module
    focus = _find(cost, view.around) if view.around is not None else None
    nodes = _nodes(cost, view.open_fusions, focus)
    _weigh(nodes.values(), cost, view.colour)
    centre = nodes[focus] if focus else None
    wanted = _within(centre, view.depth) if centre else list(nodes.values())
    shown, cut = wanted, None
    if len(wanted) > view.max_nodes:
        shown = _costliest(wanted, centre, view.max_nodes)
        cut = f"cut down to the costliest part: {len(shown):,} of {counted(len(wanted), 'instruction')}"
    at_least = "at least " if cost.is_lower_bound else ""
    title = [
        f"{shortened(module.name)}: {at_least}{count_text(cost.flops)} FLOPs, "
        f"{bytes_text(cost.bytes_accessed)} moved",
        focus and f"within {counted(view.depth, 'step')} of {shortened(focus[1])}",
        cut,
        view.colour != "none" and f"darker is costlier, by {_MEASURES[view.colour]}",
    ]
    writer = _Writer(module, sorted(shown, key=lambda node: node.number), centre, view.colour)
    dot = "\n".join(writer.lines([line for line in title if line])) + "\n"
    return Drawing(dot, len(shown), len(wanted), cut)


def _find(cost: Cost, text: str) -> tuple[str, str]:
    name = text.replace("%", "").rpartition("/")[2]
    matches = {(computation.name, x.name) for computation, x in named(cost.module, text)}
    known = [(item.computation.name, item.instruction.name) for item in cost.items()]
    found = [key for key in known if key in matches]
    if len(found) == 1 or (found and found[0][0] == cost.module.entry_name):
        return found[0]
    if found:
        message = f"{name} is in {counted(len(found), 'computation')}"
        raise InputError("usage", message, f"write one of {listed('/'.join(k) for k in found)}")
    made = {(computation.name, x.name) for computation, x in made_by(cost.module, text)}
    if items := [
        item for item in cost.items() if (item.computation.name, item.instruction.name) in made
    ]:
        costliest = max(items, key=lambda item: (item.total_flops, item.total_bytes))
        return costliest.computation.name, costliest.instruction.name
    near = did_you_mean(name, [key[1] for key in known[:20_000]])
    hint = near or "reducers and comparators are drawn as part of the instruction that applies them"
    raise InputError("usage", f"there is no instruction {shortened(text)} to draw", hint)


def _nodes(
    cost: Cost, open_fusions: bool, focus: tuple[str, str] | None
) -> dict[tuple[str, str], _Node]:
    """The instructions that can be drawn, joined up. A computation is drawn once."""
    module = cost.module
    holding = {focus[0]} if focus else set()
    for computation in module.callees_first() if focus else ():
        if holding.intersection(computation.callees):
            holding.add(computation.name)
    parents: dict[str, _Node | None] = {module.entry_name: None}
    nodes: dict[tuple[str, str], _Node] = {}
    calls: list[tuple[_Node, str, str]] = []
    for item in cost.items():
        computation, instruction = item.computation, item.instruction
        if computation.name not in parents:
            continue
        key = computation.name, instruction.name
        if _is_inlined(item) and key != focus:
            continue
        callees = [name for name, _ in cost.work[key[0]][key[1]].calls]
        opened = callees and (
            facts(instruction.opcode).is_control_flow
            or open_fusions
            or holding.intersection(callees)
        )
        figures = item.flops if opened else item.total_flops, item.bytes_accessed
        node = nodes[key] = _Node(item, len(nodes), *figures, parents[computation.name])
        several = len(instruction.operands) > 1
        for position, name in enumerate(instruction.operands):
            if source := nodes.get((computation.name, name)):
                _join(source, node, f'headlabel="{position}"' if several else "")
            else:
                value = computation.instructions[name].literal
                node.constants.append(f"operand {position} = {value}")
        for callee in callees if opened else ():
            parents.setdefault(callee, node)
            role = next((k for k, v in instruction.attributes.items() if v == callee), "branch")
            calls.append((node, callee, "" if role in ("calls", "to_apply") else role))
    callers = Counter(callee for _, callee, _ in calls)
    for caller, callee, role in calls:
        if not role and callers[callee] == 1:
            _lead_inside(caller, module.computations[callee], nodes)
        root = nodes[callee, module.computations[callee].root.name]
        _join(root, caller, f"style=dashed, label={_quoted([role])}")
    return nodes


def _lead_inside(caller: _Node, callee: Computation, nodes: dict[tuple[str, str], _Node]) -> None:
    """Point a call's operands at the parameters that receive them."""
    operands = caller.item.instruction.operands
    if len(operands) != len(callee.parameters):
        return
    caller.sources, caller.constants = [], []
    for name, parameter in zip(operands, callee.parameters, strict=True):
        outside, inside = caller.item.computation, nodes[callee.name, parameter.name]
        if source := nodes.get((outside.name, name)):
            source.users.pop(caller, None)
            _join(source, inside, "")
        else:
            inside.constants.append(f"= {outside.instructions[name].literal}")


def _is_inlined(item: Item) -> bool:
    """A scalar constant is written into the labels of its users."""
    instruction = item.instruction
    is_scalar = instruction.opcode == "constant" and instruction.shape.is_scalar
    return is_scalar and instruction.name != item.computation.root.name


def _join(source: _Node, user: _Node, attributes: str) -> None:
    user.sources.append((source, attributes))
    source.users[user] = None


def _weigh(nodes: Iterable[_Node], cost: Cost, colour: str) -> None:
    for node in nodes:
        flops = node.flops / cost.flops if cost.flops and colour != "bytes" else 0
        moved = node.bytes / cost.bytes_accessed if cost.bytes_accessed and colour != "flops" else 0
        node.weight = max(flops, moved)


def _within(centre: _Node, depth: int) -> list[_Node]:
    """The nodes that feed `centre` or that it feeds, at most `depth` arrows away."""
    found = {centre: None}
    for upstream in (True, False):
        edge = [centre]
        for _ in range(depth):
            near = (n for x in edge for n in ([s for s, _ in x.sources] if upstream else x.users))
            edge = [node for node in dict.fromkeys(near) if node not in found]
            found.update(dict.fromkeys(edge))
            if not edge:
                break
    return list(found)


def _costliest(nodes: Sequence[_Node], centre: _Node | None, count: int) -> list[_Node]:
    """A connected part, grown from the costliest instruction towards the costly ones near it."""
    pull = {node: node.weight for node in nodes}
    for _ in range(3):  # cheap instructions are worth the costly ones that lie behind them
        pull = {
            node: max(own, 0.5 * max((pull.get(n, 0.0) for n in node.neighbours), default=0.0))
            for node, own in pull.items()
        }
    seeds = iter(sorted(nodes, key=lambda node: (node is not centre, -node.weight)))
    chosen: dict[_Node, None] = {}
    frontier: list[tuple[float, int, _Node]] = []
    while len(chosen) < count:
        node = heapq.heappop(frontier)[2] if frontier else next(seeds)
        if node not in chosen:
            chosen[node] = None
            # What merely shares a long tuple with it has little to do with it.
            closeness = min(1.0, _CROWD / max(len(node.neighbours), 1)) ** 2
            for near in dict.fromkeys(node.neighbours):
                if near in pull and near not in chosen:
                    heapq.heappush(frontier, (-pull[near] * closeness, near.number, near))
    return list(chosen)


def _quoted(lines: Iterable[str]) -> str:
    """A DOT string that shows these lines as they are. Graphviz reads entities even here."""
    plain = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in plain)
    return '"' + "\\n".join(escaped) + '"'


class _Writer:
    def __init__(
        self, module: Module, nodes: Sequence[_Node], centre: _Node | None, colour: str
    ) -> None:
        self.module, self.nodes, self.centre = module, nodes, centre
        self.shown = set(nodes)
        self.heaviest = max(node.weight for node in nodes) if colour != "none" else 0.0
        self.members: dict[str, list[_Node]] = {}
        self.boxes: dict[str, dict[str, _Node]] = {}
        """The computations that are drawn inside each one, with their callers."""
        for node in nodes:
            self.members.setdefault(node.item.computation.name, []).append(node)
            while caller := node.parent:
                inside = self.boxes.setdefault(caller.item.computation.name, {})
                inside[node.item.computation.name], node = caller, caller

    def lines(self, title: Sequence[str]) -> Iterator[str]:
        yield "digraph module {"
        yield f"  graph [label={_quoted(title)}, labelloc=t, fontname=Helvetica, fontsize=14,"
        yield "    nodesep=0.25, ranksep=0.35]"
        yield '  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=10,'
        yield '    color="#666666", margin="0.1,0.05", height=0.3]'
        yield '  edge [color="#777777", arrowsize=0.6, fontname=Helvetica, fontsize=8,'
        yield "    labeldistance=1.4, labelangle=-35]"
        yield from self.computation(self.module.entry_name, "  ")
        for node in self.nodes:
            for source, attributes in node.sources:
                if source in self.shown:
                    yield f"  n{source.number} -> n{node.number} [{attributes}]"
        yield "}"

    def computation(self, name: str, indent: str) -> Iterator[str]:
        for node in self.members.get(name, ()):
            yield f"{indent}n{node.number} [{self.attributes(node)}]"
        for i, (callee, caller) in enumerate(self.boxes.get(name, {}).items()):
            instruction = caller.item.instruction
            runs = next((n.item.runs for n in self.members.get(callee, ())), 1)
            label = [shortened(callee, _WIDTH), f"in {shortened(instruction.name, _WIDTH)}"]
            label[1] += {0: ", not counted", 1: ""}.get(runs, f", counted {runs:,} times")
            fill = "#eef2f7" if facts(instruction.opcode).is_control_flow else "#f4f4f4"
            yield f"{indent}subgraph cluster_{caller.number}_{i} {{"
            yield f"{indent}  graph [label={_quoted(label)}, fontsize=10, labeljust=l,"
            yield f'{indent}    style="rounded,filled", fillcolor="{fill}", color="#bbbbbb"]'
            yield from self.computation(callee, indent + "  ")
            yield f"{indent}}}"

    def attributes(self, node: _Node) -> str:
        instruction, computation = node.item.instruction, node.item.computation
        fill = _HEAT[0]
        if instruction.opcode == "parameter":
            fill = _ARGUMENT
        elif node.weight and self.heaviest:
            fill = _HEAT[round((node.weight / self.heaviest) ** 0.5 * (len(_HEAT) - 1))]
        shape = instruction.shape
        tip = [shortened(shape.text(layout=True), 300), bytes_text(size(shape))]
        origin = self.origin(node)
        if origin.source:
            tip.append(shortened(str(origin.source), 300))
        if any(origin.scope):
            tip.append(shortened(scope_label(origin.scope), 300))
        label = _quoted(shortened(line, _WIDTH) for line in self.label(node))
        # Graphviz unescapes a tooltip twice, so a backslash cannot be shown in one.
        tooltip = _quoted([", ".join(tip).replace("\\", "/")])
        text = f'label={label}, tooltip={tooltip}, fillcolor="{fill}"'
        if node is self.centre:
            text += ', penwidth=3, color="#1f5fbf"'
        return f"{text}, peripheries=2" if instruction.name == computation.root.name else text

    def origin(self, node: _Node) -> Origin:
        return self.module.origins.of(node.item.computation.name, node.item.instruction)

    def label(self, node: _Node) -> Iterator[str]:
        instruction = node.item.instruction
        what = instruction.opcode
        if what == "parameter":
            what += f" {instruction.literal}"
        elif what == "get-tuple-element":
            what += f" {instruction.attributes.get('index', '')}"
        elif what == "fusion":
            what += f" {_main_opcode(self.module, instruction.callees)}"
        elif what == "constant" and instruction.shape.is_scalar:
            what += f" {instruction.literal}"
        else:
            detail = instruction.target or instruction.attributes.get("direction")
            if applied := self.module.computations.get(instruction.attributes.get("to_apply", "")):
                detail = detail or (applied.root.opcode if what != "call" else None)
            what += f" {detail}" if detail else ""
        yield instruction.name
        yield what
        yield str(instruction.shape)
        if node.item.computation is self.module.entry and instruction.opcode == "parameter":
            if (path := parameter_path(instruction)) and path != instruction.name.partition(".")[0]:
                yield path
        elif source := self.origin(node).source:
            yield os.path.basename(str(source))
        yield from node.constants[:3]
        figures = [f"{count_text(node.flops)} FLOPs"] if node.flops else []
        figures += [bytes_text(node.bytes)] if node.bytes else []
        if figures:
            yield ", ".join(figures)
        sources = {source for source, _ in node.sources} - self.shown
        hidden = (len(sources), "input"), (len(set(node.users) - self.shown), "user")
        if more := [counted(count, noun) for count, noun in hidden if count]:
            yield f"({' and '.join(more)} not shown)"


def _main_opcode(module: Module, callees: Sequence[str]) -> str:
    """What a fusion is for: its product or reduction if it has one, else its root."""
    for name in callees:
        body = module.computations[name]
        opcodes = {instruction.opcode for instruction in body}
        main = (o for o in ("dot", "convolution", "scatter", "gather", "reduce") if o in opcodes)
        return f"({next(main, body.root.opcode)})"
    return ""
