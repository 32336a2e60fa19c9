"""`help`."""

from typing import Annotated

from xlatools.diagnostics import InputError

from ._cli import registry
from ._cli.help import help_report
from ._cli.output import Report
from ._cli.usage import unknown_command
from ._options import argument, flag

Words = Annotated[list[str] | None, argument("COMMAND...", "A command, or a group of them.")]
Schema = Annotated[
    bool, flag("--schema", "Print the JSON Schema of the command's --json, or that of a `suite`.")
]


def command(words: Words = None, schema: Schema = False) -> Report:
    """Show the help of a command, or the schema of its JSON.

    Example: xlatools help hlo run
    """
    if schema and words == ["suite"]:
        return _schema_report("suite")
    path, rest = registry.descend(words or ())
    if rest and registry.children(path):
        raise unknown_command(path, rest)
    if not schema:
        return help_report(path)
    path, _ = registry.resolve(path)
    if names := registry.children(path):
        choices = ", ".join(" ".join([*path, name]) for name in names)
        hint = f"name one of {choices}" if path else "name one, as in `--schema hlo run`, or suite"
        raise InputError("usage", "--schema needs a command", hint)
    return _schema_report("-".join(path))


def _schema_report(name: str) -> Report:
    from importlib.resources import files

    return Report.of_text((files("xlatools") / "schemas" / f"{name}.json").read_text("utf-8"))
