"""Output files are whole or absent, and input past a limit is refused before it is held."""

import gzip
import os
import subprocess

import numpy as np
import pytest
from support import command_line, spawn

from xlatools import limits
from xlatools.diagnostics import InputError
from xlatools.files import read_bytes, replacing, write_file

IOTA = "ENTRY e {\n a = s32[50000] iota(), iota_dimension=0\n}"
RUN = ("hlo", "run", "-", "--device", "reference")


def test_a_failed_write_keeps_the_old_file(write):
    path = write("out", "old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(path.parent)) == ("old", ["out"])


def test_writing_keeps_links_and_permissions(write, tmp_path):
    path = write("out", "old")
    path.chmod(0o640)
    (tmp_path / "link").symlink_to(path)
    write_file(tmp_path / "link", "new")
    assert (path.read_text(), path.stat().st_mode & 0o777, (tmp_path / "link").is_symlink()) == (
        "new",
        0o640,
        True,
    )


@pytest.mark.parametrize("name", ["out.npy", "out.npz"])
def test_running_out_of_space_loses_nothing(write, name):
    path = write(name, "old")
    done = spawn(
        *RUN,
        "--output",
        path,
        "--json",
        stdin=IOTA,
        ulimit="-f 100",
    )
    assert (done.status, done.rules) == (2, ["file.write"])
    assert (path.read_text(), os.listdir(path.parent)) == ("old", [name])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_standard_output_is_an_error(flags):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            command_line("shape", "f32[2]", *flags), stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, "No space left" in done.stderr, "Traceback" in done.stderr) == (
        2,
        True,
        False,
    )


def test_twenty_calls_at_once_in_one_folder(write, tmp_path):
    words = command_line(
        "hlo", "run", write("m.hlo", IOTA), "--device", "reference", "--output", "out.npz", "--json"
    )
    processes = [
        subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.DEVNULL) for _ in range(20)
    ]
    assert [process.wait() for process in processes] == [0] * 20
    assert sorted(os.listdir(tmp_path)) == ["m.hlo", "out.npz"]
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["arr_0"], np.arange(50000))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_on_size_counts_after_gunzip(write, monkeypatch, pack):
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    assert read_bytes(write("fits", pack(b" " * 1000))) == b" " * 1000
    with pytest.raises(InputError, match="more than the limit"):
        read_bytes(write("too large", pack(b" " * 1001)))


@pytest.mark.parametrize(
    ("body", "words", "rule"),
    [
        ("a = f32[1000000,1000000] parameter(0)", [], "limit.memory"),
        ("a = f32[2] parameter(0)", ["--arg", "f32[1000000,1000000]=ones"], "value.shape"),
        ("a = f32[30000,30000] iota(), iota_dimension=0", [], "limit.memory"),
        ("a = f32[1000000,1000000,0] constant({})", [], "constant.literal"),
        (f"a = f32[{'1,' * 99}1] parameter(0)", [], "limit.rank"),
        (f"a = {'(' * 9999}f32[]{')' * 9999} parameter(0)", [], "shape.nesting"),
        ("a = f32[2] parameter(0)", ["--arg", "[" * 9999 + "1" + "]" * 9999], "value.syntax"),
    ],
    ids=range(7),
)
def test_excess_is_refused_under_a_cap_on_memory(body, words, rule):
    done = spawn(
        *RUN,
        *words,
        "--json",
        stdin=f"ENTRY e {{\n {body}\n}}",
        ulimit=f"-v {2 << 20}",
    )
    assert done.rules == [rule]
