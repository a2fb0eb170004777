"""Gathers the calls of many threads into batches, and spreads those over the local devices."""

import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any

import jax

from miml_jax.numerics.platforms import is_cpu

_BATCH = 16  # of an accelerator. A CPU gains nothing from a batch


def calls_at_once() -> int:
    """How many waiting threads keep the accelerators busy."""
    return 0 if is_cpu() else _BATCH * jax.local_device_count()


class Batcher:
    """`run(device, items)` gives a result for each of some items of one shape.

    Nothing waits for a batch to fill: a device that comes free takes whatever has gathered.
    """

    def __init__(self, run: Callable[[Any, Sequence[Any]], Any]) -> None:
        self._run, self._devices = run, jax.local_devices()
        self._free, self._turns = list(self._devices), itertools.cycle(self._devices)
        self._waiting: list[tuple[Hashable, Any, Future]] = []
        self._changed = threading.Condition()

    def __call__(self, shape: Hashable, item: Any) -> Any:
        if is_cpu():
            return self._run(next(self._turns), [item])[0]
        result: Future = Future()
        with self._changed:
            self._waiting.append(own := (shape, item, result))
            self._changed.wait_for(lambda: result.running() or result.done() or self._free)
            batch = [] if result.running() or result.done() else self._take(own)
            device = self._free.pop(0) if batch else None
        if batch:
            self._work(device, batch)
        return result.result()

    def _take(self, own: tuple[Hashable, Any, Future]) -> list[tuple[Hashable, Any, Future]]:
        alike = [call for call in self._waiting if call[0] == own[0] and call is not own]
        batch = [own, *alike[: _BATCH - 1]]
        for _, _, future in batch:
            future.set_running_or_notify_cancel()
        self._waiting = [call for call in self._waiting if not call[2].running()]
        return batch

    def _work(self, device: Any, batch: list[tuple[Hashable, Any, Future]]) -> None:
        try:
            for call, found in zip(batch, self._run(device, [x for _, x, _ in batch]), strict=True):
                call[2].set_result(found)
        except BaseException as error:  # every caller must hear of it, or would wait for ever
            for _, _, future in batch:
                future.set_exception(error)
        finally:
            with self._changed:
                self._free.append(device)
                self._changed.notify_all()
