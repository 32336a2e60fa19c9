"""Arrays and executables that stay on their devices between requests. Runs in the worker."""

import numpy as np

from xlatools.runtime.protocol import messages
from xlatools.runtime.worker import jaxlib_private
from xlatools.runtime.worker.backend import find_device
from xlatools.runtime.worker.executable import Executable, to_host
from xlatools.runtime.worker.jax_loading import load_jax
from xlatools.runtime.worker.state import State
from xlatools.values.deferred import Array


def release(state: State, request: messages.Release) -> int:
    for number in request.numbers:
        state.held.pop(number, None)
    return len(state.held)


def load(state: State, request: messages.Load) -> None:
    state.held[request.number] = Executable(state, request.program)


def put(state: State, request: messages.Put) -> None:
    state.stage("transferring the arguments")
    for number, array, name in request.arrays:
        placed = jaxlib_private.put(np.asarray(array), find_device(state, name))
        state.held[number] = placed.block_until_ready()


def copy(state: State, request: messages.Copy) -> None:
    state.stage("transferring an array")
    jax, device = load_jax(state), find_device(state, request.device)
    source = jaxlib_private.as_jax(state.held[request.source])
    state.held[request.number] = jax.device_put(source, device).block_until_ready()


def fetch(state: State, request: messages.Fetch) -> Array:
    state.stage("fetching the results")
    return to_host(state, state.held[request.number])


def run(state: State, request: messages.RunLoaded) -> None:
    state.stage("running")
    executable = state.held[request.number]
    arguments = [[state.held[number] for number in numbers] for numbers in request.arguments]
    outputs = executable.execute(executable.joined(arguments))
    for replica, numbers in enumerate(request.results):
        state.held.update(zip(numbers, [output[replica] for output in outputs], strict=True))
