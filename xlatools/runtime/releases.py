"""The releases of jax, and a cached environment for each. uv finds and installs them."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from xlatools.diagnostics import EngineError, InputError
from xlatools.limits import OLDEST_JAX
from xlatools.runtime.interpreters import without_our_path
from xlatools.text import listed, release, shortened

_EXTRAS = {"cpu": "", "gpu": "[cuda13]", "tpu": "[tpu]"}
_NO_SOLUTION = "No solution found"
_NEWER_PYTHONS = 5
"""How many newer Pythons are tried for a release that does not support ours."""


def parse_range(text: str) -> tuple[str, str | None]:
    """`FIRST..LAST`. Without FIRST it starts at the oldest supported, and without LAST it is open."""
    number = r"([0-9]{1,4}(?:\.[0-9]{1,4}){1,3})?"
    found = re.fullmatch(rf"{number}\.\.{number}", text.strip())
    if found is None:
        hint = f"write FIRST..LAST, as in {OLDEST_JAX}..0.12.1, or {OLDEST_JAX}.. up to the newest"
        raise InputError("usage", f"cannot read {text!r} as a range of jax releases", hint)
    first, last = found[1] or OLDEST_JAX, found[2]
    if release(first) < release(OLDEST_JAX):
        raise InputError("usage", f"jax {first} is too old", f"start at {OLDEST_JAX} or later")
    if last and release(last) < release(first):
        raise InputError("usage", f"jax {last} comes before {first}", "put the older first")
    return first, last


class Releases:
    """For one platform. `announce` is told of each download before it starts."""

    def __init__(self, platform: str, announce: Callable[[str], None]) -> None:
        self.platform, self.announce = platform, announce
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self.folder = Path(cache, "xlatools", "jax").absolute()
        uv = shutil.which("uv") or shutil.which("uv", path=sysconfig.get_path("scripts"))
        if uv is None:
            message = "searching the releases of jax needs uv, which is not installed"
            raise EngineError("jax.uv", message, "pip install 'xlatools[releases]'")
        self._program = uv

    def between(self, first: str, last: str | None) -> list[str]:
        """The oldest first. uv has no command for a list, but it picks the newest that is allowed."""
        found: list[str] = []
        limit = f",<={last}" if last else ""
        while pins := self._resolved(f"jax>={first}{limit}", "3.99", "--no-deps"):
            found.insert(0, pins[0].partition("==")[2])
            limit = f",<{found[0]}"
        return found

    def is_here(self, number: str) -> bool:
        return self._is_ours(number) or self._python(number).exists()

    def python(self, number: str) -> str | None:
        """The interpreter that has this release, which is installed if need be. None is ours."""
        if not self.is_here(number):
            try:
                self._install(number)
            except OSError as error:
                message = f"cannot make an environment in {self.folder}: {error.strerror}"
                raise EngineError("jax.install", message, "set XDG_CACHE_HOME") from None
        return None if self._is_ours(number) else str(self._python(number))

    def _is_ours(self, number: str) -> bool:
        return self.platform == "cpu" and version("jax") == version("jaxlib") == number

    def _python(self, number: str) -> Path:
        return self.folder / f"{number}-{self.platform}" / "bin" / "python"

    def _install(self, number: str) -> None:
        """An environment gets its name only once it is whole."""
        wanted, ours = f"jax{_EXTRAS[self.platform]}=={number}", sys.version_info.minor
        for minor in range(ours, ours + _NEWER_PYTHONS + 1):
            if pins := self._resolved(wanted, f"3.{minor}"):
                break
        else:
            raise EngineError("jax.install", f"uv finds no wheels of {wanted} for this machine")
        python = sys.executable if minor == ours else f">=3.{minor}"
        text = (
            f"downloading {listed((pin.partition('==')[0] for pin in pins), 50)} for jax {number}"
        )
        if minor != ours:
            text += f", and Python 3.{minor} or later unless uv finds one here"
        self.announce(text)
        home = self._python(number).parents[1]
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.folder) as scratch:
            made = os.path.join(scratch, "env")
            self._uv("venv", "--no-project", "--relocatable", "--python", python, made)
            self._uv("pip", "install", "--only-binary", ":all:", "--python", made, wanted)
            if not self.is_here(number):  # unless another command was faster
                with suppress(FileNotFoundError):
                    home.rename(os.path.join(scratch, "stale"))  # its Python has been removed
                os.rename(made, home)

    def _resolved(self, requirement: str, python: str, *options: str) -> list[str]:
        """The `NAME==VERSION` of each package that it takes; none if it cannot be met."""
        plain = "--no-header", "--no-annotate", "--no-python-downloads", "--only-binary", ":all:"
        words = "pip", "compile", "-", "--python-version", python, *plain, *options
        try:
            return re.findall(r"^\S+==\S+", self._uv(*words, given=requirement), re.M)
        except EngineError as error:
            if _NO_SOLUTION not in error.diagnostics[0].message:
                raise
            return []

    def _uv(self, *words: str, given: str = "") -> str:
        done = subprocess.run(
            [self._program, "--quiet", "--color", "never", *words],
            input=given,
            capture_output=True,
            text=True,
            errors="replace",
            cwd=os.sep,  # a project in the current folder may override versions
            env=without_our_path(os.environ),
        )
        if done.returncode:
            said = shortened(" ".join(done.stderr.split()).removeprefix("error: "), 400)
            raise EngineError("jax.install", f"uv failed: {said}", "check uv's index and network")
        return done.stdout
