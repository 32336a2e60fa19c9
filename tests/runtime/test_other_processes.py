"""Living with other processes: the user's files, forks, closed streams and being killed."""

import os
import subprocess
import sys

import pytest
from support import command_line
from support.processes import is_alive, started, wait_for

from xlatools import lazy
from xlatools.runtime.client import worker_for

SQUARE = "ENTRY e {\n x = f32[3] parameter(0)\n ROOT y = f32[3] multiply(x, x)\n}"
SUITE = """version: 1
cases:
  - {name: three, einsum: 'a->', args: [[1, 2]], expect: 3}
  - {name: seven, einsum: 'a->', args: [[3, 4]], expect: 7}
"""


def test_no_process_imports_from_the_current_folder(write, tmp_path):
    for name in ("signal", "pickle", "linecache", "numpy"):
        write(f"{name}.py", "open('was-run', 'w').close()")
    words = ["test", write("a.yaml", SUITE), "--device", "reference", "--jobs", "2"]
    subprocess.run([sys.executable, "-m", "xlatools", *words], cwd=tmp_path, check=True)
    assert not (tmp_path / "was-run").exists()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_leaves_its_parents_worker_alone():
    x = lazy.Tensor(6.0, device="cpu") * lazy.Tensor(7.0, device="cpu")
    lazy.barrier()
    worker = worker_for()
    if (child := os.fork()) == 0:
        worker.stop()  # as happens at exit
        os._exit(0)
    os.waitpid(child, 0)
    assert x.item() == 42


def test_closed_standard_streams_are_no_crash(write, tmp_path):
    def closed(streams, *words):
        line = ["sh", "-c", f'exec "$@" {streams}', "sh", *command_line(*words)]
        return subprocess.run(line, capture_output=True, text=True)

    words = ["hlo", "run", write("a.hlo", SQUARE), "--arg", "[1,2,3]", "-o", tmp_path / "y.csv"]
    assert closed("<&- >&- 2>&-", *words, "-v").returncode == 0
    assert [float(x) for x in (tmp_path / "y.csv").read_text().replace(",", " ").split()] == [
        1,
        4,
        9,
    ]
    assert closed("<&-", "hlo", "check", "-").returncode == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_killing_reduce_leaves_no_command_and_no_folder(write, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    pids = write("pids", "")
    command = f"timeout 100 sh -c 'echo $$ $PPID > {pids}; exec sleep 100'; : {{}}"
    words = ["hlo", "reduce", write("a.hlo", SQUARE), "-o", tmp_path / "b.hlo"]
    with started(*words, "--command", command, env={**os.environ, "TMPDIR": scratch}):
        running = wait_for(lambda: pids.read_text().split())
        assert any(scratch.iterdir())
    wait_for(lambda: not any(scratch.iterdir()))
    wait_for(lambda: not any(map(is_alive, running)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.unserved
def test_a_command_and_its_worker_import_numpy_once(write):
    line = command_line("hlo", "run", write("a.hlo", SQUARE), "--arg", "[1,2,3]", "-v")
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
    imported = [row.rpartition("|")[2].strip() for row in done.stderr.splitlines()]
    assert imported.count("numpy.version") == imported.count("jaxlib.xla_client") == 1
    assert "[1., 4., 9.]" in done.stdout
