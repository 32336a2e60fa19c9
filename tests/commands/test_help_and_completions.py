import runpy
import shutil
import subprocess

import pytest
from support import ROOT
from xlatools.commands._shared import registry


def paths(path=()):
    yield path
    for name in registry.children(path):
        yield from paths((*path, name))


@pytest.mark.parametrize("path", list(paths()), ids=" ".join)
def test_help_opens_with_an_example_and_fits_the_terminal(cli, path):
    done = cli(*path, "--help")
    assert done.status == 0
    example, _, rest = done.out.partition("\n\n")
    assert example.startswith("Example") and " ".join(["xlatools", *path]) in example.replace(
        "shape '", "shape show '"
    ).replace("devices -", "devices list -")
    assert max(map(len, rest.splitlines())) <= 80


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["hlo", "rnu"], "did you mean run?"),
        (["--json", "hlo", "run"], "the commands are"),
        (["hlo", "run"], "--help"),
    ],
)
def test_usage_errors_are_json_too(cli, words, hint):
    done = cli(*words, "--json")
    assert (done.status, done.rules) == (2, ["usage"])
    assert hint in done.json["errors"][0]["hint"]


def test_generated_files_are_current():
    for path, text in runpy.run_path(ROOT / "tools" / "generate.py")["generated"]().items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make generated`"


CASES = [
    ("xlatools ei", ["einsum"]),
    ("xlatools hlo ru", ["run"]),
    ("xlatools hlo run model.hlo --aga", ["--against"]),
    ("xlatools hlo run --device re", ["reference"]),
    ("xlatools hlo convert x --to st", ["stablehlo"]),
    ("xlatools devices --cpu", ["--cpu-devices"]),
]


@pytest.mark.parametrize(("line", "offered"), CASES)
def test_bash_completes(line, offered):
    script = (
        'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _xlatools; echo "${COMPREPLY[@]}"'
    )
    words = ["bash", "-c", script, ROOT / "completions" / "xlatools.bash", *line.split()]
    assert subprocess.check_output(words, text=True).split() == offered


@pytest.mark.skipif(not shutil.which("fish"), reason="needs fish")
@pytest.mark.parametrize(("line", "offered"), CASES)
def test_fish_completes(line, offered, tmp_path):
    words = [
        "fish",
        "--no-config",
        "-c",
        "source $argv[1]; complete -C $argv[2]",
        ROOT / "completions" / "xlatools.fish",
        line,
    ]
    found = subprocess.check_output(words, text=True, cwd=tmp_path)
    assert [row.split("\t")[0] for row in found.splitlines()] == offered


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_zsh_offers_the_options_of_the_command():
    script = '_arguments() { print -l -- "$@" }; words=(xlatools hlo run ""); CURRENT=4; source $0'
    found = subprocess.check_output(
        ["zsh", "-fc", script, ROOT / "completions" / "_xlatools"], text=True
    )
    assert (
        "*--against[Run there too, and compare.]:value:(cpu gpu tpu reference)"
        in found.splitlines()
    )
