"""Gives each person a question that overlaps nobody else's."""

import logging
import time
import uuid
from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from miml_jax.active import loop
from miml_jax.active.batch import without
from miml_jax.active.beliefs import expected_of
from miml_jax.errors import InputError
from miml_jax.labelling.holds import Hold, Holds, Seat
from miml_jax.labelling.knowledge import revision
from miml_jax.labelling.offers import Offer, answer_to, offer
from miml_jax.labelling.prefetch import Prefetcher
from miml_jax.labelling.run import Labelling
from miml_jax.questions import RULES, Question, Values
from miml_jax.questions.values import as_values
from miml_jax.sources.painting import likeliest
from miml_jax.sources.pool import Pool
from miml_jax.store.drawings import Drawing

_LIKELY_IMAGES = 5
_RETRY_SECONDS = 10.0  # after which an image that could not be read is tried again
_MORE_POINTS, _IMAGES_LOOKED_AT = 5, 40


def _is_open(candidates: Values, question: Question) -> bool:
    rows = candidates[question.kind]
    return bool(rows[question[1 : 1 + rows.ndim]])


def _similar_points(
    current: Labelling, first: Offer, scores: Float[np.ndarray, "bag pixel"]
) -> tuple[Question, ...]:
    """The next best points, one an image, for which the model has the same guess."""
    found, state = list[Question](), current.state.without_rows()
    for bag in np.argsort(-scores.max(axis=1))[:_IMAGES_LOOKED_AT].tolist():
        if bag != first.question.bag and len(found) < _MORE_POINTS:
            guesses = likeliest(np.asarray(expected_of(state, bag).instances)[:, :-1])
            if (alike := scores[bag] * (guesses == first.guess)).max() > 0:
                found.append(first.question._replace(bag=bag, region=int(alike.argmax())))
    return tuple(found)


class QuestionQueue:
    """It belongs to a `Session`, which guards it."""

    def __init__(self, holds: Holds, prefetcher: Prefetcher) -> None:
        self.holds, self._prefetcher = holds, prefetcher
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

    def _free(self, current: Labelling, seat: Seat, kinds: Collection[str]) -> Values:
        left = loop.candidates(current.state, kinds)
        for question in (one for hold in self.holds.others(seat) for one in hold.questions):
            if question.kind in left:
                left = without(left, question, current.state.method)
        return jax.tree.map(np.array, left)

    def renew(self, current: Labelling, seat: Seat) -> None:
        """A lapsed hold is gone if its questions have been settled, or overlap a live one."""
        if (held := self.holds.of(seat)) is None:
            return
        if not held.is_live():
            free = self._free(current, seat, current.state.kinds)
            if not all(_fits(free, one) and _is_open(free, one) for one in held.questions):
                return self.holds.free(seat)
        self.holds.put(seat, held)

    def why_none(self, current: Labelling, seat: Seat, kinds: Collection[str]) -> str:
        """Why `deal` had no question: "unreadable", "held", "kind" or "done"."""
        free, asked = self._free(current, seat, kinds), loop.candidates(current.state, kinds)
        stages = {
            "unreadable": {kind: rows[list(self._unreadable)] for kind, rows in free.items()},
            "held": {kind: rows & ~free[kind] for kind, rows in asked.items()},
            "kind": loop.candidates(current.state, current.state.kinds),
        }
        if not current.pool.folder.is_dir():
            return "unreadable"
        return next(
            (why for why, left in stages.items() if any(map(np.any, left.values()))), "done"
        )

    def deal(
        self,
        current: Labelling,
        seat: Seat,
        kinds: Collection[str],
        strategy: loop.Strategy,
        seconds: Values,
        several: bool = False,
        wish: Question | None = None,
        avoided: Collection[int] = (),
    ) -> Offer | None:
        """The question that the seat holds, or else its `wish`, or else the one that the loop asks.

        With `several`, it also offers similar points. No new one is about the `avoided` bags.
        """
        held, candidates = self.holds.of(seat), self._free(current, seat, kinds)

        def leave_out(bags: Collection[int]) -> None:
            for rows in candidates.values():
                rows[list(bags)] = False

        lately = time.monotonic() - _RETRY_SECONDS
        leave_out([bag for bag, tried in self._unreadable.items() if tried > lately])
        if held and _fits(candidates, first := held.questions[0]):
            is_pinned = held.is_live() and set(held.pinned_under) == set(kinds)
            left = [one for one in held.questions if is_pinned or _is_open(candidates, one)]
            wants_more = several and RULES[first.kind].is_point and not held.pinned_under
            is_open = first in left and not (wants_more and len(left) == 1)
            if is_open and (offered := self.give(current, seat, held._replace(questions=(*left,)))):
                return offered
        self.holds.free(seat)
        is_wished = wish and _fits(candidates, wish) and _is_open(candidates, wish)
        if wish and is_wished and (offered := self.give(current, seat, fresh(wish))):
            return offered
        leave_out(avoided)
        scores: Values = {}

        def keeping_scores(state: Any, prices: Any, allowed: Any, key: PRNGKeyArray) -> Values:
            found = as_values(strategy(state, prices, allowed, key), state.kinds)
            scores.update({k: np.where(candidates[k], own, 0.0) for k, own in found.items()})
            return found

        key = jax.random.fold_in(jax.random.key(0), len(current.history))
        while current.pool.folder.is_dir() and (
            question := loop.ask(current.state, keeping_scores, key, seconds, kinds, candidates)
        ):
            if offered := self.give(current, seat, hold := fresh(question)):
                if several and RULES[question.kind].is_point and offered.guess is not None:
                    more = _similar_points(current, offered, scores[question.kind])
                    return self.give(current, seat, hold._replace(questions=(question, *more)))
                best = np.column_stack(list(scores.values())).max(axis=1)
                likely = np.argsort(-best)[:_LIKELY_IMAGES].tolist()
                self._prefetcher.decode_ahead(map(current.pool.file, likely))
                return offered
            leave_out([question.bag])
        return None

    def give(self, current: Labelling, seat: Seat, hold: Hold) -> Offer | None:
        """Lets the seat hold these questions. None if the image cannot be read."""
        question, *more = hold.questions
        if not current.pool.is_there(question.bag):
            path = current.pool.file(question.bag).path
            self.leave_out(question.bag, InputError(f"{path} is not there, or has been edited."))
            return None
        more = [point for point in more if current.pool.is_there(point.bag)]
        shown = revision(current.answers.get(question.bag, ()))
        offered = self.offer_to(seat)
        if offered is None or offered.key != hold.key or shown != hold.revision:
            try:
                self._prefetcher.jpeg_of(current.pool.file(question.bag))
                offered = offer(current, question, hold.key, with_mask=not seat.tab)
            except InputError as error:
                self.leave_out(question.bag, error)
                return None
            self._unreadable.pop(question.bag, None)
            if isinstance(offered.guess, int):
                self._prefetcher.score_ahead(
                    current, answer_to(current, question, offered.guess, "", seat.person)
                )
            self._prefetcher.compile(current)
        self.holds.put(seat, hold._replace(revision=shown, class_ids=current.class_ids))
        self._offers[seat.key()] = offered._replace(more=tuple(more))
        return self._offers[seat.key()]


def fresh(question: Question, pinned_under: Collection[str] = ()) -> Hold:
    """A hold that nobody has been shown yet."""
    return Hold("", uuid.uuid4().hex, (question,), "", (), tuple(pinned_under))


def _fits(candidates: Values, question: Question) -> bool:
    """A hold may be older than a change of the classes, the regions or the pool."""
    rows = candidates.get(question.kind)
    return rows is not None and (rows.ndim == 1 or question.region < rows.shape[1])
