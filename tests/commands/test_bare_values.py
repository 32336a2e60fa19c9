"""VALUEs after a module are its arguments."""

import json

import numpy as np
import pytest

MODULE = """HloModule m
ENTRY e {
  x = f32[2] parameter(0)
  y = f32[2] parameter(1)
  ROOT d = f32[2] subtract(x, y)
}"""
HERE = ("--device", "reference", "--json")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m.hlo", "lr=1.txt", "7"):
        (tmp_path / name).write_text(MODULE)
    (tmp_path / "x.txt").write_text("f32[2] {5, 7}")
    np.save("x.npy", np.float32([5, 7]))
    np.save("wide.npy", [5.0, 7.0])
    np.savez("args.npz", y=np.float32([1, 2]), x=np.float32([5, 7]))


@pytest.mark.parametrize(
    "line",
    [
        "m.hlo y=[1,2] x=[5,7]",
        "m.hlo [5,7] [1,2]",
        "m.hlo --arg [5,7] [1,2]",
        "m.hlo x.npy --arg [1,2]",
        "x=x.txt m.hlo args.npz:y",
        "lr=1.txt x.txt [1,2]",
        "7 args.npz",
        "m.hlo args.npz x=f32[2]=wide.npy",
        "m.hlo - [1,2]",
    ],
)
def test_values_are_arguments(cli, line):
    record = json.loads(cli("hlo", "run", *line.split(), *HERE, stdin="[5, 7]").out)
    assert record["outputs"][0]["value"] == [4, 5]


@pytest.mark.parametrize(
    "word",
    [
        "x=[1",
        "x=ones",
        "ones",
        "x=gone/x.txt",
        "1,2",
        "z=1",
        "missing.npy",
        "args.npz:z",
        "args.npz args.npz",
    ],
)
def test_nothing_runs_beside_a_faulty_value(cli, word):
    done = cli("hlo", "run", "m.hlo", *word.split(), *HERE)
    assert done.status == 2
    assert not json.loads(done.out).get("outputs") and "generated" not in done.err


@pytest.mark.parametrize("word", ["n.hlo", "dump", "lr=2/dump", "lr=2.txt", "m[1].pb"])
def test_a_mistyped_module_is_missing(cli, word):
    assert f"cannot read {word}: No such file" in cli("hlo", "run", "m.hlo", word, *HERE[:2]).err


def test_a_log_or_a_piped_module_is_still_a_module(cli, write):
    write("log.txt", f"[12:00] start\n{MODULE}")
    done = cli("hlo", "run", "m.hlo", "log.txt", "-", "args.npz", *HERE[:2], stdin=MODULE)
    assert done.status == 0 and "generated" not in done.err


def test_other_commands_take_them_too(cli):
    saved = ("--depth", "0", "--save-args", "saved.npz")
    assert cli("hlo", "extract", "m.hlo", "d", "x.npy", "y=[1,2]", *saved, *HERE).status == 0
    assert [x.tolist() for x in np.load("saved.npz").values()] == [[5, 7], [1, 2]]
    for command in ("hlo compare m.hlo", "hlo bisect", "hlo reduce -o small.hlo", "bench hlo"):
        done = cli(*command.split(), "m.hlo", "z=1", "--device", "cpu")
        assert "no parameter z" in done.err, command


def test_the_hint_for_a_file_of_doubles_can_be_followed(cli):
    assert "write 'f32[2]=wide.npy'" in cli("hlo", "run", "m.hlo", "wide.npy", *HERE[:2]).err
    np.savez("wide.npz", y=[1.0, 2.0])
    run = ("hlo", "run", "m.hlo", "wide.npz", *HERE[:2])
    assert cli(*run, cli(*run).err.split("'")[1]).status == 0


def test_an_archive_that_is_picked_from_is_not_replaced(cli):
    done = cli("hlo", "run", "m.hlo", "args.npz:x", "-o", "args.npz", *HERE)
    assert json.loads(done.out)["errors"][0]["rule"] == "file.overwrite"
    assert list(np.load("args.npz")) == ["y", "x"]


def test_an_output_is_not_the_first_match_of_a_stem(cli, write):
    names = [write(name, MODULE).name for name in ("m.hlo", "m.mlir", "m.npz")]
    assert "first match of a pattern" in cli("hlo", "extract", "-o", *names, "d").err
