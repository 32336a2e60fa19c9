"""Tables as spreadsheets, pandas and R save them: the right array, or the line and the cause."""

import numpy as np
import pytest

from xlatools import InputError
from xlatools.values.saving import write_outputs
from xlatools.values.specs import read_value


def table(write, content):
    return read_value(write("x.csv", content)).array().tolist()


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2\n3,-4\n",
        "\ufeff1.5,2\r\n3,-4\r\n\r\n",
        "1.5,2\r\r\n3,-4\r\r\n",
        "1,5;2\n3;-4\n",
        "1,500;2\n3;-4\n",
        "1.5|2\n3|-4\n",
        "Results, final\n,\n\na,b\n1.5,2\n\n3,-4\n",
        "Results\n1.5,2\n3,-4\n",
        '"loss\n(mean)",b\n1.5,2\n3,-4\n',
        '"1,5","2"\n"3","-4"',
        "a\tb\n1.5\t2\t\n3\t-4\t\n".encode("utf-16"),
        "sep=;\n1,5;2\n3;\u22124",
        # Row labels are not data.
        ",a,b\n0,1.5,2\n1,3,-4\n",
        ",0,1\n0,1.5,2\n1,3,-4\n",
        ",a,2024\n7,1.5,2\n3,3,-4\n",
        ",,a,b\nx,0,1.5,2\nx,1,3,-4\n",
        ",Unnamed: 0,a,b\n0,0,1.5,2\n1,1,3,-4\n",
        "\ta\tb\n2024-01-01\t1.5\t2\n2024-01-02\t3\t-4\n",
        '"";"a";"b"\n"1.1";1,5;2\n"2";3;-4\n',
        '"a","b"\n"1",1.5,2\n"2",3,-4\n',
    ],
)
def test_one_table_in_many_forms(write, content):
    assert table(write, content) == [[1.5, 2], [3, -4]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("+0,1\n1,0\n", [[0, 1], [1, 0]]),
        ("a,b\n0,1\n1,0\n", [[0, 1], [1, 0]]),
        ("0\n7\n", [[0], [7]]),
        ("0\n0.5\n1\n", [[0], [0.5], [1]]),
        ("0,5\n1,25\n", [[0, 5], [1, 25]]),
        ('Verlust\n"0,5"\n"1,25"\n', [[0.5], [1.25]]),
        (",0\n0,0.5\n1,1.25\n", [[0.5], [1.25]]),
        ("loss\r\r\n1\r\r\n2\r\r\n\r\n", [[1], [2]]),
    ],
)
def test_tables_that_only_look_doubtful(write, content, expected):
    assert table(write, content) == expected


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ('loss\n1.5\n""\n2.5\n', 3, "only empty cells"),
        ('loss\n1.5\n2.5\n""\n', 4, "only empty cells"),
        ("loss\n1.5\n\n2.5\n", 3, "only empty cells"),
        ("loss\n\n1.5\n", 2, "only empty cells"),
        ("a,b\n,\n1,2\n", 2, "only empty cells"),
        (",\n1,2\n", 1, "only empty cells"),
        ("1\t2\n3\t4\n\t\n", 3, "only empty cells"),
        ("1;2\n;\n3;4\n", 2, "only empty cells"),
        ("1,2\n3,\n", 2, "empty cell"),
        ("a,b\n1,\n3,\n", 2, "empty cell"),
        (",a,b\n0,1,\n", 2, "empty cell"),
        (",a\n0,\n1,2\n", 2, "empty cell"),
        ("1,2\n3\n", 2, "has 1 cell"),
        ("1,2\nTotal,3\n", 2, "not a number"),
        ("n/a,NA\n3,4\n", 1, "not a number"),
        ("x,2\n3,4\n", 1, "not a number"),
        ("5%\n3\n", 1, "not a number"),
        ('"1,234.5"\n3\n', 1, "not a number"),
        ("mass\n0.5 kg\n3\n", 2, "not a number"),
        ("Verlust\r\n0,5\r\n1,25\r\n", 2, "decimal comma"),
        ("Verlust\n2\n-1,5E-03\n", 3, "decimal comma"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", 2, "decimal comma"),
        ("1,5\n2,05\n", 2, "decimal comma"),
        ('"1,234",2\n', 1, "thousands"),
        ("1,234\t2\n", 1, "thousands"),
        ("1.234;2\n", 1, "thousands"),
        ("1.234;2,5\n", 1, "thousands"),
        ("0,1,2\n1.5,2.5,3.0\n", 1, "header that pandas writes"),
        ("0,1\n10,20\n", 1, "header that pandas writes"),
        ("0\n1.5\n2.0\n", 1, "header that pandas writes"),
        (",0,1\n5,6,7\n", 2, "may be a header"),
        ("a,b\n1,5,6\n2,7,8\n", 2, "row labels"),
        ('"a\n1\n2\n"\n3\n', 1, "a quote"),
        ("1 2\n3 4\n", 1, "spaces"),
        ("a,b\n", None, "no numbers"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(write, content, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        table(write, content)
    assert caught.value.diagnostics[0].to_json()["line"] == line


@pytest.mark.parametrize("rows", [[[0, 1], [1, 0]], [[0, 1], [2, 3]], [[0], [5]], [[0, 1, 2]]])
def test_a_saved_table_reads_back(tmp_path, rows):
    write_outputs(tmp_path / "x.csv", [np.array(rows)])
    assert read_value(tmp_path / "x.csv").array().tolist() == rows
    assert np.loadtxt(tmp_path / "x.csv", delimiter=",", ndmin=2).tolist() == rows


def test_quoted_numbers_above_bare_ones_are_names(write):
    assert table(write, '"1","2"\n5,6\n7,8\n') == [[5, 6], [7, 8]]
    assert table(write, '"1","2"\n"5","6"\n') == [[1, 2], [5, 6]]


@pytest.mark.parametrize(("shape", "status"), [("s32[2,2]", 0), ("s32[1,2]", 2)])
def test_a_shape_settles_that_a_numbered_row_is_data(cli, write, shape, status):
    path, module = write("x.csv", "0,1\n1,0\n"), f"ENTRY e {{\n ROOT x = {shape} parameter(0)\n}}"
    words = "--arg", path, "--expect", path, "--device", "reference"
    assert cli("hlo", "run", "-", *words, stdin=module).status == status
    assert cli("eval", "x", f"x={shape}={path}", "--device", "reference").status == status


def test_a_header_of_years_is_not_taken_for_data(write, tmp_path):
    with pytest.raises(InputError, match="header of years"):
        table(write, "2020,2021\n1.5,2\n3,4\n")
    for data in ([[2020, 2021], [2022, 2023]], [[2000, 2048], [1, 2]], [[2020, 2021]]):
        assert table(write, "\n".join(f"{a},{b}" for a, b in data)) == data
    write_outputs(tmp_path / "y.csv", [np.array([[2020, 2021], [1, 2]])])
    assert read_value(tmp_path / "y.csv").array().tolist() == [[2020, 2021], [1, 2]]
