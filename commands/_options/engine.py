"""Where a module runs and what it is compared with; and from groups of options to a runner."""

from typing import TYPE_CHECKING, Annotated, Any

from . import Settings, flag, option, option_group, output_option

if TYPE_CHECKING:
    from xlatools.harness.options import RunOptions
    from xlatools.jobs.run import Runner

Seed = Annotated[int, option("--seed", "N", "Seed for generated values.")]
Timeout = Annotated[
    float | None,
    option("--timeout", "SECONDS", "Limit on opening a device, and on each compile and run."),
]
Conclusive = Annotated[bool, flag("--conclusive", "Fail unless every output could be judged.")]
Audit = Annotated[
    bool, flag("--audit", "Judge the module piece by piece, from the device's values.")
]
Expect = Annotated[
    list[str] | None,
    option(
        "--expect", "VALUE", "Compare with this value, one for each output, or with a .npz file."
    ),
]
CpuDevices = Annotated[
    int | None, option("--cpu-devices", "N", "Make N virtual CPU devices in each process.")
]


@option_group
class Running(Settings):
    """Where things run."""

    heading = "Device options"

    device: Annotated[
        str | None,
        option(
            "--device",
            "DEVICE",
            "cpu, cpu:1, gpu, tpu, a plugin's name or reference; cpu@PYTHON uses that "
            "environment's jax. Default: $XLATOOLS_DEVICE, or jax's.",
        ),
    ] = None
    timeout: Timeout = None
    xla: Annotated[
        list[str] | None,
        option("--xla", "NAME=VALUE", "A compile option for --device. Repeatable."),
    ] = None
    cpu_devices: CpuDevices = None


@option_group
class Engine(Running):
    """Where things run, and the seed, which a suite's cases give for themselves."""

    heading = "Input options"

    seed: Seed = 0


@option_group
class Comparing(Engine):
    """An engine, a second one to compare with, and how closely the two must agree."""

    heading = "Comparison options"

    against: Annotated[
        str | None,
        option(
            "--against",
            "DEVICE",
            "Run there too, and compare: reference is xlatools' own interpreter, and f64 the same "
            "in double precision.",
        ),
    ] = None
    atol: Annotated[float | None, option("--atol", "X", "Absolute tolerance.")] = None
    rtol: Annotated[float | None, option("--rtol", "X", "Relative tolerance.")] = None


@option_group
class Debugging(Comparing):
    """The options for following a fault, which always takes a second engine."""

    against: Annotated[
        str,
        option("--against", "DEVICE", "The one that is taken to be right."),
    ] = "reference"
    expect: Expect = None
    audit: Audit = False


@option_group
class Compute(Comparing):
    """The engines, and what becomes of the result."""

    heading = "Result options"

    conclusive: Conclusive = False
    expect: Expect = None
    output: Annotated[
        str | None,
        output_option(
            "--output", "FILE", "Save the outputs as .npz, .npy, .json or .csv.", short="-o"
        ),
    ] = None
    emit: Annotated[
        str | None, option("--emit", "hlo|stablehlo", "Print or save the module, and stop.")
    ] = None


def options_of(*groups: Settings, start: bool = False, **more: Any) -> "RunOptions":
    """The groups' options, and `more` fields. With `start`, XLA loads while the command goes on."""
    fields = {name: value for group in groups for name, value in group.settings().items()} | more
    if start and not fields.get("emit"):
        from xlatools.engines.workers import start_early

        start_early(fields.get("device"), fields.get("against"), fields.get("cluster"))
    from xlatools.formats.stubs import StubOptions
    from xlatools.harness.options import RunOptions

    return RunOptions(**{**fields, "stubs": StubOptions.parse(fields.get("stubs", ()))})


def runner_of(*groups: Settings, **more: Any) -> "Runner":
    """Call this first: it starts the worker."""
    options = options_of(*groups, start=True, **more)
    from xlatools.jobs.run import Runner

    return Runner(options)
