"""Every use of the private parts of the user's jax."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial, wraps
from itertools import count
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax._src import core
from jax._src.array import ArrayImpl

from . import causes, wrappers
from .archive import Leaf
from .causes import Fact, Facts, Origin, fact_of

_USUAL_LEVELS = {"optimization_level": "UNKNOWN", "memory_fitting_level": "O2"}
_MASKING = re.compile(
    r"stablehlo\.(select|maximum|minimum|clamp|scatter|dynamic_update_slice|exponential|tanh)"
)
_MESH_SETTINGS = ("mesh_context_manager", "abstract_mesh_context_manager")
_JAX = os.path.dirname(jax.__file__) + os.sep


class Program:
    """A lowered module, and how its arguments and results lie in the lists that jax passes."""

    def __init__(self, stablehlo: Any, details: Mapping[str, Any]) -> None:
        self._stablehlo, self._details = stablehlo, details
        self._mutation = details.get("mut")
        attributes = stablehlo.operation.attributes
        self.name: str = attributes["sym_name"].value
        self.partitions: int = attributes["mhlo.num_partitions"].value
        self.platform: str = details["backend"].platform
        self.device_kind: str = details["backend"].local_devices()[0].device_kind
        self.options = _options(details.get("compiler_options_kvs", ()))
        self.origin: Origin | None = None
        self.seconds: float | None = None
        """The compile's time. None if jax had the executable already."""

    @cached_property
    def _main(self) -> Any:
        from jax.interpreters.mlir import ir

        return ir.SymbolTable(self._stablehlo.operation)["main"]

    def _attributes(self, key: str, count: int) -> list[Any]:
        """The attributes of the last `count` arguments or results. Tokens come before those."""
        found = list(self._main.attributes[key]) if key in self._main.attributes else [{}] * count
        return found[len(found) - count :]

    @cached_property
    def arguments(self) -> list[Leaf]:
        avals = self._details["global_in_avals"]
        values = list(self._main.regions[0].blocks[0].arguments)
        return [
            _leaf(
                aval,
                re.sub(r'^loc\((?:"(.*?)"[()])?.*', r"\1", str(value.location)),
                donated="tf.aliasing_output" in marks or "jax.buffer_donor" in marks,
            )
            for aval, value, marks in zip(
                avals,
                values[len(values) - len(avals) :],
                self._attributes("arg_attrs", len(avals)),
                strict=True,
            )
            if not _is_token(aval)
        ]

    def rename(self, names: Sequence[str | None]) -> None:
        """Takes a name for each argument, used or not, if all the used ones have their own."""
        kept = self._kept(names)
        if len(set(filter(None, kept))) == len(kept) == len(self.arguments) and not self._mutation:
            self.arguments = [x._replace(name=y) for x, y in zip(self.arguments, kept, strict=True)]

    @cached_property
    def results(self) -> list[Leaf]:
        avals = self._details["global_out_avals"]
        return [
            _leaf(aval, marks["jax.result_info"].value if "jax.result_info" in marks else None)
            for aval, marks in zip(avals, self._attributes("res_attrs", len(avals)), strict=True)
            if not _is_token(aval)
        ]

    @cached_property
    def function(self) -> str:
        """The function's name and line, which tell apart modules of one name, such as lambdas."""
        info = self._details.get("all_args_info")
        return f"{self.name}: {info.debug_info.func_src_info}" if info else self.name

    @property
    def is_jaxs_own(self) -> bool:
        """True if the function is one of jax's, as for any operation outside jit."""
        return f" at {_JAX}" in self.function

    @cached_property
    def can_mask(self) -> bool:
        """True if the program gives floats, and has an op that can drop a NaN or an infinity."""
        gives_floats = any(jax.numpy.issubdtype(x.dtype, np.inexact) for x in self.results)
        return gives_floats and any(map(_MASKING.fullmatch, self._operations_on_floats))

    @cached_property
    def tests_finiteness(self) -> bool:
        is_test = self.name in ("jit_isnan", "jit_isinf")
        return is_test or "stablehlo.is_finite" in self._operations_on_floats

    @cached_property
    def _operations_on_floats(self) -> set[str]:
        from jax.interpreters.mlir import ir

        def names(op: Any) -> Iterator[str]:
            types = (getattr(operand.type, "element_type", None) for operand in op.operands)
            if any(isinstance(x, ir.FloatType) for x in types):
                yield op.name
            for inner in (x for region in op.regions for block in region for x in block):
                yield from names(inner.operation)

        return set(names(self._stablehlo.operation))

    def forms(self) -> tuple[str, bytes]:
        """As HLO with its constants, source lines and count of partitions; and as portable bytecode."""
        from jax._src.interpreters import mlir
        from jaxlib import _jax
        from jaxlib.mlir.dialects import stablehlo

        module, shapes = self._stablehlo, self._details.get("shape_poly_state")
        if shapes and shapes.uses_dim_vars:
            module = mlir.refine_polymorphic_shapes(module)
        code = mlir.module_to_bytecode(module)
        text = hlo_text(_jax.mlir.mlir_module_to_xla_computation(code).as_hlo_module())
        header, _, body = text.partition("\n")
        if self.partitions > 1 and "num_partitions=" not in header:
            header += f", num_partitions={self.partitions}"
        portable = _jax.mlir.serialize_portable_artifact(
            code, stablehlo.get_current_version(), True
        )
        return f"{header}\n{body}", portable

    def _kept(self, flat: Sequence[Any]) -> list[Any]:
        """Without the unused arguments, and with the references that the function closes over."""
        used = self._details["kept_var_idx"]
        kept = (
            list(flat) if len(used) == len(flat) else [x for i, x in enumerate(flat) if i in used]
        )
        return [*kept, *self._mutation.in_mut] if self._mutation else kept

    def argument_arrays(self, flat: Sequence[Any]) -> list[Any]:
        """The jax or NumPy array for each parameter."""
        return _arrays(self._kept(flat), self.arguments)

    def is_refused(self, flat: Sequence[Any]) -> bool:
        """True if an argument was deleted or donated, so that jax raises and nothing runs."""
        with suppress(Exception):  # reading the arguments fails too, and that is reported
            return any(isinstance(x, jax.Array) and x.is_deleted() for x in self._kept(flat))
        return False

    def result_arrays(self, flat: Sequence[Any], returned: Sequence[Any]) -> list[Any]:
        """The array for each output. jax leaves some in references, and does not return them."""
        if self._mutation:
            kept, rest = self._kept(flat), iter(returned)
            returned = [next(rest) if i is None else kept[i] for i in self._mutation.out_mut]
        return _arrays(returned, self.results)

    @property
    def has_references(self) -> bool:
        """The array object of a reference stays the same while its values change."""
        return bool(self._mutation)


def _is_token(x: Any) -> bool:
    """A token or its type. It has no value, so a capture lists only the arrays."""
    return isinstance(x, core.Token | core.AbstractToken)


def _arrays(values: Sequence[Any], leaves: Sequence[Leaf]) -> list[Any]:
    if len(values) == len(leaves) and set(map(type, values)) == {ArrayImpl}:
        return list(values)
    values = [x for x in values if not _is_token(x)]
    return [_plain(x, leaf) for x, leaf in zip(values, leaves, strict=True)]


def finished(results: list[Any]) -> list[Any] | None:
    """The results once they are ready; None if the call failed, which the script sees itself."""
    try:
        for array in results:
            if isinstance(array, jax.Array):
                array.block_until_ready()
    except jax.errors.JaxRuntimeError:
        return None
    return results


def alias(array: Any) -> Any:
    """Another object for the same buffers. jax keeps what is read of an array in its object."""
    if not isinstance(array, jax.Array):
        return array
    return array._rewrap_with_aval_and_sharding(array.aval, array.sharding)


def on_host(array: Any) -> Any:
    """As a NumPy array, which may share its memory."""
    if type(array) is ArrayImpl and type(array.sharding) is jax.sharding.SingleDeviceSharding:
        return array._single_device_array_to_np_array_did_copy()[0]
    return np.asarray(alias(array))


def _options(given: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """A function's compile options, after those that jax's configuration sets for every function."""
    options = {name: getattr(jax.config, f"jax_{name}") for name in _USUAL_LEVELS}
    options = {name: x for name, x in options.items() if x != _USUAL_LEVELS[name]}
    if jax.config.read("jax_disable_most_optimizations"):
        options |= {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    return {name: str(value) for name, value in (options | dict(given)).items()}


def lowered_options(lowered: Any) -> dict[str, str]:
    return _options(lowered._lowering._compiler_options_kvs)


def _leaf(aval: Any, name: str | None, donated: bool = False) -> Leaf:
    stored = core.physical_aval(aval)
    dtype = "bool" if stored.dtype == jax.dtypes.float0 else stored.dtype.name
    return Leaf(name or None, dtype, tuple(map(int, stored.shape)), bool(aval.weak_type), donated)


def _plain(value: Any, leaf: Leaf) -> Any:
    """What XLA is given for a reference, a PRNG key, a zero tangent or a Python number."""
    if isinstance(value, jax.Ref):
        value = value._refs._buf
    if isinstance(value, jax.Array):
        return getattr(value, "_base_array", value)
    if getattr(value, "dtype", None) == jax.dtypes.float0:
        return np.zeros(leaf.dims, bool)
    return np.asarray(value).astype(leaf.dtype, copy=False)


def hlo_text(module: Any) -> str:
    """jax's own texts leave out the metadata, or else the large constants."""
    from jaxlib import _hlo

    options = _hlo.HloPrintOptions.short_parsable()
    options.print_metadata = options.print_large_constants = True
    return str(module.to_string(options))


def compiled_text(compiled: Any) -> str:
    return hlo_text(compiled.runtime_executable().hlo_modules()[0])


def is_jitted(function: Any) -> bool:
    """A wrapper may have copied a jitted function's attributes, so its type is asked."""
    return isinstance(function, type(jax.jit(abs)))


def donated_inside(traced: Any) -> list[bool]:
    """For each of a traced function's arguments, whether it hands that to a jit which donates it."""
    donated = {
        id(variable)
        for equation in traced.jaxpr.eqns
        for variable, flag in zip(
            equation.invars, equation.params.get("donated_invars", ()), strict=False
        )
        if flag
    }
    return [id(variable) in donated for variable in traced.jaxpr.invars]


def arguments_for(
    lowered: Any, jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
    """The array for each parameter of `lowered`, which is `jitted.lower(*args, **kwargs)`."""
    from jax._src import pjit

    lowering = lowered._lowering
    _, flat = pjit._infer_params(jitted._fun, jitted._jit_info, args, kwargs)
    program = Program(lowering.stablehlo(), lowering.compile_args)
    return program.argument_arrays([*lowering.const_args, *flat])


class Listener(Protocol):
    def working(self, module: str) -> AbstractContextManager[None]:
        """For work whose failure must not reach the script."""

    def compiling(self, program: Program, compile: Callable[[], Any]) -> Any:
        """Gives what `compile` does."""

    def watches(self, program: Program) -> bool:
        """True if the listener wants the program's later calls too."""

    def missing(self, module: str) -> None:
        """The script calls an executable that jax did not compile here."""

    def calling(self, program: Program, flat: Sequence[Any], call: Callable[[], Any]) -> Any:
        """Gives what `call` does."""


def install(listener: Listener) -> None:
    """Show the listener every compile and call. Another jax raises AttributeError or ImportError."""
    from jax._src import pjit, traceback_util
    from jax._src.interpreters import pxla

    from_hlo = pxla.UnloadedMeshExecutable.from_hlo
    execute = pxla.ExecuteReplicated.__call__
    fast_jit, fast_compiled = pjit._get_fastpath_data, pxla.MeshExecutable.create_cpp_call
    programs: WeakKeyDictionary[Any, Program | None] = WeakKeyDictionary()
    """By the XLA executable's caller. None for one that we failed on."""
    compiles = _Compiles()
    with suppress(AttributeError, ImportError):  # calls can be saved without their causes
        compiles.install()

    @wraps(from_hlo)
    def compile(name: str, stablehlo: Any, *more: Any, **details: Any) -> Any:
        program, run = None, partial(from_hlo, name, stablehlo, *more, **details)
        with listener.working(name):
            program = Program(stablehlo, details)
            compiles.begin(program)
        executable = listener.compiling(program, run) if program else run()
        with suppress(Exception):  # it was compiled for devices that are not here, and cannot run
            programs[executable.unsafe_call] = program
        return executable

    @wraps(execute)
    def call(self: Any, *flat: Any) -> Any:
        if self not in programs:
            listener.missing(re.sub(r"\W", "_", self.name.removesuffix(")")))
        elif (
            (program := programs[self])
            and listener.watches(program)
            and not program.is_refused(flat)
        ):
            return listener.calling(program, flat, partial(execute, self, *flat))
        return execute(self, *flat)

    def unless_watched(fast_path: Callable[..., Any]) -> Callable[..., Any]:
        """Once jax has a fast path for a function, its calls no longer pass through Python."""

        def maybe(executable: Any, *args: Any, **kwargs: Any) -> Any:
            with suppress(Exception):  # jax's own code fails alike, if it matters
                program = programs[executable.unsafe_call]
                if program and listener.watches(program):
                    return None
            return fast_path(executable, *args, **kwargs)

        return maybe

    traceback_util.register_exclusion(os.path.dirname(__file__))
    pxla.UnloadedMeshExecutable.from_hlo = staticmethod(compile)
    pxla.ExecuteReplicated.__call__ = call
    pjit._get_fastpath_data = unless_watched(fast_jit)
    pxla.MeshExecutable.create_cpp_call = unless_watched(fast_compiled)


class _Compiles:
    """Follows a function through its trace and its lowering, to give a program its origin and time."""

    def __init__(self) -> None:
        self._traces: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()
        """By jaxpr."""
        self._lowerings: WeakKeyDictionary[Any, Origin | None] = WeakKeyDictionary()
        self._thread = threading.local()

    def install(self) -> None:
        from jax._src import compiler, pjit, source_info_util, stages, util
        from jax._src.interpreters import pxla

        trace, lower, lower_traced = (
            pjit._trace_for_jit,
            pjit._resolve_and_lower,
            stages.Traced.lower,
        )
        compile_lowering, compile = pxla.MeshComputation.compile, compiler.compile_or_get_cached
        numbers = count()
        self._identity = util.weakref_lru_cache(
            lambda _: next(numbers), maxsize=None, trace_context_in_key=False
        )
        """A number for each object as jax's caches see it. Clearing those gives new numbers."""

        @wraps(trace)
        def tracing(function: Any, info: Any, *more: Any) -> Any:
            traced = trace(function, info, *more)
            with suppress(Exception):  # the script's objects may raise anything
                origin = self._traced(function, info, *more[-2:])
                self._traces[traced.params["jaxpr"]] = origin
            return traced

        @wraps(lower)
        def lowering(types: Any, *more: Any, **params: Any) -> Any:
            lowered = lower(types, *more, **params)
            self._note(lowered, types, params)
            return lowered

        @wraps(lower_traced)
        def lowering_ahead(traced: Any, **options: Any) -> Any:
            lowered = lower_traced(traced, **options)
            with suppress(AttributeError):
                self._note(lowered._lowering, traced._meta_tys_flat, traced._params)
            return lowered

        @wraps(compile_lowering)
        def compiling(lowered: Any, *more: Any, **options: Any) -> Any:
            self._thread.origin = self._lowerings.get(lowered)
            try:
                return compile_lowering(lowered, *more, **options)
            finally:
                vars(self._thread).clear()

        @wraps(compile)
        def timing(*args: Any, **options: Any) -> Any:
            program, start = getattr(self._thread, "program", None), time.perf_counter()
            try:
                return compile(*args, **options)
            finally:
                if program:
                    program.seconds = time.perf_counter() - start

        source_info_util.register_exclusion(os.path.dirname(__file__))
        pjit._trace_for_jit, pjit._resolve_and_lower = tracing, lowering
        stages.Traced.lower = lowering_ahead
        pxla.MeshComputation.compile, compiler.compile_or_get_cached = compiling, timing

    def begin(self, program: Program) -> None:
        self._thread.program = program
        if origin := getattr(self._thread, "origin", None):
            options = {("option", name): Fact(x, x) for name, x in program.options.items()}
            program.origin = origin._replace(facts=origin.facts | options)
            if origin.is_repacked:
                program.rename(origin.names)

    def _traced(self, function: Any, info: Any, args: Any, kwargs: Any) -> Origin:
        static = {*info.static_argnums, *info.static_argnames}
        given = list(wrappers.passed(info.fun_signature, args, kwargs, static))
        arrays = jax.tree.leaves([x.value for x in given if not x.is_static])
        if getattr(function, "_apply_primitive", False):
            return self._primitive(function, causes.Arguments(given, arrays))
        own, unpacked = wrappers.unwrapped(function, given)
        arguments = causes.Arguments(unpacked, arrays)
        source, line = wrappers.definition(own)
        kind = "remade" if line.startswith(_JAX) else "function"
        facts = {(kind, ""): Fact(self._identity(function), ""), **arguments.facts}
        return Origin(source, line, facts, arguments.names, is_repacked=unpacked is not given)

    def _primitive(self, function: Any, arguments: causes.Arguments) -> Origin:
        """An operation outside jit. jax makes a function for each value of its parameters."""
        cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
        params = dict(cells)["params"].cell_contents
        bodies = {
            (name, i): x
            for name, value in params.items()
            for i, x in enumerate(value if isinstance(value, tuple) else [value])
            if hasattr(x, "eqns")
        }
        sources = [x.debug_info.func_src_info for x in bodies.values()]
        facts = {("traced", name): Fact(self._identity(x), "") for (name, _), x in bodies.items()}
        for name in params.keys() - {name for name, _ in bodies}:
            facts["data" if bodies else "static", name] = fact_of(params[name])
        line = sources[-1].partition(" at ")[2] if sources else ""
        return Origin(f"primitive {sources}", line, facts | arguments.facts, arguments.names)

    def _note(self, lowered: Any, types: Sequence[Any], params: Mapping[str, Any]) -> None:
        if lowered not in self._lowerings:
            self._lowerings[lowered] = None
            with suppress(Exception):
                origin = self._traces.get(params["jaxpr"]) or self._transformed(params["jaxpr"])
                facts = {("caches", ""): Fact(self._identity(self), ""), **_settings(params)}
                kept = lowered.compile_args["kept_var_idx"]
                kept = {i - len(lowered.const_args) for i in kept}
                facts |= origin.facts | _array_facts(origin, types, params, kept)
                function = f"{params['name']} {origin.function}"
                self._lowerings[lowered] = origin._replace(function=function, facts=facts)

    def _transformed(self, jaxpr: Any) -> Origin:
        """What `grad` or `vmap` made of a jitted function. A backward pass has no call in progress."""
        from jax._src import pjit, source_info_util

        source = jaxpr.debug_info.func_src_info
        derived = {("derived", ""): Fact(self._identity(jaxpr), "")}
        origin = Origin(source, source.partition(" at ")[2], derived)
        frame: Any = sys._getframe()
        while frame and frame.f_code is not pjit._run_python_pjit.__code__:
            frame = frame.f_back
        called = frame and frame.f_locals["p"].params["jaxpr"]
        if called and called.debug_info.func_src_info == source:
            origin = self._traces.get(called, origin)
        steps = source_info_util.current_name_stack().stack
        transforms = [x.name for x in steps if isinstance(x, source_info_util.Transform)]
        function = f"{origin.function} {transforms} {len(jaxpr.in_avals)} {len(jaxpr.out_avals)}"
        names = jaxpr.debug_info.arg_names or ()
        return Origin(function, origin.line, origin.facts, names, transforms)


def _settings(params: Mapping[str, Any]) -> Facts:
    """The configuration that jax's caches look at, and the options of `jit`."""
    from jax._src import config, mesh

    context = dict(zip(config.trace_context_names(), config.trace_context(), strict=True))
    given, entered = params["ctx_mesh"], mesh.thread_resources.env.physical_mesh
    text = causes.mesh_text(mesh.get_abstract_mesh() if given.empty else given)
    text = text if entered.empty else f"{causes.mesh_text(entered)}, entered by `with`"
    key = text, [fact_of(context.pop(name, None)).key for name in _MESH_SETTINGS]
    facts = {("setting", name): fact_of(x) for name, x in context.items()}
    facts["setting", "the mesh"] = Fact(key, text)
    facts["option", "keep_unused"] = fact_of(params["keep_unused"])
    for side in ("in", "out"):
        given = [x for x in params[f"{side}_shardings"] if isinstance(x, jax.sharding.Sharding)]
        texts = {
            *map(causes.sharding_text, given),
            *(str(x) for x in params[f"{side}_layouts"] if x),
        }
        if text := ", ".join(sorted(texts)):
            facts["option", f"{side}_shardings"] = Fact(text, text)
    return facts


def _array_facts(
    origin: Origin, types: Sequence[Any], params: Mapping[str, Any], kept: set[int]
) -> Facts:
    """An array's place counts if the module takes it and `jit` does not set it; its type always."""
    from jax._src.interpreters import pxla

    facts: Facts = {}
    names = origin.names if len(origin.names) == len(types) else [None] * len(types)
    for i, (name, x) in enumerate(zip(names, types, strict=True)):
        name = name or f"argument {i}"
        sharding, place = x.sharding if x.committed else None, None
        if i in kept and not isinstance(params["in_shardings"][i], jax.sharding.Sharding):
            place = sharding and _place(sharding, x.aval.ndim)
            layout: Any = sharding and x.format and x.format.layout
            is_usual = not layout or pxla.is_default_layout(layout, sharding, x.aval)
            text = "the default" if is_usual else str(layout.major_to_minor)
            facts["layout", name] = Fact(text, text)
        typed = getattr(x.aval, "sharding", None)
        in_type = typed and (typed.mesh, {n: axes for n, axes in enumerate(typed.spec) if axes})
        facts["type", name] = causes.type_of(x.aval)
        facts["sharding", name] = Fact((place, in_type), causes.sharding_text(sharding))
        facts["donation", name] = fact_of(bool(params["donated_invars"][i]))
    return facts


def _place(sharding: Any, rank: int) -> object:
    """Equal for shardings that differ only in how they are written."""
    devices = sharding._internal_device_list if sharding._is_concrete else None
    return sharding._to_xla_hlo_sharding(rank), devices, sharding.memory_kind


def hide_flags_from_jax(flags: str) -> None:
    """XLA_FLAGS that are meant for another framework. jaxlib reads them once, when jax starts it."""
    from jax._src import xla_bridge
    from jaxlib import xla_client

    start_backend = xla_bridge._init_backend

    @wraps(start_backend)
    def without_them(*args: Any, **kwargs: Any) -> Any:
        given = os.environ.get("XLA_FLAGS", "")
        if flags not in given:
            return start_backend(*args, **kwargs)
        os.environ["XLA_FLAGS"] = given.replace(flags, "")
        try:
            xla_client.CompileOptions()
            return start_backend(*args, **kwargs)
        finally:
            os.environ["XLA_FLAGS"] = given

    xla_bridge._init_backend = without_them


@contextmanager
def unguarded() -> Iterator[None]:
    """For our own work on arrays, whatever the script is tracing or has forbidden."""
    from jax._src import config

    with (
        core.eval_context(),
        np.errstate(all="ignore"),
        jax.transfer_guard("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        config.no_tracing(False),
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())),
    ):
        yield
