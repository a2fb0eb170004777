"""Work done while people think: learning the likely answer, decoding, compiling and saving."""

import functools
import logging
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from miml_jax import ridge
from miml_jax.active import loop, voi
from miml_jax.bags import Annotations
from miml_jax.labelling.offers import jpeg, offer
from miml_jax.labelling.pool import Pool
from miml_jax.labelling.run import Labelling
from miml_jax.questions import PerQuestion, Question

_PHOTO_SIDE = 1600
_SAVE_SECONDS = 20.0


class Thought(NamedTuple):
    """The dear part of choosing a question. It is the same whoever is asked, at whatever price."""

    state: loop.State
    gains: PerQuestion


def _think(state: loop.State, known: Annotations) -> Thought:
    state = loop.revise(state, known)
    return Thought(state, jax.device_get(voi.gains(state)))


def _fingerprint(known: Annotations) -> bytes:
    return known.tags.tobytes() + known.regions.tobytes()


def _compile_more_answers(now: Labelling, capacity: tuple[int, ...]) -> None:
    regions, tags = capacity
    for larger in (2 * regions, tags), (regions, 2 * tags):
        ridge.infer(now.state.space, now.state.annotations, now.state.settings, larger)


def _compile_new_class(now: Labelling) -> None:
    known = now.known._replace(tags=np.pad(now.known.tags, ((0, 0), (0, 1))))
    offer(now._replace(state=_think(now.state, known).state), Question("tag", 0), "")


class Ahead:
    """It only ever saves time: each result is the one that would be computed on the spot."""

    def __init__(self, pool: Pool) -> None:
        self.photo = functools.lru_cache(64)(lambda bag: jpeg(pool.read(bag, _PHOTO_SIDE)))
        self._foreseen: dict[bytes, Future[Thought]] = {}
        self._photos: list[Future[bytes]] = []
        self._compiled: set[tuple[int, tuple[int, ...]]] = set()
        self._soon, self._sometime = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def close(self) -> None:
        for threads in (self._soon, self._sometime):
            threads.shutdown(cancel_futures=True)

    def think(self, then: Labelling) -> Thought:
        """What `then.known` teaches. Whatever else was foreseen is out of date."""
        foreseen, self._foreseen = self._foreseen, {}
        stale: list[Future] = [*foreseen.values(), *self._photos]
        for future in stale:
            future.cancel()
        self._photos = []
        hit = foreseen.get(_fingerprint(then.known))
        return hit.result() if hit and not hit.cancelled() else _think(then.state, then.known)

    def foresee(self, then: Labelling) -> None:
        self._foreseen[_fingerprint(then.known)] = self._soon.submit(_think, then.state, then.known)

    def decode(self, bags: Iterable[int]) -> None:
        self._photos += [self._soon.submit(self.photo, bag) for bag in bags]

    def compile(self, now: Labelling) -> None:
        """The next shapes, each of which would otherwise hold up a question for seconds."""
        capacity = ridge.capacity_for(now.pool.bags.mask, now.known)
        if (shape := (len(now.classes.names), capacity)) not in self._compiled:
            self._compiled.add(shape)
            self._sometime.submit(_compile_new_class, now)
            self._sometime.submit(_compile_more_answers, now, capacity)


class Saver:
    """Keeps the run's model a few seconds behind its answers, and level with them at the end."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._latest: Labelling | None = None
        self._saved: Labelling | None = None
        self._changed, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)
        self._thread.start()

    def note(self, now: Labelling) -> None:
        if now.has_model():
            self._latest = now
            self._changed.set()

    def close(self) -> None:
        self._closing.set()
        self._changed.set()
        self._thread.join()
        self._save()

    def _keep_saving(self) -> None:
        while self._changed.wait() and not self._closing.is_set():
            self._changed.clear()
            self._save()
            if self._closing.wait(_SAVE_SECONDS):
                return

    def _save(self) -> None:
        if (now := self._latest) is None or now is self._saved:
            return
        try:
            now.save_model(self._run)
            self._saved = now
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            logging.getLogger(__name__).warning(
                "The model was not saved, but the answers are safe: %.200s", error
            )
