"""Takes the answers of the people at the page, and keeps the model level with them."""

import contextlib
import threading
import uuid
from collections.abc import Collection, Iterable, Sequence

from miml_jax.errors import InputError
from miml_jax.io.names import fold
from miml_jax.labelling.holds import Holds, Seat
from miml_jax.labelling.knowledge import last_correction, revision
from miml_jax.labelling.offers import Offer, Reply, answer_to, offer, question_of, was_right
from miml_jax.labelling.prefetch import Prefetcher, Saver, ScoredState, refit_and_score
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.queue import QuestionQueue, fresh
from miml_jax.labelling.run import Labelling, load_labelling
from miml_jax.labelling.sources import remember_names
from miml_jax.questions import KINDS, PIXEL_KINDS, Question
from miml_jax.questions.values import Values
from miml_jax.sources.image_files import UnreadableImage
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer, Store, StoreError
from miml_jax.store.catalogue import Catalogue
from miml_jax.store.drawings import Drawing, unpack_drawing

_OWN_SOURCES = ("page", "gallery", "strokes")
_BESIDE = "/beside-"  # in the keys of the points that were answered along with another
_TRUSTED = 10  # guesses at points in a row that were right, before several are offered at once


class Overtaken(Exception):
    """Someone has corrected the image since it was shown, and the answer would cover that."""


class Session:
    """Any thread may call it. One person's next question follows from the stored answers alone."""

    def __init__(self, store: Store, pool: Pool) -> None:
        self.store, self.pool, self.ahead = store, pool, Prefetcher(pool.source.describer)
        self.lock = threading.RLock()
        self.queue = QuestionQueue(Holds(store.path.parent, pool), self.ahead)
        self.changes = 0  # counts up whenever the model or the classes do
        self.run_id: str = store.settings().get("id") or uuid.uuid4().hex
        store.set({"id": self.run_id})
        self._whole: tuple[Pool, Pool] | None = None
        self._saver = Saver(store.path.parent)
        self._load()
        self._prices = Prices(self._history.values(), store.settings().get("cost_model"))

    def _load(self) -> None:
        loaded = load_labelling(self.pool, self.store)
        self.catalogue, answers = self.store.contents()
        self._history = {answer.key: answer for answer in answers}
        self._unlearned: dict[str, Answer] = {}  # stored while their images could not be read
        self._set_current(loaded)

    def close(self) -> None:
        """Waits for the work in hand, and saves the model."""
        with self.lock:
            self.ahead.close()
            self._saver.close()

    def history(self) -> list[Answer]:
        with self.lock:
            return list(self._history.values())

    def spelling(self, person: str) -> str:
        """The name as its owner first typed it."""
        names = dict.fromkeys(answer.person for answer in self.history())
        return next((name for name in names if fold(name) == fold(person)), person)

    def _set_current(self, updated: Labelling, scored: ScoredState | None = None) -> None:
        """Refits the model to `updated`, which becomes the current labelling."""
        state, self.gains = scored or self.ahead.scored_state(updated)
        self.current = updated._replace(state=state)
        self.changes += 1
        self._saver.note(self.current)

    def whole(self) -> Pool:
        """`Pool.whole`, which may first have to read through the folder."""
        if (known := self._whole) is None or known[0] is not self.pool:
            self._whole = known = (pool := self.pool), pool.whole()
        return known[1]

    def bags_in_use(self) -> set[int]:
        """Those that have an answer or are open, which any other pool must have too."""
        with self.lock:
            answered = (self.pool.bag_by_content.get(a.picture) for a in self._history.values())
            return {bag for bag in answered if bag is not None} | self.queue.holds.bags()

    def change_pool(self, pool: Pool) -> bool:
        """Answers go on meanwhile. False if one, or a change of classes, has got in the way."""
        before = self.current
        scored = refit_and_score(moved := before.in_pool(pool))
        moved = moved._replace(state=scored.state)
        offer(moved, Question("point", 0, 0), "")  # so that this is compiled too
        self._prices.seconds(moved, "", PIXEL_KINDS)
        with self.lock:
            now, in_use = self.current, (self.pool.images[bag] for bag in self.bags_in_use())
            if now.classes is not before.classes or now.class_ids != before.class_ids:
                return False
            if any(image.content not in pool.bag_by_content for image in in_use):
                return False
            late = [a for key, a in now.history.items() if before.history.get(key) is not a]
            moved = moved.with_answers(late) if late else moved
            remember_names(self.store, pool)
            self.pool = pool
            self.queue.change_pool(pool)
            self._set_current(moved, None if late else scored)
            return True

    def _learn(self, stored: Sequence[Answer]) -> None:
        """Takes in answers that are on the disk, and any that had to wait for their images."""
        self._history |= {answer.key: answer for answer in stored}
        waiting, self._unlearned = self._unlearned | {a.key: a for a in stored}, {}
        updated = self.current
        for picture in dict.fromkeys(answer.picture for answer in waiting.values()):
            own = {key: answer for key, answer in waiting.items() if answer.picture == picture}
            try:
                if picture in self.pool.bag_by_content:
                    updated = updated.with_answers(list(own.values()))
            except UnreadableImage as error:
                self._unlearned |= own
                self.queue.leave_out(self.pool.bag_by_content[picture], error)
        if updated is not self.current:
            self._set_current(updated)

    def expected_seconds(self, person: str, kinds: Collection[str] = KINDS) -> Values:
        """The seconds that each question should take this person."""
        with self.lock:
            return self._prices.seconds(self.current, person, kinds)

    def question(
        self,
        person: str,
        kinds: Collection[str] = KINDS,
        tab: str = "",
        several: bool = False,
        wish: Question | None = None,
    ) -> Offer | None:
        """The person's question, which stays theirs until they answer it. None if there is none."""
        with self.lock:
            self._learn([])
            seat = Seat(person, tab)
            # The server may have been killed between storing an answer and freeing its question.
            if (held := self.queue.holds.of(seat)) and any(
                key.startswith(held.key) for key in self._history
            ):
                self.queue.holds.free(seat)
            guesses = [a.guessed for a in self._own(person) if a.kind == "point"]
            lately = [right for right in guesses if right is not None][-_TRUSTED:]
            several = several or (bool(tab) and sum(lately) == _TRUSTED)
            priced = self.gains, self.expected_seconds(person, kinds)
            return self.queue.deal(self.current, seat, kinds, priced, several, wish)

    def answer(
        self,
        person: str,
        key: str,
        question: Question,
        reply: Reply,
        seconds: float | None = None,
        correction: bool = False,
        *,
        tab: str = "",
        shown: tuple[str | None, Collection[int] | None] = (None, None),
        beside: Sequence[Question] = (),
    ) -> bool:
        """Stores a reply, even to a question from before a restart. False for a duplicate.

        Args:
            shown: the image's revision and the classes' ids as the person saw them. By default
                they are those of the question that the person holds.
            beside: more points that have the same reply.
        """
        with self.lock:
            seat, current = Seat(person, tab), self.current
            held, offered = self.queue.holds.of(seat), self.queue.offer_to(seat)
            if held and (
                correction or not (held.questions[0] == question or key.startswith(held.key))
            ):
                held = None
            guess = offered.guess if held and offered and offered.question == question else None
            each = seconds and seconds / (1 + len(beside))
            keyed = [(point, f"{key}{_BESIDE}{at}") for at, point in enumerate(beside)]
            answers = [
                answer_to(current, asked, reply, own, self.spelling(person))._replace(seconds=each)
                for asked, own in (*keyed, (question, key))
            ]
            if key in self._history:
                return False
            if reply is not None and question.kind in ("region", "segmentation", "fix"):
                self._refuse_if_overtaken(
                    question.bag, held.revision if held and shown[0] is None else shown[0]
                )
            ids = shown[1] or (held.class_ids if held else current.class_ids)
            answers[-1] = answers[-1]._replace(
                source=_source(question, reply, correction),
                guessed=was_right(guess, reply),
                absent=tuple(c for c in answers[-1].absent if current.class_ids[c] in ids),
            )
            added = self.store.add(answers)
            if held or correction:
                self.queue.holds.free(seat, correction)
            for answer in added:
                self._prices.note(answer)
            self._learn(added)
            return bool(added)

    def _refuse_if_overtaken(self, bag: int, shown: str | None) -> None:
        last = last_correction(self.current.answers.get(bag, ()))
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

    def set_undone(self, keys: Iterable[str], undone: bool) -> list[Answer]:
        """Takes answers back or restores them. Returns those that it has changed."""
        with self.lock:
            asked = (self._history.get(key) for key in dict.fromkeys(keys))
            changed = [a._replace(undone=undone) for a in asked if a and bool(a.undone) != undone]
            self.store.set_undone([answer.key for answer in changed], undone)
            self._learn(changed)
            return changed

    def with_beside(self, key: str) -> list[str]:
        """`key`, and those of the points that were answered along with it."""
        return [*(a.key for a in self.history() if a.key.startswith(key + _BESIDE)), key]

    def undo(self, person: str, key: str) -> Answer | None:
        """Takes back the person's last answer, if it still is `key`. Twice is as good as once."""
        with self.lock:
            if (done := self.current.history.get(key)) and done.undone:
                return done if fold(done.person) == fold(person) else None
            if (answer := self.last_answer(person)) is None or answer.key != key:
                return None
            return self.set_undone(self.with_beside(key), True)[-1]

    def redo(self, key: str) -> Answer | None:
        with self.lock:
            self.set_undone(self.with_beside(key), False)
            return self._history.get(key)

    def ask_again(
        self, answer: Answer, kinds: Collection[str] = PIXEL_KINDS, tab: str = ""
    ) -> bool:
        """Makes the question of an undone answer its person's next, while they ask for `kinds`."""
        with self.lock:
            question = question_of(self.pool, answer) if answer.source == "page" else None
            seat = Seat(answer.person, tab)
            offered = question and self.queue.give(self.current, seat, fresh(question, kinds))
            if offered and answer.pixels and answer.kind in ("segmentation", "fix"):
                self.queue.keep_undone(seat, unpack_drawing(answer.pixels))
            return bool(offered)

    def open_image(self, seat: Seat, bag: int) -> None:
        """Keeps questions about an image from others while the seat corrects it."""
        with self.lock:
            self.queue.holds.put(seat, fresh(Question("segmentation", bag)), correcting=True)

    def open_by(self, seat: Seat, bag: int) -> list[str]:
        """The others who have the image open."""
        with self.lock:
            holds = self.queue.holds.others(seat)
        asked = ((hold.person, hold.questions[0]) for hold in holds)
        return sorted({name for name, one in asked if one.bag == bag and one.kind != "example"})

    def revision(self, bag: int) -> str:
        return revision(self.current.answers.get(bag, ()))

    def note_other_seconds(self, tab: str, seconds: float) -> None:
        """A tab's time that is in no answer: browsing, and work that was left or is in hand."""
        with contextlib.suppress(StoreError):  # the next sign of life brings the sum again
            self.store.set({tab: round(seconds, 1)}, "seconds")

    def add_class(self, name: str) -> int:
        """The index of the class, which may exist already. A removed or merged one comes back."""
        with self.lock:
            catalogue = self.catalogue.without_former_name(name).with_new([name], [None])
            catalogue = catalogue.changed("restore", own := catalogue.ids_by_name()[fold(name)])
            self.set_catalogue(catalogue)
            return catalogue.index_of(own)

    def set_catalogue(self, catalogue: Catalogue) -> None:
        with self.lock:
            before = self.catalogue.indices()
            if catalogue == self.catalogue:
                return
            if catalogue.indices()[: len(before)] == before:
                self.store.set_catalogue(catalogue)
                self.catalogue = catalogue
                self._set_current(self.current.with_classes(catalogue.classes(), catalogue.ids()))
                return
            self.store.set_catalogue(catalogue)
            try:
                self._load()
            except UnreadableImage as error:
                self.store.set_catalogue(self.catalogue)
                raise InputError(f"{error} Put it back, or restart the server, first.") from error
            self.queue.forget_offers()


def _source(question: Question, reply: Reply, correction: bool) -> str:
    if isinstance(reply, Drawing) and (correction or question.kind != "fix"):
        return "strokes"
    return "gallery" if correction else "page"
