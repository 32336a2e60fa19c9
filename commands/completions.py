"""`completions`."""

import re
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from typer.core import TyperOption

from xlatools.diagnostics import InputError

from ._cli import registry
from ._cli.output import Report
from ._options import argument

_HEADER = "# Made by `xlatools completions {}`. Do not edit."
_DEVICES = ("cpu", "gpu", "tpu", "reference")
_HELP = "xlatools help"
# bash splits words at = and :, so they are joined again. It replaces only what follows the last.
_BASH_WORD = """\
    local at=$COMP_CWORD current=${COMP_WORDS[COMP_CWORD]} kept= head= words= options=
    [[ $current == [=:] ]] && kept=$current
    while ((at > 1)) && [[ ${COMP_WORDS[at]} == [=:] || ${COMP_WORDS[at-1]} == [=:] ]]; do
        at=$((at - 1))
        current=${COMP_WORDS[at]}$current kept=${COMP_WORDS[at]}$kept
    done
    local previous=${COMP_WORDS[at-1]}
    [[ $current == --*=* ]] && previous=${current%%=*} head=$previous= current=${current#*=}
    [[ $current == *,* ]] && head=$head${current%,*}, current=${current##*,}
"""


class _Option(NamedTuple):
    names: list[str]
    help: str
    takes_value: bool
    choices: tuple[str, ...]


class _Place(NamedTuple):
    """A command or a group, and what may follow it."""

    path: str
    commands: dict[str, str]
    options: list[_Option]
    choices: tuple[str, ...]
    """For its arguments. Without any, they are files."""

    @property
    def words(self) -> str:
        return " ".join([*self.commands, *self.choices])


def command(
    shell: Annotated[str, argument("bash|zsh|fish", "The shell.")],
) -> Report:
    """Print the tab completions for a shell.

    Example: xlatools completions bash > ~/.local/share/bash-completion/completions/xlatools

    For zsh, save them as _xlatools in a folder of $fpath; for fish, as
    ~/.config/fish/completions/xlatools.fish. They never start Python, so they answer at once.
    """
    scripts = {"bash": _bash, "zsh": _zsh, "fish": _fish}
    if shell not in scripts:
        raise InputError(
            "usage", f"there are no completions for {shell!r}", "use bash, zsh or fish"
        )
    return Report.of_text("\n".join(scripts[shell](list(_places(())))) + "\n")


def _places(path: registry.Path) -> Iterator[_Place]:
    names = registry.children(path)
    leaf = registry.resolve(path)[0]
    options = [_Option(["--help"], "Show the help.", False, ())]
    choices: tuple[str, ...] = ()
    for declared in [] if registry.children(leaf) else registry.build(leaf).params:
        if not isinstance(declared, TyperOption):
            choices += _choices(declared.metavar or "")
        else:
            options.append(_option(declared))
    summaries = {name: registry.documentation((*path, name))[0] for name in names}
    yield _Place(" ".join(["xlatools", *path]), summaries, options, choices)
    for name in names:
        yield from _places((*path, name))


def _option(option: TyperOption) -> _Option:
    summary = re.split(r"(?<=\.) ", option.help or "")[0]
    takes_value = not (option.is_flag or option.count)
    choices = _choices(option.metavar or "", option.opts[0])
    return _Option([*option.opts, *option.secondary_opts], summary, takes_value, choices)


def _choices(metavar: str, option: str = "") -> tuple[str, ...]:
    """The words that a placeholder in the help can stand for, where they are known."""
    from xlatools.jobs.bench.collectives import COLLECTIVES
    from xlatools.runtime.protocol.targets import CHIPS, Absent
    from xlatools.shapes.dtypes import ARRAY_TYPES

    if re.fullmatch(r"[a-z][\w-]*(\|[a-z][\w-]*)+", metavar):
        return tuple(metavar.split("|"))
    if option == "--target":
        return ("cpu", "gpu", "tpu", *(str(Absent(chip, chip.topology)) for chip in CHIPS))
    return {
        "DEVICE": _DEVICES,
        "TYPE": tuple(map(str, ARRAY_TYPES)),
        "FLOAT": tuple(str(dtype) for dtype in ARRAY_TYPES if dtype.is_float),
        "OPERATION": tuple(registry.children(("matrix",))),
        "COLLECTIVE": tuple(COLLECTIVES),
    }.get(metavar.strip("[].,"), ())


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "").replace("'", "'\\''") + "'"


def _find_place(places: list[_Place], words: str) -> Iterator[str]:
    """Lines for bash and zsh that set `place` to the longest command that `words` start with."""
    yield "    local place=xlatools word"
    yield f"    for word in {words}; do"
    yield '        case "$place $word" in'
    yield f"            {_quoted(_HELP)}) ;;"
    yield f'            {"|".join(_quoted(place.path) for place in places[1:])}) place="$place $word" ;;'
    yield "            *) break ;;"
    yield "        esac"
    yield "    done"


def _bash(places: list[_Place]) -> Iterator[str]:
    yield _HEADER.format("bash")
    yield "_xlatools() {"
    yield from _find_place(places, '"${COMP_WORDS[@]:1:COMP_CWORD-1}"')
    yield from _BASH_WORD.splitlines()
    yield '    case "$place" in'
    for place in places:
        yield f"        {_quoted(place.path)})"
        yield f"            words={_quoted(place.words)}"
        yield f"            options={_quoted(' '.join(n for o in place.options for n in o.names))}"
        yield '            case "$previous" in'
        for option in place.options:
            if option.choices or (option.takes_value and place.words):
                yield f"                {'|'.join(option.names)}) words={_quoted(' '.join(option.choices))} ;;"
        yield "            esac ;;"
    yield "    esac"
    yield "    [[ $current == -* ]] && words=$options"
    yield '    COMPREPLY=($(compgen -P "$head" -W "$words" -- "$current"))'
    yield '    COMPREPLY=("${COMPREPLY[@]#"$kept"}")'
    yield "}"
    yield "complete -o default -F _xlatools xlatools"


def _zsh(places: list[_Place]) -> Iterator[str]:
    yield "#compdef xlatools"
    yield _HEADER.format("zsh")
    yield "_xlatools() {"
    yield from _find_place(places, '"${(@)words[2,CURRENT-1]}"')
    yield '    case "$place" in'
    for place in places:
        specs = []
        for option in place.options:
            action = f"({' '.join(option.choices)})" if option.choices else "_files"
            summary = re.sub(r"[\[\]:]", "", option.help)
            value = f":value:{action}" if option.takes_value else ""
            specs += [
                f"*{name}{'=' if value and name[1] == '-' else ''}[{summary}]{value}"
                for name in option.names
            ]
        specs.append(f"*:word:({place.words})" if place.words else "*:file:_files")
        yield f"        {_quoted(place.path)})"
        yield "            _arguments \\"
        yield " \\\n".join(f"                {_quoted(spec)}" for spec in specs) + " ;;"
    yield "    esac"
    yield "}"
    yield '_xlatools "$@"'


def _fish(places: list[_Place]) -> Iterator[str]:
    yield _HEADER.format("fish")
    yield "function __xlatools_at"
    yield "    set -l place xlatools"
    yield "    for word in (commandline -opc)[2..-1]"
    yield f'        test "$place $word" = {_quoted(_HELP)}; and continue'
    yield f'        contains -- "$place $word" {" ".join(_quoted(place.path) for place in places[1:])}; or break'
    yield '        set place "$place $word"'
    yield "    end"
    yield '    test "$place" = "$argv"'
    yield "end"
    for place in places:
        start = f"complete -c xlatools -n '__xlatools_at {place.path}'"
        for name, summary in place.commands.items():
            yield f"{start} -f -a {name} -d {_quoted(summary)}"
        if place.choices:
            yield f"{start} -f -a {_quoted(' '.join(place.choices))}"
        for option in place.options:
            names = " ".join(
                f"-l {n[2:]}" if n.startswith("--") else f"-s {n[1:]}" for n in option.names
            )
            value = (
                f" -x -a {_quoted(' '.join(option.choices))}"
                if option.choices
                else (" -r" if option.takes_value else "")
            )
            yield f"{start} {names}{value} -d {_quoted(option.help)}"
