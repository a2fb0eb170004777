"""Deals questions to the people at the page, and takes their answers."""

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

_LIKELY_PICTURES = 5


def _promising_bags(scores: Values, candidates: PerPixelQuestion) -> list[int]:
    offered = [row * may for row, may in zip(scores, candidates, strict=False)]
    return np.argsort(-np.column_stack(offered).max(axis=1))[:_LIKELY_PICTURES].tolist()


def _question_of(pool: Pool, answer: Answer) -> Question | None:
    """The question that `answer` was given to. None if the pool no longer samples its point."""
    question = Question(answer.kind, pool.places[answer.picture])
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
        self._turn = threading.RLock()
        self._history: dict[str, Answer] = {}
        self._held: dict[str, Offer] = {}
        self._unreadable: set[int] = set()
        self._paces = Paces()
        self._saver = Saver(store.path.parent)
        for answer in store.answers():
            self._record(answer)
        self._adopt(load_labelling(pool, store))

    def close(self) -> None:
        """Waits for the work in hand, and saves the model."""
        with self._turn:
            self.ahead.close()
            self._saver.close()

    def history(self) -> list[Answer]:
        with self._turn:
            return list(self._history.values())

    def _adopt(self, then: Labelling) -> None:
        state, self._gains = self.ahead.think(then)
        self.now = then._replace(state=state)
        self._saver.note(self.now)

    def _record(self, answer: Answer) -> None:
        self._history[answer.key] = answer
        self._paces.note(answer)

    def prices(self, person: str, kinds: Collection[str] = KINDS) -> Values:
        """The seconds that each question should take this person."""
        with self._turn:
            return self._paces.seconds(self.now.state, person, kinds)

    def _candidates(self, person: str, kinds: Collection[str]) -> PerPixelQuestion:
        """The open questions that overlap nobody else's."""
        taken = [held.question for name, held in self._held.items() if name != person]
        may = functools.reduce(without, taken, self.now.candidates(kinds))
        for rows in may:
            rows[list(self._unreadable)] = False
        return may

    def question(self, person: str, kinds: Collection[str] = KINDS) -> Offer | None:
        """The person's question, which stays theirs until they answer it. None if none is left."""
        with self._turn:
            held, candidates = self._held.get(person), self._candidates(person, kinds)
            if held and candidates.at(held.question):
                return held
            self._held.pop(person, None)
            prices, key = self.prices(person, kinds), jax.random.key(0)
            scores = voi.per_second(self._gains, prices)  # `voi.unceasing`, from the kept gains
            state = self.now.state
            while question := loop.ask(state, lambda *_: scores, key, prices, kinds, candidates):
                if dealt := self._deal(person, question):
                    self.ahead.decode(_promising_bags(scores, candidates))
                    return dealt
                candidates = self._candidates(person, kinds)
            return None

    def _deal(self, person: str, question: Question) -> Offer | None:
        try:
            self.ahead.photo(question.bag)
            dealt = self._held[person] = offer(self.now, question, uuid.uuid4().hex)
        except InputError as error:
            logging.getLogger(__name__).warning("%s It is left out.", error)
            self._unreadable.add(question.bag)
            return None
        if isinstance(dealt.guess, int):
            expected = answer_to(self.now, question, dealt.guess, "", person)
            self.ahead.foresee(self.now.with_answers([expected]))
        self.ahead.compile(self.now)
        return dealt

    def answer(
        self,
        person: str,
        key: str,
        question: Question,
        reply: Reply,
        seconds: float | None = None,
        correction: bool = False,
    ) -> bool:
        """Stores a reply, even to a question from before a restart. False if it was a double."""
        with self._turn:
            held = self._held.get(person)
            guess = held.guess if held and held.question == question and not correction else None
            answer = answer_to(self.now, question, reply, key, person)._replace(
                source="gallery" if correction else "page",
                seconds=seconds,
                guessed=was_right(guess, reply),
            )
            if key in self._history:
                return False
            then = self.now.with_answers([answer])
            if not self.store.add([answer]):
                return False
            if held and (held.question == question or held.key == key):
                del self._held[person]
            self._record(answer)
            self._adopt(then)
            return True

    def last_answer(self, person: str) -> Answer | None:
        """The one that the person would undo."""
        own = (
            answer
            for answer in reversed(self.history())
            if answer.person == person and answer.source in ("page", "gallery")
        )
        return next((a for a in own if not a.undone and a.picture in self.pool.places), None)

    def undo(self, person: str, key: str) -> None:
        """Takes back the person's last answer, if it still is `key`, and asks it again."""
        with self._turn:
            answer = self.last_answer(person)
            if answer is None or answer.key != key:
                return
            self.store.undo(key)
            self._history[key] = answer._replace(undone=True)
            self._adopt(self.now.with_answers([self._history[key]]))
            if answer.source == "page":
                self._ask_again(answer)

    def _ask_again(self, answer: Answer) -> None:
        question = _question_of(self.pool, answer)
        free = question and self._candidates(answer.person, PIXEL_KINDS).at(question)
        if question and free and (dealt := self._deal(answer.person, question)):
            redrawn = answer.kind == "segmentation"
            labels = unpack_drawing(answer.pixels).labels if answer.pixels and redrawn else None
            self._held[answer.person] = dealt._replace(undone=labels)

    def add_class(self, name: str) -> int:
        """The index of the class, which may exist already."""
        with self._turn:
            [index] = self.store.add_classes(named_classes([" ".join(name.split())]))
            if index == len(self.now.classes.names):
                self._adopt(self.now.with_classes(self.store.classes()))
            return index
