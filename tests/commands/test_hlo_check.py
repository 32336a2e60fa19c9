from support import FIXTURES, packages_loaded_by


def test_loads_neither_numpy_nor_jax():
    loaded = packages_loaded_by("hlo", "check", *FIXTURES.glob("dumps/*/*.hlo"), "--json")
    assert not loaded & {"numpy", "jax", "jaxlib", "ml_dtypes", "rich"}


BROKEN = """ENTRY e {
  x = f32[2,3] parameter(0)
  t = f32[3,2] transpose(x), dimensions={0,0}
  ROOT y = f32[2,4] negate(x)
}"""


def test_findings_have_a_place_a_caret_a_rule_and_a_hint(cli, write):
    path = write("m.hlo", BROKEN)
    done = cli("hlo", "check", path)
    assert done.status == 1
    assert done.err.splitlines()[:4] == [
        f"{path}:3:30: error: dimensions={{0,0}} repeats a dimension [transpose.dimensions]",
        "    t = f32[3,2] transpose(x), dimensions={0,0}",
        "                               ^^^^^^^^^^^^^^^^",
        "  hint: name each once",
    ]
    assert cli("hlo", "check", path, "--json").rules == ["transpose.dimensions", "negate.shape"]


def test_an_unknown_opcode_is_a_warning_here_and_a_refusal_when_run(cli):
    text = "ENTRY e {\n x = f32[] parameter(0)\n y = f32[] cosin(x)\n}"
    done = cli("hlo", "check", "-", "--json", stdin=text)
    assert (done.status, done.json["warnings"][0]["hint"]) == (0, "did you mean cosine?")
    for device in ("cpu", "reference"):
        assert cli("hlo", "run", "-", "--device", device, stdin=text).status == 3


def test_the_highest_status_wins(cli, write):
    assert cli("hlo", "check", write("m.hlo", BROKEN), "missing.hlo").status == 2


def test_users_text_is_not_markup(cli, write):
    done = cli(
        "hlo", "check", write("[bold]m.hlo", BROKEN.replace("{0,0}", '{0,0}, a="[red]\x07"'))
    )
    assert "[bold]m.hlo" in done.out and "[red]?" in done.err
