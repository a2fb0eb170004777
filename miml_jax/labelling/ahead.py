"""Work done while people think: learning the likely answer, decoding, compiling and saving."""

import functools
import hashlib
import logging
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from miml_jax.active import loop, pixel_pool, voi
from miml_jax.labelling.offers import jpeg, offer
from miml_jax.labelling.pool import Pool
from miml_jax.labelling.run import Labelling
from miml_jax.questions import Question
from miml_jax.questions.values import Values

_PHOTO_SIDE = 1600
_SAVE_SECONDS = 20.0


class ScoredState(NamedTuple):
    """The refitted model and every candidate's gain, which are the same whoever is asked."""

    state: loop.State
    gains: Values


def _think(updated: Labelling) -> ScoredState:
    state = updated.learned().state
    return ScoredState(state, jax.device_get(voi.every_gain(state)))


def _fingerprint(now: Labelling) -> bytes:
    digest = hashlib.sha256()
    for array in jax.tree.leaves((now.known, now.marked)):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _compile_new_class(now: Labelling) -> None:
    more = now.with_classes(now.classes._replace(names=(*now.classes.names, "")))
    offer(more._replace(state=_think(more).state), Question("tag", 0), "")


class Ahead:
    """It only ever saves time: each result is the one that would be computed on the spot."""

    def __init__(self, pool: Pool) -> None:
        self.photo = functools.lru_cache(64)(lambda bag: jpeg(pool.read(bag, _PHOTO_SIDE)))
        self._foreseen: dict[bytes, Future[ScoredState]] = {}
        self._photos: list[Future[bytes]] = []
        self._compiled: set[tuple[int, tuple[int, ...]]] = set()
        self._soon, self._sometime = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def close(self) -> None:
        for threads in (self._soon, self._sometime):
            threads.shutdown(cancel_futures=True)

    def think(self, then: Labelling) -> ScoredState:
        """What the answers of `then` teach. Whatever else was foreseen is out of date."""
        foreseen, self._foreseen = self._foreseen, {}
        stale: list[Future] = [*foreseen.values(), *self._photos]
        for future in stale:
            future.cancel()
        self._photos = []
        hit = foreseen.get(_fingerprint(then))
        return hit.result() if hit and not hit.cancelled() else _think(then)

    def foresee(self, then: Labelling) -> None:
        self._foreseen[_fingerprint(then)] = self._soon.submit(_think, then)

    def decode(self, bags: Iterable[int]) -> None:
        self._photos += [self._soon.submit(self.photo, bag) for bag in bags]

    def compile(self, now: Labelling) -> None:
        """The next shapes, each of which would otherwise hold up a question for seconds."""
        images, tags = now.state.images, now.known.tags
        assert images is not None
        capacity = pixel_pool.room_for(images, tags)
        if (shape := (len(now.classes.names), capacity)) not in self._compiled:
            self._compiled.add(shape)
            self._sometime.submit(_compile_new_class, now)
            self._sometime.submit(pixel_pool.compile_ahead, images, tags, now.state.settings)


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
