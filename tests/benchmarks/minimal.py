"""The least that runs an HLO file on jaxlib: the peer of `hlo run`.

python minimal.py FILE [ARGUMENTS.npz | ARGUMENT.npy OUTPUT.npy]
"""

import sys

import jax
import numpy as np
from jaxlib import _hlo, _jax, xla_client

with open(sys.argv[1]) as file:
    module = _hlo.hlo_module_from_text(file.read())
code = _jax.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
device = jax.devices("cpu")[0]
devices, options = xla_client.DeviceList((device,)), xla_client.CompileOptions()
executable = device.client.compile_and_load(code, devices, options)
loaded = np.load(sys.argv[2])
arguments = jax.device_put([loaded] if isinstance(loaded, np.ndarray) else list(loaded.values()))
results = executable.execute_sharded(arguments).disassemble_into_single_device_arrays()
if len(sys.argv) > 3:
    np.save(sys.argv[3], np.asarray(results[0][0]))
else:
    print([np.asarray(result[0]) for result in results])
