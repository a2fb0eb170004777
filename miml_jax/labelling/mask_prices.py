"""The seconds of masks and windows, which go by their outlines, and how uncertain they are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from miml_jax.cost import online
from miml_jax.cost.by_image import Line, Timing, line_for
from miml_jax.io.names import fold
from miml_jax.labelling.outlines import USUAL_PAIRS, drawn_pairs
from miml_jax.labelling.run import Labelling
from miml_jax.questions import MASK, WINDOW
from miml_jax.questions.segmentation import outline_seconds
from miml_jax.questions.window import corner_and_sides
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer

_COARSE_SLOPE = 0.5  # a mask that is put together from regions depends less on its outlines
_CROSSING = 2  # lengths of a window's side, that its outlines have beyond the image's usual
# The variance of the log of an image's outlines about their prediction: its own, and the pool's.
_OWN, _UNSEEN = 0.15, 0.5
_NINE_IN_TEN = 1.28  # standard deviations


class Price(NamedTuple):
    expected: Float[np.ndarray, "bag"]
    at_worst: Float[np.ndarray, "bag"]  # it is dearer one time in ten


class Lengths(NamedTuple):
    """The seconds of each image's outlines at the protocol's rate, and how many drawings say so."""

    seconds: Float[np.ndarray, "bag"]
    drawn: int
    unseen: Float[np.ndarray, "bag"]  # until one is drawn, the model's masks may lack most outlines


def _drawn(pool: Pool, answer: Answer) -> tuple[float, float] | None:
    """The differing pairs of a mask or a window, and the share of its rows that were begun."""
    bag = pool.bag_by_content.get(answer.picture)
    if bag is None or not answer.pixels or answer.skipped:
        return None
    return drawn_pairs(answer.pixels, pool.images[bag].size)


def corrected(labelling: Labelling, pairs: Float[np.ndarray, "bag"]) -> dict[str, Lengths]:
    """From each image's predicted `pairs`, scaled to agree with what people have drawn."""
    pool = labelling.pool
    sides = corner_and_sides(0 * pool.bags.sizes, pool.bags.sizes)[1]
    in_window = pairs * sides.prod(axis=1) / pool.sizes() + _CROSSING * sides.mean(axis=1)
    predicted = {MASK: outline_seconds(pairs), WINDOW: outline_seconds(in_window)}
    usual = outline_seconds(USUAL_PAIRS * np.sqrt(pool.sizes()))
    unseen = {MASK: np.maximum(usual / predicted[MASK], 1), WINDOW: np.ones(len(pairs))}
    ratios: dict[str, list[float]] = {kind: [] for kind in predicted}
    for answer in labelling.history.values():
        is_drawn = answer.kind in ratios and not answer.undone and answer.source != "file"
        if is_drawn and (drawn := _drawn(pool, answer)):
            expected = np.asarray(predicted[answer.kind])[pool.bag_by_content[answer.picture]]
            ratios[answer.kind].append(np.log(outline_seconds(drawn[0] / drawn[1]) / expected))
    return {
        kind: Lengths(
            predicted[kind] * np.exp(sum(own) / (len(own) + 0.3)),
            len(own),
            unseen[kind] ** (not own),
        )
        for kind, own in ratios.items()
    }


def _price(logs: Float[np.ndarray, "bag"], line: Line, lengths: Lengths) -> Price:
    spread = np.sqrt(line.variance + _OWN + _UNSEEN / (1 + lengths.drawn))
    expected = np.exp(logs + line.level)
    return Price(expected, expected * lengths.unseen * np.exp(_NINE_IN_TEN * spread))


def mask_prices(
    pool: Pool,
    lengths: dict[str, Lengths],
    timed: Sequence[Answer],
    person: str,
    pace: float,
    modelled: Float[np.ndarray, "bag"] | None = None,
    coarse: float | None = None,
) -> dict[str, Price]:
    """The `timed` masks and windows teach one rate. One that was given up took at least its time.

    Args:
        modelled: a cost model's seconds for the masks, in the place of their outlines'.
        coarse: the seconds of the usual mask, where it need not be right to the pixel.
    """
    logs, timings = np.log(lengths[MASK].seconds if modelled is None else modelled), []
    level, slope = (np.log(coarse), _COARSE_SLOPE) if coarse else (logs.mean(), 1.0)
    for answer in timed:
        if (bag := pool.bag_by_content.get(answer.picture)) is None or not answer.seconds:
            continue
        drawn, is_mask = _drawn(pool, answer), answer.kind == MASK
        own = np.log(outline_seconds(drawn[0]) if drawn else lengths[answer.kind].seconds[bag])
        difficulty = float((own if modelled is None else logs[bag]) - logs.mean()) * is_mask
        prior = pace * np.exp(level + slope * difficulty if is_mask else own)
        tells = answer.seconds > prior if answer.skipped else bool(drawn)
        if tells and not online.is_break(np.asarray(answer.seconds), prior):
            timings.append(
                Timing(difficulty, math.log(answer.seconds / prior), fold(answer.person))
            )
    line = line_for(fold(person), timings)
    logs = level + np.clip(slope + line.slope, 0, 1.5) * (logs - logs.mean())
    every = {MASK: logs, WINDOW: np.log(lengths[WINDOW].seconds)}
    return {k: _price(x + np.log(pace), line, lengths[k]) for k, x in every.items()}
