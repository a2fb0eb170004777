"""Deals questions to the people at the page, and takes their answers."""

import functools
import logging
import threading
import uuid
from collections.abc import Collection

import jax
import numpy as np

from miml_jax.active.batch import without
from miml_jax.arrays import capacity
from miml_jax.bags import UNLABELLED
from miml_jax.cost import online
from miml_jax.errors import InputError
from miml_jax.io.classes import named_classes
from miml_jax.labelling.ahead import Ahead, Saver
from miml_jax.labelling.offers import Offer, Reply, answer_to, offer, was_right
from miml_jax.labelling.pool import Pool
from miml_jax.labelling.run import Labelling, load_labelling, timing
from miml_jax.questions import KINDS, PerQuestion, Question, best, flat_seconds, open_questions
from miml_jax.store.answers import Answer, Store, unpack_labels

_LIKELY_PICTURES = 5


class Session:
    """Any thread may call it. One person's next question follows from the stored answers alone."""

    def __init__(self, store: Store, pool: Pool) -> None:
        self.store, self.pool, self.ahead = store, pool, Ahead(pool)
        self._turn = threading.RLock()
        self._history: dict[str, Answer] = {}
        self._held: dict[str, Offer] = {}
        self._unreadable: set[int] = set()
        self._people: dict[str, int] = {}
        self._base, self._pace = flat_seconds(pool.bags), online.init(capacity(0))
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

    def _row(self, person: str) -> int:
        row = self._people.setdefault(person, len(self._people))
        if spare := max(0, capacity(row + 1) - len(self._pace.count)):
            self._pace = jax.tree.map(lambda sums: np.pad(sums, ((0, spare), (0, 0))), self._pace)
        return row

    def _record(self, answer: Answer) -> None:
        self._history[answer.key] = answer
        question, seconds, _ = timing(answer)
        if seconds is not None:
            row = self._row(answer.person)
            self._pace = online.observe(self._pace, self._base, question, seconds, row)

    def prices(self, person: str) -> PerQuestion:
        """The seconds that each question should take this person."""
        with self._turn:
            row = self._row(person)
            return jax.device_get(online.priced(self._pace, self._base, row))

    def _candidates(self, person: str, kinds: Collection[str]) -> PerQuestion:
        """The open questions that overlap nobody else's."""
        may = open_questions(self.pool.bags, self.now.known, kinds)
        taken = [held.question for name, held in self._held.items() if name != person]
        taken += [Question("segmentation", bag) for bag in self._unreadable]
        return functools.reduce(without, taken, jax.tree.map(np.logical_and, may, self.now.allowed))

    def question(self, person: str, kinds: Collection[str] = KINDS) -> Offer | None:
        """The person's question, which stays theirs until they answer it. None if none is left."""
        with self._turn:
            held, candidates = self._held.get(person), self._candidates(person, kinds)
            if held and candidates.at(held.question):
                return held
            self._held.pop(person, None)
            # All above zero, as a person may go on when no question is worth its cost.
            scores = jax.tree.map(
                lambda gain, price: np.fmax(gain / price, 1e-30), self._gains, self.prices(person)
            )
            while question := best(scores, candidates):
                if dealt := self._deal(person, question):
                    tag, region, whole = jax.tree.map(np.multiply, scores, candidates)
                    promise = np.max([tag, region.max(axis=1), whole], axis=0)
                    self.ahead.decode(np.argsort(-promise)[:_LIKELY_PICTURES].tolist())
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
        if dealt.guess is not None:
            self.ahead.foresee(self._after(answer_to(self.now, question, dealt.guess, "", person)))
        self.ahead.compile(self.now)
        return dealt

    def _after(self, answer: Answer) -> Labelling:
        """With `answer` added, or in the place of the one that has its key."""
        bag = self.pool.places[answer.picture]
        own = {earlier.key: earlier for earlier in (*self.now.answers.get(bag, ()), answer)}
        return self.now.with_answers({bag: tuple(own.values())})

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
            then = self._after(answer)
            if not self.store.add([answer]):
                return False
            if held and held.question == question:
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
            self._adopt(self._after(self._history[key]))
            if answer.source == "page":
                self._ask_again(answer)

    def _ask_again(self, answer: Answer) -> None:
        question = Question(answer.kind, self.pool.places[answer.picture])
        labels = unpack_labels(answer.pixels) if answer.pixels else None
        if labels is not None and answer.kind == "region":
            region = self.pool.region_of(question.bag, labels != UNLABELLED)
            question, labels = question._replace(region=region), None
        free = self._candidates(answer.person, KINDS).at(question)
        if free and (dealt := self._deal(answer.person, question)):
            self._held[answer.person] = dealt._replace(undone=labels)

    def add_class(self, name: str) -> int:
        """The index of the class, which may exist already."""
        with self._turn:
            [index] = self.store.add_classes(named_classes([" ".join(name.split())]))
            if index == len(self.now.classes.names):
                known = self.now.known._replace(tags=np.pad(self.now.known.tags, ((0, 0), (0, 1))))
                self._adopt(self.now._replace(classes=self.store.classes(), known=known))
            return index
