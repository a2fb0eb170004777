"""The seconds that each question should take a person, from its image and the times so far."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from miml_jax.cost import online
from miml_jax.cost.by_image import Timing, line_for
from miml_jax.cost.by_pixel import point_factors
from miml_jax.io.names import fold
from miml_jax.labelling.mask_prices import Lengths, Price, corrected, mask_prices
from miml_jax.labelling.outlines import OutlinePredictor
from miml_jax.labelling.run import Labelling
from miml_jax.numerics.arrays import capacity
from miml_jax.questions import (
    ALL_KINDS,
    KINDS,
    MASK,
    OUTLINE,
    RULES,
    WINDOW,
    About,
    PerQuestion,
    Values,
)
from miml_jax.sources.pool import Pool
from miml_jax.store.answer import TOUCH_UP, Answer
from miml_jax.store.costs import seconds_by_model

_REMEMBERED = 256  # timings of a kind; older ones have faded
# The share of the time so far that a question may take at worst, and where nobody has been timed.
_STAKE, _UNSEEN_STAKE = 0.2, 0.1
_ALWAYS_AT_STAKE = 60.0  # seconds
_UNSEEN_MEAN = 1.4  # the mean of a price that nobody has been timed at, over its median
# An outline is so much dearer in an image that has had none of late, as it has to be got ready.
_ANEW, _LATELY = 1.3, 24


def is_timed(answer: Answer) -> bool:
    """The time of a skip or a correction does not say how long a question takes."""
    is_question = answer.source not in ("gallery", "strokes", TOUCH_UP) and not answer.skipped
    return is_question and answer.seconds is not None and answer.seconds > 0


class _OfPool(NamedTuple):
    outlines: OutlinePredictor
    modelled: PerQuestion | None  # by the cost model


class Prices:
    """`cost_model` is a folder from `miml cost`. Without one, outlines price the masks.

    `given` are flat seconds for some kinds, in the place of their own.
    """

    def __init__(
        self,
        answers: Iterable[Answer] = (),
        cost_model: str | Path | None = None,
        given: Mapping[str, float] | None = None,
    ) -> None:
        self._flat = {name: kind.seconds for name, kind in RULES.items()} | dict(given or {})
        self._by_outlines = [kind for kind in (MASK, WINDOW) if kind not in (given or {})]
        self._cost_model, self._rows, self._spent = cost_model, dict[str, int](), 0.0
        self._pace = online.init(capacity(0), len(ALL_KINDS))
        self._timed: dict[str, list[Answer]] = defaultdict(list)
        self._of_pools: dict[str, _OfPool] = {}  # the last two, by their keys
        self._outlines: tuple[Any, dict[str, Lengths]] | None = None
        self._learn_pace([(0, np.nan, 1.0, 0)])  # teaches nothing, but spares an answer compiling
        self.note(*answers)

    def _row(self, person: str) -> int:
        row = self._rows.setdefault(fold(person), len(self._rows))
        if spare := max(0, capacity(row + 1) - len(self._pace.answers)):
            self._pace = jax.tree.map(lambda sums: np.pad(sums, ((0, spare), (0, 0))), self._pace)
        return row

    def note(self, *answers: Answer) -> None:
        timings = []
        for answer in answers:
            if not (answer.seconds and answer.seconds > 0):
                continue
            self._spent += answer.seconds * (answer.seconds <= online.LONGEST)
            is_drawn = answer.kind in self._by_outlines
            if is_timed(answer) or (answer.skipped and is_drawn):  # or it was given up
                self._timed[answer.kind] = [*self._timed[answer.kind][-_REMEMBERED:], answer]
            if is_timed(answer) and not is_drawn:
                times = min(answer.seconds, 1e30), self._flat[answer.kind]
                timings.append((ALL_KINDS.index(answer.kind), *times, self._row(answer.person)))
        self._learn_pace(timings)

    def _learn_pace(self, timings: Sequence[tuple]) -> None:
        for start in range(0, len(timings), _REMEMBERED):
            some = timings[start : start + _REMEMBERED]
            kinds, seconds, bases, rows = np.resize(some, (_REMEMBERED, 4)).T
            columns = kinds.astype(int), seconds, bases, rows.astype(int)
            self._pace = online.update_all(self._pace, columns, len(some))

    def _of_pool(self, pool: Pool) -> _OfPool:
        if (found := self._of_pools.get(pool.key)) is None:
            names, model = [image.names[0] for image in pool.images], self._cost_model
            bags = pool.bags.regions
            modelled = seconds_by_model(model, pool.folder, names, bags) if model else None
            found = _OfPool(OutlinePredictor(pool), modelled)
            self._of_pools = dict([*self._of_pools.items(), (pool.key, found)][-2:])
        return found

    def outlines(self, labelling: Labelling) -> dict[str, Lengths]:
        if (kept := self._outlines) is None or kept[0] is not labelling.state:
            pairs = self._of_pool(labelling.pool).outlines.pairs(labelling.state)
            self._outlines = kept = labelling.state, corrected(labelling, pairs)
        return kept[1]

    def _by_image(self, labelling: Labelling, person: str, kind: str) -> Float[np.ndarray, "bag"]:
        """How much longer than usual a small question takes in each image. At first, no longer."""
        logs, bags = np.log(self.outlines(labelling)[MASK].seconds), labelling.pool.bag_by_content
        flat, logs = self._flat[kind], logs - logs.mean()
        timings = [
            Timing(logs[bags[answer.picture]], np.log(answer.seconds / flat), fold(answer.person))
            for answer in self._timed[kind]
            if answer.seconds and answer.picture in bags
            if not online.is_break(answer.seconds, flat)  # type: ignore[arg-type]
        ]
        factors = np.exp(np.clip(line_for(fold(person), timings).slope, -1, 1) * logs)
        return factors / factors.mean()  # the pace has the mean already

    def _by_pixel(self, labelling: Labelling, kind: str) -> Float[np.ndarray, "bag pixel"]:
        """The same for each point. Each timing is held against its own person's usual one."""
        timed = [a for a in self._timed[kind] if labelling.samples.get(a.key)][-_REMEMBERED:]
        numbers = labelling.people()
        people = np.array([numbers[answer.person] for answer in timed], int)
        logs = np.log([answer.seconds or 1.0 for answer in timed])
        logs -= (np.bincount(people, logs) / np.maximum(np.bincount(people), 1))[people]
        if np.allclose(logs, 0):
            return np.ones(labelling.pool.bags.mask.shape)
        features = np.zeros((_REMEMBERED, labelling.pool.bags.row_width), np.float32)
        for row, answer in zip(features, timed, strict=False):
            row[:] = labelling.samples[answer.key].features[0]  # type: ignore[union-attr]
        logs, space = np.pad(logs, (0, _REMEMBERED - len(logs))), labelling.state.space
        real = np.arange(_REMEMBERED) < len(timed)
        return np.asarray(point_factors(space.feature_map, space.instances, features, logs, real))

    def _small(self, labelling: Labelling, person: str, kind: str) -> Float[np.ndarray, "bag ..."]:
        """Of the questions of a kind that do not go by outlines, at the usual pace."""
        base = np.full(labelling.state.asked_without_result[kind].shape, self._flat[kind])
        if (modelled := self._of_pool(labelling.pool).modelled) is not None and kind in KINDS:
            # The pace is learned against the flat seconds, and takes over as timings come.
            own, weight = getattr(modelled, kind), 1 / (1 + len(self._timed[kind]))
            base = own * (base / own.mean()) ** (1 - weight)
        if kind == OUTLINE:
            seen = [labelling.pool.bag_by_content.get(one.picture, -1) for one in self._timed[kind]]
            return (base.T * np.where(np.isin(range(len(base)), seen[-_LATELY:]), 1, _ANEW)).T
        if RULES[kind].of_objects:
            return base
        if RULES[kind].about is About.INSTANCE:
            return base * self._by_pixel(labelling, kind)
        if RULES[kind].about is About.CLASS or not self._timed[kind]:  # it is sought in many images
            return base
        return (base.T * self._by_image(labelling, person, kind)).T

    def _drawn(
        self, labelling: Labelling, person: str, kinds: Collection[str], pace: float
    ) -> dict[str, Price]:
        """Where a mask competes with points and strokes, it is to be right to the pixel too."""
        modelled = self._of_pool(labelling.pool).modelled
        coarse = self._flat[MASK] if modelled is None and set(kinds) <= set(KINDS) else None
        timed = [answer for kind in self._by_outlines for answer in self._timed[kind]]
        given = self.outlines(labelling), timed, person, pace, modelled and modelled.segmentation
        return mask_prices(labelling.pool, *given, coarse)  # type: ignore[arg-type]

    def _warily(self, kind: str, price: Price) -> Float[np.ndarray, "bag"]:
        stake, mean = (_STAKE, 1.0) if self._timed[kind] else (_UNSEEN_STAKE, _UNSEEN_MEAN)
        is_risky = price.at_worst > max(stake * self._spent, _ALWAYS_AT_STAKE)
        return np.where(is_risky, np.inf, mean * price.expected)

    def seconds(
        self, labelling: Labelling, person: str, kinds: Collection[str], wary: bool = False
    ) -> Values:
        """Of every question, for a person who is asked these `kinds`.

        To the `wary`, a mask or a window that may take a large share of the time so far is
        infinitely dear, as long as there are points or strokes to ask for instead.
        """
        row, found = self._row(person), {}
        paces = dict(zip(ALL_KINDS, np.asarray(online.factors(self._pace))[row], strict=True))
        by_outlines = set(self._by_outlines) & set(kinds)
        drawn = self._drawn(labelling, person, kinds, paces[MASK]) if by_outlines else {}
        has_choice = wary and set(kinds) - {*KINDS, WINDOW}
        for kind, closed in labelling.state.asked_without_result.items():
            own: Any = self._flat[kind]
            if kind in by_outlines:
                own = self._warily(kind, drawn[kind]) if has_choice else drawn[kind].expected
            elif kind in kinds:
                own = (self._small(labelling, person, kind) * paces[kind]).T
            found[kind] = np.broadcast_to(own, closed.shape[::-1]).T.astype(np.float32)
        return found
