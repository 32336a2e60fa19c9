"""Which processes form a cluster. Only what the user asks for counts: nothing is detected."""

import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from xlatools.diagnostics import InputError, require_at_least

MOST_LOCAL_PROCESSES = 64
JOIN_SECONDS = 120


@dataclass(frozen=True)
class Cluster:
    """The processes of a cluster. Without a coordinator, all are to be started on this machine."""

    processes: int
    coordinator: str | None = None
    process_id: int = 0
    accelerator: int | None = None
    """Which of its machine's GPUs this process takes. Without a number, it takes them all."""
    join_seconds: float = field(default=JOIN_SECONDS, compare=False)


class _Variables(NamedTuple):
    """What a launcher calls the process's number, their count, and the same two on its machine."""

    process_id: str
    processes: str
    local_id: str
    local_count: str


_LAUNCHERS = {
    "slurm": [
        _Variables("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE")
    ],
    "mpi": [
        _Variables(
            "OMPI_COMM_WORLD_RANK",
            "OMPI_COMM_WORLD_SIZE",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "OMPI_COMM_WORLD_LOCAL_SIZE",
        ),
        _Variables("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ],
}


def read_cluster(
    processes: int | None = None,
    coordinator: str | None = None,
    process_id: int | None = None,
    launcher: str | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Cluster | None:
    """The cluster that the options describe. Those that are given override a launcher's values."""
    accelerator = None
    if launcher is not None:
        names = _variables_of(launcher, environment)
        processes = _number(environment, names.processes) if processes is None else processes
        process_id = _number(environment, names.process_id) if process_id is None else process_id
        coordinator = coordinator or _coordinator_of(launcher, environment)
        # Processes that share a machine take a GPU each.
        alone = re.fullmatch(r"1(\(x\d+\))?", environment.get(names.local_count, "1"))
        if not alone and names.local_id in environment:
            accelerator = _number(environment, names.local_id)
    require_at_least(processes, "--processes", 1)
    if coordinator is None and process_id is None:
        return _local(processes)
    if coordinator is None or process_id is None or processes is None:
        message = "joining a cluster takes --coordinator, --process-id and --processes together"
        raise InputError("usage", message, "--processes alone starts them all on this machine")
    found = re.fullmatch(r"(?:[A-Za-z0-9][\w.\-]*|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", coordinator)
    if found is None or not 0 < int(found[1]) < 65536:
        hint = "write HOST:PORT, where HOST is the machine of process 0"
        raise InputError("usage", f"cannot read the coordinator {coordinator!r}", hint)
    if not 0 <= process_id < processes:
        message = f"there is no process {process_id} among {processes}"
        raise InputError("usage", message, f"use a --process-id from 0 to {processes - 1}")
    return Cluster(processes, coordinator, process_id, accelerator)


def _local(processes: int | None) -> Cluster | None:
    if processes is None or processes == 1:
        return None
    if processes > MOST_LOCAL_PROCESSES:
        message = f"{processes} processes are more than the limit of {MOST_LOCAL_PROCESSES} for one machine"
        raise InputError(
            "limit.processes", message, "--cpu-devices gives each process more devices"
        )
    return Cluster(processes)


def _variables_of(launcher: str, environment: Mapping[str, str]) -> _Variables:
    if launcher not in _LAUNCHERS:
        raise InputError("usage", f"--cluster cannot be {launcher!r}", "use slurm or mpi")
    for names in _LAUNCHERS[launcher]:
        if names.process_id in environment:
            return names
    wanted = " or ".join(names.process_id for names in _LAUNCHERS[launcher])
    hint = f"start it with {'srun' if launcher == 'slurm' else 'mpirun'}"
    raise InputError("cluster.launcher", f"--cluster {launcher} needs {wanted} to be set", hint)


def _number(environment: Mapping[str, str], name: str) -> int:
    text = environment.get(name)
    if text is None or not re.fullmatch(r"[0-9]{1,9}", text):
        found = "is not set" if text is None else f"is {text!r}, which is no number"
        hint = "give --processes and --process-id instead"
        raise InputError("cluster.launcher", f"{name} {found}", hint)
    return int(text)


def _coordinator_of(launcher: str, environment: Mapping[str, str]) -> str:
    """The machine of process 0, and a port that follows from the job."""
    get, host = environment.get, None
    if launcher == "slurm":
        job = f"{get('SLURM_JOB_ID')}.{get('SLURM_STEP_ID')}"
        nodes = get("SLURM_STEP_NODELIST") or get("SLURM_JOB_NODELIST", "")
        # The first of `node[07-09,12],other` is node07.
        host = re.sub(r"\[([0-9]+)[^\]]*\]", r"\1", nodes).partition(",")[0]
    else:
        job = get("PMIX_NAMESPACE") or get("OMPI_MCA_orte_hnp_uri") or get("PMI_KVSNAME", "")
        names = _variables_of(launcher, environment)
        if get(names.local_count, "") == get(names.processes):
            host = "127.0.0.1"
        elif found := re.search(r"tcp://([0-9.]+)", get("OMPI_MCA_orte_hnp_uri", "")):
            host = found[1]
    if not host:
        message = f"the variables of {launcher} do not say which machine has process 0"
        raise InputError("cluster.launcher", message, "add --coordinator HOST:PORT")
    return f"{host}:{61440 + zlib.crc32(job.encode()) % 4096}"
