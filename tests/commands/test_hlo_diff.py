import os
import shlex
import shutil
import subprocess

import pytest
from support import command_line

OLD = """HloModule m
ENTRY main {
  x = f32[8] parameter(0)
  y = f32[8] add(x, x)
  ROOT z = f32[8] tanh(y)
}"""
NEW = OLD.replace("add(x, x)", "negate(x)")


def test_equal_modules(cli, write):
    outcome = cli("hlo", "diff", write("a.hlo", OLD), "-", "--json", stdin=OLD.replace("y", "w"))
    assert outcome.json == {"ok": True, "added": [], "removed": [], "changed": [], "totals": None}


def test_a_change_and_the_totals(cli, write):
    files = write("a.hlo", OLD), write("b.hlo", NEW)
    data = cli("hlo", "diff", *files, "--json").json
    [change] = data["changed"]
    assert change["fields"][0] == {"field": "opcode", "before": "add", "after": "negate"}
    assert (change["before"]["line"], change["after"]["text"]) == (4, "y = f32[8]{0} negate(x)")
    assert [data["totals"][side]["bytes_accessed"] for side in ("before", "after")] == [160, 128]
    outcome = cli("hlo", "diff", *files)
    assert outcome.status == 1
    assert "~ opcode: add -> negate" in outcome.out
    assert "-32B" in outcome.out
    assert "tanh" not in outcome.out


def test_elided_constants_are_not_passed_off_as_equal(cli, write):
    file = write("a.hlo", OLD.replace("parameter(0)", "constant({...})"))
    assert "could not be compared" in cli("hlo", "diff", file, file).err


def test_an_absent_file_is_an_empty_module(cli, write):
    data = cli("hlo", "diff", os.devnull, write("b.hlo", NEW), "--json").json
    assert [each["name"] for each in data["added"]] == ["x", "y", "z"]


def test_bad_input(cli, write):
    assert len(cli("hlo", "diff", "no.hlo", "nor.hlo", "--json").rules) == 2
    assert cli("hlo", "diff", "-", "-").status == 2
    file = write("a.hlo", OLD)
    assert cli("hlo", "diff", file, file, "--ignore", "names").status == 2


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_as_a_git_difftool(write, tmp_path):
    def git(*words):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        return subprocess.run(["git", *words], **options).stdout

    git("init")
    git("add", write("model.hlo", OLD))
    write("model.hlo", NEW)
    assert "add -> negate" in git("difftool", "-y", "-x", shlex.join(command_line("hlo", "diff")))
