"""Who has which question open. A hold outlives a restart of the server.

    state     until                                       then
    live      its seat has been silent for too long       lapsed
    lapsed    its seat is back, and nobody has taken it   live
              somebody has, or a long time has passed     gone
    either    it is answered, or left                     gone

Only a live hold keeps its questions from others.
"""

import contextlib
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

from miml_jax.io.files import replacing_path
from miml_jax.io.names import fold
from miml_jax.questions import Question
from miml_jax.sources.pool import Pool

# A tab says every few seconds that it is still there. Other clients never do.
TAB_SECONDS, CLIENT_SECONDS = 120.0, 900.0
_LAPSED_SECONDS = 86400.0
_FILE = "holds.json"
# Holds only spare people double work, so whatever cannot be used of their file is no fault.
_UNUSABLE = OSError, ValueError, LookupError, TypeError, AttributeError


class Seat(NamedTuple):
    """A person at one tab of the page, or at a client that names no tab."""

    person: str
    tab: str = ""

    def key(self, correcting: bool = False) -> str:
        own = f"tab {self.tab}" if self.tab else f"person {fold(self.person)}"
        return f"image of {own}" if correcting else own


class Hold(NamedTuple):
    person: str
    key: str
    questions: tuple[Question, ...]  # the one asked, and any points that are shown beside it
    revision: str  # `knowledge.revision` of the image as it was shown
    class_ids: tuple[int, ...]  # the classes that were shown
    pinned_under: tuple[str, ...] = ()  # the kinds asked for when an undo brought it back
    until: float = 0.0

    def is_live(self) -> bool:
        return self.until > time.time()


def _stored(run: Path) -> dict[str, Any]:
    with contextlib.suppress(*_UNUSABLE):
        return dict(json.loads((run / _FILE).read_bytes()))
    return {}


def held_pictures(run: Path) -> set[str]:
    """Those that were open when the run last saved its holds."""
    with contextlib.suppress(*_UNUSABLE):
        return {picture for row in _stored(run).values() for _, picture, _ in row["questions"]}
    return set()


class Holds:
    def __init__(self, run: Path, pool: Pool) -> None:
        self._path, self._pool = run / _FILE, pool
        self._held: dict[str, Hold] = {}
        for seat, row in _stored(run).items():
            with contextlib.suppress(*_UNUSABLE):  # as when its image has been deleted
                asked = (Question(k, pool.bag_by_content[p], r) for k, p, r in row["questions"])
                own = {"questions": tuple(asked), "until": float(row["until"])}
                self._held[seat] = Hold(**row | own)

    def bags(self) -> set[int]:
        return {question.bag for hold in self._held.values() for question in hold.questions}

    def change_pool(self, pool: Pool) -> None:
        """`pool` has all the `bags` that are held."""
        for seat, hold in self._held.items():
            contents = (self._pool.images[question.bag].content for question in hold.questions)
            pairs = zip(hold.questions, contents, strict=True)
            moved = tuple(one._replace(bag=pool.bag_by_content[own]) for one, own in pairs)
            self._held[seat] = hold._replace(questions=moved)
        self._pool = pool

    def _save(self) -> None:
        rows = {
            seat: hold._asdict()
            | {"questions": [(k, self._pool.images[b].content, r) for k, b, r in hold.questions]}
            for seat, hold in self._held.items()
        }
        with contextlib.suppress(*_UNUSABLE), replacing_path(self._path) as path:
            path.write_text(json.dumps(rows, default=int), encoding="utf-8")

    def of(self, seat: Seat) -> Hold | None:
        """The seat's own, even if it has lapsed."""
        return self._held.get(seat.key())

    def others(self, seat: Seat) -> list[Hold]:
        """Those that are live."""
        own = seat.key(), seat.key(correcting=True)
        return [hold for key, hold in self._held.items() if key not in own and hold.is_live()]

    def put(self, seat: Seat, hold: Hold, correcting: bool = False) -> None:
        """Makes it live. A lapsed hold on any of its questions is thereby gone."""
        now, taken = time.time(), set() if correcting else set(hold.questions)
        self._held = {
            key: old
            for key, old in self._held.items()
            if old.is_live()
            or (old.until + _LAPSED_SECONDS > now and taken.isdisjoint(old.questions))
        }
        until = now + (TAB_SECONDS if seat.tab else CLIENT_SECONDS)
        self._held[seat.key(correcting)] = hold._replace(person=seat.person, until=until)
        self._save()

    def free(self, seat: Seat, correcting: bool = False) -> None:
        if self._held.pop(seat.key(correcting), None):
            self._save()

    def free_others_of(self, seat: Seat, questions: set[Question]) -> None:
        """The seat has answered these, so whoever else holds one has to get another."""
        others = (key for key, hold in self._held.items() if questions & set(hold.questions))
        if keys := set(others) - {seat.key()}:
            self._held = {key: hold for key, hold in self._held.items() if key not in keys}
            self._save()
