import io
import os
import signal
from unittest.mock import patch

import jax
import pytest
from hypothesis import HealthCheck, settings
from support import Outcome
from support.servers import run_as_process, running_server
from xlatools.commands._cli.invoke import invoke

# The same examples on every run. HYPOTHESIS_PROFILE=thorough tries many new ones.
_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=500, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

os.environ["XLATOOLS_DEVICE"] = "cpu"
os.environ["XLATOOLS_WORKER_DIR"] = os.devnull  # never a server of the user's
os.environ["COLUMNS"] = "80"
for name in ("FORCE_COLOR", "GITHUB_ACTIONS", "GITHUB_WORKSPACE", "XLA_FLAGS"):
    os.environ.pop(name, None)
# The tests' own jax must not take libtpu, which one process holds at a time, from the workers.
jax.config.update("jax_platforms", "cpu")
# A shell's background jobs ignore SIGINT. A child inherits that, but not a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server") / "sockets") as running:
        yield running


@pytest.fixture(autouse=True)
def is_served(request):
    """Whether the test's commands go through a server. XLATOOLS_TEST_SERVED=1 says so for all."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if "unserved" in marks or not ("served" in marks or os.environ.get("XLATOOLS_TEST_SERVED")):
        yield False
        return
    with request.getfixturevalue("server").in_use():
        yield True


@pytest.fixture
def cli(capsys, monkeypatch, is_served):
    """Runs a command in this process, so that all tests share one worker."""

    def run(*words, stdin=""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        is_patched = monkeypatch._setattr or any(
            target is not os.environ for target, *_ in monkeypatch._setitem
        )
        if is_served and not is_patched:  # a patch holds only in this process
            return run_as_process(words, data)
        capsys.readouterr()
        with patch("sys.stdin", io.TextIOWrapper(io.BytesIO(data))):
            status = invoke([str(word) for word in words])
        return Outcome.of(words, status, *capsys.readouterr())

    return run


@pytest.fixture
def write(tmp_path):
    """Writes a file in the test's own folder, and returns its path."""

    def make(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return make
