"""The worker's own side: it loads jaxlib, then answers requests until its parent is gone."""

import os
import re
import resource
import time
import traceback
from collections.abc import Callable

from xlatools.diagnostics import EngineError, XlatoolsError
from xlatools.limits import unsupported_jax
from xlatools.runtime.protocol import wire
from xlatools.runtime.protocol.children import die_with_parent
from xlatools.runtime.protocol.messages import VERSION
from xlatools.runtime.worker import jax_loading
from xlatools.runtime.worker.state import State
from xlatools.text import shortened

_NOISE = re.compile(
    r"^(?:[A-Z_]+: )+|<unknown>:0: |was parsing \d+:\d+: |error: |, metadata=\{.*\}|(?<=^  )ROOT "
)
_INSTRUCTION = re.compile(r"%[\w.\-]+ = ")


def main(requests: int, replies: int, lifeline: int) -> None:
    """Serve one connection on these descriptors. It ends the process."""
    die_with_parent(lifeline)
    wire.send(replies, ("result", VERSION))
    try:
        handler_of = load_handlers()
    except Exception as error:
        traceback.print_exc()
        blame = unsupported_jax if _is_unsupported(error) else jax_loading.does_not_load
        wire.send(replies, ("error", blame(error)))
        os._exit(1)
    state = State(replies)
    wire.send(replies, ("result", None))
    _use_spare_time(requests)
    while True:
        try:
            request = wire.receive(requests)
        except EOFError:
            os._exit(0)
        reply: tuple[str, object]
        try:
            reply = "result", handler_of(request.__class__)(state, request)
        except XlatoolsError as error:
            reply = "error", error
        except Exception as error:
            traceback.print_exc()
            reply = "error", _engine_error(error, state.doing)
        wire.send(replies, reply)
        del request, reply
        state.spent.clear()


def load_handlers(with_jax: bool = False) -> Callable[[type], Callable[..., object]]:
    """Import jaxlib, and return the lookup from request type to handler."""
    prepare_environment()
    with jax_loading.importing():
        if with_jax or jax_loading.may_find_more():
            jax_loading.import_jax()
        from xlatools.runtime.worker.handlers import handler_of
    return handler_of


def _use_spare_time(requests: int) -> None:
    """If the parent is not waiting yet, it started the worker early, to run something."""
    from xlatools.runtime.worker import jaxlib_private

    try:
        wire.ready([requests], time.monotonic() + 0.002)
    except TimeoutError:
        jaxlib_private.prepare_transfers()


def _is_unsupported(error: Exception) -> bool:
    """True if our own code met a jax that lacks a name, or takes other arguments for a private one.

    No module can cause that.
    """
    frames = traceback.extract_tb(error.__traceback__)
    folder, file = os.path.split(frames[-1].filename if frames else "")
    kinds = (AttributeError, ImportError, *[TypeError] * (file == "jaxlib_private.py"))
    return isinstance(error, kinds) and folder == os.path.dirname(__file__)


def _engine_error(error: Exception, stage: str) -> EngineError:
    if _is_unsupported(error):
        return unsupported_jax(error)
    text = str(error).strip() or type(error).__name__
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "bad_alloc" in text:
        message = f"XLA ran out of memory while {stage}: {shortened(text.splitlines()[0], 300)}"
        return EngineError("engine.memory", message, "use smaller shapes")
    if option := re.search(r"No such compile option: '?([^'\s]*)", text):
        return EngineError("engine.option", f"XLA has no option {option[1]}", "check --xla")
    gist = f"not implemented: {_gist(text)}" if text.startswith("UNIMPLEMENTED") else _gist(text)
    return EngineError(f"engine.{stage.split()[0]}", f"XLA failed while {stage}: {gist}")


def _gist(text: str) -> str:
    """The cause, the pass and the instruction, without dumps of IR or advice about versions."""
    lines = [_NOISE.sub("", line).strip() for line in text.splitlines()]
    at = next((i for i, line in enumerate(text.splitlines()) if "error:" in line), 0)
    cause, rest = lines[at], lines[at + 1 :]
    if cause.endswith(":") and rest and not _INSTRUCTION.match(rest[0]):
        cause += f" {rest[0]}"
    passes = [line for line in rest if line.startswith("Failed after ")]
    instructions = [line for line in rest if _INSTRUCTION.match(line)]
    parts = [shortened(cause.rstrip(":"), 400), *(line.replace("F", "f", 1) for line in passes[:1])]
    return "; ".join([*parts, *(f"at {shortened(line, 300)}" for line in instructions[:1])])


def prepare_environment() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # as jax does
    if not jax_loading.has_tpu_chips():
        # With no chips here, libtpu must not ask a cloud's metadata service about them.
        os.environ["TPU_SKIP_MDS_QUERY"] = "1"
        os.environ.setdefault("TPU_LOG_DIR", "disabled")
