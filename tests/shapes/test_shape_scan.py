"""Shapes in the memory reports of TPUs and GPUs, however they were logged."""

import json

import pytest
from support import FIXTURES

from xlatools.shapes.scan import by_source, scan
from xlatools.shapes.totals import stated_totals

MIB, GIB = 1 << 20, 1 << 30

ALLOCATIONS = """\
Ran out of memory in memory space hbm. Used 17.10G of 15.75G hbm.
  Largest program allocations in hbm:

  1. Size: 8.00G
     Operator: op_name="jit(step)/attend/dot_general" source_file="model.py" source_line=7
     Shape: f32[2048,1024,1024]{2,1,0:T(8,128)}
     Unpadded size: 8.00G
     XLA label: %fusion.1 = f32[2048,1024,1024]{2,1,0:T(8,128)} fusion(bf16[64,3]{1,0:T(8,128)(2,1)} %p)
     ==========================

  2. Size: 512.00M
     Operator: op_name="jit(step)/one_hot"
     Shape: s32[1048576,10]{1,0:T(8,128)}
     Unpadded size: 40.00M
     Extra memory due to padding: 472.00M (12.8x expansion)
     XLA label: %iota.2 = s32[1048576,10]{1,0:T(8,128)} iota(), iota_dimension=1
     ==========================

  3. Size: 512.00M
     Shape: f32[1048576,64]{1,0:T(8,128)}
     Unpadded size: 256.00M
     XLA label: %copy.3 = f32[1048576,64]{1,0:T(8,128)} copy(%x)
     ==========================

  4. Size: 512.00M
     Shape: f32[1048576,64]{1,0:T(8,128)}
     Unpadded size: 256.00M
     ==========================
"""


def ranking(text):
    findings, warnings = scan(text)
    assert not warnings
    return [(str(f.shape), f.allocations, f.total_wasted_bytes, f.operator) for f in findings]


LOGGED = {
    "plain": str,
    "escaped": lambda text: json.dumps(text, ensure_ascii=False),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "one line": lambda text: text.replace("\n", " "),
    "no-break spaces": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
    "prefixed": lambda text: text.replace("\n", "\n2031-05-04 09:05:40.72: E 1578 util.cc:76] "),
    "coloured": lambda text: text.replace("\n", "\n\x1b[36m(worker pid=4)\x1b[0m "),
}
each_way_of_logging = pytest.mark.parametrize("logged", LOGGED.values(), ids=LOGGED)


@each_way_of_logging
def test_allocations_count_and_mentions_do_not(logged):
    assert ranking(logged(ALLOCATIONS)) == [
        ("f32[1048576,64]", 2, 512 * MIB, None),
        ("s32[1048576,10]", 1, 472 * MIB, "jit(step)/one_hot"),
        ("bf16[64,3]", 0, 64 * 125 * 2, None),
        ("f32[2048,1024,1024]", 1, 0, "jit(step)/attend/dot_general"),
    ]


@each_way_of_logging
def test_a_report_without_layouts_blames_the_array_that_explains_the_size(logged):
    # The program had f32[33554432,3] and f32[4096,1024,10] constrained to row-major order.
    first, second, *others = scan(logged((FIXTURES / "reports/tpu-oom.log").read_text())).findings
    assert sum(finding.allocations for finding in others) == 13
    assert first.likely.text(layout=True) == "f32[33554432,3]{1,0:T(8,128)}"
    assert (first.padded_bytes, first.bytes) == (16 * GIB, 384 * MIB)
    assert sorted(map(str, first.shared_with)) == ["bf16[512,1000,1000]", "f32[4096,1024,10]"]
    assert second.likely.text(layout=True) == "f32[4096,1024,10]{2,1,0:T(8,128)}"
    assert second.wasted_bytes == 2 * GIB - 160 * MIB


def test_the_reports_sizes_beat_the_layouts():
    text = (
        "1. Size: 64.0K\n Shape: f32[128,6]{1,0}\n Unpadded size: 3.0K\n =======\n"
        "2. Size: 4.00M\n Shape: pred[1024,1024]{1,0:T(8,128)E(32)}\n Unpadded size: 1.00M\n"
        "3. Size: 7.00M\n Shape: f32[10,10]\n"
    )
    assert [
        (str(f.shape), f.bytes, f.padded_bytes, bool(f.likely)) for f in scan(text).findings
    ] == [
        ("f32[10,10]", 400, 7 * MIB, False),
        ("pred[1024,1024]", MIB, 4 * MIB, False),
        ("f32[128,6]", 3072, 65536, True),
    ]


def test_gpu_buffers_are_ranked_by_size():
    text = (
        "Peak buffers:\n\tBuffer 1:\n\t\tSize: 1.1KiB\n\t\tEntry Parameter Subshape: f32[17,17]\n"
        '\t\t=======\n\tBuffer 2:\n\t\tSize: 3.81MiB\n\t\tOperator: op_name="jit(f)/mul"\n'
        "\t\tXLA Label: fusion\n\t\tShape: f32[1000,1000]\n\t\t=======\n"
        "\tBuffer 3:\n\t\tSize: 16B\n\t\tShape: (f32[5], s32[5])\n"
    )
    assert ranking(text) == [
        ("f32[1000,1000]", 1, 0, "jit(f)/mul"),
        ("f32[17,17]", 1, 0, None),
        ("f32[5]", 0, 0, None),
        ("s32[5]", 0, 0, None),
    ]


def test_only_shapes_are_taken_for_shapes():
    text = r"buf32[3] x.u8[2] f32[n] float32[2] 'u8[1]'\ns8[2]{0}, s16[2] {1, 2}" "\x1b[1mc64[1]"
    assert [shape for shape, *_ in ranking(text)] == ["c64[1]", "s16[2]", "s8[2]", "u8[1]"]


@pytest.mark.parametrize(
    "broken",
    ["f32[9,2]{1,0:T(8,1...", "f32[9,2]{1,0:T(8,128)", "f32[9,2...", "f32[2,2]{0,0}", "f32[?]"],
)
def test_what_cannot_be_sized_is_a_warning_and_not_a_wrong_size(broken):
    findings, [warning] = scan(f"u8[1]\nSize: 4.0K Shape: {broken}", "log")
    assert [str(finding.shape) for finding in findings] == ["u8[1]"]
    assert (warning.place, warning.is_error) == ("log:2:19", False)


def gpu_report():
    entries = [("1.00GiB", 'op_name="w"', "Entry Parameter Subshape: f32[8192,32768]")]
    for line in (20, 20, 31):
        operator = f'op_name="jit(f)/scores" source_file="model.py" source_line={line}'
        entries.append(("768.00MiB", operator, "XLA Label: fusion\nShape: bf16[128,12,512,512]"))
    return "total allocation:  9.50GiB\nPeak buffers:" + "".join(
        f"\n\tBuffer {i + 1}:\n\t\tSize: {size}\n\t\tOperator: {operator}\n\t\t{shape}\n======\n"
        for i, (size, operator, shape) in enumerate(entries)
    )


@each_way_of_logging
def test_a_gpu_report_is_totalled_once_by_shape_and_by_line(logged):
    text = logged(gpu_report() * 2)
    findings, _ = scan(text)
    assert [(str(f.shape), f.total_bytes) for f in findings] == [
        ("bf16[128,12,512,512]", 3 * 768 * MIB),
        ("f32[8192,32768]", GIB),
    ]
    assert by_source(findings) == [
        ("model.py:20", 2, 1536 * MIB),
        ("(arguments)", 1, GIB),
        ("model.py:31", 1, 768 * MIB),
    ]
    assert stated_totals(text).total == 9.5 * GIB


def usage(total, program, arguments):
    return (
        f"Total hbm usage >= {total}:\n    reserved  256.00M\n    program  {program}\n"
        f"    arguments  {arguments}\n"
    )


FULL = "Ran out of memory in memory space hbm. Used 21.00G of 15.75G hbm.\n\n"
FITTED = usage("1.25G", "1.00G", "0B")
GPU = (
    "BufferAssignment stats:\n parameter allocation: 6.00GiB\n constant allocation: 4B\n"
    " maybe_live_out allocation: 1.00GiB\n preallocated temp allocation: 2.50GiB\n"
    " total allocation: 9.50GiB\n"
)
STATED = [
    (FULL, {"total": 21, "capacity": 15.75}),
    (FITTED + FULL + FITTED, {"total": 21, "capacity": 15.75}),
    (
        FITTED + FULL + usage("21.25G", "4.00G", "17.00G") + FITTED,
        {"total": 21, "capacity": 15.75, "argument": 17, "temporary": 4},
    ),
    (
        FULL + usage("21.00G", "20.75G", "unknown size"),
        {"total": 21, "capacity": 15.75, "temporary": 20.75},
    ),
    (
        FULL + usage("21.25G", "unknown size", "21.00G"),
        {"total": 21, "capacity": 15.75, "argument": 21},
    ),
    (usage("21.25G", "4.00G", "17.00G"), {"total": 21, "argument": 17, "temporary": 4}),
    (
        FITTED + "Ran out of memory in memory space vmem. Used 256.00M of 128.00M vmem.",
        {"total": 0.25, "capacity": 0.125},
    ),
    (
        FITTED + "required for HLO temporaries (22.50G) exceeds available HBM (15.75G).",
        {"temporary": 22.5, "capacity": 15.75},
    ),
    (GPU, {"total": 9.5, "argument": 6, "output": 1, "temporary": 2.5}),
    (
        f"memory_limit_: {4 * GIB} available bytes: 0\n" + GPU.replace("9.5", "1.5") + GPU,
        {"total": 9.5, "capacity": 4, "argument": 6, "output": 1, "temporary": 2.5},
    ),
    (
        f"The byte size of input/output arguments ({9 * GIB}) exceeds the base limit ({GIB}).",
        {"passed": 9, "capacity": 1},
    ),
    (f"Total bytes used: {GIB} (1.00GiB)\n", {"total": 1}),
    ("f32[2]", {}),
]


@each_way_of_logging
def test_the_totals_are_those_of_the_program_that_failed(logged):
    for text, expected in STATED:
        stated = stated_totals(logged(text))._replace(space=None)._asdict()
        assert {name: size / GIB for name, size in stated.items() if size} == expected


@pytest.mark.parametrize(
    ("program", "arguments", "fit"), [("4.00G", "17.00G", False), ("6.00G", "15.00G", True)]
)
def test_the_command_says_when_the_arguments_alone_do_not_fit(cli, write, program, arguments, fit):
    log = write("oom.log", FULL + usage("21.25G", program, arguments))
    shown = cli("shape", "scan", log).out
    assert shown.startswith("the program needs 21.00GiB of hbm, and 15.75GiB is available\n")
    assert ("the arguments alone do not fit" not in shown) == fit
    data = cli("shape", "scan", log, "--json").json
    assert (data["stated_total_bytes"], data["arguments_fit"]) == (21 * GIB, fit)


@pytest.mark.parametrize(
    "report",
    [
        "Largest program allocations in hbm:\n"
        + "  1. Size: 64.0K\n     Shape: f32[128,6]{1,0:T(8,128)}\n     ======\n" * 2,
        "Memory usage report:\n" + "  64.0KiB( 50%);  64.0KiB;  0;  1;  f32[128,128]\n" * 2,
    ],
)
def test_a_repeated_report_counts_once(report):
    [finding] = scan(report * 3).findings
    assert (finding.allocations, finding.total_bytes) == (2, 2 * 65536)


@pytest.mark.parametrize(
    "words", ["allocating 3221225472 bytes", "while trying to allocate 3.00GiB"]
)
def test_a_failed_allocation_is_named(cli, words):
    outcome = cli("shape", "scan", "-", stdin=f"RESOURCE_EXHAUSTED: Out of memory {words}.")
    assert "an allocation of 3.00GiB" in outcome.out and "TPU" not in outcome.err
