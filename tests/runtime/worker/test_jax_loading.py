"""A worker imports jax only for work that needs it, and gives the same answers either way."""

import os
import re
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import jax.extend.backend
import ml_dtypes
import numpy as np
import pytest
from support import FIXTURES

from xlatools.engines.case import Case
from xlatools.engines.xla import open_xla
from xlatools.formats.load import load, loads
from xlatools.runtime.client import Worker, WorkerSpec
from xlatools.runtime.process import exchange
from xlatools.runtime.protocol import wire
from xlatools.runtime.protocol.messages import LOADING, ListDevices
from xlatools.runtime.worker import jax_loading, jaxlib_private

RING = """HloModule m, replica_count=2
sum { a = s64[] parameter(0)  b = s64[] parameter(1)  ROOT c = s64[] add(a, b) }
ENTRY e { x = s64[] parameter(0)  ROOT y = s64[] all-reduce(x), replica_groups={}, to_apply=sum }"""


@pytest.fixture
def plain_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("JAX_", "PJRT_", "TPU_LIB"))]:
        monkeypatch.delenv(name)
    if jax_loading.may_find_more.__wrapped__():
        pytest.skip("a plugin is installed")


@contextmanager
def watched(**variables):
    environment = (("PYTHONPROFILEIMPORTTIME", "1"), *variables.items())
    worker = Worker(WorkerSpec(environment=environment, cpu_devices=2))
    try:
        yield worker
    finally:
        worker.stop()


def has_jax(worker):
    return bool(re.search(r"\| +jax\.", worker.processes[0].log()))


def negated(engine, name, x):
    text = f"ENTRY e {{ x = {name}[2,2] parameter(0)  ROOT y = {name}[2,2] negate(x) }}"
    ((y,),) = engine.run(Case(loads(text), [[x]]))
    return y


def test_jax_loads_late_and_takes_over_the_client(plain_environment):
    with watched() as worker:
        engine = open_xla(worker=worker)
        for name, file in (("conv_pool", "before.mlir"), ("cholesky_solve", "before.hlo")):
            home = FIXTURES / "dumps" / name
            arguments, expected = (
                list(np.load(home / x).values()) for x in ("args.npz", "expected.npz")
            )
            (outputs,) = engine.run(Case(load(home / file), [arguments]))
            for output, wanted in zip(outputs, expected, strict=True):
                np.testing.assert_allclose(output, wanted, rtol=1e-3, atol=1e-4)
        wide = np.array([[1, 2**40], [3, 4]]).T
        assert (negated(engine, "s64", wide) == -wide).all()
        devices = worker.call(ListDevices())
        assert not has_jax(worker)
        for name, dtype in (("bf16", ml_dtypes.bfloat16), ("s4", ml_dtypes.int4)):
            y = negated(engine, name, np.array([[1, 2], [3, 4]], dtype))
            assert (y.dtype, y.astype(int).tolist()) == (dtype, [[-1, -2], [-3, -4]])
        assert (
            engine.run(Case(loads(RING), [[np.int64(2**40)], [np.int64(1)]])) == [[2**40 + 1]] * 2
        )
        assert has_jax(worker) and worker.generation == 0
    with watched(JAX_TRACEBACK_FILTERING="off") as worker:
        assert worker.call(ListDevices()) == devices and has_jax(worker)
    assert devices[0].software.jax == jax.__version__


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("jax_plugins/vendor.py", ""),
        ("libtpu/__init__.py", ""),
        ("vendor-1.dist-info/entry_points.txt", "[jax_plugins]\nvendor = vendor\n"),
    ],
)
def test_a_plugin_needs_jax(plain_environment, monkeypatch, tmp_path, file, text):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert jax_loading.may_find_more.__wrapped__()


@pytest.mark.parametrize(
    ("setting", "is_needed"),
    [
        ("JAX_PLATFORMS=cpu", False),
        ("JAX_ENABLE_X64=0", False),
        ("XLA_FLAGS=--xla_cpu_enable_fast_math=true", False),
        ("JAX_PLATFORMS=cuda,cpu", True),
        ("JAX_PLATFORM_NAME=gpu", True),
        ("JAX_NUM_CPU_DEVICES=2", True),
        ("JAX_DISABLE_MOST_OPTIMIZATIONS=1", True),
        ("PJRT_NAMES_AND_LIBRARY_PATHS=a:a.so", True),
        ("TPU_LIBRARY_PATH=libtpu.so", True),
    ],
)
def test_a_setting_that_jax_reads_needs_jax(plain_environment, monkeypatch, setting, is_needed):
    monkeypatch.setenv(*setting.split("=", 1))
    assert jax_loading.may_find_more.__wrapped__() == is_needed


def test_the_options_without_jax_are_its_defaults(monkeypatch):
    ids, overrides = np.array([[1]]), {"xla_cpu_enable_fast_math": True}
    theirs = jax.extend.backend.get_compile_options(1, 1, ids, overrides)
    monkeypatch.delitem(sys.modules, "jax")
    ours = jaxlib_private._jax_options(ids, overrides, None)
    for options in (ours, theirs):  # `compile_options` sets these for each program
        build = options.executable_build_options
        build.use_spmd_partitioning = build.use_shardy_partitioner = True
    assert ours.SerializeAsString() == theirs.SerializeAsString()


def test_a_timeout_does_not_count_the_loading():
    replies, theirs = os.pipe()
    process = SimpleNamespace(replies=replies, stage="running")
    wire.send(theirs, ("stage", LOADING))
    late = threading.Timer(0.2, wire.send, (theirs, ("result", 7)))
    late.start()
    assert exchange([process], None, 0.01) == 7
    late.join()
    os.close(replies)
    os.close(theirs)
