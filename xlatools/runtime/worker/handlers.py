"""Which function answers which request."""

from collections.abc import Callable, Iterator
from functools import cache

from xlatools.runtime.protocol import messages
from xlatools.runtime.worker import backend, executable, peers


def _table() -> Iterator[tuple[type, Callable[..., object]]]:
    """Each request type with its handler. It is read lazily, so later modules load on first use."""
    yield messages.Start.handled_by(backend.start)
    yield messages.ListDevices.handled_by(backend.list_devices)
    yield messages.ListFailures.handled_by(backend.list_failures)
    yield messages.RoundTrip.handled_by(backend.round_trip)
    yield messages.Run.handled_by(executable.run)
    yield messages.TakeReports.handled_by(executable.take_reports)
    yield messages.Join.handled_by(peers.join)
    yield messages.Leave.handled_by(peers.leave)
    yield messages.Agree.handled_by(peers.agree)

    from xlatools.runtime.worker import conversion

    yield messages.ToStableHlo.handled_by(conversion.to_stablehlo)
    yield messages.CanRead.handled_by(conversion.can_read)
    yield messages.ToProto.handled_by(conversion.to_proto)
    yield messages.FromProto.handled_by(conversion.from_proto)
    yield messages.FromStableHlo.handled_by(conversion.from_stablehlo)

    from xlatools.runtime.worker import mosaic_reading

    yield messages.ReadKernel.handled_by(mosaic_reading.read_kernel)
    yield messages.StripKernel.handled_by(mosaic_reading.strip_kernel)

    from xlatools.runtime.worker import store

    yield messages.Release.handled_by(store.release)
    yield messages.Load.handled_by(store.load)
    yield messages.Put.handled_by(store.put)
    yield messages.Copy.handled_by(store.copy)
    yield messages.Fetch.handled_by(store.fetch)
    yield messages.RunLoaded.handled_by(store.run)

    from xlatools.runtime.worker import timing

    yield messages.LoadTimed.handled_by(timing.load)
    yield messages.Time.handled_by(timing.time)
    yield messages.Profile.handled_by(timing.profile)
    yield messages.CompiledText.handled_by(timing.compiled_text)
    yield messages.FetchOutputs.handled_by(timing.outputs)
    yield messages.PeakBytes.handled_by(timing.peak_bytes)
    yield messages.DescribeSoftware.handled_by(timing.software)

    from xlatools.runtime.worker import absent, compiling

    yield messages.Build.handled_by(compiling.build)
    yield messages.ChooseLayouts.handled_by(compiling.choose_layouts)
    yield messages.ListAbsent.handled_by(absent.list_absent)


@cache
def handler_of(request: type) -> Callable[..., object]:
    return next(handler for kind, handler in _table() if kind is request)
