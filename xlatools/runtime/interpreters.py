"""Another Python environment, whose jax a worker can use: the PYTHON of `DEVICE@PYTHON`."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from xlatools.diagnostics import EngineError
from xlatools.limits import OLDEST_JAX
from xlatools.text import release, shortened

_OUR_PATH = ("PYTHONPATH", "PYTHONHOME")
_PROBE_SECONDS = 60
_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
import json
from importlib import metadata, util
found = {"python": sys.version.split()[0]}
for name in ("jax", "jaxlib"):
    found[name] = metadata.version(name) if util.find_spec(name) else None
print("\\nxlatools " + json.dumps(found))
"""
_HAS_MODULE = "import sys, importlib.util as u; sys.exit(not u.find_spec(sys.argv[1]))"


def without_our_path(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment without our import path, whose NumPy and jax would hide another Python's."""
    return {name: value for name, value in environment.items() if name not in _OUR_PATH}


@dataclass(frozen=True)
class Interpreter:
    path: str
    """Absolute. Links are not followed, since a virtual environment's leads out of it."""
    python: str
    jax: str
    jaxlib: str

    def has_module(self, name: str) -> bool:
        return _run(self.path, "-P", "-c", _HAS_MODULE, name).returncode == 0


def find_interpreter(text: str) -> Interpreter:
    """From a path, a name on $PATH or an environment's folder. It must have a supported jax."""
    path = os.path.expanduser(text)
    if os.path.isdir(path):
        path = os.path.join(path, "bin", "python")
    found = shutil.which(path)
    if found is None:
        message = f"{path} cannot be run" if os.path.exists(path) else f"there is no Python {path}"
        hint = "after the @, name an interpreter or an environment, as in cpu@old/bin/python"
        raise EngineError("device.python", message, hint)
    return _probed(os.path.abspath(found))


@cache
def _probed(path: str) -> Interpreter:
    done = _run(path, "-c", _PROBE)
    answer = re.search(r"^xlatools (\{.*\})$", done.stdout, re.M)
    if answer is None:
        said = "".join(done.stderr.strip().splitlines()[-1:])
        message = f"{path} is not a working Python{said and ': '}{shortened(said, 200)}"
        raise EngineError("device.python", message, "name the interpreter of a jax environment")
    versions = json.loads(answer[1])
    hint = f"install 'jax>={OLDEST_JAX}' there, which needs Python 3.11 or later"
    for name in ("jax", "jaxlib"):
        if versions[name] is None:
            raise EngineError("device.jax", f"{path} has no {name}", hint)
        if release(versions[name]) < release(OLDEST_JAX):
            message = f"{path} has {name} {versions[name]}, which is too old"
            raise EngineError("device.jax", message, hint)
    return Interpreter(path, **versions)


def _run(path: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=without_our_path(os.environ),
            timeout=_PROBE_SECONDS,
        )
    except OSError as error:
        raise EngineError("device.python", f"{path} cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        message = f"{path} did not answer within {_PROBE_SECONDS} s"
        raise EngineError("device.python", message) from None
