"""From what the user gave to a case that engines can run, and from a case to files."""

import os
from collections.abc import Sequence
from dataclasses import replace

from xlatools.diagnostics import InputError, Note
from xlatools.engines.case import Case, Kernels, by_device, stacked
from xlatools.engines.choose import jax_notes, open_engines
from xlatools.files import require_new, write_file
from xlatools.formats.load import Loaded, for_device
from xlatools.harness.arguments import Given, bind
from xlatools.harness.options import RunOptions
from xlatools.harness.prepare import prepare, with_loan
from xlatools.ir import Module
from xlatools.ir.module import print_module
from xlatools.ops.distributed.sharding import gspmd_tiling
from xlatools.ops.distributed.spread import require_simulable, spread_of
from xlatools.passes.library.table import with_kernels_expanded
from xlatools.runtime.devices import INTERPRETED, chosen_device
from xlatools.text import listed
from xlatools.values.deferred import Array
from xlatools.values.npy import write_arrays
from xlatools.values.specs import ValueSpec, raw_notes
from xlatools.verify.invariants import invariant_notes


def make_case(
    loaded: Loaded | Module, given: Sequence[Given], options: RunOptions, *, runnable: bool = True
) -> Case:
    """The module, prepared as the options say, with an argument for every parameter.

    A snapshot runs on its recorded arguments, and keeps its result unless some are replaced.
    Without `runnable` the case is for another program: it has one set of arguments, and its
    module changes only if stubs or filled constants are asked for.
    """
    if isinstance(loaded, Module):
        loaded = Loaded(loaded.name, loaded)
    loaded = for_device(
        loaded,
        lambda: open_engines([options.device], placement=options.placement)[0].describe().backend,
    )
    module, notes = loaded.valid_module(), list[Note]()
    warnings = invariant_notes(module) if module.span else []  # what is built needs no check
    recorded = None if given else loaded.result
    given = _with_recorded(loaded, given)
    stubbed = set[int]()
    if runnable or options.stubs or options.fill_elided:
        module, notes, stubbed = prepare(module, options)
    spread = spread_of(module)
    if runnable and not options.cluster:
        require_simulable(spread.devices)
    copies = spread.copies if runnable else 1
    expanded = with_kernels_expanded(module) if module.has_kernels else module
    arguments, kernels = bind(expanded, given, options.seed, copies, options.inputs), None
    if module.has_kernels and runnable:  # every tool sees inside them, unless a TPU is to run them
        kernels = Kernels(module, module if _has_tpu(options) else expanded)
        module = kernels.made
    if arguments.generated:
        text = f"generated {listed(arguments.generated)} from seed {options.seed}"
        if options.inputs != "random":
            text += f" with --inputs {options.inputs}"
        notes.append(Note("generated", text))
    elif options.inputs != "random":
        notes.append(Note("no-effect", "--inputs has no effect, as no argument is generated"))
    notes += raw_notes(x.value for x in given) + jax_notes(options.device, options.against)
    case = Case(module, arguments.each, recorded, (*loaded.notes, *warnings, *notes))
    case = replace(case, recorder=loaded.recorder, stubbed=stubbed, kernels=kernels)
    sides = (options.device, options.against) if options.against else ()
    needs_reference = options.audit or any(chosen_device(x) in INTERPRETED for x in sides)
    return with_loan(case, options) if runnable and needs_reference else case


def _has_tpu(options: RunOptions) -> bool:
    devices = [options.device, *filter(None, [options.against])]
    return any(x.platform == "tpu" for x in open_engines(devices, placement=options.placement))


def _with_recorded(loaded: Loaded, given: Sequence[Given]) -> Sequence[Given]:
    """The given values, after a snapshot's recorded ones if they replace only some of those."""
    if not loaded.arguments or any(g.name is None or g.overridable for g in given):
        return given
    arrays = _recorded_arguments(loaded.valid_module(), loaded.arguments)
    return [*(Given(None, ValueSpec("a recorded argument", x), True) for x in arrays), *given]


def _recorded_arguments(module: Module, each: Sequence[Sequence[Array]]) -> Sequence[Array]:
    """What several devices were given: stacked, or joined into the arrays that they are shards of."""
    if len(each) == 1:
        return each[0]
    spread = spread_of(module)
    try:
        if len(each) != spread.devices:
            raise ValueError(f"the module has {spread.grid}")
        if spread.is_global:
            starts = range(0, len(each), spread.partitions)
            each = [_joined(module, each[i : i + spread.partitions]) for i in starts]
        return by_device(each)
    except (ValueError, IndexError) as error:
        message = f"cannot use the arguments that were recorded for {len(each)} devices: {error}"
        raise InputError("snapshot.devices", message, "give others with --args") from None


def _joined(module: Module, partitions: Sequence[Sequence[Array]]) -> list[Array]:
    wholes = []
    for parameter, *shards in zip(module.entry.parameters, *partitions, strict=True):
        dims = parameter.shape.dims
        text = "{replicated}" if shards[0].shape == dims else parameter.attributes.get("sharding")
        tiling = gspmd_tiling(text or "", len(dims), len(shards))
        wholes.append(tiling.whole([shards[i] for i in tiling.copies[0]], dims))
    return wholes


def arguments_path(path: str) -> str:
    """Where the arguments of the module at `path` go: `small.npz` for `small.hlo`."""
    return os.path.splitext(path)[0] + ".npz"


def write_case(case: Case, path: str, arguments: str | None = None) -> None:
    """Write the module and any arguments. Without `arguments`, the file for those must be new."""
    if case.arrays:
        if arguments is None:
            require_new(arguments := arguments_path(path), "move it away")
        write_arrays(arguments, stacked(case.arguments))
    write_file(path, print_module(case.module, short=True))


def require_editable(options: RunOptions) -> None:
    if options.as_is:
        message = "--as-is runs only the very module that was compiled, and this has to change it"
        raise InputError("usage", message, "leave --as-is out")


def editable_case(loaded: Loaded, given: Sequence[Given], options: RunOptions) -> Case:
    """The case that `hlo run` would make, if parts of it can be run by themselves."""
    require_editable(options)
    return with_loan(make_case(loaded, given, options), options)
