"""The suite format: from a YAML tree to cases, with every fault in the file at once.

A case is a call of a command, and its keys are that command's options. The caller lists the
commands, so a new option needs no change here. The JSON Schema is made from these forms too.
"""

from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from xlatools.diagnostics import Diagnostic, InputError, XlatoolsError, did_you_mean
from xlatools.harness.options import RunOptions
from xlatools.jobs.suites import forms
from xlatools.jobs.suites.document import Node
from xlatools.jobs.suites.forms import (
    TEXT,
    VALUE,
    Form,
    list_of,
    read_keys,
    record,
    wrong,
)
from xlatools.jobs.suites.records import CallCase, Command, Option
from xlatools.runtime.devices import INTERPRETED, split_python
from xlatools.runtime.protocol.messages import DeviceName
from xlatools.text import listed, shortened

VERSION = 1

CHECKS = ("expect", "against", "json", "audit", "finite", "find_nan", "conclusive")
"""The keys that check a result, and so cannot go with `error`."""
OUTCOMES = (*CHECKS, "check", "error")
_SETTINGS = {field.name for field in fields(RunOptions)}
_NO = ("", "0", "false", "n", "no", "none", "null", "off", "~")
"""How YAML and people say that a case is not to be skipped."""


def is_suite(root: Node | None) -> bool:
    """True if a document is meant as a suite, right or wrong."""
    keys = root.keys if root else {}
    return "version" in keys or "cases" in keys


def read_cases(root: Node | None, file: str, commands: Sequence[Command]) -> list[CallCase]:
    if root is None or not isinstance(root.value, dict) or "version" not in root.value:
        hint = f"start it with `version: {VERSION}`, then list the cases under `cases:`"
        span = root.span if root else None
        raise InputError("suite.version", "the suite has no version", hint, span, file)
    if (version := root.value["version"]).value != str(VERSION):
        message = f"this xlatools reads suites of version {VERSION} only"
        raise InputError("suite.version", message, "upgrade it, or fix the number", version.span)
    case = Form(partial(_case, file, commands, set()), {})
    cases: list[CallCase] = suite_form(case).read(root).get("cases", [])
    if not cases:
        raise InputError(
            "suite.empty", "the suite has no cases", "list them under `cases:`", None, file
        )
    return cases


def suite_form(case: Form) -> Form:
    keys = {
        "version": Form(TEXT.read, {"enum": [VERSION, str(VERSION)]}).about(
            "The format's version."
        ),
        "define": Form(id, {}).about("Anything, as a place for anchors. YAML tags are refused."),
        "cases": Form(list_of(case).read, list_of(case).schema | {"minItems": 1}),
    }
    return record("a suite", keys)


# The keys of a case


def _error(node: Node) -> dict[str, str]:
    return _FAULT.read(node) if isinstance(node.value, dict) else {"rule": TEXT.read(node)}


def _json(node: Node) -> Node:
    if not (node.value and isinstance(node.value, dict)):
        raise wrong(node, "some keys of the command's JSON")
    return node


def _expect(node: Node) -> list[str]:
    if "outputs" not in node.keys:
        return [VALUE.read(node)]
    outputs: list[str] = _OUTPUTS.read(node)["outputs"]
    if not outputs:
        raise wrong(node, "at least one output")
    return outputs


def _args(command: Command, node: Node) -> list[str] | str:
    if isinstance(node.value, list):
        return [*list_of(VALUE).read(node)]
    if isinstance(node.value, dict):
        if not command.has_names:
            message = "only the arguments of a module or of eval have names"
            raise InputError("suite.case", message, "give args as a list", node.span)
        named = forms.read_all({name: (VALUE, item) for name, item in node.value.items()})
        return [f"{name}={value}" for name, value in named.items()]
    if not node.value.lower().endswith((".npz", ".json")):
        raise wrong(node, "a list of values, a mapping of them or a .npz file")
    return str(forms.WORD.read(node))


def _spec(node: Node) -> str:
    if not isinstance(node.value, str):
        raise wrong(node, "a spec in quotes, such as 'ab,bc->ac'")
    return node.value


def _setting(option: Option, form: Form, node: Node) -> Any:
    """An option's value, refused here if every run would refuse it."""
    value = form.read(node)
    try:
        if option.name in _SETTINGS and isinstance(value, int | float):
            RunOptions(**{option.name: value}).validate()  # type: ignore[arg-type]
        if option.metavar == "DEVICE" and value not in INTERPRETED:
            DeviceName.parse(split_python(value)[0])
    except XlatoolsError as error:
        fault = error.diagnostics[0]
        message = fault.message.removeprefix("--")
        raise InputError("suite.value", message, fault.hint, node.span) from None
    return value


_FAULT = record(
    "an error",
    {
        "rule": TEXT.about("A rule such as gather.C21, or a family such as gather."),
        "message": TEXT.about("A part of the error's message."),
    },
)
_OUTPUTS = record(
    "expect", {"outputs": Form(list_of(VALUE).read, list_of(VALUE).schema | {"minItems": 1})}
)
_EXPECT = Form(_expect, {"anyOf": [VALUE.schema, _OUTPUTS.schema]}).about(
    "The result: a VALUE, a .npz file, or {outputs: [VALUE, ...]}. NaN and infinity may be expected."
)
CASE_KEYS = {
    "name": TEXT.about("Unique in the suite. Default: line N."),
    "skip": TEXT.about("Why the case is not run. With no, false or off, it is run."),
    "error": Form(_error, {"anyOf": [TEXT.schema, _FAULT.schema]}).about(
        "The command must refuse it with this rule, such as gather.C21, or this family of rules."
    ),
    "json": Form(_json, {"type": "object", "minProperties": 1}).about(
        "Some keys that the command's --json must give. `ok: false` expects exit status 1."
    ),
}
_SUBJECTS = {
    "spec": Form(_spec, {"type": "string"}).about("Such as 'ab,bc->ac'."),
    "expr": TEXT.about("An expression in NumPy's notation."),
    "file": forms.WORD.about("A module in any supported format, or a dump folder."),
    "text": TEXT.about("The module itself, in place of a file."),
    "operation": TEXT.about("Which of the group's commands."),
}
_BY_TYPE = {bool: forms.FLAG, int: forms.INTEGER, float: forms.NUMBER, list: forms.ITEMS}


def option_keys(command: Command) -> dict[str, Form]:
    """The keys that may stand in the case or in its command's mapping."""
    found = {}
    for key, option in command.options.items():
        by_metavar = {"SECONDS": forms.SECONDS, "DEVICE": TEXT}.get(option.metavar)
        form = by_metavar or _BY_TYPE.get(option.kind, forms.JOINED)
        about = f"{option.flag} {option.metavar}".rstrip() + f": {option.help}"
        found[key] = Form(partial(_setting, option, form), form.schema).about(about)
    if command.values:
        kinds = [list_of(VALUE).schema, {"type": "string", "pattern": r"\.(npz|json)$"}]
        kinds += [{"type": "object", "additionalProperties": VALUE.schema}] * command.has_names
        about = f"A list of {command.values}, or a .npz file."
        about += " A mapping gives them by name." if command.has_names else ""
        found["args"] = Form(partial(_args, command), {"anyOf": kinds}).about(about)
    return found | ({"expect": _EXPECT} if "expect" in found else {})


def subject_keys(command: Command) -> dict[str, Form]:
    """The keys that say what the command works on. Its mapping has exactly one, if there are any."""
    keys = ("file", "text") if command.subject == "file" else (command.subject,)
    return {key: _SUBJECTS[key] for key in keys if key in _SUBJECTS}


# Reading a case


def _command(kind: str, node: Node, commands: Sequence[Command]) -> Command:
    group = {x.path[-1]: x for x in commands if x.kind == kind}
    if (first := next(iter(group.values()))).subject != "operation":
        return first
    named = node.value.get("operation") if isinstance(node.value, dict) else node
    if named is None:
        raise InputError("suite.key", f"a {kind} case needs an operation", span=node.span)
    if (name := shortened(TEXT.read(named))) not in group:
        hint = did_you_mean(name, group) or f"the operations are {listed(group)}"
        raise InputError("suite.value", f"there is no {kind} operation {name!r}", hint, named.span)
    return group[name]


def _call(command: Command, node: Node) -> Node:
    """The command's mapping. For short, it may be only the value of its subject."""
    if isinstance(node.value, dict):
        return node
    key = "text" if command.subject == "file" and "\n" in node.value else command.subject
    return Node({key: node}, node.span, {key: node.span})


def _case(file: str, commands: Sequence[Command], names: set[str], node: Node) -> CallCase:
    if not isinstance(node.value, dict):
        raise wrong(node, "the keys of a case")
    span, kinds = node.keys.get("name", node.span), dict.fromkeys(x.kind for x in commands)
    given = [key for key in node.value if key.replace("-", "_") in kinds]
    if len(given) != 1:
        known = [*kinds, *CASE_KEYS, *(key for x in commands for key in option_keys(x))]
        read_keys("a case", (node, dict.fromkeys(known, Form(id, {}))))
        message = f"the case has {listed(given) or 'nothing to run'}"
        raise InputError("suite.case", message, f"give it one of {', '.join(kinds)}", span)
    rest = dict(node.value)
    command = _command(given[0].replace("-", "_"), call := rest.pop(given[0]), commands)
    options, subjects = option_keys(command), subject_keys(command)
    keys = read_keys(
        f"a case of `{' '.join(command.path)}`",
        (Node(rest, node.span, node.keys), CASE_KEYS | options),
        (_call(command, call), subjects | options),
    )
    line = span.position.line
    name = keys.get("name", f"line {line}")
    outcomes = [key for key in OUTCOMES if keys.get(key)]
    faults = []
    if subjects and len(subjects.keys() & keys.keys()) != 1:
        faults.append((f"{command.kind} needs one {' or '.join(subjects)}", "give exactly one"))
    if "error" in outcomes and outcomes[0] in CHECKS:
        faults.append((f"the case has {listed(outcomes)}", "remove one"))
    if not outcomes and not command.is_check:
        usable = [key for key in OUTCOMES if key in options | CASE_KEYS]
        faults.append(("the case has nothing to check", f"give it one of {', '.join(usable)}"))
    if "name" in keys and name in names:
        faults.append((f"two cases are called {shortened(name)!r}", "rename one"))
    names.add(name)
    if faults:
        raise InputError.of(Diagnostic("suite.case", *fault, span) for fault in faults)
    skip = keys["skip"] if keys.get("skip", "").lower() not in _NO else None
    return CallCase(name=name, file=file, line=line, skip=skip, command=command, keys=keys)
