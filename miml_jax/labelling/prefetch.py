"""Work done while people answer: learning the likely answer, decoding and compiling."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable
from concurrent.futures import Future
from typing import NamedTuple

import jax
import numpy as np

from miml_jax.active import voi
from miml_jax.active.state import State
from miml_jax.bags import NO_CLASS, PRESENT, UNKNOWN
from miml_jax.errors import InputError
from miml_jax.labelling.marking import all_rows, drawn_rows
from miml_jax.labelling.offers import jpeg, offer
from miml_jax.labelling.run import Labelling
from miml_jax.labelling.worker import Worker
from miml_jax.questions import Question, Values
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import ImageFile, UnreadableImage
from miml_jax.store.answers import Answer

_IMAGE_SIDE = 1600
_ROWS_AHEAD, _TAGS_AHEAD = 128, 32  # for which the loop is compiled before they come
_URGENT = -60.0  # the delay of a job that the next question waits for
_FAILURE = "Questions may come slowly, as work ahead of them has failed"


class ScoredState(NamedTuple):
    """The refitted model and every candidate's gain, which are the same whoever is asked."""

    state: State
    gains: Values


def scored(state: State) -> ScoredState:
    return ScoredState(state, voi.gains(state)._asdict())


def _refit_and_score(updated: Labelling) -> ScoredState:
    return jax.block_until_ready(scored(updated.learned().state))


def _fingerprint(labelling: Labelling) -> bytes:
    digest = hashlib.sha256(labelling.pool.key.encode())
    own = labelling.annotations, labelling.answer_rows()[1:], labelling.closed()
    for array in jax.tree.leaves(own):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _compile_more_rows(labelling: Labelling) -> None:
    bags, rows, turns = labelling.pool.bags, labelling.answer_rows(), np.arange(_ROWS_AHEAD)
    places = np.column_stack([turns, np.full(_ROWS_AHEAD, 2**30)])
    features = np.resize(bags.features[0], (_ROWS_AHEAD, bags.row_width))
    more = drawn_rows(0, places, turns % 2 * NO_CLASS, features, 1.0)
    labelling.told(all_rows([rows, more], bags.row_width)).model()


def _compile_more_tags(labelling: Labelling) -> None:
    tags = np.array(labelling.annotations.tags)
    tags.flat[np.flatnonzero(tags == UNKNOWN)[:_TAGS_AHEAD]] = PRESENT
    labelling._replace(annotations=labelling.annotations._replace(tags=tags)).learned()


def _compile_new_class(labelling: Labelling) -> None:
    names = (*labelling.classes.names, "")
    more = labelling.with_classes(labelling.classes._replace(names=names), ())
    offer(more._replace(state=_refit_and_score(more).state), Question("tag", 0), "")


class Prefetcher:
    """It only ever saves time: each result is the one that would be computed on the spot."""

    def __init__(self, describer: PixelDescriber, worker: Worker) -> None:
        self.jpeg_of = functools.lru_cache(64)(
            lambda image: jpeg(describer.shown_within(image, _IMAGE_SIDE))
        )
        self._worker = worker
        self._pending: dict[bytes, Future[ScoredState]] = {}
        self._decoding: list[Future[None]] = []
        self._compiled: set[tuple] = set()

    def scored_state(self, updated: Labelling) -> ScoredState:
        """Refits and scores `updated`, unless that was done ahead. Other such work is dropped."""
        pending, decoding, self._pending, self._decoding = self._pending, self._decoding, {}, []
        stale: list[Future] = [*pending.values(), *decoding]
        for future in stale:
            future.cancel()
        hit = pending.get(_fingerprint(updated)) if pending else None
        return hit.result() if hit and not hit.cancelled() else _refit_and_score(updated)

    def score_ahead(self, current: Labelling, expected: Answer) -> None:
        with contextlib.suppress(UnreadableImage):
            work = functools.partial(_refit_and_score, updated := current.with_answers([expected]))
            self._pending[_fingerprint(updated)] = self._worker.submit(_FAILURE, work, _URGENT)

    def decode_ahead(self, images: Iterable[ImageFile]) -> None:
        def decode(image: ImageFile) -> None:
            with contextlib.suppress(InputError):  # it is reported when its turn comes
                self.jpeg_of(image)

        jobs = (functools.partial(decode, image) for image in images)
        self._decoding += [self._worker.submit(_FAILURE, job, _URGENT) for job in jobs]

    def compile(self, labelling: Labelling) -> None:
        """Compiles the next shapes, each of which would otherwise delay a question by seconds."""
        tags = int(np.sum(labelling.state.belief.tags)) * 2 // _TAGS_AHEAD
        rows = sum(len(own.bags) for own in labelling.rows.values()) * 2 // _ROWS_AHEAD
        stages = {_compile_more_rows: rows, _compile_more_tags: tags, _compile_new_class: 0}
        for work, stage in stages.items():
            if (key := (work, labelling.annotations.tags.shape, stage)) not in self._compiled:
                self._compiled.add(key)
                self._worker.submit(_FAILURE, functools.partial(work, labelling))
