import re
import shutil
from xml.etree import ElementTree

import pytest
from support import FIXTURES

FUSED = FIXTURES / "dumps" / "conv_pool" / "cpu.hlo"
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


def nodes(dot):
    """The attributes of each instruction that is drawn, by its name."""
    return dict(re.findall(r'^ *n\d+ \[label="([^\\]*)(.*)', dot, re.M))


def arrows(dot):
    names = dict(re.findall(r'^ *(n\d+) \[label="([^\\]*)', dot, re.M))
    return {(names[a], names[b]) for a, b in re.findall(r"^ *(n\d+) -> (n\d+)", dot, re.M)}


def chain(length, product_at):
    lines = ["v0 = f32[32,32] parameter(0)"]
    for i in range(1, length):
        product = f"dot(v{i - 1}, v{i - 1}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        lines.append(f"v{i} = f32[32,32] {product if i == product_at else f'negate(v{i - 1})'}")
    return "HloModule m\nENTRY e {\n" + "\n".join(lines) + "\n}"


def test_fusions_are_collapsed_or_open(cli):
    collapsed = cli("hlo", "graph", FUSED).out
    assert ("conv_general_dilated.1", "broadcast_maximum_fusion") in arrows(collapsed)
    assert "max.4" not in nodes(collapsed)
    opened = arrows(cli("hlo", "graph", FUSED, "--fusions", "open").out)
    path = ["conv_general_dilated.1", "param_0", "max.4", "broadcast_maximum_fusion"]
    assert all((path[i], path[i + 1]) in opened for i in range(3))


def test_around_an_instruction(cli):
    dot = cli("hlo", "graph", "-", "--around", "%v5", "--depth", 1, stdin=chain(9, 0)).out
    assert list(nodes(dot)) == ["v4", "v5", "v6"]
    assert "1 input not shown" in nodes(dot)["v4"]
    assert "max.5" in nodes(cli("hlo", "graph", FUSED, "--around", "max.4").out)


def test_a_large_graph_is_cut_down_to_its_costliest_part(cli):
    outcome = cli("hlo", "graph", "-", stdin=chain(1000, 700))
    drawn = nodes(outcome.out)
    assert (len(drawn), len(arrows(outcome.out))) == (80, 79)
    assert "80 of 1,000" in outcome.out
    assert "80 of 1,000" in outcome.err
    fills = {name: re.search(r'fillcolor="(#\w+)"', text)[1] for name, text in drawn.items()}
    assert min(fills, key=lambda name: int(fills[name][3:5], 16)) == "v700"


def test_dot_text_needs_no_program_and_pictures_say_what_they_need(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cli("hlo", "graph", FUSED, "--output", tmp_path / "g.dot").status == 0
    outcome = cli("hlo", "graph", FUSED, "--output", tmp_path / "g.svg", "--json")
    assert (outcome.status, outcome.rules) == (3, ["graphviz.missing"])
    assert [path.name for path in tmp_path.iterdir()] == ["g.dot"]


@needs_dot
def test_a_picture_shows_text_as_it_is(cli, tmp_path):
    target = r"<b>&amp;\"]; n0 [label=\N"
    text = f'HloModule m\nENTRY e {{ ROOT c = f32[] custom-call(), custom_call_target="{target}" }}'
    assert cli("hlo", "graph", "-", "-o", tmp_path / "g.svg", stdin=text).status == 0
    assert f"custom-call {target}" in ElementTree.parse(tmp_path / "g.svg").getroot().itertext()


@needs_dot
def test_loops_and_branches_make_a_png(cli, tmp_path):
    file = FIXTURES / "dumps" / "newton_loop" / "tpu.hlo"
    assert cli("hlo", "graph", file, "--fusions", "open", "-o", tmp_path / "g.png").status == 0
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "words",
    [
        ["-o", "g.gif"],
        ["--around", "nothing"],
        ["--depth", "1"],
        ["--max-nodes", "0"],
        ["--color", "x"],
    ],
)
def test_bad_options(cli, words):
    outcome = cli("hlo", "graph", FUSED, *words, "--json")
    assert (outcome.status, outcome.rules) == (2, ["usage"])
