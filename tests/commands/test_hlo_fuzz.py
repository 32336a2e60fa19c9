"""`hlo fuzz` from the command line. Its findings are tested on planted faults, in tests/jobs/fuzz."""

import pytest


def test_a_campaign_on_xla(cli, tmp_path):
    words = "hlo fuzz --device cpu --ops reverse,transpose --modules 6 --jobs 1 --json"
    done = cli(*words.split(), "--output", tmp_path)
    assert (done.status, done.json["modules_tried"], done.json["findings"]) == (0, 6, [])
    assert list(tmp_path.iterdir()) == []


def test_xla_agrees_with_the_reference_on_generated_collectives(cli, tmp_path):
    words = "hlo fuzz --device cpu --ops collectives --partitions 4 --modules 16 --jobs 1 --json"
    done = cli(*words.split(), "--output", tmp_path)
    assert (done.json["modules_tried"], done.json["findings"]) == (16, [])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--ops gahter", "gather"),
        ("--budget 0", "--budget"),
        ("--partitions 0", "--partitions"),
        ("--ops collectives", "--partitions"),
        ("--from missing.hlo", "missing.hlo"),
        ("model.hlo", "--from"),
        ("", "compared with itself"),
    ],
)
def test_refusals(cli, tmp_path, words, said):
    done = cli("hlo", "fuzz", "--device", "reference", "-o", tmp_path, *words.split(), "--json")
    (error,) = done.json["errors"]
    assert done.status == 2
    assert said in f"{error['message']} {error['hint']}"
