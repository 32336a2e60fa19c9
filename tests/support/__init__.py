"""Helpers that tests share."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import xlatools
from support.schemas import check_output
from xlatools.formats.load import loads

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
DEVICES = ["cpu", "reference"]


def _not_json(token):
    raise AssertionError(f"{token} is not strict JSON")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @classmethod
    def of(cls, words, status, out, err):
        """How a command ended. Its --json must keep to its schema."""
        check_output(words, out)
        return cls(status, out, err)

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_not_json)

    @property
    def values(self):
        return [output["value"] for output in self.json["outputs"]]

    @property
    def rules(self):
        return [error["rule"] for error in self.json.get("errors", [])]


def command_line(*words):
    return [sys.executable, "-P", "-m", "xlatools", *map(str, words)]


def spawn(*words, stdin="", ulimit=None, **options):
    """Run xlatools in a process of its own. That costs a second if it needs jax; prefer `cli`."""
    capping = ["bash", "-c", f'ulimit {ulimit} && exec "$@"', "bash"] if ulimit else []
    done = subprocess.run(
        [*capping, *command_line(*words)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    return Outcome.of(words, done.returncode, done.stdout, done.stderr)


def packages_loaded_by(*words):
    """The top-level packages that a command's own process imports."""
    script = (
        "import sys; from xlatools.commands._cli.invoke import invoke;"
        "status = invoke(sys.argv[1:]); print(*sys.modules, file=sys.stderr); sys.exit(status)"
    )
    done = subprocess.run(
        [sys.executable, "-P", "-c", script, *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return {name.partition(".")[0] for name in done.stderr.splitlines()[-1].split()}


def run_text(text, *arrays, device="reference"):
    """The outputs of a module, given as text."""
    return xlatools.run(loads(text), *arrays, device=device)
