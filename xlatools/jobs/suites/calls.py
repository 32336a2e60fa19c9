"""Running one case of a YAML suite: its command line, and the verdict on the command's answer."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import chdir, suppress
from copy import copy
from dataclasses import replace
from typing import Any

from xlatools.diagnostics import Diagnostic, XlatoolsError
from xlatools.engines.workers import start_early
from xlatools.harness.options import RunOptions
from xlatools.harness.wording import mismatch_lines
from xlatools.jobs.run import Run
from xlatools.jobs.suites.document import Node
from xlatools.jobs.suites.records import Answer, CallCase, CaseResult
from xlatools.runtime.devices import INTERPRETED, chosen_device, split_python, with_python
from xlatools.runtime.interpreters import find_interpreter
from xlatools.text import listed, shortened
from xlatools.values.causes import Cause
from xlatools.values.literals import literal_text
from xlatools.values.specs import read_npz_values, read_values


def run_call(case: CallCase, options: RunOptions) -> CaseResult:
    """The command runs in the suite's folder, so that every path in a case starts there."""
    device, python = split_python(chosen_device(options.device))
    if python:
        device = with_python(device or "", find_interpreter(python).path)
    shared = {"device": device, "timeout": options.timeout, "cpu_devices": options.cpu_devices}
    keys = shared | dict(case.keys) | {"xla": [*options.xla, *case.keys.get("xla", ())]}
    if keys.get("audit") and keys["device"] in INTERPRETED:
        is_allowed = not options.conclusive
        why = "an audit needs a device other than the reference"
        return CaseResult.skipped(case, why) if is_allowed else CaseResult.failed(case, why)
    start_early(device)  # a worker belongs in the user's folder
    folder = os.path.dirname(case.file)
    with chdir(folder or os.curdir):
        try:
            answer = case.command.call(_words(case, keys), case.keys.get("text"))
        except XlatoolsError as error:
            answer = Answer(error.status, error.diagnostics)
    answer = answer._replace(faults=[_placed(fault, folder) for fault in answer.faults])
    return _judged(case, answer, options.conclusive)


def _words(case: CallCase, keys: Mapping[str, Any]) -> list[str]:
    command = case.command
    words, values = [*command.path, *(["--json"] if "json" in keys else [])], keys.get("args", [])
    given = dict(keys)
    if "arg" in command.options:  # `hlo run` takes its values as options
        if not isinstance(values, str):
            given |= {"arg": [*keys.get("arg", ()), *values], "args": None}
        values = []
    elif isinstance(values, str):
        values = _members(values, command.has_names)
    for key, option in command.options.items():
        value = given.get(key)
        if option.kind is bool:
            words += [option.flag] if value else []
        elif value is not None:
            for item in value if isinstance(value, list) else [value]:
                words += [option.flag, str(item)]
    if command.subject in ("spec", "expr", "file"):
        values = [keys.get(command.subject, "-"), *values]
    return [*words, "--", *values]


def _members(archive: str, has_names: bool) -> list[str]:
    """A VALUE for each array in a file."""
    if archive.lower().endswith(".npz"):
        names = read_npz_values(archive)
        return [f"{x}={archive}:{x}" if has_names else f"{archive}:{x}" for x in names]
    specs = read_values(archive)
    return [archive] if len(specs) == 1 else [f"{x.shape} {literal_text(x.array())}" for x in specs]


def _placed(fault: Diagnostic, folder: str) -> Diagnostic:
    """The fault with its file named from the user's folder."""

    def named(file: str | None) -> str | None:
        is_text = file is None or file.startswith("<")
        return file and (file.replace("stdin", "module") if is_text else os.path.join(folder, file))

    if span := fault.span:
        span = span._replace(source=copy(span.source))
        span.source.name = named(span.source.name)
    return replace(fault, file=named(fault.file), span=span)


def _judged(case: CallCase, answer: Answer, must_conclude: bool) -> CaseResult:
    errors = [fault for fault in answer.faults if fault.is_error]
    if wanted := case.keys.get("error"):
        if any(_matches(fault, wanted) for fault in errors):
            return CaseResult.passed(case)
        what = listed(f"the {key} {value!r}" for key, value in wanted.items())
        got = "".join(f"\n{fault}" for fault in errors)
        message = f"expected an error with {what}, but {f'got:{got}' if got else 'it ran'}"
        return CaseResult.failed(case, message, errors)
    # Suites have always been free to give a seed that nothing needs.
    flags = tuple(f"--{key} " for key in case.keys if key != "seed")
    errors += (x for x in answer.faults if x.rule == "usage.unused" and x.message.startswith(flags))
    if answer.status > 1 or any(fault.rule == "usage.unused" for fault in errors):
        return CaseResult.stopped(case, XlatoolsError.of(errors))
    if part := case.keys.get("json"):
        if differences := list(_differences(part, json.loads(answer.as_json()), "")):
            return CaseResult.failed(case, "\n".join(differences))
        if answer.status and "ok" in part.keys:
            return CaseResult.passed(case)
    if answer.status and not answer.runs:
        said = "it exits 1, and json lacks `ok: false`" if part else answer.describe(None)
        return CaseResult.failed(case, "\n".join(map(str, errors)) or said, errors)
    results = [_of_run(case, run, answer, must_conclude) for run in answer.runs or [Run()]]
    return min(results, key=lambda result: ["failed", "skipped", "passed"].index(result.status))


def _matches(fault: Diagnostic, wanted: Mapping[str, str]) -> bool:
    """A rule matches itself, and so does its family: `gather` matches `gather.C21`."""
    rule = wanted.get("rule", fault.rule)
    return f"{fault.rule}.".startswith(f"{rule}.") and wanted.get("message", "") in fault.message


def _differences(wanted: Node, got: Any, path: str) -> Iterator[str]:
    """Where JSON is not as wanted. A mapping may have more keys, but a list no more items."""
    part: Any = wanted.value
    if isinstance(part, dict) and isinstance(got, dict) and part:
        for key, node in part.items():
            if key in got:
                yield from _differences(node, got[key], f"{path}.{key}")
            else:
                yield f"the JSON has no {path}.{key}; there it has {listed(got, 30)}"
    elif isinstance(part, list) and isinstance(got, list) and len(part) == len(got):
        for i, node in enumerate(part):
            yield from _differences(node, got[i], f"{path}[{i}]")
    else:
        if isinstance(part, str) and not isinstance(got, str):
            with suppress(ValueError):
                part = json.loads(part)
        if part != got or isinstance(part, bool) != isinstance(got, bool):
            text = wanted.value if isinstance(wanted.value, str) else f"{len(part)} items"
            yield f"{path} is {shortened(json.dumps(got), 60)}, not {text}"


def _of_run(case: CallCase, run: Run, answer: Answer, must_conclude: bool) -> CaseResult:
    """A case passes if one of its comparisons judged it, and none left a difference unexplained."""
    if run.has_fault:
        lines = [line for verdict in run.verdicts for line in mismatch_lines(verdict)]
        return CaseResult.failed(case, "\n".join(lines) or answer.describe(run))
    if doubts := replace(run, verdicts=(), must_conclude=False).doubts:  # the audit's
        return CaseResult.failed(case, doubts[0].message)
    if not run.verdicts and case.keys.keys().isdisjoint(["expect", "against"]):
        return CaseResult.passed(case) if run.ok else CaseResult.failed(case, run.doubts[0].message)
    run = replace(run, must_conclude=run.must_conclude or must_conclude)
    comparisons = [verdict.comparison for verdict in run.verdicts]
    outputs = [output for comparison in comparisons for output in comparison.outputs]
    is_explained = all(output.ok for output in outputs)
    excused = () if run.must_conclude else (Cause.RANDOM, Cause.STUBBED)
    if is_explained and any(
        not comparison.is_vacuous
        and all(x.conclusive or x.cause in excused for x in comparison.outputs)
        for comparison in comparisons
    ):
        return CaseResult.passed(case)
    if any(output.cause is Cause.ITSELF for output in outputs):
        why = f"it would compare {run.device} with itself"
    elif not outputs:
        why = "nothing was compared"
    else:
        doubts = [x for x in run.doubts if x.is_error] or run.doubts
        why = doubts[0].message
    may_skip = is_explained and not run.must_conclude and (not outputs or any(comparisons))
    return CaseResult.skipped(case, why) if may_skip else CaseResult.failed(case, why)
