"""What builds rely on: --quiet, GitHub's annotations and the pre-commit hook."""

import re
import shlex
from urllib.parse import unquote

import pytest
import yaml
from support import FIXTURES, ROOT

GOOD = """\
HloModule m

ENTRY main {
  x = f32[2] parameter(0)
  y = f32[2] log(x)
  ROOT z = f32[2] add(y, y)
}
"""
BAD = GOOD.replace("z = f32[2]", "z = f32[3]")
SUITE = """\
version: 1
cases:
  - {name: right, einsum: "i->", args: ["[1, 2]"], expect: 3}
  - {name: wrong, einsum: "i->", args: ["[1, 2]"], expect: 4}
"""
RUN = "hlo run good.hlo --device reference"


@pytest.fixture(autouse=True)
def files(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"good.hlo": GOOD, "bad.hlo": BAD, "suite.yaml": SUITE}.items():
        write(name, text)


@pytest.fixture
def github(monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))


def commands_in(text):
    """Each workflow command that GitHub's runner would find, with its properties and message."""
    found = []
    for line in re.split(r"[\r\n]", text):
        if command := re.match(r"\s*::(\S+?)(?: (.*?))?::(.*)", line):
            pairs = (pair.split("=", 1) for pair in (command[2] or "").split(",") if pair)
            properties = {key: unquote(value) for key, value in pairs}
            found.append({"command": command[1], **properties, "message": unquote(command[3])})
        elif "##[" in line:
            found.append({"command": line})
    return found


@pytest.mark.parametrize(
    "line",
    [
        "hlo check good.hlo",
        f"{RUN} --arg [1,1] --expect [0,0]",
        f"{RUN} -o out.npy",
        "hlo diff good.hlo good.hlo",
        "hlo stats good.hlo --max-flops 1M",
        "hlo convert good.hlo -o copy.hlo",
        "shape equal f32[2] f32[2]",
        "eval 1+1 --expect 2 --device reference",
        "test suite.yaml -k right --device reference",
    ],
)
def test_quiet_says_nothing_when_all_is_well(cli, line):
    assert cli(*line.split()).out
    done = cli(*line.split(), "--quiet")
    assert (done.status, done.out, done.err) == (0, "", "")


@pytest.mark.parametrize(
    "line",
    [
        RUN,
        f"{RUN} --emit hlo",
        f"{RUN} --arg [1,1] --expect [0,1]",
        f"{RUN} --arg [1,1] --expect [0,0] --print y",
        f"{RUN} --arg [1,1] --expect [0,0] --json",
        "hlo convert good.hlo",
        "hlo check bad.hlo",
        "shape f32[2]",
        "shape equal f32[2] f32[3]",
    ],
)
def test_quiet_keeps_answers_and_failures(cli, line):
    loud, quiet = cli(*line.split()), cli(*line.split(), "-q")
    assert (quiet.status, quiet.out) == (loud.status, loud.out) and quiet.out
    assert quiet.err == re.sub(r"(?m)^note: .*\n", "", loud.err)


@pytest.mark.parametrize("command", ["check", "run --device reference --finite --arg [1,1]"])
def test_quiet_names_only_the_modules_that_fail(cli, command):
    done = cli("hlo", *command.split(), "good.hlo", "bad.hlo", "-q")
    assert done.status and "bad.hlo" in done.out and "good.hlo" not in done.out


@pytest.mark.usefixtures("github")
@pytest.mark.parametrize("form", [[], ["--json"], ["-q"]])
@pytest.mark.parametrize(
    ("line", "file", "number", "said"),
    [
        ("hlo check good.hlo bad.hlo", "bad.hlo", "6", "f32[3]"),
        (f"{RUN} --arg [1,1] --expect [0,1]", "good.hlo", "6", "1 of 2 elements differ"),
        (f"{RUN} --arg [1,-1] --finite", "good.hlo", "5", "NaN"),
        ("test suite.yaml --device reference", "suite.yaml", "4", "wrong"),
        ("hlo diff good.hlo bad.hlo", "bad.hlo", None, "f32[3]"),
        ("shape equal f32[2] f32[3]", None, None, "not equal"),
        ("hlo check missing.hlo", None, None, "missing.hlo"),
    ],
)
def test_a_finding_is_annotated_at_its_line(cli, form, line, file, number, said):
    done = cli(*line.split(), *form)
    [found] = commands_in(done.err)
    assert (found["command"], found.get("file"), found.get("line")) == ("error", file, number)
    assert said in found["message"] and not commands_in(done.out)


@pytest.mark.usefixtures("github")
def test_bisect_annotates_the_guilty_instruction(cli):
    path = FIXTURES / "miscompiles/sharded-update-dropped.hlo"
    [found] = commands_in(cli("hlo", "bisect", path, "--no-passes").err)
    assert "dynamic-update-slice(" in path.read_text().splitlines()[int(found["line"]) - 1]


def test_nothing_is_annotated_elsewhere_or_when_all_is_well(cli, monkeypatch):
    assert not commands_in(cli("hlo", "check", "bad.hlo").err)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert not commands_in(cli("hlo", "check", "good.hlo").err)


@pytest.mark.usefixtures("github")
def test_a_path_starts_at_the_repositorys_root(cli, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/m.hlo").write_text(BAD)
    monkeypatch.chdir("models")
    assert commands_in(cli("hlo", "check", "m.hlo").err)[0]["file"] == "models/m.hlo"


@pytest.mark.usefixtures("github")
@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize("name", ["a,line=9::50%0A.hlo", "::notice::x\n::notice::y", "##[error]x"])
def test_users_text_is_no_command(cli, write, form, name):
    write(name, GOOD.replace("  y =", "  ::stop-commands::x ##[group]\n  y ="))
    done = cli("hlo", "check", name, *form)
    [found] = commands_in(done.out + done.err)
    assert (found["command"], found["file"], found["line"]) == ("error", name, "5")
    assert not form or done.json["modules"][0]["file"] == name


def test_the_pre_commit_hook(cli):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    names = ["m.hlo", "m.stablehlo", "module_1.f.before_optimizations.txt", "notes.txt", "x.mlir"]
    assert [name for name in names if re.search(hook["files"], name)] == names[:3]
    program, *words = shlex.split(hook["entry"])
    assert program == "xlatools"
    assert [cli(*words, name).status for name in ("good.hlo", "bad.hlo")] == [0, 1]


@pytest.mark.usefixtures("github")
@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("hlo compare good.hlo other.hlo x.json --device reference", "other.hlo"),
        ("hlo bisect good.hlo x.json --expect [5,5] --no-passes", "good.hlo"),
        ("bench hlo other.hlo good.hlo --arg [1,1] --expect [0,0] --device reference", None),
    ],
)
def test_no_file_is_blamed_that_may_be_innocent(cli, write, line, file):
    write("other.hlo", GOOD.replace("log(", "exponential("))
    write("x.json", "[1, 2]")
    assert [found.get("file") for found in commands_in(cli(*line.split()).err)] == [file]


@pytest.mark.usefixtures("github")
def test_stablehlo_is_annotated_at_its_source_line(cli, write):
    write("model.py", "\n\ny = jnp.log(x)\n")
    head = "func.func @main(%x: tensor<f32>) -> tensor<f32> {"
    body = '%0 = stablehlo.log %x : tensor<f32> loc("model.py":3:0)'
    write("m.mlir", f"{head}\n{body}\nreturn %0 : tensor<f32>\n}}")
    [found] = commands_in(cli("hlo", "run", "m.mlir", "-1", "--finite").err)
    assert (found["file"], found.get("line")) == ("model.py", "3")
