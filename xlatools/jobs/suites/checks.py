"""Self-checking programs: their checks become outputs, which are judged outside the engine."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xlatools.builder import Builder, Scope
from xlatools.diagnostics import InputError
from xlatools.ir import Instruction, Module
from xlatools.passes.edit.inline import Origins, inlined
from xlatools.passes.rewrite import pruned
from xlatools.shapes import Shape
from xlatools.text import counted, listed
from xlatools.values.arrays import in_double, shape_of
from xlatools.values.compare import element_errors
from xlatools.values.deferred import Array, np
from xlatools.values.literals import element_texts, parse_literal

INLINED_INSTRUCTIONS = 1_000_000

_EQ = "check.eq"
"""StableHLO's older check, which gives a boolean and lets floats differ by 0.0001."""
_KINDS = ("check.expect_eq", "check.expect_close", "check.expect_almost_eq", _EQ)
_TRUTHS = {"check.expect_true": True, "check.expect_all_true": True, "check.expect_false": False}
"""IREE's checks of one operand."""
_IREE_KINDS = ("check.expect_eq", "check.expect_almost_eq", *_TRUTHS)
_DEFAULTS = {"line": "0", "tolerance": "1e-3", "min_ulp_difference": "0", "max_ulp_difference": "3"}


@dataclass(frozen=True)
class ProgramCheck:
    kind: str
    line: int
    """0 if it is not known."""
    tolerance: float
    least_ulps: int
    most_ulps: int
    rtol: float
    """What the tolerance grows by, as a share of the expected value."""
    is_iree: bool

    @staticmethod
    def of(target: str) -> ProgramCheck:
        """From a target such as `check.expect_close line=7 max_ulp_difference=5`."""
        kind, *words = target.split()
        given = _DEFAULTS | ({"tolerance": "1e-4"} if kind == _EQ else {})
        given |= dict(word.partition("=")[::2] for word in words)
        is_iree = given.get("dialect") == "iree"
        if kind not in (kinds := _IREE_KINDS if is_iree else _KINDS):
            hint = f"the checks are {listed(kinds)}"
            raise InputError("check.unknown", f"the meaning of {kind} is not known", hint)
        try:
            least, most = (int(given[f"{end}_ulp_difference"]) for end in ("min", "max"))
            atol, rtol = float(given["tolerance"]), float(given.get("rtol", 0))
            return ProgramCheck(kind, int(given["line"]), atol, least, most, rtol, is_iree)
        except ValueError:
            message = f"cannot read the bounds of {target}"
            raise InputError("check.bounds", message, "write decimal numbers") from None

    def require_shapes(self, operands: list[Shape], result: Shape) -> None:
        count, takes = (1, "one array") if self.kind in _TRUTHS else (2, "two arrays")
        if len(operands) != count or not all(x.is_array for x in operands):
            raise InputError("check.operands", f"{self.kind} takes {takes}")
        if result.arrays() and self.kind != _EQ:
            raise InputError("check.operands", f"{self.kind} gives no result")

    def failure(self, got: Array, expected: Array) -> str | None:
        """What is wrong, if anything.

        NaN matches only NaN, infinities must be identical, and complex numbers go part by part.
        """
        name = self.kind + (f" on line {self.line}" if self.line else "")
        if shape_of(got) != shape_of(expected):
            return f"{name}: got {shape_of(got)}, but expected {shape_of(expected)}"
        if self.kind in _TRUTHS:
            got, expected = got != 0, np.full(got.shape, _TRUTHS[self.kind])
        ours, theirs = got.reshape(-1), expected.reshape(-1)
        with np.errstate(all="ignore"):
            absolute, _, ulps = (error.max(axis=0) for error in element_errors(ours, theirs))
        errors, most, unit = {
            "check.expect_close": (ulps, self.most_ulps, " ULP"),
            "check.expect_almost_eq": (absolute, self.tolerance, ""),
            _EQ: (absolute, self.tolerance, ""),
        }.get(self.kind, (absolute, 0, ""))
        wrong = self._wrong_for_iree(ours, theirs, errors) if self.is_iree else ~(errors <= most)
        if count := int(np.count_nonzero(wrong)):
            worst = int(np.where(wrong, errors, -1).argmax())
            index = list(map(int, np.unravel_index(worst, got.shape)))
            a, b = (element_texts(side[worst : worst + 1])[0] for side in (ours, theirs))
            bounds = [f"{most:g}{unit}"] if most else []
            bounds += [f"{self.rtol:g} of their size"] if self.rtol else []
            beyond = f" by more than {' plus '.join(bounds)}" if bounds else ""
            return (
                f"{name}: {count:,} of {counted(got.size, 'element')} differ{beyond}\n"
                f"at {index}: got {a}, expected {b} (off by {errors[worst]:.3g}{unit})"
            )
        if unit and errors.size and errors.max() < self.least_ulps:
            return f"{name}: no element differs by {self.least_ulps} ULP, as one must"
        return None

    def _wrong_for_iree(self, got: Array, expected: Array, errors: Array) -> Array:
        """IREE's equality is of bits, so the sign of a zero counts. Its bounds are in f32."""
        dtype = shape_of(got).dtype
        wrong: Array = errors != 0
        if dtype.is_inexact and self.kind == "check.expect_eq":
            for part in (np.real, np.imag):
                a, b = part(in_double(got)), part(in_double(expected))
                wrong |= (np.signbit(a) != np.signbit(b)) & ~np.isnan(a)
        elif dtype.is_inexact:
            width = "float64" if dtype.real.bits == 64 else "float32"
            with np.errstate(all="ignore"):
                size = np.abs(in_double(expected)).astype(width)
                most = size * np.float32(self.rtol) + np.float32(self.tolerance)
                wrong &= ~(np.isfinite(errors) & (errors.astype(width) <= most))
        return wrong


@dataclass(frozen=True)
class Exposed:
    """A module whose outputs are the two sides of each check, in turn."""

    module: Module
    checks: list[ProgramCheck]
    constants: dict[str, Array]
    """The values of the parameters that were constants."""
    sites: set[str]
    """One for each check in the text that is reached, however often."""


def is_check(instruction: Instruction) -> bool:
    return instruction.opcode == "custom-call" and instruction.target.startswith("check.")


def exposed(module: Module) -> Exposed:
    """Constants become parameters, or XLA would fold the program and run nothing on the device."""
    origins: Origins = {}
    flat = _with_checks_in_line(module, origins)
    b = Builder(flat.entry_name, Scope(flat))
    names = {p.name: b.parameter(p.shape, p.name).name for p in flat.entry.parameters}
    outputs, checks, constants, sites = [], [], {}, set()
    for old in flat.entry:
        operands = [b.instructions[names[name]] for name in old.operands]
        if is_check(old):
            checks.append(check := ProgramCheck.of(old.target))
            check.require_shapes([x.shape for x in operands], old.shape)
            sites.add(old.target if check.line else origins.get(old.name, ("", old))[1].name)
            outputs += [operands[0], operands[-1]]
            names[old.name] = b.full(old.shape, 1).name
        elif old.opcode == "constant" and old.shape.is_array and not old.is_elided:
            names[old.name] = name = b.parameter(old.shape, old.name).name
            constants[name] = parse_literal(old.literal or "", old.shape)[0]
        elif old.opcode != "parameter":
            names[old.name] = b.add(replace(old, operands=tuple(x.name for x in operands))).name
    replicas = {key: value for key, value in module.attributes.items() if key == "replica_count"}
    made = pruned(replace(b.module(b.tuple(outputs), replicas), name=module.name))
    return Exposed(made, checks, constants, sites)


def _with_checks_in_line(module: Module, origins: Origins) -> Module:
    """The module with every call opened that holds a check or takes no operands."""
    checking: set[str] = set()
    sizes: dict[str, int] = {}

    def opens(x: Instruction) -> bool:
        return x.opcode == "call" and (not x.operands or x.callees[0] in checking)

    for each in module.callees_first():
        if any(map(is_check, each)) or checking.intersection(each.callees):
            checking.add(each.name)
        sizes[each.name] = len(each) + sum(sizes[x.callees[0]] for x in each if opens(x))
    if sizes[module.entry_name] > INLINED_INSTRUCTIONS:
        limit = f"the limit of {INLINED_INSTRUCTIONS:,} instructions"
        raise InputError("limit.program", f"with its calls in line, the program passes {limit}")
    flat = inlined(module, origins=origins, only=opens)
    for x in flat.entry:
        if checking.intersection(x.callees):
            message = f"a check inside {x.name} ({x.opcode}) cannot be judged"
            raise InputError("check.nested", message, "return the value, and check it outside")
    return flat
