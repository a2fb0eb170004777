"""The flags that join processes through `jax.distributed`, which several commands share."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from absl import flags
from filelock import FileLock, Timeout

from miml_jax.errors import InputError
from miml_jax.store.sharing import forget_earlier_jobs

NAMES = ("distributed", "coordinator", "processes", "process")
# The others end first, and must wait for as long as process 0 takes to finish and save.
_SHUTDOWN_SECONDS = 7 * 24 * 3600


def define_processes(values: flags.FlagValues) -> None:
    text = "Share the work among the processes of a Slurm, Open MPI or TPU job."
    flags.DEFINE_bool("distributed", False, text, values)
    text = "HOST:PORT of process 0, to join processes by hand."
    flags.DEFINE_string("coordinator", None, text, values)
    text = "With --coordinator: how many there are."
    flags.DEFINE_integer("processes", None, text, 1, flag_values=values)
    text = "With --coordinator: which this one is, from 0."
    flags.DEFINE_integer("process", None, text, 0, flag_values=values)


def is_shared(values: flags.FlagValues) -> bool:
    return values.distributed or any(values[name].value is not None for name in NAMES[1:])


@contextlib.contextmanager
def place_on_node(coordinator: str) -> Iterator[int]:
    """The lowest number that no other process of this job has on this machine."""
    job, place = hashlib.sha256(coordinator.encode()).hexdigest()[:16], 0
    with contextlib.ExitStack() as held:
        while True:
            with contextlib.suppress(Timeout, PermissionError):
                lock = FileLock(Path(tempfile.gettempdir(), f"miml-{job}-{place}.lock"))
                held.enter_context(lock.acquire(timeout=0))
                break
            place += 1
        yield place


@contextlib.contextmanager
def joined(values: flags.FlagValues, meeting: Path | None = None) -> Iterator[None]:
    """Must come before any computation. Each process then has one GPU of its node.

    `meeting` is the folder in which they will `share_out` images.
    """
    by_hand, options = (values.coordinator, values.processes, values.process), dict[str, Any]()
    with contextlib.ExitStack() as stack:
        if by_hand != (None,) * 3:
            if None in by_hand or values.process >= values.processes:
                raise InputError(
                    "Give --coordinator, --processes, and a --process below that, together."
                )
            host, _, port = values.coordinator.rpartition(":")
            if not (host and port.isdecimal() and 0 < int(port) < 65536):
                raise InputError(f"--coordinator is {values.coordinator!r}, but must be HOST:PORT.")
            # By default the coordinator would listen on every interface.
            options["coordinator_bind_address"] = values.coordinator
            options["cluster_detection_method"] = "deactivate"
            if values.processes > 1 and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
                options["local_device_ids"] = [stack.enter_context(place_on_node(by_hand[0]))]
        if is_shared(values):
            if meeting:
                forget_earlier_jobs(meeting)
            _initialize(by_hand, options)
        yield


def _initialize(by_hand: tuple, options: dict[str, Any]) -> None:
    options["shutdown_timeout_seconds"] = _SHUTDOWN_SECONDS
    # No array passes between the processes, so they need not open a further port for that.
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(*by_hand, **options)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"The processes could not be joined: {error} Outside Slurm, Open MPI and TPU jobs, "
            "give --coordinator, --processes and --process."
        ) from error
    # Without a device named, arrays would go to process 0's first.
    jax.config.update("jax_default_device", jax.local_devices()[0])
