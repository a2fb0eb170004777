"""Takes the answers of the people at the page, and refits after each answer."""

import contextlib
import itertools
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from miml_jax.active import loop, voi
from miml_jax.errors import InputError
from miml_jax.io.names import fold
from miml_jax.labelling.history import History
from miml_jax.labelling.holds import Holds, Seat
from miml_jax.labelling.knowledge import last_correction
from miml_jax.labelling.offers import Offer, offer, question_of
from miml_jax.labelling.prefetch import Prefetcher, scored
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.queue import QuestionQueue, fresh
from miml_jax.labelling.responses import Response, answers_of
from miml_jax.labelling.run import Labelling, labelling_of, load_labelling
from miml_jax.labelling.sources import remember_names
from miml_jax.labelling.stored import save_model
from miml_jax.labelling.worker import Worker
from miml_jax.questions import KINDS, MASK, PIXEL_KINDS, RULES, About, Form, Question, Values
from miml_jax.sources.image_files import UnreadableImage
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer, Store, StoreError
from miml_jax.store.catalogue import Catalogue
from miml_jax.store.drawings import unpack_drawing

_TRUSTED = 10  # guesses at points in a row that were right, before several are offered at once
_SAVE_SECONDS = 20.0
_NOT_SAVED = "The model was not saved, but the answers are safe"


class Overtaken(Exception):
    """Someone has corrected the image since it was shown, and the answer would cover that."""


class Moment(NamedTuple):
    """A session's model and classes, which belong together. It never changes."""

    labelling: Labelling
    gains: Values
    catalogue: Catalogue
    changes: int  # counts up whenever the model or the classes do


class Session:
    """Any thread may call it. One person's next question follows from the stored answers alone.

    `now` can be read at any time. One lock guards the answers and the holds, and is never held for
    a refit: those take turns among themselves, and then replace `now`.
    """

    def __init__(self, store: Store, pool: Pool, strategy: loop.Strategy | None = None) -> None:
        self.store, self.worker, self._strategy = store, Worker(), strategy
        self._lock, self._refitting = threading.RLock(), threading.RLock()
        self.prefetcher = Prefetcher(pool.source.describer, self.worker)
        self._queue = QuestionQueue(Holds(store.path.parent, pool), self.prefetcher)
        self.run_id: str = store.settings().get("id") or uuid.uuid4().hex
        store.set({"id": self.run_id})
        self._whole: tuple[Pool, Pool] | None = None
        self._staying: Collection[str] | None = None  # see `images_in_use`
        loaded, self.history = load_labelling(pool, store), History(store)
        self.now = Moment(loaded, scored(loaded.state).gains, store.catalogue(), 1)
        self._prices = Prices(self.history(), store.settings().get("cost_model"))
        self._saved = 0, -_SAVE_SECONDS  # the count of changes, and the time
        self.worker.repeat(_NOT_SAVED, self._save, 1.0)

    @property
    def current(self) -> Labelling:
        return self.now.labelling

    @property
    def pool(self) -> Pool:
        return self.now.labelling.pool

    def _save(self, pause: float = _SAVE_SECONDS) -> None:
        now, (changes, when) = self.now, self._saved
        if now.changes != changes and time.monotonic() >= when + pause:
            save_model(now.labelling, self.store.path.parent)
            self._saved = now.changes, time.monotonic()

    def close(self) -> None:
        """Waits for the work in hand, and saves the model."""
        self.worker.submit(_NOT_SAVED, lambda: self._save(0), -1e6).exception()
        self.worker.close()

    def last_person(self) -> str:
        """Who is taken to draw, where a client does not say."""
        return next((answer.person for answer in reversed(self.history())), "")

    def whole(self) -> Pool:
        """`Pool.whole`, which may first have to read through the folder."""
        if (known := self._whole) is None or known[0] is not self.pool:
            self._whole = known = (pool := self.pool), pool.whole()
        return known[1]

    def _publish(
        self, labelling: Labelling, gains: Values, catalogue: Catalogue | None = None
    ) -> None:
        self.now = Moment(labelling, gains, catalogue or self.now.catalogue, self.now.changes + 1)

    def _refit(self) -> None:
        """Takes in the stored answers that the model lacks. Unreadable images have to wait."""
        with self._refitting:
            updated = current = self.current
            bags = current.pool.bag_by_content
            new = [
                a for a in self.history() if a.picture in bags and current.history.get(a.key) != a
            ]
            for picture in dict.fromkeys(answer.picture for answer in new):
                try:
                    updated = updated.with_answers([a for a in new if a.picture == picture])
                except UnreadableImage as error:
                    with self._lock:
                        self._queue.leave_out(bags[picture], error)
            if updated is not current:
                state, gains = self.prefetcher.scored_state(updated)
                self._publish(updated._replace(state=state), gains)

    def images_in_use(self, stay: bool = False) -> list[str]:
        """The names of those that have an answer or are open, which any other pool must have too.

        With `stay`, new questions keep to them until the pool has changed.
        """
        with self._lock:
            pool = self.pool
            answered = (pool.bag_by_content.get(a.picture) for a in self.history())
            bags = {bag for bag in answered if bag is not None} | self._queue.holds.bags()
            if stay:
                self._staying = {pool.images[bag].content for bag in bags}
            return [pool.images[bag].names[0] for bag in bags]

    def change_pool(self, pool: Pool) -> bool:
        """Answers go on meanwhile. False if one, or a change of classes, has got in the way."""
        before, _, catalogue, _ = self.now
        moved = labelling_of(pool, before.classes, self.history(), ids=before.class_ids)
        gains = scored(moved.state).gains
        offer(moved, Question("point", 0, 0), "")  # so that this is compiled too
        self._prices.seconds(moved, "", moved.state.kinds)
        with self._refitting, self._lock:
            names, self._staying = {name for one in pool.images for name in one.names}, None
            if self.now.catalogue != catalogue or not names.issuperset(self.images_in_use()):
                return False
            remember_names(self.store, pool)
            self._queue.change_pool(pool)
            self._publish(moved, gains)
        self._refit()
        return True

    def expected_seconds(
        self, person: str, kinds: Collection[str] = KINDS, now: Moment | None = None
    ) -> Values:
        """The seconds that each question should take this person."""
        with self._lock:
            return self._prices.seconds((now or self.now).labelling, person, kinds, wary=True)

    def turn(
        self,
        seat: Seat,
        kinds: Collection[str],
        several: bool = False,
        wish: Callable[[Pool], Question | None] | None = None,
    ) -> tuple[Moment, Offer | None, str | None]:
        """The seat's question, which is its own until it is answered, or else why there is none."""
        self._refit()
        with self._lock:
            now, holds = self.now, self._queue.holds
            if not (kinds := now.labelling.kinds_among(kinds)):
                return now, None, "kind"
            # The server may have been killed between storing an answer and freeing its question.
            if (held := holds.of(seat)) and any(a.key.startswith(held.key) for a in self.history()):
                holds.free(seat)
            guesses = (a.guessed for a in self._own(seat.person) if a.rules.is_point)
            lately = itertools.islice((right for right in guesses if right is not None), _TRUSTED)
            several = several or (bool(seat.tab) and sum(lately) == _TRUSTED)
            # By default `voi.unceasing`, from the gains that are at hand.
            strategy = self._strategy or (
                lambda _, seconds, *__: voi.per_second(now.gains, seconds)
            )
            current, seconds = now.labelling, self.expected_seconds(seat.person, kinds, now)
            own = current, seat, kinds, strategy, seconds, several, wish and wish(current.pool)
            bags = current.pool.bag_by_content.items() if self._staying else ()
            avoided = [bag for content, bag in bags if content not in (self._staying or ())]
            offered = (avoided and self._queue.deal(*own, avoided)) or self._queue.deal(*own)
            return now, offered, None if offered else self._queue.why_none(current, seat, kinds)

    def answer(
        self, seat: Seat, key: str, read: Callable[[Moment, Sequence[int]], Response]
    ) -> bool:
        """Stores a reply, even to a question from before a restart. False for a duplicate.

        `read` is given the moment whose bags and classes count, and the classes' ids as dealt.
        """
        with self._lock:
            now, held, offered = self.now, self._queue.holds.of(seat), self._queue.offer_to(seat)
            given = read(now, held.class_ids if held and held.key == key else ())
            current, (question, reply, _, is_correction, *_) = now.labelling, given
            if held and (
                is_correction or not (held.questions[0] == question or key.startswith(held.key))
            ):
                held = None
            guess = offered.guess if held and offered and offered.question == question else None
            ids = given.class_ids or (held.class_ids if held else current.class_ids)
            person = self.history.spelling(seat.person)
            answers = answers_of(current, given._replace(class_ids=ids), key, person, guess)
            if self.history.get(key):
                return False
            if reply is not None and ((last := answers[-1]).is_pooled() or last.rules.covers_bag):
                shown = held.revision if held and given.revision is None else given.revision
                self._refuse_if_overtaken(last.picture, shown)
            self._prices.note(*(added := self.history.add(answers)))
            if RULES[question.kind].form is Form.LABEL:
                self._queue.holds.free_others_of(seat, {question, *given.beside})
        self._refit()
        with self._lock:  # only now, or the question would be open to others again
            if is_correction or (
                held and (own := self._queue.holds.of(seat)) and own.key == held.key
            ):
                self._queue.holds.free(seat, is_correction)
        return bool(added)

    def _refuse_if_overtaken(self, picture: str, shown: str | None) -> None:
        last = last_correction([one for one in self.history() if one.picture == picture])
        if last and shown is not None and last.key != shown:
            raise Overtaken(
                f"{last.person or 'Someone'} has corrected this image since you opened it."
            )

    def _own(self, person: str) -> Iterator[Answer]:
        return (a for a in self.history.of_person(person) if a.picture in self.pool.bag_by_content)

    def last_answer(self, person: str) -> Answer | None:
        """The one that the person would undo."""
        return next(self._own(person), None)

    def set_undone(self, keys: Iterable[str], undone: bool) -> list[Answer]:
        """Takes answers back or restores them. Returns those that it has changed."""
        with self._lock:
            changed = self.history.set_undone(keys, undone)
            self._queue.holds.free_others_of(Seat(""), set() if undone else self._asked(changed))
        self._refit()
        return changed

    def _asked(self, answers: Iterable[Answer]) -> set[Question]:
        """The questions that these answers settle, of those about an image that is held."""
        held = {self.pool.images[bag].content for bag in self._queue.holds.bags()}
        own = (a for a in answers if a.picture in held and a.rules.form is Form.LABEL)
        return {asked for answer in own if (asked := question_of(self.pool, answer))}

    def _with_beside(self, key: str) -> list[str]:
        return [*(answer.key for answer in self.history.along_with(key)), key]

    def undo(self, person: str, key: str) -> Answer | None:
        """Takes back the person's last answer, if it still is `key`. Twice is as good as once."""
        with self._lock:
            if (done := self.history.get(key)) and done.undone:
                is_own = fold(done.person) == fold(person) and key in self.current.history
                return done if is_own else None
            if (answer := self.last_answer(person)) is None or answer.key != key:
                return None
            undone = self.history.set_undone(self._with_beside(key), True)[-1]
        self._refit()
        return undone

    def redo(self, seat: Seat, key: str) -> Answer | None:
        """Restores an answer, whose question the seat then holds no more."""
        self.set_undone(self._with_beside(key), False)
        with self._lock:
            self._queue.holds.free(seat)
            return self.history.get(key)

    def ask_again(
        self, answer: Answer, kinds: Collection[str] = PIXEL_KINDS, tab: str = ""
    ) -> bool:
        """Makes the question of an undone answer its person's next, while they ask for `kinds`.

        Points that were answered along with it come back too.
        """
        with self._lock:
            current, seat = self.current, Seat(answer.person, tab)
            if answer.source != "page" or answer.kind not in current.state.kinds:
                return False
            along = self.history.along_with(answer.key) if answer.rules.is_point else ()
            own = (one for one in (answer, *along) if one.picture in current.pool.bag_by_content)
            taken = {one for hold in self._queue.holds.others(seat) for one in hold.questions}
            first, *more = (question_of(current.pool, one) for one in own)
            if first is None or first in taken:
                return False
            asked = first, *(point for point in more if point and point not in taken)
            offered = self._queue.give(current, seat, fresh(first, kinds)._replace(questions=asked))
            if offered and answer.pixels and answer.rules.covers_bag:
                self._queue.keep_undone(seat, unpack_drawing(answer.pixels))
            return bool(offered)

    def open_image(self, seat: Seat, picture: str) -> None:
        """Keeps questions about an image from others while the seat corrects it."""
        with self._lock:
            if (bag := self.pool.bag_by_content.get(picture)) is not None:
                self._queue.holds.put(seat, fresh(Question(MASK, bag)), correcting=True)

    def open_by(self, seat: Seat, picture: str | None) -> list[str]:
        """The others who have the image open."""
        with self._lock:
            holds, bag = self._queue.holds.others(seat), self.pool.bag_by_content.get(picture or "")
        asked = ((hold.person, hold.questions[0]) for hold in holds)
        return sorted(
            {
                name
                for name, one in asked
                if one.bag == bag and RULES[one.kind].about is not About.CLASS
            }
        )

    def note_presence(self, seat: Seat, is_active: bool, corrected: str | None) -> str | None:
        """A seat's holds last while its person is there. Gives the key of the question it holds.

        `corrected` is the picture that it has opened, if any.
        """
        with self._lock:
            if corrected is None:
                self._queue.holds.free(seat, correcting=True)
            elif is_active:
                self.open_image(seat, corrected)
            if is_active:
                self._queue.renew(self.current, seat)
            return held.key if (held := self._queue.holds.of(seat)) else None

    def note_other_seconds(self, tab: str, seconds: float) -> None:
        """A tab's time that is in no answer: browsing, and work that was left or is in hand."""
        with contextlib.suppress(StoreError):  # the next sign of life brings the sum again
            self.store.set({tab: round(seconds, 1)}, "seconds")

    def change_classes(self, change: Callable[[Catalogue], Catalogue]) -> Moment:
        """The new classes are stored and shown together, once their model is ready."""
        with self._refitting:
            current, _, before, _ = self.now
            if (catalogue := change(before)) == before:
                return self.now
            classes, ids = catalogue.classes(), catalogue.ids()
            keeps_indices = catalogue.indices()[: len(before.indices())] == before.indices()
            if keeps_indices and classes.counted == current.classes.counted:
                updated = current.with_classes(classes, ids).learned()
            else:
                try:
                    answers = self.store.contents(catalogue)[1]
                    updated = labelling_of(current.pool, classes, answers, ids=ids)
                except UnreadableImage as error:
                    raise InputError(
                        f"{error} Put it back, or restart the server, first."
                    ) from error
            gains = scored(updated.state).gains
            with self._lock:
                self.store.set_catalogue(catalogue)
                if not keeps_indices:
                    self.history.read_anew()
                    self._queue.forget_offers()
                self._publish(updated, gains, catalogue)
            self._refit()
            return self.now
