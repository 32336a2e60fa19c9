"""Where in the user's program each instruction comes from.

JAX names an instruction inside a called function only relative to that function, and cuts its
stack there. The rest is on the call, so an origin depends on the calls that lead to it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from xlatools.ir.computation import Computation, Instruction
from xlatools.ir.metadata import (
    IN_KERNEL,
    RESULT_PATHS,
    SourceLine,
    StackFrames,
    metadata_fields,
    stack_in,
)
from xlatools.ir.scopes import Scope, scope_of

T = TypeVar("T")
Stack = tuple[SourceLine, ...]

_DEEPEST = 500
_LONGEST = 10_000
"""The frames and the characters of a name that calls pass on, however deeply they nest."""


class Origin(NamedTuple):
    stack: Stack = ()
    """The innermost frame first."""
    op_name: str | None = None
    """With the names of the enclosing calls before it."""
    scope: Scope = Scope()
    is_in_kernel: bool = False

    @property
    def source(self) -> SourceLine | None:
        """The innermost frame outside installed packages; failing that, the innermost of all.

        A kernel's line counts wherever it is installed, since one call stands for all its lines.
        """
        own = (frame for frame in self.stack if self.is_in_kernel or not frame.is_installed)
        return next(own, self.stack[0] if self.stack else None)

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source and str(self.source),
            "stack": [str(frame) for frame in self.stack],
            **self.scope.to_json(),
        }


class Context(NamedTuple):
    """What the instructions of a computation inherit from one way of reaching it."""

    caller: Origin = Origin()
    """Stands in for what an instruction does not say."""
    stack: Stack = ()
    """The frames outside the computation."""
    prefix: str = ""
    """What names in the computation are relative to."""


class Origins:
    """The origins of one module's instructions."""

    def __init__(self, callers_first: Iterable[Computation], frames: StackFrames) -> None:
        self._frames = frames
        self._known: dict[tuple[Context, str], Origin] = {}
        self._contexts: dict[str, Context] = {}
        for computation in callers_first:
            outer = self.context(computation.name)
            for caller in computation if computation.callees else ():
                for callee in caller.callees:
                    inner = self.inside(outer, caller)
                    self._contexts[callee] = _shared(self._contexts.get(callee, inner), inner)

    def context(self, computation: str) -> Context:
        """What holds for every way of reaching a computation."""
        return self._contexts.get(computation, _OUTERMOST)

    def of(self, computation: str, instruction: Instruction) -> Origin:
        return self.within(self.context(computation), instruction)

    def through(self, calls: Sequence[tuple[str, Instruction]], instruction: Instruction) -> Origin:
        """An instruction's origin by way of these calls, each with its computation, outermost first."""
        context = self.context(calls[0][0])
        for _, call in calls:
            context = self.inside(context, call)
        return self.within(context, instruction)

    def inside(self, outer: Context, caller: Instruction) -> Context:
        """The context of the computations that `caller` calls."""
        origin = self.within(outer, caller)
        stack = outer.stack if caller.opcode == "fusion" else origin.stack
        prefix = (origin.op_name or outer.prefix) if caller.opcode == "call" else outer.prefix
        return Context(origin, stack[:_DEEPEST], prefix[:_LONGEST])

    def within(self, context: Context, instruction: Instruction) -> Origin:
        key = context, instruction.attributes.get("metadata", "")
        if (origin := self._known.get(key)) is None:
            origin = self._known[key] = self._read(*key)
        return origin

    def _read(self, context: Context, metadata: str) -> Origin:
        fields = metadata_fields(metadata)
        stack = stack_in(fields, self._frames)
        is_in_kernel = fields.get("op_type") == IN_KERNEL or (
            not stack and context.caller.is_in_kernel
        )
        if not stack:
            stack = context.caller.stack
        elif stack[-1] in context.stack:  # its own reaches past the call
            stack += context.stack[len(context.stack) - context.stack[::-1].index(stack[-1]) :]
        else:
            stack += context.stack
        name = None if fields.get("op_type") == RESULT_PATHS else fields.get("op_name")
        if not name:
            return Origin(stack, context.caller.op_name, context.caller.scope, is_in_kernel)
        is_bare = "/" not in name and "(" not in name
        root = context.prefix.partition("/")[0]
        if root and not name.startswith(f"{root}/"):
            name = f"{context.prefix}/{name}"
        return Origin(
            stack, name, context.caller.scope if is_bare else scope_of(name), is_in_kernel
        )


_OUTERMOST = Context()


def _shared(a: Context, b: Context) -> Context:
    """What is true of a computation that is reached in both ways."""
    if a == b:
        return a
    x, y = a.caller.scope, b.caller.scope
    scope = Scope(
        common_start(x.layers, y.layers), x.direction if x.direction == y.direction else None
    )
    caller = Origin(_outer_frames(a.caller.stack, b.caller.stack), None, scope)
    prefix = "/".join(common_start(a.prefix.split("/"), b.prefix.split("/")))
    return Context(caller, _outer_frames(a.stack, b.stack), prefix)


def _outer_frames(a: Stack, b: Stack) -> Stack:
    return common_start(a[::-1], b[::-1])[::-1]


def common_start(a: Sequence[T], b: Sequence[T]) -> tuple[T, ...]:
    differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return tuple(a[: next(differing, len(b))])
