"""How often the verdict raises a false alarm, and how often it catches a planted error.

    python tests/benchmarks/verdict_rates.py alarms [--seeds 5] [--device cpu] [--dumps FILE...] [--no-audit]
    python tests/benchmarks/verdict_rates.py planted [--share 1.0]

`alarms` runs the corpus's correct programs on a device against the reference, with and without an
audit. The device `like-a-tpu` is the reference with a TPU's documented errors. A dump runs on the
args.npz beside it if --given is passed. `planted` gives the reference an error in one opcode at a time, and has it stand in for the
device. Each exits 1 if a rate is past its bound.
"""

import argparse
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatch
from math import inf
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
from corpus import PROGRAMS

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.faults import Faulty, like_a_tpu

from xlatools.diagnostics import XlatoolsError
from xlatools.engines.base import Engine
from xlatools.engines.buffers import Buffer, Compiled
from xlatools.engines.case import Case
from xlatools.engines.choose import open_engines
from xlatools.engines.reference import ReferenceEngine
from xlatools.formats.load import loads, read_file
from xlatools.harness.arguments import Given
from xlatools.harness.audit.audit import Audit
from xlatools.harness.case import make_case
from xlatools.harness.evaluations import Evaluations
from xlatools.harness.judge import Tolerance, judge
from xlatools.harness.options import RunOptions
from xlatools.harness.result import Result
from xlatools.ops.traits import Role
from xlatools.reference.perturbed import InDouble
from xlatools.values.specs import read_values

REFERENCE = ReferenceEngine()
LARGE, LONG = 10, 16
"""The times its noise by which an error is large, and the trips of a long loop."""


@dataclass
class Remembering(Engine):
    """A device that compiles each module once for all its seeds."""

    device: Engine
    compiled: dict = field(default_factory=dict)

    def describe(self):
        return self.device.describe()

    def run(self, case, timeout=None):
        if (text := str(case.module)) not in self.compiled:
            self.compiled[text] = Compiled(case.module, [self.name])
        self.compiled[text].load()
        (results,) = self.compiled[text].run([[Buffer(self.name, x) for x in case.arrays]])
        return [[x.array() for x in results]]


def correct_cases(options, platform):
    """With `--seconds`, the programs come in a random order until the time is up."""
    names, deadline = chosen(PROGRAMS, options), time.monotonic() + options.seconds
    if options.seconds < inf:
        random.Random(0).shuffle(names)
    for done, name in enumerate(names):
        if time.monotonic() > deadline:
            print(f"the time was up after {done} of {len(names)} programs")
            return
        module = loads(PROGRAMS[name].hlo(platform))
        yield name, [Case.of(module, PROGRAMS[name].arguments(s)) for s in range(options.seeds)]
    for path in options.dumps:
        try:
            specs = read_values(path.with_name("args.npz")) if options.given else []
            yield (
                str(path),
                [make_case(read_file(path), [Given(None, x) for x in specs], RunOptions())],
            )
        except XlatoolsError as error:
            print(f"does not run  {path}: {error.rule}")


def chosen(names, options):
    return [name for name in names if any(fnmatch(name, glob) for glob in options.only)]


def alarms(options):
    is_stand_in = options.device == "like-a-tpu"
    (plain,) = [Faulty(like_a_tpu, "tpu")] if is_stand_in else open_engines([options.device])
    counts, seconds = Counter(), Counter()
    about = plain.describe()  # a stand-in for a plugin has only a CPU's kernels
    for name, cases in correct_cases(
        options, "cpu" if about.kind in ("cpu", None) else about.backend
    ):
        device = plain if is_stand_in else Remembering(plain)
        for seed, case in enumerate(cases):
            start = time.process_time()
            try:
                result = Result.of(device if name in PROGRAMS else plain, case)
                other = Result.of(REFERENCE, case)
            except XlatoolsError as error:
                print(f"does not run  {name}: {error.diagnostics[0].message}")
                counts["no kernel" if error.rule == "library.unknown" else "errors"] += 1
                break
            comparisons = [verdict.comparison for verdict in judge(result, other, Tolerance())]
            counts.update(["audited"] * result.is_audited)
            found = result.audit() if options.audit else Audit(0, 0)
            seconds[name] += time.process_time() - start
            outputs = [output for comparison in comparisons for output in comparison.outputs]
            status = min(comparisons, key=lambda c: (c.ok, c.conclusive)).status
            counts.update(["runs", status, *(["audit faults"] if found.faults else [])])
            counts.update(instructions=found.instructions, checked=found.checked)
            if status in ("mismatch", "inconclusive"):
                output = next(output for output in outputs if output.status == status)
                print(f"{status:13} {name}, seed {seed}: {described(output)}", flush=True)
            for fault in found.faults[:2]:
                what = f"{fault.region[-3:]}: {described(fault.comparison)}"
                print(f"audit fault   {name}, seed {seed}: {what}", flush=True)
    print(dict(counts), "slowest:", [(k, round(v, 1)) for k, v in seconds.most_common(4)])
    return (
        counts["mismatch"]
        or counts["errors"]
        or counts["audit faults"]
        or counts["inconclusive"] > 0.02 * counts["runs"]
    )


def described(output):
    worst = [(d.got.item(), d.expected.item(), d.allowed) for d in output.worst[:1]]
    return f"{output.shape}, {output.mismatches} differ, {output.reason or worst}"


def one_element(x):
    """The element of median size among those that are not zero, doubled."""
    flat = x.reshape(-1).copy()
    order = [i for i in np.argsort(np.abs(flat)) if flat[i] and np.isfinite(flat[i])]
    flat[order[len(order) // 2 : len(order) // 2 + 1]] *= 2
    return flat.reshape(x.shape)


def on_values(change):
    return lambda op, operands, x: change(np.asarray(x).astype(np.float64))


def truncated(op, operands, x):
    if op.opcode == "convert" and (operands[0].dtype, x.dtype) == (np.float32, ml_dtypes.bfloat16):
        return (operands[0].view(np.uint32) >> 16 << 16).view(np.float32)
    return x


def in_bf16(op, operands, x):
    if op.opcode == "dot" and x.dtype == np.float32:
        return op.evaluate(*(y.astype(ml_dtypes.bfloat16) for y in operands))
    return x


ERRORS = {
    "0.1%": on_values(lambda x: x * 1.001),
    "1%": on_values(lambda x: x * 1.01),
    "5%": on_values(lambda x: x * 1.05),
    "2x": on_values(lambda x: x * 2),
    "zeroed": on_values(np.zeros_like),
    "one element": on_values(one_element),
}


def is_target(op):
    """An instruction of the program itself, and not of a combiner, that makes floats."""
    is_made = op.role is not Role.VIEW and not op.is_given and not op.steps_into_callees
    return is_made and op.shape.is_array and op.shape.dtype.is_float and not op.context.mapping


def plantings(case, sampler, share):
    """Each has an opcode, a label, and a function that gives the wrong value. Without a share, only loops get one."""
    opcodes, operands_of = set(), {}

    def see(op, operands, _):
        if is_target(op):
            opcodes.add(op.opcode)
            if op.rounds and operands:
                operands_of.setdefault((op.opcode, op.instruction.name), []).append(
                    operands[0].tobytes()
                )

    Faulty(see).run(case)
    for opcode, label in ((o, e) for o in sorted(opcodes) for e in ERRORS if share is not None):
        if sampler.random() <= share:
            yield opcode, label, ERRORS[label]
    if share is not None:
        yield "convert", "truncating convert", truncated
        yield "dot", "dot in bf16", in_bf16
    if long := [(key, runs) for key, runs in operands_of.items() if len(set(runs)) >= LONG]:
        (opcode, _), runs = random.Random(0).choice(long)
        middle = runs[len(runs) // 2]
        yield opcode, "mid-loop", lambda op, xs, x: x * 1.05 if xs[0].tobytes() == middle else x


def has_loop(name):
    return name.endswith(("_f32", "_bf16")) and " while(" in PROGRAMS[name].hlo()


def planted(options):
    caught, tried, counts, sampler = Counter(), Counter(), Counter(), random.Random(0)
    for name in chosen(
        (n for n, program in PROGRAMS.items() if program.plantable or has_loop(n)), options
    ):
        kind = name.rpartition("_")[2]
        case = Case.of(loads(PROGRAMS[name].hlo()), PROGRAMS[name].arguments(0))
        right = Result.of(REFERENCE, case)
        evaluations = Evaluations(case)
        plain, exact = evaluations.plain(), evaluations.plain(InDouble)
        for opcode, label, change in plantings(
            case, sampler, options.share if PROGRAMS[name].plantable else None
        ):
            changes = []

            def fault(op, operands, x, opcode=opcode, change=change, changes=changes):
                if op.opcode != opcode or not is_target(op):
                    return None
                wrong = np.asarray(change(op, operands, x)).astype(x.dtype)
                changes.append(not np.array_equal(wrong, x, equal_nan=x.dtype.kind == "f"))
                return wrong

            try:
                result = Result.of(Faulty(fault), case, 20)
            except XlatoolsError:
                continue  # the error keeps a loop from ending, which is caught as a hang
            if not any(changes):
                continue
            got = result.outputs[0]
            large = [i for i, x in enumerate(got) if is_large(x, plain[i], exact[i])]
            stored = Result("expected", result.outputs)
            for way, sides in (
                (("run", (result, right)), ("stored", (right, stored))) if large else ()
            ):
                outputs = judge(*sides, Tolerance())[0].comparison.outputs
                counts.update(
                    [way, f"{way}: {'mismatch' if any(x.is_wrong for x in outputs) else 'none'}"]
                )
                if passing := [i for i in large if outputs[i].passes]:
                    counts[f"{way}: an output passes"] += 1
                    counts[f"{way}: all pass"] += all(x.ok for x in outputs)
                    print(f"{way} misses  {name}: {opcode}, {label}, outputs {passing}", flush=True)
            tried[kind, label] += 1
            caught[kind, label] += bool(faults := result.audit().faults)
            if not faults and (kind == "f32" or label not in ("0.1%", "1%")):
                print(f"audit misses  {name}: {opcode}, {label}", flush=True)
    rates, labels = [], list(dict.fromkeys([*ERRORS, *(label for _, label in tried)]))
    for kind, counted in (("f32", labels), ("bf16", labels[2:])):
        print(kind, {e: f"{caught[kind, e]}/{tried[kind, e]}" for e in labels})
        rates.append(
            sum(caught[kind, e] for e in counted) / max(sum(tried[kind, e] for e in counted), 1)
        )
    print(f"caught by the audit: f32 {rates[0]:.1%}, bf16 from 5% {rates[1]:.1%}")
    print(f"of those with {LARGE} times the noise:", dict(sorted(counts.items())))
    return counts["run: all pass"] or counts["stored: all pass"] or min(rates) < 0.99


def is_large(got, plain, exact):
    """Whether the largest error is LARGE times the noise, which is the largest against f64."""
    if got.dtype.kind in "biu":
        return False
    half_step = float(ml_dtypes.finfo(got.dtype).eps) / 2
    got, plain, exact = (x.astype(np.float64) for x in (got, plain, exact))
    # `exact` is rounded to the output's type in the end, which hides that last error.
    noise = max(np.abs(plain - exact).max(), np.abs(plain).max() * half_step)
    return not np.abs(got - plain).max() <= LARGE * noise


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["alarms", "planted"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=inf, help="to start programs for")
    parser.add_argument("--share", type=float, default=1.0, help="of the planted errors, at random")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB")
    parser.add_argument(
        "--dumps", nargs="+", type=Path, default=[], help="run on generated arguments"
    )
    parser.add_argument("--given", action="store_true")
    parser.add_argument("--no-audit", dest="audit", action="store_false")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # this process only lowers; the worker has the device
    return int(bool({"alarms": alarms, "planted": planted}[options.what](options)))


if __name__ == "__main__":
    sys.exit(main())
