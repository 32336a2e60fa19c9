"""Reading the JSON that `--save` or `--json` wrote, as far as comparing needs it."""

import json
from itertools import accumulate, pairwise
from typing import Any

from xlatools.diagnostics import InputError, Source, Span
from xlatools.files import PathLike, display_name, read_text
from xlatools.jobs.bench.estimates import Samples
from xlatools.jobs.bench.record import FORMAT, VERSION, Benchmark, TimingResult

_HINT = "make one with `xlatools bench ... --save FILE.json`"


def read_benchmark(path: PathLike) -> Benchmark:
    name = display_name(path)
    document = _document(read_text(path), name)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError("bench.format", f"{name} is not a saved benchmark", _HINT, file=name)
    try:
        if (version := _field(document, "version", int)) != VERSION:
            message = (
                f"{name} has version {version} of the format, and this xlatools reads {VERSION}"
            )
            raise InputError("bench.version", message, "upgrade xlatools", file=name)
        entries = _field(document, "results", list)
        shared = _field(document, "environment", dict)
        results = [_result(entry, shared) for entry in entries]
        if len({result.name for result in results}) < len(results):
            raise ValueError("two results have the same name")
        return Benchmark(results, shared)
    except ValueError as error:
        raise InputError("bench.format", f"{name} is damaged: {error}", _HINT, file=name) from None


def _document(text: str, name: str) -> object:
    try:
        return json.loads(text, parse_constant=str)
    except json.JSONDecodeError as error:
        span = Span(Source(name, text), error.pos, error.pos + 1)
        raise InputError("bench.format", f"this is not JSON: {error.msg}", _HINT, span) from None
    except (RecursionError, ValueError):
        return None


def _field(entry: object, key: str, kind: type) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get(key), kind):
        raise ValueError(f'"{key}" is missing, or has the wrong type')
    return entry[key]


def _result(entry: Any, shared: dict[str, Any]) -> TimingResult:
    name = _field(entry, "name", str)
    samples, counts = _field(entry, "samples_s", list), _field(entry, "runs_per_launch", list)
    if not samples or not all(type(x) in (int, float) and 1e-15 < x < 1e15 for x in samples):
        raise ValueError(f'"samples_s" of {name} must hold seconds above 0')
    if not all(type(count) is int and count > 0 for count in counts) or sum(counts) != len(samples):
        raise ValueError(f'"runs_per_launch" of {name} must add up to its {len(samples)} samples')
    contention = entry.get("contention")
    if contention is not None and not (type(contention) in (int, float) and 1 <= contention < 1e15):
        raise ValueError(f'"contention" of {name} must be 1 or more')
    lost = ["what its portable form lacks"] * _field(entry, "portable", bool)
    lost = _field(entry, "lost", list) if "lost" in entry else lost
    launches = [samples[start:end] for start, end in pairwise(accumulate(counts, initial=0))]
    return TimingResult(
        name,
        _field(entry, "description", str),
        Samples(launches),
        xla=[str(option) for option in _field(entry, "xla", list)],
        contention=contention,
        lost=[str(phrase) for phrase in lost],
        environment=shared | (_field(entry, "environment", dict) if "environment" in entry else {}),
    )
