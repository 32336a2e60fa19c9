"""The forms that a part of a suite can take. Each has its reader and its JSON Schema side by side."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from xlatools.diagnostics import Diagnostic, InputError, did_you_mean
from xlatools.jobs.suites.document import Node
from xlatools.text import listed, shortened

Schema = dict[str, Any]

_SPECIALS = re.compile(r"([+-]?)\.(inf|nan)", re.IGNORECASE)
_STDIN = re.compile(r"(^|=)\s*-\s*(:|$)")
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"

DEFINITIONS: Schema = {}
"""The schemas of the forms that have names."""


class Form(NamedTuple):
    read: Callable[[Node], Any]
    schema: Schema

    def about(self, description: str) -> "Form":
        return Form(self.read, {"description": description, **self.schema})


def _named(name: str, read: Callable[[Node], Any], schema: Schema) -> Form:
    DEFINITIONS[name] = schema
    return Form(read, reference(name))


def reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def wrong(node: Node, wanted: str) -> InputError:
    found = {list: "a list", dict: "a mapping"}.get(type(node.value))
    found = found or (repr(shortened(str(node.value), 30)) if node.value else "nothing")
    return InputError("suite.value", f"expected {wanted}, not {found}", span=node.span)


def read_all(
    jobs: Mapping[Any, tuple[Form, Node]], faults: list[Diagnostic] | None = None
) -> dict[Any, Any]:
    """Read each node in its form. Raises the faults of all, and those found before."""
    found, faults = {}, faults or []
    for key, (form, node) in jobs.items():
        try:
            found[key] = form.read(node)
        except InputError as error:
            faults += error.diagnostics
    if faults:
        unique = dict.fromkeys(faults)  # an alias repeats the faults of its anchor
        raise InputError.of(sorted(unique, key=lambda f: f.span.start if f.span else 0))
    return found


def list_of(form: Form) -> Form:
    def read(node: Node) -> list[Any]:
        if not isinstance(node.value, list):
            raise wrong(node, "a list")
        return [*read_all({i: (form, item) for i, item in enumerate(node.value)}).values()]

    return Form(read, {"type": "array", "items": form.schema})


def read_keys(what: str, *mappings: tuple[Node, Mapping[str, Form]]) -> dict[str, Any]:
    """The values in mappings that have known keys, in which - and _ are the same."""
    jobs: dict[str, tuple[Form, Node]] = {}
    faults = []
    for node, forms in mappings:
        if not isinstance(node.value, dict):
            raise wrong(node, f"the keys of {what}")
        for written, child in node.value.items():
            key, span = written.replace("-", "_"), node.keys[written]
            if key in jobs:
                faults.append(Diagnostic("suite.key", f"{key} is given twice", "remove one", span))
            elif key in forms:
                jobs[key] = forms[key], child
            else:
                key = shortened(key)
                hint = did_you_mean(key, forms) or f"the keys are {listed(forms, 50)}"
                faults.append(Diagnostic("suite.key", f"{what} has no key {key!r}", hint, span))
    return read_all(jobs, faults)


def properties(forms: Mapping[str, Form]) -> Schema:
    """The schema of these keys. An editor offers those with _, and accepts those with - too."""
    dashed = {
        f"^{key.replace('_', '[-_]')}$": {k: x for k, x in form.schema.items() if k[0] == "$"}
        for key, form in forms.items()
        if "_" in key
    }
    described = {key: form.schema for key, form in forms.items()}
    return {"properties": described} | ({"patternProperties": dashed} if dashed else {})


def record(what: str, forms: Mapping[str, Form], least: int = 1) -> Form:
    """A mapping that has so many of these keys, and no others."""

    def read(node: Node) -> dict[str, Any]:
        if len(found := read_keys(what, (node, forms))) < least:
            raise wrong(node, (" and " if least > 1 else " or ").join(forms))
        return found

    closed = {"additionalProperties": False, "minProperties": least}
    return Form(read, {"type": "object", **properties(forms), **closed})


def _text(node: Node) -> str:
    if not isinstance(node.value, str) or not node.value.strip() or "\0" in node.value:
        raise wrong(node, "text")
    return node.value


def _word(node: Node) -> str:
    if _STDIN.search(text := _text(node)):
        raise wrong(node, "a value that needs no standard input")
    return text


def _scalar(name: str, wanted: str, convert: Callable[[str], Any], schema: Schema) -> Form:
    def read(node: Node) -> Any:
        try:
            return convert(node.value if isinstance(node.value, str) else "")
        except (KeyError, ValueError):
            raise wrong(node, wanted) from None

    return _named(name, read, schema)


def _seconds(text: str) -> float | str:
    """A number; or one with a unit, which the command reads."""
    return text if re.fullmatch(f"{_NUMBER} ?[a-z]+", text) else float(text)


def _truth(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _numeric(kind: str, pattern: str) -> Schema:
    """Some readers of YAML take 1e-3 for a string."""
    return {"type": [kind, "string"], "pattern": pattern}


def _nested(node: Node) -> str:
    """Nested lists as a command line has them."""
    if isinstance(node.value, list):
        return f"[{','.join(map(_nested, node.value))}]"
    special = _SPECIALS.fullmatch(text := _word(node))
    return "".join(special.groups()) if special else text


def _items(node: Node) -> list[str]:
    """One item or a list of them; or a mapping, for items that are NAME=VALUE."""
    if isinstance(node.value, dict):
        return [f"{name}={_word(item)}" for name, item in node.value.items()]
    return list_of(WORD).read(node) if isinstance(node.value, list) else [_word(node)]


def _joined(node: Node) -> str:
    """The value of an option such as `--slice-sizes 1,4` or `--sizes i=2,j=3`."""
    items = node.value if isinstance(node.value, list) else [node]
    is_nested = not (items and node.value) or node.depth > 1
    return _nested(node) if is_nested else ",".join(_items(node))


def _value(node: Node) -> str:
    if isinstance(node.value, dict):
        return "{shape}={value}".format(**_ARRAY.read(node))
    return _nested(node)


def _any_of(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


TEXT = _named("text", _text, {"type": ["string", "number", "boolean"], "pattern": r"\S"})
WORD = Form(_word, TEXT.schema)
FLAG = _scalar("flag", "true or false", _truth, {"type": "boolean"})
INTEGER = _scalar("integer", "an integer", int, _numeric("integer", r"^[+-]?\d+$"))
NUMBER = _scalar("number", "a number", float, _numeric("number", f"{_NUMBER}$|^inf$"))
SECONDS = _scalar("seconds", "seconds", _seconds, _numeric("number", f"{_NUMBER} ?[a-z]*$"))
_NESTED = _named(
    "nested", _nested, _any_of(TEXT.schema, {"type": "array", "items": reference("nested")})
)
_BY_NAME = {"type": "object", "additionalProperties": TEXT.schema}
ITEMS = _named("items", _items, _any_of(TEXT.schema, list_of(TEXT).schema, _BY_NAME))
JOINED = _named("joined", _joined, _any_of(_NESTED.schema, _BY_NAME | {"minProperties": 1}))
_ARRAY = record("an array", {"shape": TEXT, "value": _NESTED}, 2)
VALUE = _named("value", _value, _any_of(_NESTED.schema, _ARRAY.schema))
