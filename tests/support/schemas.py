"""Checks a command's --json against its published schema. Here an undeclared key fails too."""

import json
from functools import cache
from importlib.resources import files
from textwrap import shorten

from xlatools.commands._cli import registry

SCHEMAS = files("xlatools") / "schemas"


def _closed(schema):
    is_record = schema.get("type") == "object" and "properties" in schema
    return {**schema, "additionalProperties": False} if is_record else schema


@cache
def _validator(name):
    from jsonschema import Draft202012Validator  # `make accelerator` uses `support` without it

    text = (SCHEMAS / f"{name}.json").read_text()
    return Draft202012Validator(json.loads(text, object_hook=_closed))


def _thinned(value):
    """Every record, but only the ends of other lists, since an array can have millions of numbers."""
    if isinstance(value, dict):
        return {key: _thinned(x) for key, x in value.items()}
    if not isinstance(value, list):
        return value
    is_whole = len(value) < 3 or isinstance(value[0], dict)
    return [_thinned(x) for x in (value if is_whole else (value[0], value[-1]))]


def _faults(errors):
    for error in errors:
        if error.context:
            yield from _faults(error.context)
        else:
            yield f"{error.json_path}: {shorten(error.message, 200)}"


def check_output(words, out):
    """Does nothing without --json, or if the command printed nothing, as when it is killed."""
    words = [str(word) for word in words]
    if not out or "--json" not in (words[: words.index("--")] if "--" in words else words):
        return
    path, _ = registry.resolve(words)
    name = "help" if registry.children(path) else "-".join(path)
    faults = list(_faults(_validator(name).iter_errors(_thinned(json.loads(out)))))
    if faults:
        advice = "if the output is right, say so in tools/schemas/ and run `make generated`"
        raise AssertionError("\n".join([f"the output breaks {name}.json; {advice}", *faults[:10]]))
