"""A compiled program: compile once, place arguments, run any number of times. Runs in the worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from xlatools.runtime import private
from xlatools.runtime.backend import find_device
from xlatools.runtime.child import stage
from xlatools.runtime.program import Program
from xlatools.values.deferred import Array


class Executable:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.devices = [find_device(name) for name in program.devices]
        stage("parsing")
        proto = private.parse_hlo(program.text)
        stage("converting to StableHLO")
        code = private.hlo_to_stablehlo(proto)
        if 'custom_call_target="lapack_' in program.text:
            private.load_lapack()
        stage("compiling")
        options = private.compile_options(program.options)
        private.assign(options, self.devices, program.partitions, program.partitioner)
        self.loaded = private.compile_and_load(code, self.devices, options)

    def put(self, arguments: Sequence[Sequence[Array]]) -> list[Any]:
        placed = [
            jax.device_put([np.asarray(x) for x in arrays], device)
            for arrays, device in zip(arguments, self.devices, strict=True)
        ]
        if self.program.donated:
            placed = [[x.copy() for x in arrays] for arrays in placed]
        jax.block_until_ready(placed)
        if len(self.devices) == 1:
            return list(placed[0])
        mesh = jax.sharding.Mesh(self.devices, "devices")
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
        return [
            jax.make_array_from_single_device_arrays(each[0].shape, sharding, list(each))
            for each in zip(*placed, strict=True)
        ]

    def execute(self, placed: Sequence[Any]) -> list[list[Any]]:
        results = private.execute(self.loaded, placed)
        for output in results:
            for array in output:
                array.block_until_ready()
        return results

    def fetch(self, results: Sequence[Sequence[Any]]) -> list[list[Array]]:
        return [[np.asarray(x[i]) for x in results] for i in range(len(self.devices))]
