"""Run HLO modules on XLA and check them against an independent reference.

    module = xlatools.load("model.hlo")
    got, expected = (xlatools.run(module, x, device=d) for d in ("cpu", "reference"))
    assert xlatools.compare(got, expected).ok

The names in `__all__`, and those that docs/python.md lists, are public. The rest may change.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing typing would slow every call on the server
if TYPE_CHECKING:
    from xlatools.commands._check import check  # type: ignore[import-not-found]
    from xlatools.diagnostics import Diagnostic, EngineError, InputError, XlatoolsError
    from xlatools.formats.load import load
    from xlatools.ir.module import Module
    from xlatools.jobs.python_compare import compare
    from xlatools.jobs.run import run
    from xlatools.values.compare import Comparison

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Diagnostic",
    "EngineError",
    "InputError",
    "Module",
    "XlatoolsError",
    "check",
    "compare",
    "load",
    "run",
]

# Each name loads on first use, so that a command pays only for what it needs.
_HOMES = {
    "Comparison": "values.compare",
    "Diagnostic": "diagnostics",
    "EngineError": "diagnostics",
    "InputError": "diagnostics",
    "Module": "ir.module",
    "XlatoolsError": "diagnostics",
    "check": "commands._check",
    "compare": "jobs.python_compare",
    "load": "formats.load",
    "run": "jobs.run",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'xlatools' has no attribute {name!r}")
        return getattr(import_module(f"xlatools.{_HOMES[name]}"), name)
