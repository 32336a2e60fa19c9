"""Checking a JAX function of the caller's, as `hlo run` and `hlo stats` check a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from xlatools.diagnostics import Diagnostic, EngineError, InputError
from xlatools.engines.compiler import Compiler
from xlatools.formats.jax_objects import using_private_jax
from xlatools.formats.load import Loaded, load
from xlatools.harness.options import RunOptions
from xlatools.ir import Module
from xlatools.jobs.budget import Budget
from xlatools.jobs.drift.job import Compared, compare_modules
from xlatools.jobs.gates import judged
from xlatools.jobs.inspect import stats_of
from xlatools.jobs.python_values import require_same_paths
from xlatools.jobs.run import Run, Runner
from xlatools.runtime.devices import INTERPRETED, chosen_device


@dataclass(frozen=True)
class FunctionCheck:
    module: str
    run: Run | None
    """None if neither another device nor finite outputs were asked for."""
    compared: Compared | None
    """How the function compares with another, if one was given."""
    findings: tuple[Diagnostic, ...]
    """What breaks the budget, and warnings about what could not be judged."""

    @property
    def ok(self) -> bool:
        passes = all(part.ok for part in (self.run, self.compared) if part)
        return passes and not any(x.is_error for x in self.findings)


def check_function(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    other: Callable[..., Any] | None,
    options: RunOptions,
    budget: Budget,
    target: str | None = None,
) -> FunctionCheck:
    """`other` is to compute the same. Without a `target`, the budget is judged for the device."""
    if not callable(function):
        hint = "pass the function and then its arguments; xlatools.run takes a module"
        raise InputError("usage", f"check takes a function, not {type(function).__name__}", hint)
    has_budget = budget.is_set
    runner = Runner(options) if options.against or options.finite else None
    if other is function or not (runner or has_budget or other is not None):
        hint = "give against, finite, max_memory, max_flops or forbid"
        raise InputError(
            "usage",
            "there is nothing to check",
            "against is the function itself" if other else hint,
        )
    from xlatools.capture.functions import Lowering

    def lowered(
        f: Any, backend: str | None, gives_arguments: bool = False
    ) -> tuple[Lowering, Module]:
        try:
            lowering = Lowering(f, args, kwargs, backend, gives_arguments)
        except Exception as error:  # tracing runs the caller's own code
            if "different from the lowering platform" in str(error):
                message = (
                    f"JAX lowers a host callback for {backend} only where it has such a device"
                )
                raise EngineError("device.missing", message, "leave the callback out") from error
            said = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise InputError("usage", f"cannot trace {_name(f)}: {said}") from error
        if (runner or other is not None) and lowering.is_abstract:
            hint = "give arrays, or against=None to check only max_memory, max_flops and forbid"
            raise InputError("usage", "a ShapeDtypeStruct has no values to run on", hint)
        module = load(lowering.lowered)
        if not (has_budget or module.signature.result.arrays() or other is not None):
            raise InputError("usage", "there is nothing to check", f"{_name(f)} gives no array")
        return lowering, module

    @cache
    def lowered_for(backend: str | None) -> tuple[Lowering, Module]:
        return lowered(function, backend)

    findings: tuple[Diagnostic, ...] = ()
    if has_budget:
        target = target or (None if options.device in INTERPRETED else options.device)
        _, module = lowered_for(_backend(target))
        judgement = judged(stats_of(module), budget, target, options.timeout)
        if judgement.status > 1:
            raise (InputError if judgement.status == 2 else EngineError).of(judgement.findings)
        findings = judgement.findings
    run = None
    if runner:
        lowering, module = lowered_for(_backend(options.device))
        with using_private_jax():
            arrays = lowering.arrays()
        run = runner.run_arrays(module, arrays)
        findings += tuple(run.diagnostics)
    compared = None
    if other is not None:
        backend = _backend(options.device)
        both = [lowered_for(backend), lowered(other, backend)]
        if any(lowering.changed for lowering, _ in both):
            both = [lowered(f, backend, True) for f in (function, other)]
        (ours, module), (theirs, other_module) = both
        require_same_paths(ours.result_paths, theirs.result_paths)
        with using_private_jax():
            a = Loaded(_name(function), module, arguments=[ours.arrays()])
            b = Loaded(_name(other), other_module, arguments=[theirs.arrays()])
        compared = replace(compare_modules(a, b, (), options, looks_inside=False), unlike=list)
        if not compared.metrics:
            raise InputError(
                "usage", "there is nothing to check", "neither function gives an array"
            )
        findings += tuple(compared.findings)
    return FunctionCheck(module.name, run, compared, findings)


def _name(function: Any) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def _backend(target: str | None) -> str | None:
    """jax's name for what a target needs code for. None for its default."""
    target = chosen_device(target)
    if target is None or target in INTERPRETED:
        return None
    # Asking the worker would keep it from making more CPU devices.
    return "cpu" if target.startswith("cpu") else Compiler(target).device.backend
