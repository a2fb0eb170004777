"""The check as people at the page take it: their points, the findings, and the advice."""

import logging
import secrets
import threading
from typing import NamedTuple

from miml_jax.counts import Counts
from miml_jax.errors import InputError
from miml_jax.io.names import fold
from miml_jax.labelling.check.census import Census, census_of
from miml_jax.labelling.check.checker import MOST_POINTS, Checker, Findings
from miml_jax.labelling.check.outlook import at_half
from miml_jax.labelling.check.subject import Subject, subject_of
from miml_jax.labelling.holds import Seat
from miml_jax.labelling.session import Session
from miml_jax.quality import Guesses, Quality
from miml_jax.store.checks import Check, Point, Target, Window, load_check, save_check

_OLDEST = 10  # changes of the model, after which the findings are made anew


class _Judged(NamedTuple):
    """The masks at one moment, on the whole frame."""

    changes: int
    subject: Subject
    pool: Guesses
    earlier: Subject  # the model of half the answers
    earlier_pool: Guesses


class Standing(NamedTuple):
    findings: Findings
    at_half: Quality
    age: int  # changes of the model since
    images: int  # of the pool, that the check covers


class CheckSession:
    """Any thread may call it. It never holds up the session, whose model it only reads."""

    def __init__(self, session: Session) -> None:
        self._session, self._run, self._lock = session, session.store.path.parent, threading.RLock()
        self.check = load_check(self._run)
        self._checker: Checker | None = None
        self._judged: _Judged | None = None
        self._dealt: dict[Seat, Point] = {}
        self._dealt_windows: dict[Seat, Window] = {}
        self._census: tuple[int, Census] | None = None  # with the count of changes
        self._found: tuple[_Judged, tuple[Point, ...], Findings | None, Findings | None] | None = (
            None
        )

    def _keep(self, check: Check) -> None:
        save_check(self._run, check)
        self.check = check

    def _judge(self, oldest: int) -> tuple[Checker, _Judged]:
        current, _, catalogue, changes = self._session.now
        judged = self._judged
        if (
            judged is None
            or changes - judged.changes > oldest
            or judged.subject.indices != catalogue.indices()
        ):
            subject = subject_of(current, catalogue)
            if judged and judged.subject.describer is not subject.describer:
                self._checker = None  # its frame has the features of another basis
            self._checker = self._checker or Checker(subject, self.check.pictures)
            frame, earlier = self._checker.frame, at_half(subject)
            judged = _Judged(
                changes, subject, subject.guesses(frame), earlier, earlier.guesses(frame)
            )
            self._judged = judged
        assert self._checker is not None
        return self._checker, judged

    def question(self, seat: Seat) -> Point:
        """It stays the seat's until it is answered, or a hard point could be passed over."""
        with self._lock:
            if len(self.check.points) >= MOST_POINTS:
                raise InputError(f"A check has up to {MOST_POINTS:,} points.")
            checker, judged = self._judge(_OLDEST)
            if not checker.pictures.keys() <= set(self.check.pictures):
                self._set_aside(tuple(checker.pictures))
            if seat not in self._dealt:
                self._dealt[seat] = self._next(checker, judged)
            return self._dealt[seat]

    def _next(self, checker: Checker, judged: _Judged) -> Point:
        """An earlier point again, once a few others have come between, or else a new one."""
        masks, points = (judged.subject, judged.pool), self.check.points
        busy = {point.number for point in self._dealt.values()}
        taken = busy | {point.number for point in points}
        number = min(set(range(len(taken) + 1)) - taken)
        again = checker.to_ask_again(*masks, self.check, busy)
        return again or checker.draw(*masks, self.check.seed, [number])[0]

    def answer(self, seat: Seat, point: Point) -> None:
        with self._lock:
            if point.picture not in self.check.pictures:
                raise InputError("That point is not of this check.")
            if any(one.key == point.key for one in self.check.points):
                return
            if is_dealt := seat in self._dealt and self._dealt[seat].number == point.number:
                point = point._replace(look=self._dealt[seat].look)
            if not any(
                (one[1:4], one.look) == (point[1:4], point.look) for one in self.check.points
            ):
                self._keep(self.check._replace(points=(*self.check.points, point)))
            if is_dealt:
                del self._dealt[seat]

    def last_point(self, person: str) -> Point | None:
        own = (one for one in reversed(self.check.points) if fold(one.person) == fold(person))
        return next(own, None)

    def undo(self, seat: Seat, key: str) -> None:
        """The point is asked again."""
        with self._lock:
            if (last := self.last_point(seat.person)) and last.key == key:
                kept = tuple(point for point in self.check.points if point is not last)
                self._keep(self.check._replace(points=kept))
                if last.picture in self._session.whole().bag_by_content:
                    self._dealt[seat] = last

    def _counted(self) -> Census:
        current, _, catalogue, changes = self._session.now
        if self._census is None or self._census[0] != changes:
            self._census = changes, census_of(subject_of(current, catalogue), self.check.pictures)
        return self._census[1]

    def window(self, seat: Seat) -> Window:
        """The next to be dotted. It stays the seat's, or a hard one could be left out."""
        with self._lock:
            if not self.check.pictures:
                self._set_aside(tuple(image.content for image in self._session.whole().images))
            if seat not in self._dealt_windows:
                taken = {one.number for one in (*self.check.windows, *self._dealt_windows.values())}
                number = min(set(range(len(taken) + 1)) - taken)
                [self._dealt_windows[seat]] = self._counted().draw(self.check.seed, [number])
            return self._dealt_windows[seat]

    def dotted(self, seat: Seat, window: Window) -> None:
        with self._lock:
            if window.picture not in self.check.pictures:
                raise InputError("That window is not of this check.")
            if not any(
                one.key == window.key or one[1:4] == window[1:4] for one in self.check.windows
            ):
                self._keep(self.check._replace(windows=(*self.check.windows, window)))
            if (own := self._dealt_windows.get(seat)) and own.number == window.number:
                del self._dealt_windows[seat]

    def last_window(self, person: str) -> Window | None:
        own = (one for one in reversed(self.check.windows) if fold(one.person) == fold(person))
        return next(own, None)

    def undo_window(self, seat: Seat, key: str) -> None:
        """It is asked again."""
        with self._lock:
            if (last := self.last_window(seat.person)) and last.key == key:
                kept = tuple(one for one in self.check.windows if one is not last)
                self._keep(self.check._replace(windows=kept))
                self._dealt_windows[seat] = last

    def counts(self, fresh: bool) -> tuple[Counts, Subject] | None:
        """Unless `fresh`, they are of the model that was last counted, if any was."""
        with self._lock:
            if not (self.check.windows and self._session.current.classes.counted):
                return None
            census = self._counted() if fresh else self._census and self._census[1]
            return (
                (found, census.subject)
                if census and (found := census.counts(self.check.windows))
                else None
            )

    def set_target(self, target: Target | None) -> None:
        with self._lock:
            self._keep(self.check._replace(target=target))

    def _set_aside(self, pictures: tuple[str, ...]) -> None:
        old = self.check
        earlier = (*old.earlier, *filter(None, (old.points, old.windows)))
        self._keep(Check(secrets.randbelow(2**31), pictures, (), old.target, None, earlier))
        self._dealt.clear()
        self._census = None
        self._dealt_windows.clear()

    def start_anew(self) -> None:
        """Over the whole pool as it is now. The points so far stay in the file."""
        with self._lock:
            self._set_aside(())
            self._checker = self._judged = None

    def standing(self, fresh: bool = False) -> Standing | None:
        """None without a point. Unless `fresh`, it may be some answers old."""
        with self._lock:
            if not self.check.points or not self._session.current.has_model():
                return None
            checker, judged = self._judge(0 if fresh else _OLDEST)
            if not (
                self._found and self._found[0] is judged and self._found[1] is self.check.points
            ):
                now = checker.findings(judged.subject, judged.pool, self.check)
                before = checker.findings(judged.earlier, judged.earlier_pool, self.check)
                self._found = judged, self.check.points, now, before
            found, earlier = self._found[2:]
            if found is None or earlier is None:
                return None
            try:
                if found.calibration != self.check.calibration:
                    self._keep(self.check._replace(calibration=found.calibration))
            except OSError as error:
                logging.getLogger(__name__).warning("The calibration is not kept: %s", error)
            age = self._session.now.changes - judged.changes
            return Standing(found, earlier.quality, age, len(checker.pictures))
