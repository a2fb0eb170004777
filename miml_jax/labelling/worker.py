"""The one thread that does a session's work in the background."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from miml_jax.errors import InputError


class _Job(NamedTuple):
    due: float
    failure: str
    work: Callable[[], Any]
    result: Future


class Worker:
    """A job that fails is reported in `faults`, which the page shows, and the others go on."""

    def __init__(self) -> None:
        self.faults: dict[str, str] = {}
        self._jobs: list[_Job] = []
        self._changed, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def submit(self, failure: str, work: Callable[[], Any], delay: float = 0.0) -> Future:
        """Jobs run in the order in which they are due, so a negative `delay` jumps the queue.

        `failure` says what it means to a person if the job fails.
        """
        job = _Job(time.monotonic() + delay, failure, work, Future())
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
        return job.result

    def repeat(self, failure: str, work: Callable[[], Any], pause: float) -> None:
        """Again and again, until `work` returns False. After a failure it waits longer."""

        def again(done: Future) -> None:
            if not done.cancelled() and (done.exception() or done.result() is not False):
                delay = max(pause, 20.0) if done.exception() else pause
                self.submit(failure, work, delay).add_done_callback(again)

        self.submit(failure, work).add_done_callback(again)

    def close(self) -> None:
        """Waits for the job in hand, and drops the others."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _next(self) -> _Job | None:
        with self._changed:
            while not self._is_closed:
                job = min(self._jobs, key=lambda one: one.due, default=None)
                if job and job.due <= time.monotonic():
                    self._jobs = [other for other in self._jobs if other is not job]
                    return job
                self._changed.wait(job and job.due - time.monotonic())
        return None

    def _work(self) -> None:
        while job := self._next():
            if not job.result.set_running_or_notify_cancel():
                continue
            try:
                found = job.work()
            except Exception as error:
                fault = f"{job.failure}: {error!s:.300}"
                is_foreseen = isinstance(error, InputError | OSError)
                if self.faults.get(job.failure) != fault:
                    logging.getLogger(__name__).warning("%s", fault, exc_info=not is_foreseen)
                self.faults = self.faults | {job.failure: fault}
                job.result.set_exception(error)
            else:
                self.faults = {k: text for k, text in self.faults.items() if k != job.failure}
                job.result.set_result(found)
