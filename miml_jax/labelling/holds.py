"""Who has which question open. A hold outlives a restart of the server, and lapses in time."""

import contextlib
import json
import time
from pathlib import Path
from typing import NamedTuple

from miml_jax.io.names import fold
from miml_jax.questions import Question
from miml_jax.sources.pool import Pool

# A tab says every few seconds that it is still there. Other clients never do.
TAB_SECONDS, CLIENT_SECONDS = 120.0, 900.0
_FILE = "holds.json"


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


def held_pictures(run: Path) -> set[str]:
    """Those that were open when the run last saved its holds."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        rows = json.loads((run / _FILE).read_bytes()).values()
        return {picture for row in rows for _, picture, _ in row["questions"]}
    return set()


class Holds:
    def __init__(self, run: Path, pool: Pool) -> None:
        self._path, self._pool = run / _FILE, pool
        self._held: dict[str, Hold] = {}
        # Holds only spare people double work, so a file that cannot be used is no fault.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            for seat, row in json.loads(self._path.read_bytes()).items():
                asked = (Question(k, pool.bag_by_content[p], r) for k, p, r in row["questions"])
                hold = Hold(**row)._replace(questions=tuple(asked), until=time.time() + TAB_SECONDS)
                if row["until"] + CLIENT_SECONDS > time.time():
                    self._held[seat] = hold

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
        with contextlib.suppress(OSError):
            self._path.write_text(json.dumps(rows, default=int), encoding="utf-8")

    def of(self, seat: Seat) -> Hold | None:
        """The seat's own, even if it has lapsed."""
        return self._held.get(seat.key())

    def others(self, seat: Seat) -> list[Hold]:
        own, now = (seat.key(), seat.key(correcting=True)), time.time()
        return [hold for key, hold in self._held.items() if key not in own and hold.until > now]

    def put(self, seat: Seat, hold: Hold, correcting: bool = False) -> None:
        now = time.time()
        self._held = {k: old for k, old in self._held.items() if old.until + CLIENT_SECONDS > now}
        until = now + (TAB_SECONDS if seat.tab else CLIENT_SECONDS)
        self._held[seat.key(correcting)] = hold._replace(person=seat.person, until=until)
        self._save()

    def renew(self, seat: Seat, correcting: bool = False) -> None:
        if hold := self._held.get(seat.key(correcting)):
            self.put(seat, hold, correcting)

    def free(self, seat: Seat, correcting: bool = False) -> None:
        if self._held.pop(seat.key(correcting), None):
            self._save()
