"""Noticing that the script imports a framework. One that it does not import is never loaded."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from .link import Link

_OLDEST_JAX = (0, 10, 2)
_DUMPING = ("tensorflow", "torch_xla")
"""Frameworks with no hook for watching calls, so XLA is asked to dump their modules."""


def watch_imports() -> None:
    sys.meta_path.insert(0, _Finder(Link()))


class _Finder:
    """Lets the other finders find a framework, and acts just before or after it is loaded."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ("jax", *_DUMPING) or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self.finding.remove(name)
        if spec and spec.loader:
            spec.loader.exec_module = self._around(name, spec.loader.exec_module)  # type: ignore[method-assign, assignment]
        return spec

    def _around(
        self, name: str, load: Callable[[ModuleType], None]
    ) -> Callable[[ModuleType], None]:
        def exec_module(module: ModuleType) -> None:
            is_it = module.__name__ == name  # some loaders serve many modules
            if is_it and name in _DUMPING:
                self._ask_for_dumps(name)
            load(module)
            if is_it and name == "jax":
                self._watch(module)

        return exec_module

    def _watch(self, jax: ModuleType) -> None:
        try:
            if jax.__version_info__ < _OLDEST_JAX:
                raise ImportError(f"the oldest that works is {'.'.join(map(str, _OLDEST_JAX))}")
            from .nans import NanWatch
            from .recorder import Last, Recorder

            kind = {"last": Last, "nan": NanWatch}.get(self.link.settings["call"], Recorder)
            kind(self.link).start()
        except (AttributeError, ImportError) as error:
            self.link.ask("unsupported", version=getattr(jax, "__version__", "?"), why=str(error))
            raise SystemExit(1) from None
        self.link.ask("imported", framework="jax")

    def _ask_for_dumps(self, framework: str) -> None:
        flags, ours = os.environ.get("XLA_FLAGS", ""), self.link.settings["dump_flags"]
        is_taken = "--xla_dump_to" in flags.replace(ours, "")
        if ours not in flags and not is_taken:
            os.environ["XLA_FLAGS"] = f"{flags} {ours}".lstrip()
        self.link.ask("imported", framework=framework, dumps_elsewhere=is_taken)
