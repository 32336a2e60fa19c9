"""The options that commands share, and hints that name only a command's own."""

import pytest
from xlatools.commands._cli.hints import keeping_to

NEGATE = "ENTRY e {\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] negate(x)\n}\n"
UNKNOWN = 'ENTRY e {\n  ROOT y = f32[2] custom-call(), custom_call_target="mine"\n}\n'
TWO = f"HloModule a\n{NEGATE}\nHloModule b\n{NEGATE}"


@pytest.mark.parametrize(
    ("hint", "kept"),
    [
        ("raise --timeout, or look for an endless loop", "look for an endless loop"),
        ("raise --seed, or look for an endless loop", ...),
        ("name one file, or choose with --module", "name one file"),
        ("give it 4 with num_partitions or --partitions", "give it 4 with num_partitions"),
        ("try this; add --bits, or try that", "try this; try that"),
        ("give --atol or --rtol", None),
        ("use --seed-file", None),
        ("--stub 'a; b' replaces their results", None),
        ("use --seed 'a --b'", ...),
        ("`hlo reduce --command` takes any module", ...),
        (
            "dump with XLA_FLAGS=--xla_dump_to=x, or add --fill",
            "dump with XLA_FLAGS=--xla_dump_to=x",
        ),
        ("it needs a newer jax: pip install --upgrade jax", ...),
    ],
)
def test_a_hint_loses_the_clauses_that_name_other_options(hint, kept):
    assert keeping_to({"--seed"}, hint) == (hint if kept is ... else kept)


def test_a_hint_stays_only_where_it_can_be_followed(cli, write):
    path = write("m.hlo", UNKNOWN)
    words = ("--device", "reference")
    assert "--stub" in cli("hlo", "run", path, *words).err
    suite = write("s.yaml", "version: 1\ncases:\n  - {module: m.hlo, expect: [0, 0]}\n")
    junit = suite.with_name("junit.xml")
    for form in (["--json"], ["--junit", junit]):
        done = cli("test", suite, *words, *form)
        assert "library.unknown" in done.out and "--stub" not in done.out + done.err
    assert "--stub" not in junit.read_text()


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_commands_own_errors_lose_them_too(cli, write, form):
    path = write("two.hlo", TWO)
    done = cli("hlo", "stats", path, *form)
    assert "--module" in done.out + done.err
    done = cli("gather", "--from", path, *form)
    said = done.out + done.err
    assert done.status == 2 and "file.modules" in said and "--module" not in said


@pytest.mark.parametrize("name", ["bisect", "reduce", "extract"])
def test_of_the_commands_that_edit_a_module_only_bisect_has_as_is(cli, name):
    assert ("--as-is" in cli("hlo", name, "--help").out) == (name == "bisect")


@pytest.mark.parametrize(
    "line",
    [
        "hlo bisect m.hlo --device",
        "hlo extract m.hlo y --save-args a.npz --device",
        "hlo compile m.hlo --target",
        "test s.yaml --device",
        "hlo reduce m.hlo -o small.hlo --device",
    ],
)
def test_cpu_devices_makes_the_device_that_is_named(cli, write, monkeypatch, line):
    monkeypatch.chdir(write("m.hlo", NEGATE).parent)
    write("s.yaml", "version: 1\ncases:\n  - {module: m.hlo, against: reference}\n")
    done = cli(*line.split(), "cpu:3", "--cpu-devices", "4", "--json")
    # A module that is right cannot be reduced, but only a run on the device shows that.
    assert done.status == (2 if "reduce" in line else 0)
    assert "cpu:3" in done.out


def test_repeated_lists_add_up(cli):
    sizes = ["--sizes", "i=2", "--sizes=j=3,k=4"]
    done = cli("einsum", "ij,jk->ik", *sizes, "--explain", "--json").json
    assert done["flops"] == 2 * 2 * 3 * 4 and "warnings" not in done
    shape = ["shape", "f32[8,8]", "--sharding", "P('a', 'b')"]
    assert cli(*shape, "--mesh", "a=2", "--mesh", "b=4") == cli(*shape, "--mesh", "a=2,b=4")
    assert cli(*shape, "--mesh", "a=2,b=2", "--mesh", "a=4").status == 2
    assert cli("einsum", "i->", "--sizes", "i=2", "--sizes", "i=3", "--explain").status == 2


def test_an_error_tells_of_the_option_that_was_overruled(cli):
    done = cli("gather", "f32[3]", "[0]", "--like", "x[i]", "--like", "x[i, j, k]", "--json")
    assert done.status == 2
    assert [warning["rule"] for warning in done.json["warnings"]] == ["usage.overruled"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["shape", "reshape", "f32[8,12,64]", "f32[8,-1]"], "-> f32[8,768]"),
        (["shape", "reshape", "f32[8,12,64]", "f32[7,-1]"], "error"),
        (["float", "0.1", "bf16"], "--type bf16"),
        (["scatter", "[1]", "[0]", "--like", "jax.ops.segment_sum(x, i)"], "x.at[i].add(u)"),
    ],
)
def test_habits_from_numpy_and_jax(cli, words, said):
    done = cli(*words)
    assert said in done.out + done.err


def test_a_pytree_path_names_a_parameter_that_has_lost_its_metadata(cli, write):
    path = write("m.hlo", "ENTRY e { params__b__.1 = s32[] parameter(0) }")
    assert cli("hlo", "run", path, "params['b']=7", "--device", "reference", "--json").values == [7]
