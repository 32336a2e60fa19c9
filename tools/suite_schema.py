"""Makes the JSON Schema of suites from the forms by which they are read."""

from collections.abc import Mapping, Sequence

from xlatools.jobs.suites.forms import DEFINITIONS, Form, Schema, properties, reference
from xlatools.jobs.suites.records import Command
from xlatools.jobs.suites.schema import (
    CASE_KEYS,
    CHECKS,
    OUTCOMES,
    option_keys,
    subject_keys,
    suite_form,
)


def suite_schema(commands: Sequence[Command]) -> Schema:
    """Keys that are given twice and values that only a command can judge are beyond it."""
    kinds: dict[str, Schema] = {}
    rules, definitions = [], {}
    for command in commands:
        name, operation = "-".join(command.path), command.path[-1]
        options = option_keys(command)
        inner = {key: options.pop(key) for key in ["module"] if key in options}  # a kind's name
        definitions[name] = properties(options)
        for kind in dict.fromkeys([command.kind, command.kind.replace("_", "-")]):
            condition: Schema = {"required": [kind]}
            about = kinds.setdefault(kind, {"description": command.about})
            if command.subject == "operation":
                about.setdefault("enum", []).append(operation)
                condition["properties"] = {kind: _short_or_long({"const": operation})}
            rules.append({"if": condition, "then": _call_schema(command, kind, name, inner)})
    for about in kinds.values():
        about |= _short_or_long({"enum": about.pop("enum")}) if "enum" in about else {}
    case = {
        "type": "object",
        "properties": properties(CASE_KEYS)["properties"] | kinds,
        "oneOf": [{"required": [kind]} for kind in kinds],
        "allOf": rules,
        "unevaluatedProperties": False,
    }
    for name, keys in (("checks", CHECKS), ("outcomes", OUTCOMES)):
        spelled = dict.fromkeys(x for key in keys for x in (key, key.replace("_", "-")))
        given = ({"required": [x], "properties": {x: {"not": {"const": False}}}} for x in spelled)
        definitions[name] = {"type": "object", "anyOf": list(given)}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A suite of xlatools test",
        **suite_form(Form(id, reference("case"))).schema,
        "required": ["version", "cases"],
        "$defs": {"case": case, **definitions, **DEFINITIONS},
    }


def _short_or_long(operation: Schema) -> Schema:
    long = {"type": "object", "required": ["operation"], "properties": {"operation": operation}}
    return {"anyOf": [operation, long]}


def _call_schema(command: Command, kind: str, name: str, inner: Mapping[str, Form]) -> Schema:
    def has(keys: str) -> Schema:
        # Under `not`, a key does not count as known, so a command that lacks it still refuses it.
        return {
            "not": {"not": {"anyOf": [reference(keys), {"properties": {kind: reference(keys)}}]}}
        }

    subjects = subject_keys(command)
    long = reference(name) | properties({**subjects, **inner}) | {"unevaluatedProperties": False}
    long |= {"oneOf": [{"required": [key]} for key in subjects]} if subjects else {}
    short = (subjects | option_keys(command))[command.subject].schema
    return {
        **reference(name),
        "properties": {kind: {"if": {"type": "object"}, "then": long, "else": short}},
        "dependentSchemas": {"error": {"not": has("checks")}},
        **({} if command.is_check else has("outcomes")),
    }
