"""Which layer and which line an instruction's cost is charged to.

That is its origin, with two gaps filled. What a compiler made without metadata is charged to what
it holds, moves or feeds. A program without named scopes gets its layers from the paths of its weights.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce

from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.metadata import RESULT_PATHS
from xlatools.ir.origins import Context, Origin, common_start
from xlatools.ir.places import parameter_path
from xlatools.ir.scopes import BACKWARD, Scope
from xlatools.ops import Role, facts
from xlatools.ops.custom import is_bookkeeping
from xlatools.ops.traits import started_result

Call = tuple[Computation, Instruction]
Path = tuple[str, ...]

NO_LAYER = "(no layer)"
INFERRED = (
    "the module has no named scopes, so each instruction counts under the weights nearest to it; "
    "jax.named_scope makes layers exact"
)

_KEY = re.compile(r"\['([^']*)'\]|(\[\d+\])|\[([^\]]*)\]|\.?([^.\[]+)")
_NAMED_SHARE = 0.1
"""Libraries open a few scopes of their own, which do not make a model's layers."""


def scope_label(scope: Scope) -> str:
    layer = str(scope) or NO_LAYER
    return f"{layer} ({scope.direction})" if scope.direction else layer


class Layers:
    """For a module whose names all resolve."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._speakers: dict[str, dict[str, Instruction]] = {}

    @property
    def are_inferred(self) -> bool:
        return bool(self._inferred)

    def origin(self, calls: Sequence[Call], at: Computation, instruction: Instruction) -> Origin:
        """The origin of an instruction which these calls lead to, the outermost first."""
        context = self._module.origins.context((calls[0][0] if calls else at).name)
        for call in calls:
            context = self.inside(context, *call)
        return self.within(context, at, instruction)

    def inside(self, outer: Context, at: Computation, caller: Instruction) -> Context:
        inner = self._module.origins.inside(outer, caller)
        return inner._replace(caller=self.within(outer, at, caller))

    def within(self, context: Context, at: Computation, instruction: Instruction) -> Origin:
        origin = self._written(context, at, instruction)
        if not self._inferred:
            return origin
        layers = context.caller.scope.layers
        if at.name == self._module.entry_name:
            layers = self._inferred.get(instruction.name, ())
        return origin._replace(scope=Scope(layers, origin.scope.direction))

    def _written(self, context: Context, at: Computation, instruction: Instruction) -> Origin:
        speaker = self._speakers_in(at).get(instruction.name, instruction)
        return self._module.origins.within(context, speaker)

    def _speakers_in(self, computation: Computation) -> dict[str, Instruction]:
        """For each instruction with no origin of its own, the one whose origin it takes."""
        if (speakers := self._speakers.get(computation.name)) is not None:
            return speakers
        speakers = self._speakers[computation.name] = {}
        for x in computation:
            if _has_origin(x):
                continue
            candidates: list[Instruction] = []
            if x.opcode == "fusion" and x.callees:
                candidates += reversed(list(self._module.computations[x.callees[0]]))
            elif _only_moves(x) and x.opcode != "tuple" and not _is_prefetch(x):
                candidates += (speakers.get(y.name, y) for y in computation.operands(x)[:1])
            if speaker := next((y for y in candidates if y.operands and _has_origin(y)), None):
                speakers[x.name] = speaker
        # What is left belongs to its first user: a prefetch, or a loop's zeroed state.
        first_users: dict[str, Instruction] = {}
        for x in reversed(list(computation)):
            if (
                x.name in first_users
                and not _has_origin(x)
                and (x.opcode == "fusion" or _only_moves(x))
            ):
                speakers.setdefault(x.name, first_users[x.name])
            if _has_origin(user := speakers.get(x.name, x)):
                first_users.update(dict.fromkeys(x.operands, user))
        return speakers

    @cached_property
    def _inferred(self) -> dict[str, Path]:
        """The layer of each of the entry's instructions, if scopes do not give it."""
        module, entry = self._module, self._module.entry
        if not any(re.search(r"[.\[]", parameter_path(p) or "") for p in entry.parameters):
            return {}
        working = [
            module.origins.of(computation.name, x).scope
            for computation in module.callees_first([entry.name])
            for x in computation
            if x.operands and _has_origin(x)
        ]
        if sum(bool(scope.layers) for scope in working) > _NAMED_SHARE * len(working):
            return {}
        directions = {x.name: self._written(Context(), entry, x).scope.direction for x in entry}
        return _nearest(entry, _users_of(entry, _weights(entry, directions)), directions)


def _only_moves(instruction: Instruction) -> bool:
    role = facts(instruction.opcode).role
    return role in (Role.VIEW, Role.MOVEMENT) or is_bookkeeping(instruction)


def _is_prefetch(move: Instruction) -> bool:
    """True if the move fills a TPU's on-chip memory."""
    return any(array.layout.memory_space for array in started_result(move).arrays())


def _has_origin(instruction: Instruction) -> bool:
    metadata = instruction.attributes.get("metadata", "")
    says = "op_name=" in metadata or "source_file=" in metadata or "stack_frame_id=" in metadata
    return says and RESULT_PATHS not in metadata


def _weights(entry: Computation, directions: dict[str, str | None]) -> dict[str, Path]:
    """The layer of each parameter in the largest pytree that the forward pass reads."""
    forward = [name for name, direction in directions.items() if direction not in (None, BACKWARD)]
    trees: dict[str, dict[str, Path]] = {}
    for x in entry.feeding(forward) if forward else entry:
        if x.opcode == "parameter" and x.shape.is_array and x.shape.rank:
            keys = tuple("".join(groups) for groups in _KEY.findall(parameter_path(x) or ""))
            if len(keys) > 1:
                trees.setdefault(keys[0], {})[x.name] = keys
    tree = max(trees.values(), key=len, default={})
    if len(tree) < 2:
        return {}
    shared = len(_shared_by(tree.values()))
    return {name: _layer(keys, shared) for name, keys in tree.items()}


def _layer(keys: Path, shared: int) -> Path:
    """`(blocks[3], attention)` for `params['blocks'][3]['attention']['kernel']`."""
    layers: list[str] = []
    for i, key in enumerate(keys[: max(len(keys) - 1, shared + 1)]):
        if key.startswith("[") and layers:
            layers[-1] += key
        else:
            layers = [*layers, key] if i > shared else [key]
    return tuple(layers)


def _shared_by(paths: Iterable[Path]) -> Path:
    return reduce(common_start, paths)


def _users_of(entry: Computation, weights: dict[str, Path]) -> dict[str, Path]:
    """The weights, what is made of them alone, and what applies those to data."""
    weights, users = dict(weights), {}
    data: set[str] = set()
    for x in entry:
        if x.name in weights:
            continue
        used = [weights[name] for name in x.operands if name in weights]
        if x.opcode == "parameter" or not data.isdisjoint(x.operands):
            data.add(x.name)
            if used:
                users[x.name] = _shared_by(used)
        elif used:
            weights[x.name] = _shared_by(used)
    return weights | users


def _nearest(
    entry: Computation, known: dict[str, Path], directions: dict[str, str | None]
) -> dict[str, Path]:
    """The others join the nearest of those that they feed or, failing that, that feed them."""
    reached = {name: (0, layer) for name, layer in known.items()}
    for x in reversed(list(entry)):
        if x.name in reached and reached[x.name][1]:
            distance, layer = reached[x.name]
            for name in x.operands:
                if name not in reached or distance + 1 <= reached[name][0]:
                    reached[name] = distance + 1, layer
    layers = {name: layer for name, (_, layer) in reached.items()}
    for x in entry:
        if x.name not in layers and (fed := [name for name in x.operands if layers.get(name)]):
            # A weight's gradient belongs with the activation that it multiplies.
            layers[x.name] = layers[min(fed, key=lambda name: directions[name] == BACKWARD)]
    return layers
