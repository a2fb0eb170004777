"""The hand: a simulated person who is not exact to the pixel. All of it is assumed, not timed.

It clicks beside the mark, slips now and then, is slow near outlines, gives long masks up, and draws
strokes that nobody asked for. Its strokes on the full images are in `questions/fix.py`.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from miml_jax.active.annotator import SimulatedAnnotator, simulated_annotator
from miml_jax.bags import UNLABELLED
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Flag, Integer, Scalar
from miml_jax.numerics.tracing import from_host
from miml_jax.pixels import Outlines, PixelTruth
from miml_jax.questions import MASK, STROKES, WINDOW, Question, Values, point
from miml_jax.questions.segmentation import PATIENCE

WRONG = 0.05
_UNASKED_AFTER = 10  # answers
_POINT_SECONDS = 2.0, 5.0  # far from an outline, and within 2 px of one


def outline_prices(outlines: Outlines, patience: float = np.inf) -> Values:
    """The seconds of masks and windows by their true outlines."""
    own = {MASK: outlines.mask_seconds, WINDOW: outlines.window_seconds}
    return {kind: seconds.clip(max=patience) for kind, seconds in own.items()}


def interrupts(answers: Integer) -> Flag:
    """Whether it draws a stroke unasked, after so many `answers`, such strokes included."""
    return answers % (_UNASKED_AFTER + 1) == _UNASKED_AFTER


class Hand(SimulatedAnnotator):
    __slots__ = ()

    @property
    def seconds(self) -> Values:
        """What its answers take, which a run pays unless it is `charged` otherwise."""
        assert isinstance(self.truth, PixelTruth) and self.truth.outlines is not None
        nearby = self.truth.outlines.nearby
        is_near = (nearby != nearby[..., 2:3, 2:3]).any(axis=(-2, -1))
        points: Float[Array, "bag pixel"] = jnp.where(is_near, *_POINT_SECONDS[::-1])
        return outline_prices(self.truth.outlines, PATIENCE) | {point.RULES.name: points}

    def unasked(self, key: PRNGKeyArray) -> Question:
        has_mask = (self.truth.regions != UNLABELLED).any(axis=1)
        lots = jax.random.uniform(jax.random.fold_in(key, 3), has_mask.shape)
        return Question(STROKES, jnp.argmax(has_mask + lots))


def _landings(shape: tuple[int, ...], seed: int) -> Int[np.ndarray, "2 bag pixel"]:
    """Rows and columns among the pixels that are `nearby`."""
    steps = np.random.default_rng([int(seed), 3]).normal(size=shape)
    return 2 + steps.round().clip(-2, 2).astype(np.int32)


def hand(truth: PixelTruth, seed: Integer, wrong: Scalar = WRONG) -> Hand:
    """For the `truth` of `prepare(..., instances="pixels")`. The `seed` may be traced."""
    if not isinstance(truth, PixelTruth) or truth.outlines is None:
        raise InputError('The hand needs the truth of `prepare(..., instances="pixels")`.')
    like = np.empty((2, *truth.regions.shape), np.int32)
    places = *np.indices(like.shape[1:]), *from_host(partial(_landings, like.shape), like, seed)
    landed = jnp.asarray(truth.outlines.nearby, jnp.int32)[places]
    seen = jnp.where(truth.regions == UNLABELLED, UNLABELLED, landed)
    careless = simulated_annotator(truth._replace(regions=seen), seed, wrong)
    finished = truth.outlines.row_seconds <= PATIENCE
    return Hand(*careless._replace(truth=truth, drawn=truth.regions, finished=finished))
