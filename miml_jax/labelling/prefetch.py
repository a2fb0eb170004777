"""Work done while people answer: learning the likely answer, decoding, compiling and saving."""

import contextlib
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
from miml_jax.labelling.run import Labelling
from miml_jax.questions import Question
from miml_jax.questions.values import Values
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import ImageFile, UnreadableImage
from miml_jax.store.answers import Answer

_IMAGE_SIDE = 1600
_SAVE_SECONDS = 20.0


class ScoredState(NamedTuple):
    """The refitted model and every candidate's gain, which are the same whoever is asked."""

    state: loop.State
    gains: Values


def refit_and_score(updated: Labelling) -> ScoredState:
    """Refits the model and scores every candidate."""
    state = updated.learned().state
    return ScoredState(state, jax.device_get(voi.every_gain(state)))


def _fingerprint(labelling: Labelling) -> bytes:
    digest = hashlib.sha256()
    digest.update(str(id(labelling.pool)).encode())
    for array in jax.tree.leaves((labelling.annotations, labelling.marked)):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _compile_new_class(labelling: Labelling) -> None:
    more = labelling.with_classes(
        labelling.classes._replace(names=(*labelling.classes.names, "")), ()
    )
    offer(more._replace(state=refit_and_score(more).state), Question("tag", 0), "")


class Prefetcher:
    """Computes in the background what will probably be needed next.

    It only ever saves time: each result is the one that would be computed on the spot.
    """

    def __init__(self, describer: PixelDescriber) -> None:
        self.jpeg_of = functools.lru_cache(64)(
            lambda image: jpeg(describer.shown_within(image, _IMAGE_SIDE))
        )
        self._pending: dict[bytes, Future[ScoredState]] = {}
        self._decoding: list[Future[bytes]] = []
        self._compiled: set[tuple] = set()
        self._next_question_thread = ThreadPoolExecutor(1)
        self._compile_thread = ThreadPoolExecutor(1)

    def close(self) -> None:
        for threads in (self._next_question_thread, self._compile_thread):
            threads.shutdown(cancel_futures=True)

    def scored_state(self, updated: Labelling) -> ScoredState:
        """Refits and scores `updated`, unless that was done ahead. Other such work is dropped."""
        pending, self._pending = self._pending, {}
        stale: list[Future] = [*pending.values(), *self._decoding]
        for future in stale:
            future.cancel()
        self._decoding = []
        hit = pending.get(_fingerprint(updated))
        return hit.result() if hit and not hit.cancelled() else refit_and_score(updated)

    def score_ahead(self, current: Labelling, expected: Answer) -> None:
        with contextlib.suppress(UnreadableImage):
            updated = current.with_answers([expected])
            self._pending[_fingerprint(updated)] = self._next_question_thread.submit(
                refit_and_score, updated
            )

    def decode_ahead(self, images: Iterable[ImageFile]) -> None:
        self._decoding += [self._next_question_thread.submit(self.jpeg_of, one) for one in images]

    def compile(self, labelling: Labelling) -> None:
        """Compiles the next shapes, each of which would otherwise delay a question by seconds."""
        images, tags = labelling.state.images, labelling.annotations.tags
        assert images is not None
        capacity = pixel_pool.room_for(images, tags)
        if (shape := (tags.shape, capacity)) not in self._compiled:
            self._compiled.add(shape)
            self._compile_thread.submit(_compile_new_class, labelling)
            self._compile_thread.submit(
                pixel_pool.compile_ahead, images, tags, labelling.state.settings
            )


class Saver:
    """Keeps the run's model a few seconds behind its answers, and level with them at the end."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._latest: Labelling | None = None
        self._saved: Labelling | None = None
        self._changed, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)
        self._thread.start()

    def note(self, labelling: Labelling) -> None:
        if labelling.has_model():
            self._latest = labelling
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
        if (labelling := self._latest) is None or labelling is self._saved:
            return
        try:
            labelling.save_model(self._run)
            self._saved = labelling
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            logging.getLogger(__name__).warning(
                "The model was not saved, but the answers are safe: %.200s", error
            )
