"""Shares a folder's images among processes, which pass their results through a shared folder."""

import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax

from miml_jax.errors import InputError

_PATIENCE = 120  # seconds for the processes to see each other's files
POLL = 0.2
_JOB = "job"


def meet(folder: Path, process: int, processes: int) -> None:
    """Returns once every process is seen in the `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"process-{process}").touch()
    deadline = time.monotonic() + _PATIENCE
    for other in range(processes):
        while not (folder / f"process-{other}").exists():
            if time.monotonic() > deadline:
                raise InputError(
                    f"Process {other} has not appeared in {folder}. Give all processes the same "
                    "inputs and flags, and an --out on a file system that they share."
                )
            time.sleep(POLL)


def forget_earlier_jobs(folder: Path) -> None:
    """For every process to call before it joins the others, so that none has written yet."""
    shutil.rmtree(folder / _JOB, ignore_errors=True)


def of_this_job(folder: Path) -> Path:
    """Where to put what no later job may take for its own."""
    return folder / _JOB


def share_out(
    work: Callable[[Sequence[str]], Iterable[object]], names: Sequence[str], folder: Path
) -> bool:
    """Does the `work` on this process's share. True in process 0, once all have done theirs."""
    process, processes = jax.process_index(), jax.process_count()
    if processes == 1:
        return True
    meet(folder := of_this_job(folder), process, processes)
    for _ in work(names[process::processes]):
        pass
    (folder / f"done-{process}").touch()
    # If a process dies, `jax.distributed` ends the others too.
    while process == 0 and not all((folder / f"done-{i}").exists() for i in range(processes)):
        time.sleep(POLL)
    return process == 0
