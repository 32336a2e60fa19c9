"""How the plan of an einsum is shown."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

from xlatools.shapes.memory import data_bytes
from xlatools.text import braced, bytes_text, listed

from .._cli.output import table

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.programs.einsum_plan import Label, Plan


def show_plan(console: Console, plan: Plan) -> None:
    console.print(f"{plan.spec} gives {plan.result.shape}", style="bold")
    if plan.labels:
        rows = ([x.name, x.size, x.role, _whereabouts(x)] for x in plan.labels.values())
        console.print()
        console.print(table(["label", ">size", "role", "in"], rows))
    console.print()
    for step in plan.steps:
        inputs = ", ".join(value.name for value in step.inputs)
        console.print(
            f"{step.result.name} = {step.result.shape} {step.kind}({inputs})  {plan.equation(step)}"
            + (f"  {_count(step.flops)} FLOPs" if step.flops else "")
        )
        for role in ("batch", "contracting"):
            keys = f"lhs_{role}_dims", f"rhs_{role}_dims"
            if step.dimensions.get(keys[0]):
                console.print("    " + ", ".join(f"{k}={braced(step.dimensions[k])}" for k in keys))
    if not plan.steps:
        console.print("the result is x0 as it stands")
    costs = [["FLOPs", _count(plan.flops)]]
    if len(plan.operands) > 2:
        costs.append(["from left to right", _against(plan.left_to_right_flops, plan.flops)])
    if len(plan.operands) > 1:
        costs.append(["as naive loops", _against(plan.naive_flops, plan.flops)])
    largest = f"{plan.largest}, {bytes_text(data_bytes(plan.largest))}"
    console.print()
    costs.append(["largest intermediate", largest])
    if len(plan.operands) > 2:
        costs.append(["path", str(list(plan.path)).replace(" ", "")])
    for name, figure in costs:
        console.print(f"{name:22}{figure}")


def _whereabouts(label: Label) -> str:
    remarks = [
        ", ".join(f"x{i}" for i in label.operands),
        "part of ..." if label.name.strip("()").isdigit() else "",
        f"size 1 in {listed(f'x{i}' for i in label.stretched)}" if label.stretched else "",
        f"diagonal of {listed(f'x{i}' for i in label.diagonal)}" if label.diagonal else "",
        "diagonal of the output" if label.writes_diagonal else "",
    ]
    return "; ".join(filter(None, remarks))


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**15 else f"{Decimal(number):.3g}"


def _against(flops: int, best: int) -> str:
    if not best or flops == best:
        return _count(flops)
    ratio = f"{flops / best:.3g}" if flops < 100 * best else _count(flops // best)
    return f"{_count(flops)} ({ratio} times as many)"
