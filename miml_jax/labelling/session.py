"""Takes the answers of the people at the page, and refits after each answer."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from miml_jax.active import loop, voi
from miml_jax.errors import InputError
from miml_jax.io.names import fold
from miml_jax.labelling.given_objects import keeping_objects
from miml_jax.labelling.holds import Holds, Seat
from miml_jax.labelling.knowledge import last_correction
from miml_jax.labelling.offers import Offer, Reply, answer_to, offer, question_of, was_right
from miml_jax.labelling.prefetch import Prefetcher, scored
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.queue import QuestionQueue, fresh
from miml_jax.labelling.run import Labelling, labelling_of, load_labelling
from miml_jax.labelling.sources import remember_names
from miml_jax.labelling.worker import Worker
from miml_jax.questions import KINDS, MASK, PIXEL_KINDS, RULES, About, Form, Question, Values
from miml_jax.questions.values import Objects
from miml_jax.sources.image_files import UnreadableImage
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer, Store, StoreError
from miml_jax.store.catalogue import Catalogue
from miml_jax.store.drawings import Drawing, unpack_drawing

_OWN_SOURCES = ("page", "gallery", "strokes")
_BESIDE = "/beside-"  # in the keys of the points that were answered along with another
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


class Response(NamedTuple):
    """A person's reply, in the bags and classes of some `Moment`."""

    question: Question
    reply: Reply
    seconds: float | None = None
    is_correction: bool = False  # of an image that they opened, and not to a question
    # The image's revision and the classes' ids as they saw them; by default, as they were dealt.
    revision: str | None = None
    class_ids: Collection[int] | None = None
    beside: Sequence[Question] = ()  # more points that have the same reply


class Session:
    """Any thread may call it. One person's next question follows from the stored answers alone.

    `now` can be read at any time. One lock guards the history and the holds, and is never held for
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
        loaded, (catalogue, answers) = load_labelling(pool, store), store.contents()
        self.now = Moment(loaded, scored(loaded.state).gains, catalogue, 1)
        self._history = {answer.key: answer for answer in answers}
        self._prices = Prices(answers, store.settings().get("cost_model"))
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
        if (
            now.changes != changes
            and time.monotonic() >= when + pause
            and now.labelling.has_model()
        ):
            now.labelling.save_model(self.store.path.parent)
            self._saved = now.changes, time.monotonic()

    def close(self) -> None:
        """Waits for the work in hand, and saves the model."""
        self.worker.submit(_NOT_SAVED, lambda: self._save(0), -1e6).exception()
        self.worker.close()

    def history(self) -> list[Answer]:
        with self._lock:
            return list(self._history.values())

    def spelling(self, person: str) -> str:
        """The name as its owner first typed it."""
        names = dict.fromkeys(answer.person for answer in self.history())
        return next((name for name in names if fold(name) == fold(person)), person)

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
            answered = (pool.bag_by_content.get(a.picture) for a in self._history.values())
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
            if (held := holds.of(seat)) and any(k.startswith(held.key) for k in self._history):
                holds.free(seat)
            guesses = [a.guessed for a in self._own(seat.person) if a.rules.is_point]
            lately = [right for right in guesses if right is not None][-_TRUSTED:]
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
            current, (question, reply, seconds, is_correction, *_) = now.labelling, given
            if held and (
                is_correction or not (held.questions[0] == question or key.startswith(held.key))
            ):
                held = None
            guess = offered.guess if held and offered and offered.question == question else None
            each, person = seconds and seconds / (1 + len(given.beside)), self.spelling(seat.person)
            keyed = [(point, f"{key}{_BESIDE}{at}") for at, point in enumerate(given.beside)]
            *answers, last = (
                answer_to(current, asked, reply, own, person)._replace(seconds=each)
                for asked, own in (*keyed, (question, key))
            )
            if key in self._history:
                return False
            if reply is not None and (last.is_pooled() or last.rules.covers_bag):
                shown = held.revision if held and given.revision is None else given.revision
                self._refuse_if_overtaken(last.picture, shown)
            if is_correction and last.is_mask() and current.classes.counted:
                last = keeping_objects(
                    last, current.answers.get(question.bag, ()), current.classes.counted
                )
            ids = given.class_ids or (held.class_ids if held else current.class_ids)
            last = last._replace(
                source=_source(question, reply, is_correction),
                guessed=was_right(guess, reply),
                absent=tuple(c for c in last.absent if current.class_ids[c] in ids),
            )
            if last.source == "strokes" and not is_correction:  # a mask that was given up
                given_up = answer_to(current, question, None, f"{key}{_BESIDE}0", person)
                answers, last = [given_up._replace(seconds=each)], last._replace(seconds=None)
            for answer in (added := self.store.add([*answers, last])):
                self._prices.note(answer)
                self._history[answer.key] = answer
        self._refit()
        with self._lock:  # only now, or the question would be open to others again
            if is_correction or (
                held and (own := self._queue.holds.of(seat)) and own.key == held.key
            ):
                self._queue.holds.free(seat, is_correction)
        return bool(added)

    def _refuse_if_overtaken(self, picture: str, shown: str | None) -> None:
        last = last_correction([one for one in self._history.values() if one.picture == picture])
        if last and shown is not None and last.key != shown:
            raise Overtaken(
                f"{last.person or 'Someone'} has corrected this image since you opened it."
            )

    def _own(self, person: str) -> list[Answer]:
        names = {name for name in {a.person for a in self.history()} if fold(name) == fold(person)}
        return [
            answer
            for answer in self.history()
            if answer.person in names and answer.source in _OWN_SOURCES and not answer.undone
            if answer.picture in self.pool.bag_by_content
        ]

    def last_answer(self, person: str) -> Answer | None:
        """The one that the person would undo."""
        return next(reversed(self._own(person)), None)

    def _set_undone(self, keys: Iterable[str], undone: bool) -> list[Answer]:
        with self._lock:
            asked = (self._history.get(key) for key in dict.fromkeys(keys))
            changed = [a._replace(undone=undone) for a in asked if a and bool(a.undone) != undone]
            self.store.set_undone([answer.key for answer in changed], undone)
            self._history |= {answer.key: answer for answer in changed}
            return changed

    def set_undone(self, keys: Iterable[str], undone: bool) -> list[Answer]:
        """Takes answers back or restores them. Returns those that it has changed."""
        changed = self._set_undone(keys, undone)
        self._refit()
        return changed

    def _with_beside(self, key: str) -> list[str]:
        """`key`, and those of the points that were answered along with it."""
        return [*(a.key for a in self.history() if a.key.startswith(key + _BESIDE)), key]

    def undo(self, person: str, key: str) -> Answer | None:
        """Takes back the person's last answer, if it still is `key`. Twice is as good as once."""
        with self._lock:
            if (done := self._history.get(key)) and done.undone:
                is_own = fold(done.person) == fold(person) and key in self.current.history
                return done if is_own else None
            if (answer := self.last_answer(person)) is None or answer.key != key:
                return None
            undone = self._set_undone(self._with_beside(key), True)[-1]
        self._refit()
        return undone

    def redo(self, seat: Seat, key: str) -> Answer | None:
        """Restores an answer, whose question the seat then holds no more."""
        self.set_undone(self._with_beside(key), False)
        with self._lock:
            self._queue.holds.free(seat)
            return self._history.get(key)

    def ask_again(
        self, answer: Answer, kinds: Collection[str] = PIXEL_KINDS, tab: str = ""
    ) -> bool:
        """Makes the question of an undone answer its person's next, while they ask for `kinds`."""
        with self._lock:
            current, seat = self.current, Seat(answer.person, tab)
            question = question_of(current.pool, answer) if answer.source == "page" else None
            question = question if answer.kind in current.state.kinds else None
            offered = question and self._queue.give(current, seat, fresh(question, kinds))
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

    def note_presence(self, seat: Seat, is_active: bool, is_correcting: bool) -> None:
        """A seat's holds last while its person is there."""
        with self._lock:
            if is_active:
                self._queue.holds.renew(seat)
                self._queue.holds.renew(seat, correcting=True)
            if not is_correcting:
                self._queue.holds.free(seat, correcting=True)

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
                    self._history = {answer.key: answer for answer in self.store.answers()}
                    self._queue.forget_offers()
                self._publish(updated, gains, catalogue)
            self._refit()
            return self.now


def _source(question: Question, reply: Reply, is_correction: bool) -> str:
    if isinstance(reply, Drawing) and (
        is_correction or RULES[question.kind].form is not Form.STROKE
    ):
        return "strokes"
    if is_correction:
        return "strokes" if isinstance(reply, Objects) else "gallery"
    return "page"
