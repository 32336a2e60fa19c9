"""What a server took on as it loaded: conditions that a caller must share, and source files."""

import os
import resource
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from xlatools.runtime.server.link import introduction

_READ_NATIVELY = (
    *("PYTHON", "LANG", "LC_", "TZ", "LD_", "MALLOC_", "GLIBC_"),
    *("NPY_", "NUMPY_", "OPENBLAS_", "GOTO", "OMP_", "MKL_", "TF_CPP_", "LLVM_"),
)
"""How the names of the variables start that Python, or a C library, reads as it loads."""
_PYTHON = {
    "installation": "another installation of Python or xlatools",
    "path": "another import path",
    "options": "other options for Python",
}
_RIGHTS = ("Uid", "Gid", "Groups", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp", "Seccomp_filters")
_NAMESPACES = ("mnt", "net", "pid", "user", "ipc", "uts")
_MEMORY_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_STACK)
_IMPORTABLE = (".py", ".so", ".pth", ".dist-info", ".egg-info")


class Conditions:
    def __init__(self) -> None:
        self._own = introduction()
        self._process = _describe_process(os.getpid())
        self._variables: set[str] = set()
        self.set_by_imports: dict[str, str] = {}
        """Variables that a worker would have set for itself as it loaded."""

    @contextmanager
    def noting_variables(self) -> Iterator[None]:
        """Note which variables are read and set meanwhile. Each version of jax has its own."""
        plain: Any = type(os.environ)
        noted = self._variables

        class Noting(plain):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                noted.add(name)
                return super().__getitem__(name)

        os.environ.__class__ = Noting
        try:
            yield
        finally:
            os.environ.__class__ = plain
        self.set_by_imports = dict(os.environ.items() - self._own["environment"].items())

    def changed_variable(self, environment: Mapping[str, str]) -> str | None:
        """One that was read at import, and has another value here."""
        own = self._own["environment"]
        changed = sorted(name for name, _ in own.items() ^ environment.items())
        return next(
            (n for n in changed if n in self._variables or n.startswith(_READ_NATIVELY)), None
        )

    def difference(self, pid: int, caller: Mapping[str, Any]) -> str | None:
        """What the server has that this caller has not, such as "another import path"."""
        if name := self.changed_variable(caller["environment"]):
            return f"another value of {name}"
        for key, phrase in _PYTHON.items():
            if caller[key] != self._own[key]:
                return phrase
        try:
            theirs = _describe_process(pid)
        except OSError:
            return "another view of the processes"
        return next((phrase for phrase in theirs if theirs[phrase] != self._process[phrase]), None)


def process_status(pid: int) -> dict[str, str]:
    lines = _read(f"/proc/{pid}/status").splitlines()
    return {name: value for name, _, value in (line.partition(":\t") for line in lines)}


def _describe_process(pid: int) -> dict[str, object]:
    """A call must not escape its caller's sandbox or batch job."""
    status = process_status(pid)
    places = ("root", *(f"ns/{name}" for name in _NAMESPACES))
    return {
        "other rights": [status.get(name) for name in _RIGHTS],
        "other namespaces": [os.readlink(f"/proc/{pid}/{place}") for place in places],
        "another control group": _read(f"/proc/{pid}/cgroup"),
        "other CPUs or memory nodes": [status.get(f"{x}_allowed") for x in ("Cpus", "Mems")],
        "other limits on memory": [resource.prlimit(pid, limit) for limit in _MEMORY_LIMITS],
    }


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.readall())


class Sources:
    def __init__(self, loading_began: int) -> None:
        """Every module and native library, and the folders that say what is installed."""
        files = {vars(module).get("__file__") for module in list(sys.modules.values()) if module}
        with open("/proc/self/maps", "rb") as maps:
            mapped = (os.fsdecode(line).rstrip("\n").split(maxsplit=5) for line in maps)
            files |= {each[-1] for each in mapped if "x" in each[1]}
        paths = {path for path in (*files, sys.executable) if path and os.path.isfile(path)}
        self._files = [(os.fsencode(path), _stamp(path)) for path in sorted(paths)]
        self._folders = [(path, _importable(path)) for path in sys.path]
        self._changed_meanwhile = next(
            (path for path in paths if os.stat(path).st_ctime_ns > loading_began), None
        )

    def changed(self) -> str | None:
        """The first path that is not as it was loaded."""
        for file, stamp in self._files:
            if _stamp(file) != stamp:
                return os.fsdecode(file)
        for folder, names in self._folders:
            if _importable(folder) != names:
                return folder
        return self._changed_meanwhile


def _stamp(path: str | bytes) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns


def _importable(folder: str) -> set[str]:
    """Other files do not count: a folder in PYTHONPATH may be where results are written."""
    try:
        return {name for name in os.listdir(folder) if name.endswith(_IMPORTABLE)}
    except OSError:
        return set()
