"""What a compile takes and gives, and what differs between two compiles of one function."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlatools.ir import Module
from xlatools.ir.aliases import donated_parts
from xlatools.ir.places import parameter_path
from xlatools.shapes import Shape
from xlatools.text import braced


class Argument(NamedTuple):
    path: str | None
    shape: Shape
    is_weak: bool = False
    is_donated: bool = False
    sharding: str | None = None

    def __str__(self) -> str:
        """A layout is shown only if it is not the default."""
        shape = self.shape.text(layout=self.shape != self.shape.without_layout())
        words = ["weak" if self.is_weak else "", shape, "donated" if self.is_donated else ""]
        return " ".join(filter(None, [*words, self.sharding]))


class Signature(NamedTuple):
    arguments: tuple[Argument, ...]
    results: tuple[Shape, ...]

    @staticmethod
    def of(module: Module) -> "Signature":
        donated, arguments = donated_parts(module.attributes), []
        for number, parameter in enumerate(module.entry.parameters):
            path, attributes = parameter_path(parameter), parameter.attributes
            shardy = re.search(
                r"#sdy\.sharding<(.*?)>\\?\"", attributes.get("frontend_attributes", "")
            )
            sharding = shardy[1].replace('\\"', '"') if shardy else attributes.get("sharding")
            for index, shape in parameter.shape.indexed_leaves():
                name = path and path + (braced(index) if index else "")
                arguments.append(Argument(name, shape, False, (number, index) in donated, sharding))
        return Signature(tuple(arguments), tuple(module.signature.result.arrays()))

    def __str__(self) -> str:
        arguments = (f"{x.path}: {x}" if x.path else str(x) for x in self.arguments)
        return f"({', '.join(arguments)}) -> ({', '.join(map(str, self.results))})"


class Difference(NamedTuple):
    """A side that lacks the argument or the result has None."""

    name: str
    old: str | None
    new: str | None


def differences(old: Signature, new: Signature) -> list[Difference]:
    """How the arguments differ; or, if they do not, how the results do."""
    by_path = all(map(_has_paths, (old, new)))

    def arguments(signature: Signature) -> dict[str, str]:
        return {
            x.path if by_path and x.path else f"argument {i}": str(x)
            for i, x in enumerate(signature.arguments)
        }

    def results(shapes: Sequence[Shape]) -> dict[str, str]:
        return {f"output {i}": str(shape) for i, shape in enumerate(shapes)}

    return [*_differing(arguments(old), arguments(new))] or [
        *_differing(results(old.results), results(new.results))
    ]


def _has_paths(signature: Signature) -> bool:
    """JAX drops unused arguments, so paths pair them better than positions do."""
    paths = {argument.path for argument in signature.arguments}
    return None not in paths and len(paths) == len(signature.arguments)


def _differing(old: dict[str, str], new: dict[str, str]) -> Iterator[Difference]:
    for name in old | new:
        if old.get(name) != new.get(name):
            yield Difference(name, old.get(name), new.get(name))
