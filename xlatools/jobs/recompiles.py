"""Why a script compiled a function again, in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xlatools.capture.archive import UNCOMMITTED, Reason
from xlatools.formats.captures import Compiling
from xlatools.text import elided, listed

_NAMES, _VALUE_WIDTH = 2, 60
_NEW_OBJECT = "a new object that does not equal the earlier one"


def explained(compiling: Compiling) -> list[str]:
    """A sentence for each change, with all the arguments that had it."""
    if compiling.like is None:
        return ["its first compile in another process"]
    groups = defaultdict(list)
    for reason in compiling.reasons:
        groups[reason._replace(name="")].append(reason.name)
    lines = [line for change, names in groups.items() for line in _sentences(change, names)]
    return lines or ["the cause was not seen: no argument, setting or function object differs"]


def _sentences(change: Reason, names: Sequence[str]) -> Iterator[str]:
    kind, _, old, new = change
    subject, verb = listed(names, _NAMES), "is" if len(names) == 1 else "are"
    arrow = _arrow(old, new)
    match kind:
        case "function":
            yield "a new function object, and jax keeps compiles for each object"
        case "remade":
            yield "jax made a new function for it, as for pmap or shard_map outside jit"
        case "caches":
            yield "jax.clear_caches() dropped the earlier compile"
        case "traced":
            yield "the function that it takes was traced again, as a new function object is"
        case "derived":
            yield "jax derived it from a new trace of the function; see its forward pass"
        case "static" | "setting" if old == new:
            yield f"{'static ' * (kind == 'static')}{subject} {verb} {_NEW_OBJECT}"
        case "static":
            yield f"static {subject}: {arrow}"
        case "data" | "node":
            yield f"static data in {subject}: {_NEW_OBJECT if old == new else arrow}"
        case "type" if str(old).startswith("weak") != str(new).startswith("weak"):
            yield f"{subject}: {arrow} (Python numbers have a weak type)"
        case "sharding" if old == UNCOMMITTED:
            yield f"{subject} {verb} now committed to {new}"
        case "sharding" if new == UNCOMMITTED:
            yield f"{subject} {verb} no longer committed to {old}"
        case "donation":
            yield f"{subject} {verb} {'now' if new == 'True' else 'no longer'} donated"
        case "passing" if old and new:
            yield f"{subject} {verb} now passed {new}"
        case "passing":
            yield f"{subject} {verb} {'now' if new else 'no longer'} passed" + (
                f", as {elided(new, _VALUE_WIDTH)}" if new and not new.startswith("by ") else ""
            )
        case "structure" if not (old and new):
            yield f"the pytree {'gained' if new else 'lost'} {subject}"
        case "sharding" | "layout" | "structure":
            yield f"{kind} of {subject}: {arrow}"
        case _:
            yield f"{subject}: {arrow}"


def _arrow(old: str | None, new: str | None) -> str:
    return " -> ".join(elided(x or "not given", _VALUE_WIDTH) for x in (old, new))
