"""Makes the JSON Schema of each command's output from the records in schemas/*.yaml.

A record is a mapping, with a line for each key:

    key: TYPE -- Its description, unless the name says it all.
    key?: TYPE         The key may be absent.
    _about: TEXT       The record's own description.
    _with: a, b?       The keys of records a and b too. Those of b may be absent. Later lines override.
    _kinds: a, b       The keys of one of these records too.

A TYPE is one of JSON's, a record, a constant, `enum(a, b)`, the dotted name of a `Literal` in the
source, `TYPE[]` for a list, `TYPE{}` for a map, or `TYPE | TYPE`. A type can be named as a record is.
"""

import json
import pkgutil
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import yaml

Schema = dict[str, Any]

_SOURCES = Path(__file__).parent / "schemas"
_JSON_TYPES = ("string", "integer", "number", "boolean", "null")


@dataclass
class Record:
    about: str = ""
    keys: dict[str, str] = field(default_factory=dict)
    """Each key, with its type and description as they are written."""
    required: dict[str, bool] = field(default_factory=dict)
    kinds: list["Record"] = field(default_factory=list)

    def all_keys(self) -> dict[str, str]:
        """The record's own keys, and those of its kinds. A key that kinds share has all their types."""
        lines: dict[str, list[str]] = {}
        for kind in self.kinds:
            for key, line in kind.keys.items():
                lines.setdefault(key, []).append(line)
        return self.keys | {key: _joined(x) for key, x in lines.items() if key not in self.keys}

    def required_keys(self) -> list[str]:
        return [key for key in self.keys if self.required[key]]


def _joined(lines: list[str]) -> str:
    types, _, descriptions = zip(*(line.partition(" -- ") for line in lines), strict=True)
    choices = dict.fromkeys(choice for each in types for choice in each.split(" | "))
    return f"{' | '.join(choices)} -- {' '.join(filter(None, dict.fromkeys(descriptions)))}"


def _described(schema: Schema, description: str) -> Schema:
    return {"description": description, **schema} if description else schema


class Builder:
    """Builds one schema, and gathers the definitions that it refers to."""

    def __init__(self, sources: dict[str, Any]) -> None:
        self.sources = sources
        self.definitions: dict[str, Schema] = {}

    def record(self, source: dict[str, str]) -> Record:
        record = Record(source.get("_about", ""))
        for key, line in source.items():
            if key == "_kinds":
                record.kinds = [self.record(self.sources[name]) for name in line.split(", ")]
            elif key == "_with":
                for name in line.split(", "):
                    other = self.record(self.sources[name.removesuffix("?")])
                    if name.endswith("?"):
                        record.keys |= other.all_keys()
                        record.required |= dict.fromkeys(other.all_keys(), False)
                    else:
                        record.keys |= other.keys
                        record.required |= other.required
                        record.kinds += other.kinds
            elif key != "_about":
                record.keys[key.removesuffix("?")] = line
                record.required[key.removesuffix("?")] = not key.endswith("?")
        return record

    def object(self, record: Record) -> Schema:
        schema = {
            "type": "object",
            "properties": {key: self.line(line) for key, line in record.all_keys().items()},
            "required": record.required_keys(),
            "anyOf": [self.kind(kind, record) for kind in record.kinds],
            "dependentRequired": dict(_marks(record)),
        }
        return _described({key: value for key, value in schema.items() if value}, record.about)

    def kind(self, kind: Record, whole: Record) -> Schema:
        """What a kind demands beyond the whole: its required keys, and any narrower types."""
        types = {key: line.partition(" -- ")[0] for key, line in whole.all_keys().items()}
        own = {key: line.partition(" -- ")[0] for key, line in kind.keys.items()}
        narrower = {key: self.type(text) for key, text in own.items() if text != types[key]}
        schema = {"required": kind.required_keys()} | ({"properties": narrower} if narrower else {})
        return _described(schema, kind.about)

    def line(self, line: str) -> Schema:
        text, _, description = line.partition(" -- ")
        return _described(self.type(text), description)

    def type(self, text: str) -> Schema:
        if " | " in text:
            choices = [self.type(choice) for choice in text.split(" | ")]
            is_plain = all(list(choice) == ["type"] for choice in choices)
            return {"type": [x["type"] for x in choices]} if is_plain else {"anyOf": choices}
        if text.endswith("[]"):
            return {"type": "array", "items": self.type(text[:-2])}
        if text.endswith("{}"):
            return {"type": "object", "additionalProperties": self.type(text[:-2])}
        if text in _JSON_TYPES:
            return {"type": text}
        if re.fullmatch(r"\d+|true|false", text):
            return {"const": json.loads(text)}
        if words := re.fullmatch(r"enum\((.*)\)", text):
            return {"enum": words[1].split(", ")}
        if text.startswith("xlatools."):
            return {"enum": list(get_args(pkgutil.resolve_name(text)))}
        if text not in self.definitions:
            self.definitions[text] = {}  # a record may refer to itself
            source = self.sources[text]
            is_type = isinstance(source, str)
            self.definitions[text] = (
                self.line(source) if is_type else self.object(self.record(source))
            )
        return {"$ref": f"#/$defs/{text}"}


def _marks(record: Record) -> Iterator[tuple[str, list[str]]]:
    """For each kind, a key that only it has, and the keys that must come with that one.

    Without this, an incomplete result that has errors would pass as a command that stopped.
    """
    counts = Counter(key for each in (record, *record.kinds) for key in each.keys)
    for kind in record.kinds:
        required = kind.required_keys()
        mark = next((key for key in required if counts[key] == 1), None)
        if mark and len(required) > 1:
            yield mark, [key for key in required if key != mark]


def schema_text(value: Any, path: tuple[str, ...] = ()) -> str:
    """JSON with one line for each key of a record, as in a table."""
    is_leaf = path[-2:-1] == ("properties",) or not isinstance(value, dict | list)
    if is_leaf or (isinstance(value, list) and not isinstance(value[0], dict)):
        return json.dumps(value)
    if isinstance(value, list):
        lines, ends = [json.dumps(item) for item in value], "[]"
    else:
        lines, ends = [f'"{key}": {schema_text(x, (*path, key))}' for key, x in value.items()], "{}"
    indent = "\n" + "  " * len(path)
    return ends[0] + ",".join(f"{indent}  {line}" for line in lines) + indent + ends[1]


def output_schemas() -> dict[str, str]:
    """The text of each command's schema, by the name of its file."""
    files = {x.stem: yaml.load(x.read_text(), yaml.BaseLoader) for x in _SOURCES.glob("*.yaml")}
    commands, sources = files.pop("commands"), {}
    for records in files.values():
        if twice := sources.keys() & records.keys():
            raise ValueError(f"two files define {twice}")
        sources |= records
    texts = {}
    for command, kinds in commands.items():
        builder = Builder(sources)
        answer = builder.record({"_with": "answer", "_kinds": f"{kinds}, help, stopped"})
        schema = {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": f"xlatools {command} --json",
            "description": "Later releases may add keys, and keep those that exist.",
            **builder.object(answer),
            "$defs": dict(sorted(builder.definitions.items())),
        }
        texts[f"{command.replace(' ', '-')}.json"] = schema_text(schema) + "\n"
    return texts
