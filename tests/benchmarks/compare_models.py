"""Whether `hlo compare` names a planted error's layer, and sees through rewrites of one model.

    python tests/benchmarks/compare_models.py [FOLDER...]

In each folder, before.hlo is compared with the other .hlo files. Exits 1 if any answer is wrong.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

sys.path.insert(0, str(Path(__file__).parent.parent))

from support import command_line, transformers

PLANTED = [(0, "scores"), (3, "hidden"), (7, "weight"), (11, "output")]


def compared(a, b):
    words = command_line("hlo", "compare", a, b, "--device", "cpu", "--json")
    return json.loads(subprocess.run(words, capture_output=True, text=True).stdout)


def is_same(found):
    return found["ok"] and found["comparison"]["conclusive"]


def layer_of(found):
    """In a scan, the layer is the trip."""
    divergence = found["first_divergence"]
    places = [divergence[side] for side in "ab"] if divergence else []
    return {x["iteration"] for x in places if x["iteration"] is not None} | {
        int(x["scope"].split("/")[0].removeprefix("layer_"))
        for x in places
        if (x["scope"] or "").startswith("layer_")
    }


def forms():
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "devices")
    rows, columns = (
        jax.NamedSharding(mesh, spec) for spec in (jax.P("devices"), jax.P(None, None, "devices"))
    )
    return {
        "plain": {},
        "remat": {"remat": True},
        "scan": {"scan": True},
        "sharded": {"shardings": (rows, [columns] * 3)},
    }


def answers(scratch, folders):
    def written(name, **options):
        path = Path(scratch, f"{name}.hlo")
        path.write_text(transformers.text(**options))
        return path

    for gradient in (False, True):
        plain = written("a", gradient=gradient)
        others = {**forms(), "bf16": {"dtype": jnp.bfloat16}}
        for name, options in others.items():
            if options:
                found = compared(plain, written("b", gradient=gradient, **options))
                yield f"{name}{', gradient' if gradient else ''}: no difference", is_same(found)
    plain = written("a")
    for name, options in forms().items():
        for layer, where in PLANTED:
            found = compared(plain, written("b", planted=(layer, where), **options))
            yield f"{name}: {where} of layer {layer}", layer_of(found) == {layer}
    for folder in map(Path, folders):
        for path in sorted({*folder.glob("*.hlo")} - {folder / "before.hlo"}):
            yield f"{path}: no difference", is_same(compared(folder / "before.hlo", path))


def main():
    jax.config.update("jax_num_cpu_devices", 4)
    right = []
    with tempfile.TemporaryDirectory() as scratch:
        for question, is_right in answers(scratch, sys.argv[1:]):
            print("right" if is_right else "WRONG", question, flush=True)
            right.append(is_right)
    print(f"{sum(right)} of {len(right)} right")
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
