import inspect
import re
import runpy
import shutil
import subprocess

import pytest
from support import ROOT, packages_loaded_by
from typer.core import TyperOption
from xlatools.commands._cli import registry
from xlatools.commands._cli.fast_parse import Line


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
    assert max(map(len, done.out.splitlines())) <= 80
    assert "<list" not in rest and "<str" not in rest


@pytest.mark.parametrize("path", list(paths()), ids=" ".join)
def test_the_short_help_has_an_example_and_a_dozen_options_at_most(cli, path):
    short, full = (cli(*path, flag).out for flag in ("-h", "--help"))
    shown, every = ({*re.findall(r"(?m)^  (?:-\w, )?(--?[\w-]+)", x)} for x in (short, full))
    assert short.startswith("Example") and len(shown) <= 12 and shown <= every
    assert ("--help` shows" in short) == (shown != every)
    if not registry.children(path):
        assert {*getattr(registry.module_at(path), "MAIN_OPTIONS", "").split()} <= shown


def test_a_groups_help_has_the_options_of_its_default_command(cli):
    assert "--sharding" in cli("shape", "-h").out and "scan" in cli("shape", "-h").out


def test_help_groups_options_and_explains_values(cli):
    text = cli("help", "hlo", "run").out
    assert text == cli("hlo", "run", "--help").out == cli("hlo", "help", "run").out
    sections = {block.partition(":")[0]: block for block in text.split("\n\n")}
    assert "--timeout" in sections["Device options"] and "--atol" in sections["Comparison options"]
    assert "=iota" in sections["A VALUE is one of"]
    assert "A VALUE" not in cli("float", "-h").out + cli("hlo", "check", "-h").out


def test_help_in_colour_has_the_same_words(cli, monkeypatch):
    plain = cli("einsum", "-h").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    styled = cli("einsum", "-h").out
    assert styled != plain == re.sub(r"\x1b\[[\d;]*m", "", styled)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval 1 --seed x", "--seed takes an integer, not 'x'"),
        ("eval 1 --timeout soon", "--timeout takes a time, such as 2, 100ms or 5m, not 'soon'"),
        ("shape scan x --top 0", "--top takes an integer, at least 1, not '0'"),
        ("eval", "EXPR is missing"),
        ("matrix slice 1 --sizes 1", "--starts is missing"),
        ("matrix triangle 1 2", "xlatools matrix triangle has no use for '2'"),
        ("matrix triangle 1 --upper=yes", "--upper takes no value"),
        ("eval -x x=1 -d cpu", "xlatools eval has no option -d"),
        ("eval -d cpu 1", "xlatools eval has no option -d"),
        ("float -x 1", "xlatools float has no option -x"),
    ],
)
def test_usage_errors_have_our_own_words(cli, line, message):
    assert cli(*line.split(), "--json").json["errors"][0]["message"] == message


@pytest.mark.parametrize(
    ("words", "name", "value"),
    [
        ("x -k1", "k", 1),
        ("x -k-2", "k", -2),
        ("x -o=a.npy", "output", "a.npy"),
        ("x --timeout 100ms", "timeout", 0.1),
        ("x --timeout=1.5m", "timeout", 90),
        ("-inf", "value", "-inf"),
        ("-- -x", "value", "-x"),
    ],
)
def test_spellings_of_options(words, name, value):
    parameters = inspect.signature(registry.flat_function(("matrix", "triangle"))).parameters
    assert Line(parameters, words.split()).keywords()[name] == value


def test_an_overruled_option_gets_a_warning(cli):
    words = ["matrix", "triangle", "[[1,2],[3,4]]", "--device", "reference", "--json"]
    done = cli(*words, "--upper", "--lower", "-k", "0", "-k0").json
    assert [w["message"] for w in done["warnings"]] == ["--lower overrules --upper"]
    assert done["outputs"][0]["value"] == [[1, 0], [3, 4]]


def test_a_terminal_gets_messages_broken_between_words(cli, monkeypatch):
    one_line = cli("hlo", "nothing").err
    monkeypatch.setenv("FORCE_COLOR", "1")
    wrapped = re.sub(r"\x1b\[[\d;]*m", "", cli("hlo", "nothing").err)
    assert wrapped.split() == one_line.split()
    assert max(map(len, wrapped.splitlines())) <= 80 < max(map(len, one_line.splitlines()))


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["hlo", "rnu"], "did you mean run?"),
        (["--json", "hlo", "run"], "write `xlatools hlo run --json"),
        (["--device", "cpu", "eval", "1 + 1"], "xlatools eval '1 + 1' --json --device cpu"),
        (["shape", "--json", "equal", "f32[]", "f32[]"], "write `xlatools shape equal"),
        (["run", "m.hlo"], "`xlatools hlo run`"),
        (["help", "check"], "`xlatools hlo check`"),
        (["bench", "shape", "-o", "times.json"], "use --save"),
        (["hlo", "optimize"], "the commands are"),
        (["hlo", "run", "m.hlo", "-d", "cpu"], "--device"),
        (["hlo", "run", "m.hlo", "-device", "cpu"], "did you mean --device?"),
        (["hlo", "run", "m.hlo", "--cpu-device", "2"], "did you mean --cpu-devices?"),
        (["hlo", "run", "m.hlo", "-oout.npy"], "write -o out.npy"),
        (["hlo", "run", "m.hlo", "--fast"], "see xlatools hlo run --help"),
        (["hlo", "run"], "--help"),
    ],
)
def test_usage_errors_are_json_too(cli, words, hint):
    done = cli(*words, "--json")
    assert (done.status, done.rules) == (2, ["usage"])
    assert hint in done.json["errors"][0]["hint"]


@pytest.mark.parametrize("path", [p for p in paths() if not registry.children(p)], ids=" ".join)
def test_the_direct_reader_agrees_with_typer(path):
    command = registry.build(path)
    parameters = inspect.signature(registry.flat_function(path)).parameters
    needed, others = [], []
    for declared in command.params:
        if not isinstance(declared, TyperOption):
            (needed if declared.required else others).append("-1")
        elif declared.is_flag:
            others += [*declared.opts, *declared.secondary_opts]
        else:
            words = [declared.opts[-1], "3", *(f"{o}=2" for o in declared.opts if len(o) > 2)]
            (needed if declared.required else others).extend(words)
    for words in (needed, needed + others):
        line = Line(parameters, words)
        parsed = command.make_context("x", line.for_typer()).params
        expected = {
            k: (list(v) or None) if isinstance(v, tuple | list) else v for k, v in parsed.items()
        }
        assert line.keywords() == expected or (words != needed and line.keywords() is None)


def test_a_faultless_line_does_not_load_what_typer_needs_for_errors():
    assert "pydantic" not in packages_loaded_by("shape", "f32[2]", "--json")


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
    ("xlatools float --type b", ["bf16"]),
    ("xlatools float --type=b", ["--type=bf16"]),
    ("xlatools hlo compile --target gpu:h2", ["gpu:h200"]),
    ("xlatools bench collective all-g", ["all-gather"]),
    ("xlatools help hlo ru", ["run"]),
]


SPLIT_BY_BASH = [
    ("xlatools float --type = b", ["bf16"]),
    ("xlatools float --type = f16,b", ["f16,bf16"]),
    ("xlatools eval --emit =", ["hlo", "stablehlo"]),
    ("xlatools hlo compile --target = gpu : h2", ["h200"]),
]


@pytest.mark.parametrize(("line", "offered"), CASES + SPLIT_BY_BASH)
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
    assert re.search(r"(?m)^\*--against=\[Run [^]:]*\]:value:\(cpu gpu tpu reference\)$", found)
