"""Each start has its done, and each send or recv too.

A pair is followed through tuples within a computation. One that leaves it is taken on trust.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from xlatools.diagnostics import Diagnostic
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import Role, facts
from xlatools.ops.asynchronous import HAVE_OWN_STARTS
from xlatools.ops.traits import continues_async
from xlatools.shapes import Shape

_TRANSFERS = ("send", "recv")


@lru_cache(maxsize=256)
def _begins(opcode: str) -> bool:
    return opcode.endswith("-start") or opcode in _TRANSFERS


@lru_cache(maxsize=256)
def _family(opcode: str) -> str:
    """`copy` for `copy-start` and `copy-done`."""
    return opcode if opcode in _TRANSFERS else opcode.rpartition("-")[0]


def pairing_faults(module: Module) -> Iterator[Diagnostic]:
    opcodes = {name for name in module.opcodes if _begins(name) or continues_async(name)}
    for computation in module.computations.values() if opcodes else ():
        if phases := [x for x in computation if x.opcode in opcodes]:
            yield from _Pairs(module, computation).faults(phases)
    if not module.opcodes.isdisjoint(_TRANSFERS):
        yield from _channel_faults(module)
    if not module.opcodes.isdisjoint(("all-reduce", "all-reduce-start")):
        yield from _constraint_faults(module)


def _fault(x: Instruction, message: str, hint: str) -> Diagnostic:
    return Diagnostic(f"{x.opcode}.pairing", message, hint, x.span())


class _Pairs:
    def __init__(self, module: Module, computation: Computation) -> None:
        self.module, self.computation = module, computation
        self.is_entry = computation is module.entry
        self.users: dict[str, list[Instruction]] = defaultdict(list)
        for x in computation:
            if x.opcode != "custom-call" or x.target != "control_dep":
                for name in set(x.operands):
                    self.users[name].append(x)

    def faults(self, phases: list[Instruction]) -> Iterator[Diagnostic]:
        following: dict[str, Instruction] = {}
        starts = {x.name: x for x in phases if _begins(x.opcode)}
        for x in phases:
            if _begins(x.opcode) or not x.operands or (before := self.source(x)) is None:
                continue
            if not _continues(x, before):
                hint = f"give it the result of its {_family(x.opcode)}, once that is started"
                yield _fault(x, f"{x.name} cannot follow {before.name}, a {before.opcode}", hint)
            elif (other := following.setdefault(before.name, x)) is not x:
                yield _fault(x, f"{other.name} and {x.name} both follow {before.name}", "keep one")
            elif before.name in starts:
                starts[x.name] = starts[before.name]
                yield from self.mismatches(starts[x.name], before, x)
        for x in phases:
            if not x.opcode.endswith("-done"):
                yield from self.use_faults(x, is_followed=x.name in following)

    def source(self, phase: Instruction) -> Instruction | None:
        """What a phase's first operand really is; None if that comes from another computation."""
        x, path = self.computation.instructions[phase.operands[0]], []
        while True:
            if x.opcode == "get-tuple-element":
                path.append(int(x.attributes["index"]))
                name = x.operands[0]
            elif x.opcode == "tuple" and path:
                name = x.operands[path.pop()]
            elif x.opcode in ("opt-barrier", "domain", "copy", "add-dependency"):
                name = x.operands[0]
            elif x.opcode == "parameter":
                return x if self.is_entry and _family(phase.opcode) not in _TRANSFERS else None
            else:
                is_phase = _begins(x.opcode) or continues_async(x.opcode)
                return (
                    None
                    if path or (_passes_on(x.opcode) and not is_phase and x.opcode != "tuple")
                    else x
                )
            x = self.computation.instructions[name]

    def use_faults(self, x: Instruction, is_followed: bool) -> Iterator[Diagnostic]:
        users = self.users[x.name]
        if strangers := [
            user
            for user in users
            if not (continues_async(user.opcode) and x.name not in user.operands[1:])
            and (continues_async(user.opcode) or not _passes_on(user.opcode))
        ]:
            hint = "use the result of its done"
            yield _fault(x, f"{strangers[0].name} uses {x.name}, which is not done yet", hint)
        elif len(users) > 1 and _family(x.opcode) in (*HAVE_OWN_STARTS, *_TRANSFERS):
            if not all(continues_async(user.opcode) for user in users):
                yield _fault(x, f"{x.name} has {len(users)} users", "only its done may use it")
        elif not is_followed and not self.leaves(x):
            yield _fault(x, f"{x.name} is never done", f"add {_family(x.opcode)}-done({x.name})")

    def leaves(self, x: Instruction) -> bool:
        """True if the value may reach another computation, or a done that `faults` has reported."""
        pending, seen = [x], set()
        while pending:
            y = pending.pop()
            if y is self.computation.root and not self.is_entry:
                return True
            for user in self.users[y.name]:
                if continues_async(user.opcode) or facts(user.opcode).role in (
                    Role.CONTROL,
                    Role.OPAQUE,
                ):
                    return True
                if user.name not in seen and _passes_on(user.opcode):
                    seen.add(user.name)
                    pending.append(user)
        return False

    def mismatches(
        self, start: Instruction, before: Instruction, x: Instruction
    ) -> Iterator[Diagnostic]:
        """What a later phase repeats must be what its start says."""
        defaults = {"async_execution_thread": '"main"', "is_host_transfer": "false"}
        keys = [key for key in ("calls", "async_execution_thread") if key in x.attributes]
        for key in ("channel_id", "is_host_transfer") if start.opcode in _TRANSFERS else keys:
            ours, theirs = (y.attributes.get(key, defaults.get(key, "none")) for y in (x, start))
            if ours != theirs:
                message = f"{x.name} has {key}={ours}, but {start.name} has {theirs}"
                yield _fault(x, message, "make them the same")
        if start.opcode not in ("async-start", "call-start", "fusion-start"):
            return
        signature = self.module.computations[start.callees[0]].signature
        bound = (before if x.opcode.endswith("-done") else x).shape.children[0]
        wanted = Shape.tuple_of(signature.parameters)
        if x.opcode.endswith("-update"):
            wanted = Shape.tuple_of(wanted.children[: len(bound.children)])
        elif not x.shape.compatible(signature.result, ignore_precision=True):
            message = f"{x.name} is declared {x.shape}, but {start.name} gives {signature.result}"
            yield _fault(x, message, f"declare it as {signature.result}")
        if (
            start.opcode != "fusion-start"
            and bound.is_tuple
            and not bound.compatible(wanted, ignore_precision=True)
        ):
            message = f"{x.name} has the operands {bound} bound, but {start.name} takes {wanted}"
            yield _fault(x, message, "bind them all, in the start or in an update")


@lru_cache(maxsize=256)
def _passes_on(opcode: str) -> bool:
    """True if an asynchronous op that is under way may go through this opcode."""
    role = facts(opcode).role
    is_carrier = role in (Role.VIEW, Role.CONTROL, Role.OPAQUE) or opcode == "copy"
    return is_carrier and opcode not in ("bitcast", "fusion")


def _continues(x: Instruction, before: Instruction) -> bool:
    if not (_begins(before.opcode) or before.opcode.endswith("-update")):
        return False
    families = {_family(x.opcode), _family(before.opcode)}
    is_generic = families.isdisjoint((*HAVE_OWN_STARTS, *_TRANSFERS))
    return len(families) == 1 or (is_generic and "async" in families)


def _channel_faults(module: Module) -> Iterator[Diagnostic]:
    """A channel to the host serves one kind of transfer."""
    first: dict[str, Instruction] = {}
    for x in module.instructions():
        channel = x.attributes.get("channel_id")
        if x.opcode in _TRANSFERS and channel and x.attributes.get("is_host_transfer") == "true":
            other = first.setdefault(channel, x)
            if other.opcode != x.opcode or not other.shape.compatible(x.shape):
                message = f"{other.name} and {x.name} differ, but share the host channel {channel}"
                yield Diagnostic(
                    f"{x.opcode}.channel", message, "give each its own", x.span("channel_id")
                )


def _constraint_faults(module: Module) -> Iterator[Diagnostic]:
    kinds = {
        x.attributes.get("constrain_layout") == "true": x
        for x in module.instructions()
        if x.opcode in ("all-reduce", "all-reduce-start")
    }
    if len(kinds) > 1:
        message = f"{kinds[True].name} constrains its layout, but {kinds[False].name} does not"
        hint = "give constrain_layout=true to every all-reduce, or to none"
        yield Diagnostic("all-reduce.layout", message, hint, kinds[False].span())
