"""A server that is dead, hung, stale or unlike its caller means a call without it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import spawn
from support.processes import started, wait_for
from support.servers import Server

from xlatools.runtime.server import caller, control, link

pytestmark = [
    pytest.mark.unserved,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
]

# The real listener, with a program that loads at once in place of the commands and jax.
LIGHT = """
import sys, time
from xlatools.runtime.server import conditions, listener
import jax

def program(words):
    print("served", flush=True)
    sys.exit(int(sys.stdin.read() or 0))

loaded = conditions.Sources(time.time_ns())
server = listener.Listener(program, conditions.Conditions(), loaded, float(sys.argv[2]))
server.listen(sys.argv[1])
print(flush=True)
server.serve()
"""


@pytest.fixture
def light(tmp_path, write, monkeypatch):
    server = Server(tmp_path / ("long" * 40))  # longer than a socket's address may be
    server.folder.mkdir(0o700)
    write("jax.py", "__version__ = '1'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    @contextmanager
    def start(idle=600):
        line = [sys.executable, "-Pc", LIGHT, server.folder, str(idle)]
        with server.in_use(), subprocess.Popen(line, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                yield process
            finally:
                process.kill()

    return start


def is_served(**options):
    out = spawn("--version", **options).out
    assert out == "served\n" or out.startswith("xlatools ")
    return out == "served\n"


def test_a_call_outlives_a_killed_server_and_the_next_is_cold(light):
    with light() as server, started("--version", stdin=subprocess.PIPE) as command:
        assert command.stdout.readline() == "served\n"
        server.kill()
        server.wait()
        command.communicate("7")
        assert command.returncode == 7
        assert not is_served()
        assert control.servers() == [] and not os.listdir(link.folder_path())


@pytest.mark.parametrize("changed", ["jax.py", "plugin-1.0.dist-info"])
def test_a_change_to_what_is_installed_ends_the_server(light, write, changed):
    with light() as server:
        write("result.npy", "")
        assert is_served()
        write(changed, "__version__ = '2'")
        assert not is_served()
        assert server.wait() == 0


def test_an_unlike_caller_is_declined_and_the_server_stays(light):
    with light() as server:
        assert not is_served(env={**os.environ, "TF_CPP_VMODULE": "x=1"})
        assert not is_served(ulimit="-v 9000000")
        (stopped,) = control.stop()
        assert (stopped.pid, stopped.declined, server.wait()) == (server.pid, 2, 0)


def test_a_hung_server_is_passed_over_and_can_be_stopped(light, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.05)
    with light() as server:
        server.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        assert caller.run_on_server() is None
        assert [each.refusal for each in control.stop()] == ["it does not answer"]
        assert server.wait() == -signal.SIGKILL


def test_an_idle_server_ends(light):
    with light(idle=0.05) as server:
        wait_for(lambda: server.poll() == 0)
        assert not os.listdir(link.folder_path())


def test_a_folder_that_others_can_enter_is_not_used(light, cli):
    with light():
        os.chmod(link.folder_path(), 0o755)
        assert not is_served()
        assert cli("worker", "start", "--json").rules == ["worker.folder"]


def test_another_users_connection_is_refused(light, monkeypatch):
    with light(), link.Folder(link.folder_path()) as folder:
        other = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: other)
        with pytest.raises(PermissionError, match="another user"):
            link.Link.to(*folder.addresses())
