"""Measures each kind of work beside its peer, in one run, and prints a Markdown table.

    python tests/benchmarks/run.py [--only GROUP...] [--dumps FILE...]

Exits 1 if a ratio is past its bound. Memory is read from /proc, so this needs Linux.
"""

import argparse
import compileall
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xlatools.files import read_text
from xlatools.formats import load

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
XLATOOLS = Path(sys.executable).with_name("xlatools")
MINIMAL = (sys.executable, HERE / "minimal.py")


class Row(NamedTuple):
    work: str
    peer: str
    ours: float
    theirs: float
    bound: float | None
    unit: str = "s"


def seconds(*words):
    start = time.perf_counter()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def resident(pid):
    """The megabytes that a process and its descendants hold."""
    try:
        own = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (OSError, TypeError):
        return 0
    return own + sum(map(resident, children))


def seconds_and_megabytes(*words):
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident(process.pid))
            time.sleep(0.005)
    assert process.returncode == 0, words
    return time.perf_counter() - start, peak


def medians(rounds, *measures):
    """Each measure's median. They take turns, so that drift reaches all of them alike."""
    return np.median([[measure() for measure in measures] for _ in range(rounds)], axis=0)


def start_up(scratch, dumps):
    gather = "--offset-dims 1 --collapsed-slice-dims 0 --start-index-map 0 --slice-sizes 1,3"
    commands = {
        "shape": ["shape", "f32[2,3]{1,0:T(8,128)}"],
        "gather --check": ["gather", "f32[4,3]", "s32[2,1]", *gather.split(), "--check"],
        "einsum --explain": ["einsum", "ij,jk->ik", "f32[2,3]", "f32[3,4]", "--explain"],
    }
    for name, words in commands.items():
        pair = medians(
            21,
            lambda words=words: seconds(XLATOOLS, *words, "--json"),
            lambda: seconds(sys.executable, "-c", "import typer"),
        )
        yield Row(f"`{name} --json`", "`import typer`", *pair, 1.6)


def small_inputs(scratch):
    """An 8x8 product and a small dump, each with its arguments."""
    home, product = ROOT / "fixtures" / "dumps" / "conv_pool", scratch / "product.hlo"
    product.write_text(
        "ENTRY e {\n a = f32[8,8] parameter(0)\n b = f32[8,8] parameter(1)\n"
        " ROOT c = f32[8,8] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n}"
    )
    np.savez(scratch / "pair.npz", *np.ones((2, 8, 8), np.float32))
    return (product, scratch / "pair.npz"), (home / "before.hlo", home / "args.npz")


def small_modules(scratch, dumps):
    product, dump = small_inputs(scratch)
    einsum = "einsum", "ij,jk->ik", "f32[8,8]", "f32[8,8]"
    for work, words, inputs, bound in (
        (
            "`hlo run` of an 8x8 product",
            ("hlo", "run", product[0], "--args", product[1]),
            product,
            0.5,
        ),
        ("`einsum` of an 8x8 product", einsum, product, 0.5),
        ("`hlo run` of a small dump", ("hlo", "run", dump[0], "--args", dump[1]), dump, 0.65),
    ):
        pair = medians(15, partial(seconds, XLATOOLS, *words), partial(seconds, *MINIMAL, *inputs))
        yield Row(work, "minimal script", *pair, bound)
    np.savez(scratch / "x.npz", np.ones(8, np.float32))
    paths = [scratch / f"small{i}.hlo" for i in range(200)]
    for i, path in enumerate(paths):
        path.write_text(
            f"ENTRY e {{\n x = f32[8] parameter(0)\n c = f32[] constant({i + 2})\n"
            " b = f32[8] broadcast(c), dimensions={}\n y = f32[8] multiply(x, b)\n z = f32[8] tanh(y)\n}"
        )
    ours = seconds(XLATOOLS, "hlo", "run", *paths, "--args", scratch / "x.npz", "--json")
    each = statistics.mean(seconds(*MINIMAL, path, scratch / "x.npz") for path in paths[::10])
    yield Row(
        "200 small modules in one `hlo run`", "200 times the script's mean", ours, 200 * each, 0.06
    )


def audit(scratch, dumps):
    for name in ("conv_pool", "newton_loop"):
        run = XLATOOLS, "hlo", "run", ROOT / "fixtures/dumps" / name / "before.hlo"
        run += ("--against", "reference")
        ours, peer = medians(3, partial(seconds, *run, "--audit"), partial(seconds, *run))
        yield Row(f"`hlo run --audit` of {name}", "without --audit", ours, peer, 5)


def cpu_seconds_and_megabytes(*words):
    """With one BLAS thread: idle ones spin, and that would count."""

    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    _, megabytes = seconds_and_megabytes("env", "OPENBLAS_NUM_THREADS=1", *words)
    return np.array([used() - before, megabytes])


def verdict(scratch, dumps):
    def run(name, *options):
        given = "--args", scratch / f"{name}.npz", "--output", scratch / "out.npz"
        (scratch / "out.npz").unlink(missing_ok=True)
        words = XLATOOLS, "hlo", "run", scratch / f"{name}.mlir", *given, *options
        return cpu_seconds_and_megabytes(*words)

    names = "layer_norm_bf16", "attention_gradient_f32", "language_model_bf16"
    pair = "gpt2_f32", "gpt2_bf16"
    seconds(sys.executable, HERE / "verdict_models.py", scratch, *names, *pair)
    for name in names:
        device, alone = (run(name, "--device", device) for device in ("cpu", "reference"))
        ours = run(name, "--device", "cpu", "--against", "reference", "--conclusive")
        work = f"`--against reference` of {name}"
        yield Row(work, "the two runs alone", ours[0], device[0] + alone[0], 3, "CPU s")
        yield Row(work, "the reference alone", ours[1], alone[1], 3, "MB")
    runs = sum(run(name, "--device", device)[0] for name in pair for device in ("cpu", "f64"))
    files = (scratch / f"{name}.mlir" for name in pair)
    words = "hlo", "compare", *files, "--args", scratch / "gpt2_f32.npz", "--device", "cpu"
    ours = cpu_seconds_and_megabytes(XLATOOLS, *words, "--conclusive")[0]
    yield Row("`hlo compare` of GPT-2 in f32 and bf16", "its four runs", ours, runs, 3, "CPU s")


def replay(scratch, dumps):
    script, calls = (sys.executable, HERE / "training_calls.py", "30"), scratch / "calls"
    seconds(XLATOOLS, "capture", "--call", "all", "--module", "step", "-o", calls, "--", *script)
    pair = medians(5, partial(seconds, XLATOOLS, "hlo", "run", calls), partial(seconds, *script))
    yield Row("Replaying 30 captured calls of one step", "the script that made them", *pair, 1.5)


def server(scratch, dumps):
    served = ("env", f"XLATOOLS_WORKER_DIR={scratch / 'sockets'}")
    product, dump = small_inputs(scratch)
    (scratch / "Makefile").write_text(
        f"call%:\n\t'{XLATOOLS}' einsum 'ij,jk->ik' 'f32[8,$*]' 'f32[$*,8]'\n"
    )

    def make(calls):
        return "make", "-j2", "-C", scratch, *(f"call{n}" for n in calls)

    seconds(*served, XLATOOLS, "worker", "start", "--idle", "120")
    try:
        for name, module, arguments, bound in (
            ("an 8x8 product", *product, 0.2),
            ("a small dump", *dump, 0.35),
        ):
            pair = medians(
                9,
                partial(seconds, *served, XLATOOLS, "hlo", "run", module, "--args", arguments),
                partial(seconds, *MINIMAL, module, arguments),
            )
            yield Row(f"`hlo run` of {name}, with the server", "minimal script", *pair, bound)
        ours, theirs = seconds(*served, *make(range(1, 101))), seconds(*make(range(1, 101, 5)))
        work = "100 `einsum` calls from `make -j2`, with the server"
        yield Row(work, "5 times every fifth call without it", ours, 5 * theirs, 0.4)
    finally:
        seconds(*served, XLATOOLS, "worker", "stop")


def reading(scratch, dumps):
    from jaxlib import _hlo

    def timed(function):
        start = time.perf_counter()
        kept = function()
        return (time.perf_counter() - start, kept)[0]

    for dump in dumps:
        text = read_text(dump)
        try:
            _hlo.hlo_module_from_text(text)
        except RuntimeError:
            print(f"this jaxlib cannot parse {dump.name}, so it has no peer", file=sys.stderr)
            continue
        plain, checked, theirs = medians(
            7,
            lambda text=text: timed(lambda: cold(load.read_text, text, "dump", check=False)),
            lambda text=text: timed(lambda: cold(load.read_text, text, "dump")),
            lambda text=text: timed(lambda: _hlo.hlo_module_from_text(text)),
        )
        name = dump.name.removesuffix(".gz")
        yield Row(f"Reading {name}", "`hlo_module_from_text`", plain, theirs, 1.5)
        yield Row(f"Reading and checking {name}", "`hlo_module_from_text`", checked, theirs, 4)


def cold(function, *arguments, **options):
    """Call it with our caches empty, as they are in a new process."""
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("xlatools") else ():
            if type(value).__name__ == "_lru_cache_wrapper":
                value.cache_clear()
    return function(*arguments, **options)


def gigabyte(scratch, dumps):
    count, (module, x, y) = 250_000_000, (scratch / name for name in ("big.hlo", "x.npy", "y.npy"))
    module.write_text(
        f"ENTRY e {{\n x = f32[{count}] parameter(0)\n y = f32[{count}] negate(x)\n}}"
    )
    np.save(x, np.ones(count, np.float32))

    def measured(*words):
        y.unlink(missing_ok=True)
        return seconds_and_megabytes(*words)

    ours, theirs = medians(
        5,
        lambda: measured(XLATOOLS, "hlo", "run", module, "--arg", x, "--output", y),
        lambda: measured(*MINIMAL, module, x, y),
    )
    for unit, a, b in zip(("s", "MB"), ours, theirs, strict=True):
        yield Row("`hlo run` with 1 GB in and out", "minimal script", a, b, 1.5, unit)


def rows_of(module, function="rows"):
    """In a process of its own, with one BLAS thread: idle ones spin, and some count CPU time."""
    script = f"import json, {module}; print(json.dumps([*{module}.{function}()]))"
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    rows = subprocess.check_output([sys.executable, "-c", script], cwd=HERE, env=environment)
    return json.loads(rows)


def reference(scratch, dumps):
    yield from (Row(*row, "CPU s") for row in rows_of("reference_speed"))


def large_reference(scratch, dumps):
    yield from (Row(*row) for row in rows_of("reference_speed", "large_rows"))


def many_devices(scratch, dumps):
    runs = []
    for count in (1024, 128):
        path = scratch / f"on{count}.hlo"
        subprocess.run([sys.executable, HERE / "many_devices.py", str(count), path], check=True)
        runs.append(
            partial(seconds_and_megabytes, XLATOOLS, "hlo", "run", path, "--device", "reference")
        )
    for unit, ours, theirs in zip(("s", "MB"), *medians(3, *runs), strict=True):
        yield Row(
            "The reference on a `shard_map` over 1,024 devices", "over 128", ours, theirs, 10, unit
        )


def survey(scratch, dumps):
    for function in ("commands", "functions"):
        yield from (Row(*row) for row in rows_of("survey", function))


def kernels(scratch, dumps):
    yield from (Row(*row) for row in rows_of("kernel_speed"))


def stablehlo(scratch, dumps):
    yield from (Row(*row) for row in rows_of("stablehlo_speed"))


def repeated(text, times):
    """A module that calls `times` renamed copies of the entry, with all that the entry calls."""
    module = load.loads(text)
    body = str(module)[str(module).index("\n%") :].replace("\nENTRY ", "\n")
    parts = [re.sub(r"%([\w.\-]+)", rf"%copy{i}_\1", body) for i in range(times)]
    signature = module.signature
    lines = [
        f"p{n} = {shape.text(layout=True)} parameter({n})"
        for n, shape in enumerate(signature.parameters)
    ]
    operands = ", ".join(f"p{n}" for n in range(len(lines)))
    for i in range(times):
        lines.append(
            f"r{i} = {signature.result.text(layout=True)} call({operands}), to_apply=copy{i}_{module.entry_name}"
        )
    lines.append(f"all = tuple({', '.join(f'r{i}' for i in range(times))})")
    header = f"HloModule repeated, is_scheduled={str(module.is_scheduled).lower()}\n{module.frames.text}\n"
    return header + "".join(parts) + "\nENTRY all {\n" + "\n".join(lines) + "\n}\n"


def scaling(scratch, dumps):
    text = max(map(read_text, dumps), key=len)
    small, large = scratch / "once.hlo", scratch / "ten.hlo"
    small.write_text(text)
    large.write_text(repeated(text, 10))
    for name in ("check", "stats", "diff", "convert"):
        ours, theirs = medians(
            3,
            *(
                lambda path=path, name=name: seconds_and_megabytes(
                    XLATOOLS, "hlo", name, *[path] * (1 + (name == "diff")), "--json"
                )
                for path in (large, small)
            ),
        )
        for unit, a, b in zip(("s", "MB"), ours, theirs, strict=True):
            yield Row(f"`hlo {name}` of ten times the largest dump", "of the dump", a, b, 12, unit)


GROUPS = {
    group.__name__: group
    for group in (
        start_up,
        small_modules,
        audit,
        verdict,
        replay,
        server,
        reading,
        stablehlo,
        gigabyte,
        reference,
        large_reference,
        many_devices,
        scaling,
        kernels,
        survey,
    )
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument(
        "--dumps", nargs="+", type=Path, help="large dumps; by default a fixture, 100 times over"
    )
    options = parser.parse_args()
    for package in ("xlatools", "commands"):  # as an installed package is
        compileall.compile_dir(ROOT / package, quiet=1)
    os.environ["XLATOOLS_WORKER_DIR"] = os.devnull  # never a server of the user's
    missed = False
    print("| Work | Peer | Ours | Peer's | Ratio | Bound |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        dumps = options.dumps or [scratch / "repeated.hlo"]
        if not options.dumps:
            dumps[0].write_text(
                repeated(read_text(ROOT / "fixtures/dumps/conv_pool/before.hlo"), 100)
            )
        for name in options.only:
            for row in GROUPS[name](scratch, dumps):
                ratio = row.ours / row.theirs
                is_missed = bool(row.bound and ratio > row.bound)
                missed |= is_missed
                figures = " | ".join(
                    f"{float(f'{x:.3g}'):g} {row.unit}" for x in (row.ours, row.theirs)
                )
                bound = f"{row.bound:g}{' (missed)' * is_missed}" if row.bound else ""
                print(
                    f"| {row.work} | {row.peer} | {figures} | {ratio:.3g} | {bound} |", flush=True
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
