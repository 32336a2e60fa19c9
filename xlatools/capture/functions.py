"""The caller's functions and pytrees, on the caller's jax."""

from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Number
from typing import Any

import jax
import numpy as np

from . import jax_private


class Lowering:
    """A function, lowered for these pytrees and for a back end, or jax's default."""

    def __init__(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        backend: str | None,
        gives_arguments: bool = False,
    ) -> None:
        """The arguments that the function changes are outputs too; with `gives_arguments`, all are."""
        self._call = function, args, dict(kwargs)
        self.changed: set[str] = set()
        """The paths of the arguments that the function changes."""
        if gives_arguments or not jax_private.is_jitted(function):
            self._call = _jitted(*self._call, self.changed, gives_arguments)
        jitted, args, kwargs = self._call
        platform = backend or jax.export.default_export_platform()
        traced = jitted.trace(*args, **kwargs)
        self.result_paths = [path for path, _ in leaves_of(traced.out_info)]
        self.lowered = traced.lower(lowering_platforms=(platform,))

    @property
    def is_abstract(self) -> bool:
        """True if an argument is only a shape."""
        return any(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves(self._call[1:]))

    def arrays(self) -> list[Any]:
        """A NumPy array for each of the module's parameters."""
        return list(map(np.asarray, jax_private.arguments_for(self.lowered, *self._call)))


def _jitted(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], changed: set[str], gives_all: bool
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function under `jax.jit`, and its arguments without the leaves that are static.

    Arrays are traced. So are numbers by position, if `jax.jit` could take the call as it stands.
    Tracing it adds to `changed`.
    """
    leaves, tree = jax.tree.flatten((args, kwargs))
    positional, is_wrapper = jax.tree.leaves(args), hasattr(function, "lower")
    is_plain = not is_wrapper and all(is_array(x) or isinstance(x, Number) for x in positional)
    traced = [is_array(x) or (is_plain and i < len(positional)) for i, x in enumerate(leaves)]

    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        given = jax.tree.leaves((args, kwargs))
        rest, known = iter(given), set(map(id, given))
        args, kwargs = tree.unflatten(
            next(rest) if y else x for x, y in zip(leaves, traced, strict=True)
        )
        result = function(*args, **kwargs)
        after = jax.tree.leaves_with_path((*args, kwargs))
        arrays = {jax.tree_util.keystr(at): x for at, x in after if is_array(x)}
        arrays = {path: x for path, x in arrays.items() if not isinstance(x, jax.Ref)}
        changed.update(path for path, x in arrays.items() if id(x) not in known)
        state = {path: x for path, x in arrays.items() if gives_all or path in changed}
        return (result, state) if state else result

    args, kwargs = tree.unflatten(x if y else None for x, y in zip(leaves, traced, strict=True))
    if not is_wrapper:
        return jax.jit(call), args, kwargs
    # Only the outermost jit donates, so it takes over what the wrapper's own donates.
    flags = jax_private.donated_inside(jax.jit(call).trace(*args, **kwargs))
    by_position, by_name = jax.tree.structure((args, kwargs)).unflatten(flags)
    numbers = [i for i, x in enumerate(by_position) if any(jax.tree.leaves(x))]
    names = [name for name, x in by_name.items() if any(jax.tree.leaves(x))]
    return jax.jit(call, donate_argnums=numbers, donate_argnames=names), args, kwargs


def is_array(x: Any) -> bool:
    return hasattr(x, "shape") and hasattr(x, "dtype")


def leaves_of(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[tuple[str, Any]]:
    """Each leaf with its path, as in `['dense'].bias`. A PRNG key is given as its integers."""

    def plain(x: Any) -> Any:
        is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(x) if is_key else x

    found = jax.tree.leaves_with_path(tree, is_leaf)
    return [(jax.tree_util.keystr(path), plain(x)) for path, x in found]
