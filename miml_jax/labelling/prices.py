"""The seconds that each question should take a person, from its image and the times so far."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from miml_jax.cost import online
from miml_jax.cost.by_image import Timing, line_for
from miml_jax.io.names import fold
from miml_jax.labelling.outlines import OutlinePredictor, drawn_pairs
from miml_jax.labelling.run import Labelling
from miml_jax.numerics.arrays import capacity
from miml_jax.questions import KINDS, MASK, PIXEL_KINDS, RULES, About, PerQuestion, Values
from miml_jax.questions.segmentation import outline_seconds
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.store.costs import seconds_by_model

_REMEMBERED = 300  # timings of a kind; older ones have faded
_COARSE_SLOPE = 0.5  # a mask that is put together from regions depends less on its outlines


def is_timed(answer: Answer) -> bool:
    """The time of a skip or a correction does not say how long a question takes."""
    is_question = answer.source not in ("gallery", "strokes") and not answer.skipped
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
        self._by_outlines = () if MASK in (given or {}) else (MASK,)
        self._cost_model, self._rows = cost_model, dict[str, int]()
        self._pace = online.init(capacity(0), len(PIXEL_KINDS))
        self._timed: dict[str, list[Answer]] = defaultdict(list)
        self._of_pools: dict[str, _OfPool] = {}  # the last two, by their keys
        self._outlines: tuple[Any, Float[np.ndarray, "bag"]] | None = None
        self._note_pace("point", np.nan, 0)  # teaches nothing, but spares an answer the compiling
        for answer in answers:
            self.note(answer)

    def _row(self, person: str) -> int:
        row = self._rows.setdefault(fold(person), len(self._rows))
        if spare := max(0, capacity(row + 1) - len(self._pace.answers)):
            self._pace = jax.tree.map(lambda sums: np.pad(sums, ((0, spare), (0, 0))), self._pace)
        return row

    def note(self, answer: Answer) -> None:
        if not is_timed(answer):
            return
        assert answer.seconds is not None
        self._timed[answer.kind] = [*self._timed[answer.kind][-_REMEMBERED:], answer]
        if answer.kind not in self._by_outlines:
            self._note_pace(answer.kind, min(answer.seconds, 1e30), self._row(answer.person))

    def _note_pace(self, kind: str, seconds: float, row: int) -> None:
        times = np.float32(seconds), np.float32(self._flat[kind])
        self._pace = online.update(self._pace, PIXEL_KINDS.index(kind), *times, row)

    def _of_pool(self, pool: Pool) -> _OfPool:
        if (found := self._of_pools.get(pool.key)) is None:
            names, model = [image.names[0] for image in pool.images], self._cost_model
            bags = pool.bags.regions
            modelled = seconds_by_model(model, pool.folder, names, bags) if model else None
            found = _OfPool(OutlinePredictor(pool), modelled)
            self._of_pools = dict([*self._of_pools.items(), (pool.key, found)][-2:])
        return found

    def _drawn(self, pool: Pool, answer: Answer) -> float | None:
        bag = pool.bag_by_content.get(answer.picture)
        if bag is None or not answer.pixels:
            return None
        pairs = drawn_pairs(answer.pixels, pool.images[bag].size)
        return None if pairs is None else float(outline_seconds(pairs))

    def outlines(self, labelling: Labelling) -> Float[np.ndarray, "bag"]:
        """The seconds of each image's outlines, scaled to agree with the masks that were drawn."""
        if (kept := self._outlines) is None or kept[0] is not labelling.state:
            pool, masks = labelling.pool, []
            pairs = self._of_pool(pool).outlines.pairs(labelling.state)
            predicted = np.asarray(outline_seconds(pairs))
            for answer in labelling.history.values():
                is_mask = answer.is_mask() and not (answer.undone or answer.skipped)
                if is_mask and answer.source != "file" and (drawn := self._drawn(pool, answer)):
                    masks.append(np.log(drawn / predicted[pool.bag_by_content[answer.picture]]))
            kept = labelling.state, predicted * np.exp(np.sum(masks) / (len(masks) + 0.3))
            self._outlines = kept
        return kept[1]

    def _mask_seconds(
        self, labelling: Labelling, person: str, pace: float, is_exact: bool
    ) -> Float[np.ndarray, "bag"]:
        """Where a mask competes with points and strokes, it is to be right to the pixel too."""
        pool, timings = labelling.pool, []
        modelled = self._of_pool(pool).modelled
        logs = np.log(self.outlines(labelling) if modelled is None else modelled.segmentation)
        level, slope = logs.mean(), 1.0
        if modelled is None and not is_exact:
            level, slope = np.log(self._flat[MASK]), _COARSE_SLOPE
        for answer in self._timed[MASK]:
            if drawn := self._drawn(pool, answer):
                own = (
                    np.log(drawn) if modelled is None else logs[pool.bag_by_content[answer.picture]]
                )
                prior, taken = pace * np.exp(level + slope * (own - logs.mean())), answer.seconds
                if taken and not online.is_break(np.asarray(taken), prior):
                    timings.append(
                        Timing(own - logs.mean(), np.log(taken / prior), fold(answer.person))
                    )
        line = line_for(fold(person), timings)
        slope = np.clip(slope + line.slope, 0, 1.5)
        return pace * np.exp(level + line.level + slope * (logs - logs.mean()))

    def _by_image(self, labelling: Labelling, person: str, kind: str) -> Float[np.ndarray, "bag"]:
        """How much longer than usual a small question takes in each image. At first, no longer."""
        logs, bags = np.log(self.outlines(labelling)), labelling.pool.bag_by_content
        flat, logs = self._flat[kind], logs - logs.mean()
        timings = [
            Timing(logs[bags[answer.picture]], np.log(answer.seconds / flat), fold(answer.person))
            for answer in self._timed[kind]
            if answer.seconds and answer.picture in bags
            if not online.is_break(answer.seconds, flat)  # type: ignore[arg-type]
        ]
        factors = np.exp(np.clip(line_for(fold(person), timings).slope, -1, 1) * logs)
        return factors / factors.mean()  # the pace has the mean already

    def seconds(self, labelling: Labelling, person: str, kinds: Collection[str]) -> Values:
        """Of every question, for a person who is asked these `kinds`."""
        row, modelled = self._row(person), self._of_pool(labelling.pool).modelled
        paces, found = np.asarray(online.factors(self._pace))[row], {}
        for kind, pace in zip(PIXEL_KINDS, paces, strict=True):
            base = np.full(labelling.state.asked_without_result[kind].shape, self._flat[kind])
            if kind in kinds and kind in self._by_outlines:
                base = self._mask_seconds(labelling, person, pace, not set(kinds) <= set(KINDS))
            elif kind in kinds:
                if modelled is not None and kind in KINDS:
                    # The pace is learned against the flat seconds, and takes over as timings come.
                    own, weight = getattr(modelled, kind), 1 / (1 + len(self._timed[kind]))
                    base = own * (base / own.mean()) ** (1 - weight)
                # A class is sought in many images.
                is_in_one = RULES[kind].about is not About.CLASS and self._timed[kind]
                base = (
                    base.T * (self._by_image(labelling, person, kind) if is_in_one else 1)
                ).T * pace
            found[kind] = np.asarray(base, np.float32)
        return found
