"""Replaying a folder: calls of one module share what they can, and nothing else."""

import json
import weakref
import zipfile

import numpy as np
import pytest
from support import FIXTURES

from xlatools.capture.archive import Draft
from xlatools.formats.latest import Latest
from xlatools.formats.load import Found, Selection, read_found
from xlatools.harness.options import RunOptions
from xlatools.jobs.run import Runner
from xlatools.jobs.run_files import run_files

SAMPLE = FIXTURES / "released/capture_2/module_0001.jit_step.call_1.capture"


def call(folder, number, edits=None):
    path = folder / f"module_0001.jit_step.call_{number}.capture"
    with zipfile.ZipFile(SAMPLE) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            target.writestr(member, (edits or {}).get(member, bytes)(source.read(member)))
    return Found(str(path))


def test_only_equal_arrays_share_a_member(tmp_path):
    zeros = np.zeros((2, 2), "f")
    counting = np.float32([[1, 2], [3, 4]])
    draft = Draft(str(tmp_path / "x"), True)
    draft.begin({}, [zeros, -zeros, zeros.view("i"), zeros.ravel(), counting, np.float32(1)])
    draft.finish([counting.T, zeros.copy(), np.asfortranarray(counting), np.zeros((0, 2), "f")])
    with zipfile.ZipFile(tmp_path / "x.writing") as archive:
        index = [json.loads(archive.read(f"{group}.json")) for group in ("arguments", "results")]
        assert np.load(archive.open("results/0.npy")).tolist() == [[1, 3], [2, 4]]
        assert len(archive.namelist()) == 6 + 2 + 2
    assert index[0] == [f"arguments/{i}.npy" for i in range(6)]
    assert index[1] == ["results/0.npy", "arguments/0.npy", "arguments/4.npy", "results/3.npy"]


def test_calls_share_a_module_unless_their_options_differ(tmp_path):
    options = {"capture.json": lambda x: x.replace(b'"options": {}', b'"options": {"a": "1"}')}
    files, latest = [call(tmp_path, 0), call(tmp_path, 1), call(tmp_path, 2, options)], Latest()
    first, second, third = (read_found(x, Selection(), latest=latest) for x in files)
    assert second.module is first.module
    assert (second.file, third.module.options) == (files[1].file, {"a": "1"})


def test_a_run_is_not_held_while_the_next_is_made(tmp_path):
    runs = run_files(Runner(RunOptions(device="reference")), [call(tmp_path, i) for i in range(2)])
    outputs = list(map(weakref.ref, next(runs).run.outputs))
    assert (next(runs).status, [x() for x in outputs]) == (0, [None] * 3)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_each_call_runs_on_its_own_arguments(tmp_path, cli, device):
    other = {"arguments/2.npy": lambda x: x[:-12] + np.float32([1, 1, 1]).tobytes()}
    call(tmp_path, 0), call(tmp_path, 1, other), call(tmp_path, 2)
    done = cli("hlo", "run", tmp_path, "--device", device, "--json")
    squares = [x["outputs"][2]["value"] for x in done.json["modules"]]
    assert (done.status, squares) == (1, [[4, 16, 36], [1, 4, 9], [4, 16, 36]])
    assert (done.json["execution"], done.values[2]) == (1, [4, 16, 36])
    assert "2 of 3 executions passed" in cli("hlo", "run", tmp_path, "--device", device).out


@pytest.mark.parametrize("index", [b'["arguments/9.npy"]', b"7", b'["arguments/0.npy"]'])
def test_a_damaged_index(tmp_path, cli, index):
    found = call(tmp_path, 0, {"arguments.json": lambda _: index})
    done = cli("hlo", "run", found.file, "--device", "reference", "--json")
    assert (done.status, done.rules) == (2, ["capture.damaged"])
