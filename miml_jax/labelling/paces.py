"""The seconds that each person should take over each question, from their times so far."""

from collections.abc import Collection, Iterable

import jax
import numpy as np

from miml_jax.active import loop
from miml_jax.active.pixel_gains import outline_seconds
from miml_jax.arrays import capacity
from miml_jax.cost import online
from miml_jax.io.names import fold
from miml_jax.questions import MODULES, PIXEL_KINDS, PerPixelQuestion
from miml_jax.questions.values import Values
from miml_jax.store.answers import Answer


class Paces:
    def __init__(self, answers: Iterable[Answer] = ()) -> None:
        self._rows: dict[str, int] = {}
        self._pace = online.init(capacity(0), len(PIXEL_KINDS))
        for answer in answers:
            self.note(answer)

    def _row(self, person: str) -> int:
        row = self._rows.setdefault(fold(person), len(self._rows))
        if spare := max(0, capacity(row + 1) - len(self._pace.answers)):
            self._pace = jax.tree.map(lambda sums: np.pad(sums, ((0, spare), (0, 0))), self._pace)
        return row

    def note(self, answer: Answer) -> None:
        """The time of a skip or a correction does not say how long a question takes."""
        if (
            answer.seconds is not None
            and answer.source not in ("gallery", "strokes")
            and not answer.skipped
        ):
            times = np.float32(min(answer.seconds, 1e30)), np.float32(MODULES[answer.kind].SECONDS)
            row = self._row(answer.person)
            self._pace = online.update(self._pace, PIXEL_KINDS.index(answer.kind), *times, row)

    def seconds(self, state: loop.State, person: str, kinds: Collection[str]) -> Values:
        """Each kind's flat seconds, times the person's pace.

        Where a mask competes with points and strokes, it is to be right to the pixel too, and so
        takes at least the time of its outlines.
        """
        row, flat = self._row(person), loop.flat_prices(loop.candidates(state, kinds))
        factors = np.asarray(online.factors(self._pace))[row]
        seconds = type(flat)(*map(np.multiply, flat, factors))
        if isinstance(seconds, PerPixelQuestion) and "segmentation" in kinds:
            return seconds._replace(
                segmentation=np.maximum(seconds.segmentation, outline_seconds(state))
            )
        return seconds
