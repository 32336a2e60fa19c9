"""`xlatools capture`. Each script that loads jax costs seconds, so one script tries many things."""

import json
import os
import signal
import sys
import tempfile
import zipfile
from importlib.metadata import version

import ml_dtypes
import numpy as np
import pytest
from support import FIXTURES, spawn
from support.processes import is_alive, started, wait_for

from xlatools.formats.captures import read_capture

SAMPLE = FIXTURES / "released/module_0000.jit_step.call_1.capture"

EVERYTHING = """
import os, resource
import jax, jax.numpy as jnp, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
table = np.arange(24, dtype="f").reshape(4, 6) / 7
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))

def step(state, key, unused, rate):
    w = state["w"] * rate + table.astype(jnp.bfloat16) * jax.random.key_data(key)[1]
    return {"w": w.astype(jnp.bfloat16)}

def large(x):
    return x + 1

step, key = jax.jit(step, donate_argnums=0), jax.random.wrap_key_data(np.uint32([0, 3]))
state = {"w": jax.device_put(np.ones((4, 6), jnp.bfloat16), rows)}
for rate in (0.5, 0.25, np.float32(2)):
    state = step(state, key, np.ones(5), rate)
np.save("w.npy", np.asarray(state["w"]).astype("f"))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # as a full disk would
jax.jit(large)(np.ones(50_000, "f"))
open("ended", "w").close()
"""

TRAINING = """
import jax, jax.numpy as jnp, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))

def loss(w, x):
    return jnp.linalg.norm(x * w, axis=1).sum()

def mask(n):
    return jnp.where(np.arange(3) < n, 0, -np.inf)

step = jax.jit(lambda w, x: w - 0.01 * jax.grad(loss)(w, x), donate_argnums=0)
jax.jit(jnp.where)(np.arange(3) < 1, 0, -np.inf)
jax.jit(mask)(1)
w = jax.device_put(np.ones((2, 3), "f"), rows)
for i in range(9):
    try:
        w = step(w, np.float32([[1, 2, 3], [5 - i, 0, 0]]))
    except BaseException:
        continue
    open(f"step {i}", "w").close()
"""

WAITING = """
import os, signal, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
print(os.getpid(), child.pid, flush=True)
time.sleep(100)
"""


@pytest.fixture
def capture(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(script, *flags):
        (tmp_path / "train.py").write_text(script)
        return cli("capture", "--json", "-o", "out", *flags, "--", sys.executable, "train.py")

    return run


def test_calls_replay_to_the_bits_that_the_script_got(capture, cli):
    done = capture(EVERYTHING, "--call", "all", "--module", "step", "--module", "jit_l*")
    saved = done.json["captures"]
    assert [(x["module"], x["call"]) for x in saved] == [("jit_step", i) for i in range(3)]
    assert (done.status, done.rules, os.path.exists("ended")) == (3, ["capture.write"], True)
    assert len(os.listdir("out")) == 3
    calls = [read_capture(x["file"]) for x in saved]
    assert [(x.name, x.donated, x.weak_type) for x in calls[0].signature.arguments] == [
        ("state['w']", True, False),
        ("key", False, False),
        ("rate", False, True),
    ]
    assert (calls[0].arguments[0] == 1).all()
    assert calls[0].results[0].tobytes() == calls[1].arguments[0].tobytes()
    replay = cli("hlo", "run", "out", "--execution", "2", "--json")
    assert (replay.status, replay.json["num_partitions"]) == (0, 2)
    assert replay.json["comparison"]["against"] == "recorded"
    assert np.array_equal(
        np.array(replay.values[0], ml_dtypes.bfloat16).astype("f"), np.load("w.npy")
    )


def test_only_an_unchanged_module_runs_as_its_original(cli, tmp_path):
    assert cli("hlo", "run", SAMPLE).status == 0
    edits = {
        "module.mlirbc": lambda x: b"no bytecode",
        "capture.json": lambda x: x.replace(b"0.10.2", version("jaxlib").encode()),
    }
    path = edited_sample(tmp_path / "a.capture", edits)
    assert cli("hlo", "run", path).status == 3
    assert cli("hlo", "run", path, "--replicas", "2").status == 0


def test_find_nan_passes_a_mask_and_stops_at_the_step(capture, tmp_path):
    done = capture(TRAINING, "--find-nan")
    nan = done.json["nan"]
    assert (done.status, nan["call"], nan["source"]) == (1, 5, f"{tmp_path}/train.py:7")
    assert (nan["kind"], nan["index"], nan["becomes_nan"]["pass"]) == ("inf", [1], "backward")
    assert [f"out/{name}" for name in os.listdir("out")] == [nan["file"]]
    assert max(path.name for path in tmp_path.glob("step *")) == "step 4"


def test_streams_and_the_scripts_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 'mine'")
    script = "import sitecustomize, sys; print(input(), sitecustomize.MINE); sys.exit(7)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    words = "capture", "--json", "--", sys.executable, "-c", script
    done = spawn(*words, stdin="hello", env=environment, cwd=tmp_path)
    assert (done.status, done.rules, done.json["script_status"]) == (3, ["capture.script"], 7)
    assert done.err.startswith("hello mine\n")
    assert not (tmp_path / "captures").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_signal(tmp_path, number):
    with started("capture", "--", sys.executable, "-c", WAITING, cwd=tmp_path) as process:
        pids = list(map(int, process.stdout.readline().split()))
        process.send_signal(number)
        assert process.wait() == (130 if number == signal.SIGINT else -number)
        wait_for(lambda: not any(map(is_alive, pids)))


def test_a_jax_without_the_hooks_is_refused(capture, tmp_path):
    (tmp_path / "jax.py").write_text("__version__ = '0.4.1'; __version_info__ = (0, 4, 1)")
    done = capture("import jax; open('ran', 'w')")
    assert (done.status, done.rules, os.path.exists("ran")) == (3, ["capture.jax"], False)


def test_tensorflow_gets_dump_flags(capture, cli, tmp_path):
    dumped = FIXTURES / "dumps/newton_loop/before.hlo"
    (tmp_path / "tensorflow.py").write_text(
        "import os, re, shutil\n"
        "folder = re.search('--xla_dump_to=([^ ]+)', os.environ['XLA_FLAGS'])[1]\n"
        "os.mkdir(folder)\n"
        f"shutil.copy({str(dumped)!r}, folder + '/module_0003.cluster.before_optimizations.txt')"
    )
    done = capture("import tensorflow")
    assert [(x["module"], x["call"]) for x in done.json["captures"]] == [("cluster", None)]
    assert "arguments and results of tensorflow cannot be had" in done.err
    assert cli("hlo", "check", "out").status == 0


def test_the_temporary_folder_may_be_too_deep_for_a_socket(capture, tmp_path, monkeypatch):
    (deep := tmp_path / ("d" * 110)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    assert capture("pass").json["script_status"] == 0


def test_a_misplaced_option_is_not_moved_into_the_users_command(cli):
    done = cli("-o", "out", "capture", "--", "python", "train.py")
    assert "xlatools capture -o out -- python train.py" in done.err


def test_watching_nothing_does_not_pass(capture):
    done = capture("pass", "--find-nan")
    assert (done.status, done.rules) == (3, ["capture.nothing"])


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        (["--call", "-1", "--", "true"], "usage"),
        (["--call", "3", "--find-nan", "--", "true"], "usage"),
        (["--", "./absent.py"], "capture.command"),
        (["-o", SAMPLE.parent, "--", "true"], "capture.folder"),
    ],
)
def test_refusals(cli, tmp_path, monkeypatch, words, rule):
    monkeypatch.chdir(tmp_path)
    done = cli("capture", "--json", *words)
    assert (done.status, done.rules, os.listdir()) == (2, [rule], [])


def edited_sample(path, edits):
    with zipfile.ZipFile(SAMPLE) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            target.writestr(member, edits.get(member, bytes)(source.read(member)))
    return path


@pytest.mark.parametrize(
    ("name", "edit", "status", "rules"),
    [
        (
            "capture.json",
            lambda x: json.dumps(json.loads(x) | {"version": 3}),
            2,
            ["capture.version"],
        ),
        ("capture.json", lambda x: x[:-9], 2, ["capture.damaged"]),
        ("results/1.npy", lambda x: x[:-4] + np.float32(5).tobytes(), 1, []),
    ],
)
def test_changed_captures(cli, tmp_path, name, edit, status, rules):
    path = edited_sample(tmp_path / "a.capture", {name: edit})
    done = cli("hlo", "run", path, "--device", "reference", "--json")
    assert (done.status, done.rules) == (status, rules)
