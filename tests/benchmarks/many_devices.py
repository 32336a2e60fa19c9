"""Writes a model with a `shard_map` in each layer, whose batch grows with its devices.

python many_devices.py DEVICES FILE
"""

import sys
from pathlib import Path

import jax
from jax import P, lax

count = int(sys.argv[1])
rows = count // 8
mesh = jax.sharding.AbstractMesh((rows, 8), ("data", "model"), (jax.sharding.AxisType.Auto,) * 2)
specs = P("data", "model"), P("model")


@jax.shard_map(mesh=mesh, in_specs=specs, out_specs=specs[0])
def layer(x, w):
    y = lax.psum_scatter(x @ w, "model", scatter_dimension=1, tiled=True)
    ring = [(i, (i + 1) % rows) for i in range(rows)]
    return lax.tanh(y + lax.ppermute(y, "data", ring) - lax.pmean(y, ("data", "model")))


def model(x, w):
    for _ in range(4):
        x = jax.nn.softmax(layer(x, w) @ w)
    return x


shapes = (jax.ShapeDtypeStruct(dims, "float32") for dims in ((4 * count, 256), (256, 256)))
lowered = jax.jit(model).trace(*shapes).lower(lowering_platforms=("cpu",))
Path(sys.argv[2]).write_text(lowered.as_text("hlo"))
