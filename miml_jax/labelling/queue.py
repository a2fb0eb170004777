"""Gives each person a question that overlaps nobody else's."""

import functools
import logging
import time
import uuid
from collections import Counter
from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from miml_jax.active import loop, voi
from miml_jax.active.batch import without
from miml_jax.errors import InputError
from miml_jax.labelling.holds import Hold, Holds, Seat
from miml_jax.labelling.knowledge import revision
from miml_jax.labelling.offers import Offer, answer_to, offer
from miml_jax.labelling.prefetch import Prefetcher
from miml_jax.labelling.run import Labelling
from miml_jax.questions import PIXEL_KINDS, PerPixelQuestion, Question
from miml_jax.questions.values import Values
from miml_jax.sources.folder import FIRST
from miml_jax.sources.painting import likeliest
from miml_jax.sources.pool import Pool
from miml_jax.store.drawings import Drawing

_LIKELY_IMAGES = 5
_RETRY_SECONDS = 10.0  # after which an image that could not be read is tried again
_SEARCHES = 3  # images in which a class is not found, before its example stops coming first
_MORE_POINTS, _IMAGES_LOOKED_AT = 5, 40


def _promising_bags(scores: Values, candidates: PerPixelQuestion) -> list[int]:
    open_scores = [row * is_open for row, is_open in zip(scores, candidates, strict=False)]
    return np.argsort(-np.column_stack(open_scores).max(axis=1))[:_LIKELY_IMAGES].tolist()


def _examples_first(current: Labelling, candidates: PerPixelQuestion) -> PerPixelQuestion:
    """A person can point at a class at once, where questions about pixels may never meet it."""
    unseen = np.asarray(current.state.belief.counts)[:-1] == 0
    answers = (a for a in current.history.values() if a.kind == "example" and not a.undone)
    # The first few images of a folder are soon searched, and others are on their way.
    is_first = len(current.pool.images) <= FIRST < len(current.pool.source.names)
    for label, searches in Counter(label for a in answers for label in a.absent).items():
        unseen[label] &= searches < (1 if is_first else _SEARCHES)
    if not (wanted := candidates.example & unseen).any():
        return candidates
    return jax.tree.map(np.zeros_like, candidates)._replace(example=wanted)


def _like_points(
    current: Labelling, first: Offer, scores: Float[np.ndarray, "bag pixel"]
) -> tuple[Question, ...]:
    """The next best points, one an image, for which the model has the same guess."""
    found = list[Question]()
    for bag in np.argsort(-scores.max(axis=1))[:_IMAGES_LOOKED_AT].tolist():
        if bag != first.question.bag and len(found) < _MORE_POINTS:
            guesses = likeliest(np.asarray(loop.pixel_beliefs(current.state, bag))[:, :-1])
            if (alike := scores[bag] * (guesses == first.guess)).max() > 0:
                found.append(Question("point", bag, int(alike.argmax())))
    return tuple(found)


class QuestionQueue:
    """Its caller holds the session's lock."""

    def __init__(self, holds: Holds, ahead: Prefetcher) -> None:
        self.holds, self._ahead = holds, ahead
        self._offers: dict[str, Offer] = {}  # by seat
        self._unreadable: dict[int, float] = {}  # when each was last tried

    def offer_to(self, seat: Seat) -> Offer | None:
        return self._offers.get(seat.key())

    def keep_undone(self, seat: Seat, drawing: Drawing) -> None:
        """Gives the seat's offer the person's own pixels to go on from."""
        self._offers[seat.key()] = self._offers[seat.key()]._replace(undone=drawing)

    def forget_offers(self) -> None:
        """Their guesses are made anew, as they must be when classes change their indices."""
        self._offers.clear()

    def change_pool(self, pool: Pool) -> None:
        self.holds.change_pool(pool)
        self._offers.clear()
        self._unreadable.clear()

    def leave_out(self, bag: int, error: InputError) -> None:
        if bag not in self._unreadable:
            logging.getLogger(__name__).warning("%s It is left out until it can be read.", error)
        self._unreadable[bag] = time.monotonic()

    def _free(self, current: Labelling, seat: Seat, kinds: Collection[str]) -> PerPixelQuestion:
        taken = [q for hold in self.holds.others(seat) for q in hold.questions if _fits(current, q)]
        return functools.reduce(without, taken, current.candidates(kinds))

    def _candidates(
        self, current: Labelling, seat: Seat, kinds: Collection[str]
    ) -> PerPixelQuestion:
        lately = time.monotonic() - _RETRY_SECONDS
        candidates = self._free(current, seat, kinds)
        for rows in candidates:
            rows[[bag for bag, tried in self._unreadable.items() if tried > lately]] = False
        return candidates

    def why_none(self, current: Labelling, seat: Seat, kinds: Collection[str]) -> str:
        """Why `deal` had no question: "unreadable", "held", "kind" or "done"."""
        stages = {
            "unreadable": self._free(current, seat, kinds),
            "held": current.candidates(kinds),
            "kind": current.candidates(PIXEL_KINDS),
        }
        return next((why for why, left in stages.items() if any(map(np.any, left))), "done")

    def deal(
        self,
        current: Labelling,
        seat: Seat,
        kinds: Collection[str],
        priced: tuple[Values, Values],
        several: bool = False,
        wish: Question | None = None,
    ) -> Offer | None:
        """The question that the seat holds, or else its `wish`, or else the best.

        `priced` are the gains and the person's seconds. With `several`, a point has company.
        """
        held, candidates = self.holds.of(seat), self._candidates(current, seat, kinds)
        if held and _fits(current, held.questions[0]):
            is_open = candidates.at(held.questions[0]) or set(held.pinned_under) == set(kinds)
            lacks_company = several and held.questions[0].kind == "point" and not held.pinned_under
            is_open = is_open and not (lacks_company and len(held.questions) == 1)
            if is_open and (offered := self.give(current, seat, held)):
                return offered
        self.holds.free(seat)
        if wish and candidates.at(wish) and (offered := self.give(current, seat, fresh(wish))):
            return offered
        scores: Any = voi.per_second(*priced)  # `voi.unceasing`, from the kept gains
        while current.pool.folder.is_dir():
            wanted = _examples_first(current, candidates) if seat.tab else candidates
            key = jax.random.key(0)
            question = loop.ask(current.state, lambda *_: scores, key, priced[1], kinds, wanted)
            if question is None:
                break
            if offered := self.give(current, seat, hold := fresh(question)):
                if several and question.kind == "point" and offered.guess is not None:
                    more = _like_points(current, offered, np.asarray(scores.point * wanted.point))
                    return self.give(current, seat, hold._replace(questions=(question, *more)))
                self._ahead.decode_ahead(
                    map(current.pool.file, _promising_bags(scores, candidates))
                )
                return offered
            for rows in candidates:
                rows[question.bag] = False
        return None

    def give(self, current: Labelling, seat: Seat, hold: Hold) -> Offer | None:
        """Lets the seat hold these questions. None if the image cannot be read."""
        question, *more = hold.questions
        if not (path := current.pool.file(question.bag).path).is_file():
            self.leave_out(question.bag, InputError(f"{path} is not there."))
            return None
        more = [point for point in more if current.pool.file(point.bag).path.is_file()]
        shown = revision(current.answers.get(question.bag, ()))
        offered = self.offer_to(seat)
        if offered is None or offered.key != hold.key or shown != hold.revision:
            try:
                self._ahead.jpeg_of(current.pool.file(question.bag))
                offered = offer(current, question, hold.key, with_mask=not seat.tab)
            except InputError as error:
                self.leave_out(question.bag, error)
                return None
            self._unreadable.pop(question.bag, None)
            if isinstance(offered.guess, int):
                self._ahead.score_ahead(
                    current, answer_to(current, question, offered.guess, "", "")
                )
            self._ahead.compile(current)
        self.holds.put(seat, hold._replace(revision=shown, class_ids=current.class_ids))
        self._offers[seat.key()] = offered._replace(more=tuple(more))
        return self._offers[seat.key()]


def fresh(question: Question, pinned_under: Collection[str] = ()) -> Hold:
    """A hold that nobody has been shown yet."""
    return Hold("", uuid.uuid4().hex, (question,), "", (), tuple(pinned_under))


def _fits(current: Labelling, question: Question) -> bool:
    """A hold may be older than a change of the classes, the regions or the pool."""
    rows = getattr(current.allowed, question.kind)
    return rows.ndim == 1 or question.region < rows.shape[1]
