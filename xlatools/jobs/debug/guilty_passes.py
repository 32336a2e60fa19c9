"""Finding the compiler passes to blame for a failure, the partitioner among them.

A pass is guilty if the module is right without it, twice. The partitioner cannot be disabled, so it is
blamed if the compile fails in it, or if the module that it makes is wrong on the reference. If the
reference cannot tell, it is blamed only where the case is right unpartitioned and no other pass cures it.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from xlatools.diagnostics import XlatoolsError
from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.engines.compiled import run_partitioned
from xlatools.formats.load import loads
from xlatools.formats.partitioner_dumps import PARTITIONER
from xlatools.formats.pass_dumps import changing_passes, dump_options
from xlatools.harness.result import Result
from xlatools.harness.trial import Outcome
from xlatools.ir import Instruction
from xlatools.jobs.debug.oracle import Oracle
from xlatools.ops.distributed.sharding import gspmd_tiling, leaf_shardings
from xlatools.ops.distributed.spread import spread_of, with_counts
from xlatools.passes.edit.fewer_devices import unpartitioned
from xlatools.passes.lower.signature import plain_arguments, trimmed_outputs
from xlatools.runtime.scratch import Scratch
from xlatools.values.shards import Tiling

DISABLE = "xla_disable_hlo_passes"


def disabling(engine: Engine, name: str) -> dict[str, object]:
    """The option that disables a pass beside those that the user disabled."""
    already = (engine.describe().options or {}).get(DISABLE)
    if not already and (
        inherited := re.search(rf"--{DISABLE}=(\S+)", os.environ.get("XLA_FLAGS", ""))
    ):
        already = inherited[1]
    return {DISABLE: f"{already},{name}" if already else name}


def flags_line(options: Mapping[str, object]) -> str:
    """`XLA_FLAGS=...` with the environment's flags and then the options, which override them."""
    texts = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in options.items()}
    flags = [os.environ.get("XLA_FLAGS", ""), *(f"--{key}={text}" for key, text in texts.items())]
    return "XLA_FLAGS=" + shlex.quote(" ".join(flags).strip())


def passes_at_work(oracle: Oracle, case: Case) -> list[str]:
    """The passes that changed the module, or never returned. Disabling another changes nothing."""
    with Scratch() as scratch:
        dumping = oracle.device.with_options(dump_options(scratch.folder, ".+"))
        oracle.attempt(case, compared=False, device=dumping)
        return changing_passes(scratch.folder)


def curing_passes(
    oracle: Oracle, case: Case, names: Iterable[str], advance: Callable[[str], None]
) -> list[str]:
    """Each must pass twice, because a fault that reads stray memory can pass by chance."""
    found = []
    for name in names:
        advance(f"without {name}")
        engine = oracle.device.with_options(disabling(oracle.device, name))
        if all(
            oracle.attempt(case, compared=oracle.can_compare, device=engine).is_fine
            for _ in range(2)
        ):
            found.append(name)
    return found


def needs_partitions(oracle: Oracle, case: Case) -> bool | None:
    """True if a failing case is right on one partition. None if that cannot be told."""
    if (module := unpartitioned(case.module)) is None:
        return None
    alone = oracle.attempt(replace(case, module=module), compared=oracle.can_compare)
    return None if alone.kind in ("invalid", "inconclusive") else alone.is_fine


def partitioning_text(only_when_partitioned: bool) -> str:
    if only_when_partitioned:
        return "only wrong when partitioned: without its shardings, on one device, it is right"
    return "it fails without its shardings too, on one device"


def is_partitioner_wrong(oracle: Oracle, case: Case, failure: Outcome) -> bool | None:
    """True if the failure is there when the partitioner ends. None if that cannot be told."""
    if not spread_of(case.module).is_global:
        return False
    if PARTITIONER in (failure.message or ""):
        return True
    before, after = oracle.dumped(case)
    if before is None:
        return None
    if failure.kind != "mismatch":
        return after is None
    if after is None:
        return None
    spread = spread_of(case.module)

    def tilings(x: Instruction) -> list[Tiling]:
        pairs = zip(leaf_shardings(x), x.shape.leaves(), strict=True)
        return [
            gspmd_tiling(text or "{replicated}", y.rank, spread.partitions) for text, y in pairs
        ]

    try:
        outputs = run_partitioned(
            with_counts(loads(after, "<partitioned>"), *spread.grid),
            [tiling for p in before.entry.parameters for tiling in tilings(p)],
            tilings(before.entry.root),
            [shape.dims for shape in before.signature.result.arrays()],
            [plain_arguments(case.module, arrays) for arrays in case.arguments],
            oracle.timeout and oracle.timeout * spread.partitions,
        )
        outputs = [trimmed_outputs(case.module, arrays) for arrays in outputs]
        return not oracle.judged(Result(PARTITIONER, outputs, case)).is_fine
    except (XlatoolsError, ValueError):
        return None
