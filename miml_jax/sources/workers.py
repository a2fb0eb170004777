"""Works through a folder's images on several cores and devices, in order and a few at a time."""

import itertools
import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import jax
from threadpoolctl import threadpool_limits
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from miml_jax.errors import InputError
from miml_jax.vision.backbones.batching import calls_at_once

Result = TypeVar("Result")


def _devices() -> list[Any]:
    """Among which the images are dealt. None stands for the only one."""
    return jax.local_devices() if jax.local_device_count() > 1 else [None]


def each_image(
    work: Callable[[str], Result | InputError],
    folder: str | Path,
    names: Sequence[str],
    title: str | None = None,
) -> Iterator[Result]:
    """`work` of each name, under a progress bar if there is a `title`.

    An error that `work` returns leaves that image out, with a warning. A raised one stops all.
    """
    workers, count = max(min(os.cpu_count() or 1, 8), calls_at_once()), 0
    threads, devices = ThreadPoolExecutor(workers), itertools.cycle(_devices())

    def on_device(device: Any, name: str) -> Result | InputError:
        with jax.default_device(device):
            return work(name)

    ahead: deque[Future[Result | InputError]] = deque()
    bar = tqdm(range(len(names)), title, unit=" images", disable=title is None, delay=1)
    redirect = logging_redirect_tqdm(
        [log for log in [logging.getLogger("miml_jax")] if log.handlers]
    )
    try:
        # Each thread has a core already, and BLAS's own threads would only fight over them.
        with bar, redirect, threadpool_limits(1, "blas"):
            for index in bar:
                waiting = names[index + len(ahead) : index + 2 * workers]
                ahead.extend(threads.submit(on_device, next(devices), name) for name in waiting)
                if isinstance(result := ahead.popleft().result(), InputError):
                    logging.getLogger(__name__).warning("%s It is left out.", result)
                else:
                    count += 1
                    yield result
    finally:
        threads.shutdown(cancel_futures=True)
    if names and not count:
        raise InputError(f"None of the images in {folder} can be read.")
