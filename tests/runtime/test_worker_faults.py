"""Whatever happens to XLA costs a short error, and leaves no process and no half-written file."""

import json
import os
import resource
import signal
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from support.processes import ENDLESS, children, compiled, is_alive, signalling, started, wait_for

from xlatools.diagnostics import EngineError
from xlatools.engines.case import Case
from xlatools.engines.xla import open_xla
from xlatools.formats.load import loads
from xlatools.harness.options import RunOptions
from xlatools.jobs.run import Runner
from xlatools.runtime.client import Worker, WorkerSpec, worker_for
from xlatools.runtime.protocol.messages import ListDevices, Settings, ToProto

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LOOP = ENDLESS.format(replicas=1)
ONE = [[np.float32(1)]]


@contextmanager
def closing_worker(**fields):
    worker = Worker(WorkerSpec(**fields))
    try:
        yield worker
    finally:
        worker.stop()


@pytest.fixture(scope="module")
def engine():
    with closing_worker() as worker:
        yield open_xla("cpu", worker=worker)


def test_running_out_of_memory_is_named_and_the_worker_goes_on(engine):
    module = loads(
        "ENTRY e { x = f32[] parameter(0)  ROOT y = f32[900000000] broadcast(x), dimensions={} }"
    )
    engine.run(Case(loads(LOOP), [[np.float32(-1)]]))
    pid = engine.worker.processes[0].child.pid
    with open(f"/proc/{pid}/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.prlimit(pid, resource.RLIMIT_AS, (used + (2 << 30), resource.RLIM_INFINITY))
    with pytest.raises(EngineError, match="ran out of memory while running") as caught:
        engine.run(Case(module, ONE))
    assert caught.value.rule == "engine.memory"
    assert engine.run(Case(loads(LOOP), [[np.float32(-2)]])) == [[-2]]
    assert engine.worker.processes[0].child.pid == pid


@pytest.mark.parametrize(
    ("number", "rule", "words"),
    [
        (signal.SIGABRT, "engine.crash", "XLA crashed (SIGABRT) while running"),
        (signal.SIGSEGV, "engine.crash", "XLA crashed (SIGSEGV) while running"),
    ],
)
def test_a_crash_names_its_stage_and_the_next_run_has_a_new_process(engine, number, rule, words):
    assert engine.run(Case(loads(LOOP), [[np.float32(-3)]])) == [[-3]]
    with signalling(engine.worker, number) as pids, pytest.raises(EngineError) as caught:
        engine.run(Case(loads(LOOP), ONE))
    assert caught.value.rule == rule
    assert words in str(caught.value) and "\n" not in str(caught.value)
    assert not is_alive(pids[0])


def test_an_endless_loop_times_out(engine):
    runner = Runner(RunOptions(timeout=0.5), [engine])
    engine.run(Case(loads(LOOP), [[np.float32(-1)]]))
    pid = engine.worker.processes[0].child.pid
    with pytest.raises(EngineError, match=r"timed out after 0.5 s while \w+ing.*engine.timeout"):
        runner.run_arrays(loads(LOOP), ONE[0])
    assert not is_alive(pid)


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_ending_the_command_ends_its_worker_and_keeps_the_old_file(write, tmp_path, number, status):
    old, dump = write("out.npy", "the result of an earlier run"), tmp_path / "dump"
    words = ["hlo", "run", write("endless.hlo", LOOP), "--arg", "1", "--output", old, "--json"]
    with started(*words, "--xla", f"xla_dump_to={dump}") as command:
        wait_for(lambda: compiled(dump))
        (worker,) = children(command.pid)
        command.send_signal(number)
        out, err = command.communicate()
    assert command.returncode == status and "Traceback" not in err
    if number != signal.SIGKILL:
        ended = "interrupted" if number == signal.SIGINT else "terminated by SIGTERM"
        assert json.loads(out)["errors"][0]["message"].startswith(f"{ended} while XLA was ")
    wait_for(lambda: not is_alive(worker))
    assert old.read_text() == "the result of an earlier run"
    assert {path.name for path in tmp_path.iterdir()} == {"out.npy", "dump", "endless.hlo"}


def test_a_default_device_that_fails_to_start_is_not_replaced_by_the_cpu(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "nosuch")
    with closing_worker() as worker:
        with pytest.raises(EngineError, match=r"could not start its default device.*nosuch"):
            open_xla(worker=worker).run(Case(loads(LOOP), [[np.float32(-1)]]))
        assert open_xla("cpu", worker=worker).run(Case(loads(LOOP), [[np.float32(-1)]])) == [[-1]]


def test_a_worker_with_more_devices_serves_a_request_for_fewer(cli):
    cli("devices", "--cpu-devices", "4")
    generation = worker_for().generation
    assert len(cli("devices", "--cpu-devices", "2", "--json").json["devices"]) >= 2
    assert cli("devices", "test", "cpu").status == 0
    assert worker_for().generation == generation


def test_settings_grow_until_a_back_end_exists():
    worker = Worker(WorkerSpec())
    worker.require(cpu_only=True, cpu_devices=4)
    worker.require(cpu_only=True, cpu_devices=2)
    assert worker.settings == Settings(cpu_only=True, cpu_devices=4)


def test_workers_of_different_specs_live_side_by_side_but_share_no_accelerator():
    assert worker_for(WorkerSpec(cpu_devices=3)) is worker_for(WorkerSpec(cpu_devices=3))
    assert worker_for(WorkerSpec(cpu_devices=3)) is not worker_for(WorkerSpec())
    on_cpu = (("JAX_PLATFORMS", "cpu"),)
    with (
        closing_worker(environment=on_cpu, cpu_devices=3) as three,
        closing_worker(environment=(*on_cpu, ("JAX_NUM_CPU_DEVICES", "2"))) as two,
    ):
        assert [len(worker.call(ListDevices())) for worker in (three, two, three)] == [3, 2, 3]
        assert three.generation == two.generation == 0
        three._connection.holds_accelerator = True  # as if it had found a GPU
        two.stop()
        two.call(ListDevices())
        assert not three.processes


def test_a_worker_of_another_version_is_refused(monkeypatch):
    monkeypatch.setattr("xlatools.runtime.process.VERSION", 0)
    with closing_worker() as worker:
        with pytest.raises(EngineError, match=r"version \d+ of the protocol, not 0"):
            worker.call(ListDevices())
        assert not worker.processes


def test_after_a_hang_workers_are_forks_of_one_server_which_ends_with_them():
    others = set(children(os.getpid()))

    def own():
        return set(children(os.getpid())) - others

    with closing_worker() as worker:
        engine, case = open_xla("cpu", worker=worker), Case(loads(LOOP), ONE)
        with pytest.raises(EngineError, match="timed out"):
            engine.run(case, 0.01)
        assert not own()
        worker.call(ToProto(LOOP))
        (server,) = own()
        assert children(server) == [worker.processes[0].child.pid]
        with (
            signalling(worker, signal.SIGSEGV),
            pytest.raises(EngineError, match=r"crashed \(SIGSEGV\) while running"),
        ):
            engine.run(case)
        assert engine.run(Case(case.module, [[np.float32(-1)]])) == [[-1]]
        assert own() == {server}
        last = worker.processes[0].child.pid
    assert not own() and not is_alive(last)


@pytest.mark.parametrize("has_worker", [True, False])
def test_work_goes_on_if_the_fork_server_is_killed(has_worker):
    others = set(children(os.getpid()))
    with closing_worker() as worker:
        engine, case = open_xla("cpu", worker=worker), Case(loads(LOOP), ONE)
        for _ in range(2):
            with pytest.raises(EngineError, match="timed out"):
                engine.run(case, 0.01)
        if has_worker:
            worker.start()
        (server,) = set(children(os.getpid())) - others
        os.kill(server, signal.SIGKILL)
        wait_for(lambda: not is_alive(server))
        assert engine.run(Case(case.module, [[np.float32(-1)]])) == [[-1]]
    assert set(children(os.getpid())) == others
