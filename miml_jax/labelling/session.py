"""Offers questions to the people at the page, and takes their answers."""

import functools
import logging
import threading
import uuid
from collections.abc import Collection

import jax
import numpy as np

from miml_jax.active import loop, voi
from miml_jax.active.batch import without
from miml_jax.bags import UNLABELLED
from miml_jax.errors import InputError
from miml_jax.io.classes import named_classes
from miml_jax.labelling.ahead import Ahead, Saver
from miml_jax.labelling.offers import Offer, Reply, answer_to, offer, was_right
from miml_jax.labelling.paces import Paces
from miml_jax.labelling.pool import Pool
from miml_jax.labelling.run import Labelling, load_labelling
from miml_jax.questions import KINDS, PIXEL_KINDS, WHOLE_IMAGE, PerPixelQuestion, Question
from miml_jax.questions.values import Values
from miml_jax.store.answers import Answer, Store
from miml_jax.store.drawings import unpack_drawing

_LIKELY_IMAGES = 5


def _promising_bags(scores: Values, candidates: PerPixelQuestion) -> list[int]:
    open_scores = [row * is_open for row, is_open in zip(scores, candidates, strict=False)]
    return np.argsort(-np.column_stack(open_scores).max(axis=1))[:_LIKELY_IMAGES].tolist()


def _question_of(pool: Pool, answer: Answer) -> Question | None:
    """The question that `answer` was given to. None if the pool no longer samples its point."""
    question = Question(answer.kind, pool.bag_by_content[answer.picture])
    if answer.kind == "example":
        sought = (*answer.present, *answer.absent)
        return question._replace(region=sought[0]) if sought else None
    if answer.kind in WHOLE_IMAGE or not answer.pixels:
        return question
    drawing = unpack_drawing(answer.pixels)
    if answer.kind == "region":
        return question._replace(region=pool.region_of(question.bag, drawing.labels != UNLABELLED))
    same = (pool.points(question.bag) == drawing.corner()).all(axis=1)
    return question._replace(region=int(same.argmax())) if same.any() else None


class Session:
    """Any thread may call it. One person's next question follows from the stored answers alone."""

    def __init__(self, store: Store, pool: Pool) -> None:
        self.store, self.pool, self.ahead = store, pool, Ahead(pool)
        self._lock = threading.RLock()
        self._history: dict[str, Answer] = {}
        self._open_offers: dict[str, Offer] = {}
        self._unreadable: set[int] = set()
        self._paces = Paces()
        self._saver = Saver(store.path.parent)
        for answer in store.answers():
            self._record(answer)
        self._set_current(load_labelling(pool, store))

    def close(self) -> None:
        """Waits for the work in hand, and saves the model."""
        with self._lock:
            self.ahead.close()
            self._saver.close()

    def history(self) -> list[Answer]:
        with self._lock:
            return list(self._history.values())

    def _set_current(self, updated: Labelling) -> None:
        """Refits the model to `updated`, which becomes the current labelling."""
        state, self._gains = self.ahead.scored_state(updated)
        self.current = updated._replace(state=state)
        self._saver.note(self.current)

    def _record(self, answer: Answer) -> None:
        self._history[answer.key] = answer
        self._paces.note(answer)

    def expected_seconds(self, person: str, kinds: Collection[str] = KINDS) -> Values:
        """The seconds that each question should take this person."""
        with self._lock:
            return self._paces.seconds(self.current.state, person, kinds)

    def _candidates(self, person: str, kinds: Collection[str]) -> PerPixelQuestion:
        """The open questions that overlap nobody else's."""
        taken = [held.question for name, held in self._open_offers.items() if name != person]
        candidates = functools.reduce(without, taken, self.current.candidates(kinds))
        for rows in candidates:
            rows[list(self._unreadable)] = False
        return candidates

    def question(self, person: str, kinds: Collection[str] = KINDS) -> Offer | None:
        """The person's question, which stays theirs until they answer it. None if none is left."""
        with self._lock:
            held, candidates = self._open_offers.get(person), self._candidates(person, kinds)
            if held and candidates.at(held.question):
                return held
            self._open_offers.pop(person, None)
            seconds, key = self.expected_seconds(person, kinds), jax.random.key(0)
            scores = voi.per_second(self._gains, seconds)  # `voi.unceasing`, from the kept gains
            state = self.current.state
            while question := loop.ask(state, lambda *_: scores, key, seconds, kinds, candidates):
                if offered := self._offer(person, question):
                    self.ahead.decode_ahead(_promising_bags(scores, candidates))
                    return offered
                candidates = self._candidates(person, kinds)
            return None

    def _offer(self, person: str, question: Question) -> Offer | None:
        try:
            self.ahead.jpeg_of(question.bag)
            offered = self._open_offers[person] = offer(self.current, question, uuid.uuid4().hex)
        except InputError as error:
            logging.getLogger(__name__).warning("%s It is left out.", error)
            self._unreadable.add(question.bag)
            return None
        if isinstance(offered.guess, int):
            expected = answer_to(self.current, question, offered.guess, "", person)
            self.ahead.score_ahead(self.current.with_answers([expected]))
        self.ahead.compile(self.current)
        return offered

    def answer(
        self,
        person: str,
        key: str,
        question: Question,
        reply: Reply,
        seconds: float | None = None,
        correction: bool = False,
    ) -> bool:
        """Stores a reply, even to a question from before a restart. False for a duplicate."""
        with self._lock:
            held = self._open_offers.get(person)
            guess = held.guess if held and held.question == question and not correction else None
            answer = answer_to(self.current, question, reply, key, person)._replace(
                source="gallery" if correction else "page",
                seconds=seconds,
                guessed=was_right(guess, reply),
            )
            if key in self._history:
                return False
            updated = self.current.with_answers([answer])
            if not self.store.add([answer]):
                return False
            if held and (held.question == question or held.key == key):
                del self._open_offers[person]
            self._record(answer)
            self._set_current(updated)
            return True

    def last_answer(self, person: str) -> Answer | None:
        """The one that the person would undo."""
        own = (
            answer
            for answer in reversed(self.history())
            if answer.person == person and answer.source in ("page", "gallery")
        )
        return next(
            (a for a in own if not a.undone and a.picture in self.pool.bag_by_content), None
        )

    def undo(self, person: str, key: str) -> None:
        """Takes back the person's last answer, if it still is `key`, and asks it again."""
        with self._lock:
            answer = self.last_answer(person)
            if answer is None or answer.key != key:
                return
            self.store.undo(key)
            self._history[key] = answer._replace(undone=True)
            self._set_current(self.current.with_answers([self._history[key]]))
            if answer.source == "page":
                self._ask_again(answer)

    def _ask_again(self, answer: Answer) -> None:
        question = _question_of(self.pool, answer)
        free = question and self._candidates(answer.person, PIXEL_KINDS).at(question)
        if question and free and (offered := self._offer(answer.person, question)):
            redrawn = answer.kind == "segmentation"
            labels = unpack_drawing(answer.pixels).labels if answer.pixels and redrawn else None
            self._open_offers[answer.person] = offered._replace(undone=labels)

    def add_class(self, name: str) -> int:
        """The index of the class, which may exist already."""
        with self._lock:
            [index] = self.store.add_classes(named_classes([" ".join(name.split())]))
            if index == len(self.current.classes.names):
                self._set_current(self.current.with_classes(self.store.classes()))
            return index
