"""How good masks are, from a few pixels that a person names without seeing the model's guess.

The area of each predicted class is known. Points at known odds say what it truly consists of, as in
a surveyor's stratified estimate (Olofsson et al. 2014):

    table[t, g] = area[g] · Σᵢ weightᵢ [answerᵢ = t, guessᵢ = g] / Σᵢ weightᵢ [guessᵢ = g]

The model's own expected table counts for half a point in each column. Intervals come from Rubin's
Bayesian bootstrap. A few points mostly miss the rare errors that stand for a large area, so each
bound also allows for half a point more against it, as Jeffreys' interval does.

People slip, and one slip on a point that stands for much can ruin a rare class. So the points that
sway the result most are asked again, and `settled` weighs each point's answers against its guess.

Everything here is pure, and can be compiled and mapped.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from scipy.special import gammaincinv

from miml_jax.bags import NO_CLASS, UNLABELLED
from miml_jax.numerics.arrays import Array, Scalar, einsum, matmul, normalise

__all__ = ["Guesses", "Interval", "Quality", "calibrated", "calibration", "draw", "estimate"]
__all__ += ["settled", "sway"]

LOOKS = 4  # the most that a point is asked
_WORTH_A_LOOK, _MORE_LOOKS = 0.25, 1 / 3  # the least `sway` times the points; and for each point
BETWEEN_LOOKS = 3  # answers before a point may come again, so that the first look is forgotten
AT_ANY_TIME = 0.99  # the level of a bound that someone may look at after every point
USUAL_SCALE = 0.7  # of the logits: what calibrates a model of pixels that has no check
_SOFT = 0.6  # the scale by which doubt is judged
_SURE = 0.02  # the doubt that is left where the model has none
_EVEN = 0.3  # the share of the points that fall anywhere alike
_HALF_A_POINT = 0.5
_RESAMPLES = 400
_SLIPS = np.array([0.002, 0.01, 0.025, 0.05, 0.1, 0.2], np.float32)  # rates, alike at first
_ANY = 0.03  # the share of a point's prior that goes to all classes alike
_GOLDEN = np.uint32(2654435769)  # 2³² over the golden ratio


class Guesses(NamedTuple):
    """What the masks say at some pixels: a large even sample of the pool, or a check's points."""

    probabilities: Float[Array, "pixel classes"]  # what a row lacks of 1 is "none of the classes"
    labels: Int[Array, "pixel"]  # a class, or NO_CLASS
    weights: Float[Array, "pixel"]  # the area that each stands for, in any unit; 0 in the padding


class Interval(NamedTuple):
    estimate: Float[Array, "*classes"]
    low: Float[Array, "*classes"]
    high: Float[Array, "*classes"]


class Quality(NamedTuple):
    """Pixels that a person cannot name are left out. What would divide by zero is NaN."""

    mean_iou: Interval
    iou: Interval
    precision: Interval
    recall: Interval
    share: Interval  # of the pool's area, by the truth and not by the masks


@jax.jit
def calibrated(
    probabilities: Float[Array, "*pixel classes"], scale: Scalar
) -> Float[Array, "*pixel outputs"]:
    """`p^scale`, normalised, with "none of the classes" last. The likeliest stays the likeliest."""
    none = 1 - probabilities.sum(axis=-1, keepdims=True)
    powers = jnp.concatenate([probabilities, jnp.where(none > 1e-5, none, 0)], axis=-1) ** scale
    return powers / powers.sum(axis=-1, keepdims=True)


def _outputs(labels: Int[Array, "pixel"], classes: int) -> Int[Array, "pixel"]:
    """NO_CLASS after the classes, and then any other negative code."""
    return jnp.where(labels >= 0, labels, classes + (labels != NO_CLASS))


@jax.jit
def draw(
    key: PRNGKeyArray, pool: Guesses, numbers: Int[Array, "point"]
) -> tuple[Int[Array, "point"], Float[Array, "point"]]:
    """The pixels that have these turns in a check, and their weights: area over chance.

    The chance goes with `√Σₖ pₖ (1.02 − pₖ) / shareₖ²`. Turns step through the pixels, sorted by
    class and doubt, by the golden ratio from a random start. So any first few are stratified.
    """
    areas, soft = normalise(pool.weights), calibrated(jnp.asarray(pool.probabilities), _SOFT)
    doubt = jnp.sqrt(matmul(soft * (1 + _SURE - soft), (matmul(areas, soft) + 1e-4) ** -2))
    chances = normalise((1 - _EVEN) * normalise(areas * doubt) + _EVEN * areas)
    order = jnp.lexsort((soft.max(axis=1), pool.labels))
    bounds = jnp.cumsum(chances[order])
    turns = jax.random.bits(key, dtype=jnp.uint32) + jnp.asarray(numbers, jnp.uint32) * _GOLDEN
    chosen = order[jnp.searchsorted(bounds, turns / 2.0**32 * bounds[-1]).clip(max=len(order) - 1)]
    return chosen, areas[chosen] / chances[chosen]


@jax.jit
def settled(
    points: Guesses, answers: Int[Array, "point look"]
) -> tuple[Float[Array, "point outputs+1"], Scalar]:
    """The chance of each true class, then of none and of "can't tell"; and the rate of slips.

    A slip names any other class alike. Their rate is learned from how later looks agree with the
    first. −1 in `answers` is a look that was not taken.
    """
    classes, probabilities = points.probabilities.shape[1], jnp.asarray(points.probabilities)
    said = (
        jax.nn.one_hot(_outputs(answers, classes), classes + 2)
        * (points.weights > 0)[:, None, None]
    )
    named = said[..., :-1]
    possible = (jnp.arange(classes + 1) < classes) | named.any(axis=(0, 1)) | (classes == 1)
    prior = (1 - _ANY) * calibrated(probabilities, _SOFT) + _ANY * possible / possible.sum()

    def joint(rate: Scalar, votes: Float[Array, "point outputs"]) -> Float[Array, "point outputs"]:
        against = votes.sum(axis=1, keepdims=True) - votes
        return prior * (1 - rate) ** votes * (rate / (possible.sum() - 1)) ** against

    every, first = (jax.vmap(joint, (0, None))(_SLIPS, x) for x in (named.sum(axis=1), named[:, 0]))
    odds = jax.nn.softmax(jnp.log(every.sum(axis=2) / first.sum(axis=2) + 1e-30).sum(axis=1))
    chances = einsum("r,rpk->pk", odds, every / every.sum(axis=2, keepdims=True))
    is_void = said[:, 0, -1:]
    return jnp.hstack([chances * (1 - is_void), is_void]), matmul(odds, _SLIPS)


@jax.jit
def sway(
    pool: Guesses, points: Guesses, answers: Int[Array, "point look"]
) -> Float[Array, "point"]:
    """By how much the IoU of some class may be off, if a point's `answers` have misled."""
    chances = settled(points, answers)[0][:, :-1]
    shares = matmul(normalise(pool.weights), calibrated(jnp.asarray(pool.probabilities), _SOFT))
    doubt = jnp.minimum(chances, 1 - chances) / (shares + 1e-3)
    return normalise(points.weights) * doubt.max(axis=1)


@jax.jit
def to_ask_again(
    pool: Guesses, points: Guesses, answers: Int[Array, "point look"], busy: Bool[Array, "point"]
) -> Int[Array, ""]:
    """The point that sways the findings most and is not `busy`; −1 if a new one is worth more."""
    looks = jnp.sum(answers != UNLABELLED, axis=1)
    count = jnp.sum(looks > 0)
    sways = count * sway(pool, points, answers) * (looks < LOOKS) * ~busy
    has_room = looks.sum() + 1 <= count * (1 + _MORE_LOOKS)
    return jnp.where(has_room & (sways.max() > _WORTH_A_LOOK), sways.argmax(), -1)


def _gammas(shape: float, count: int) -> Float[np.ndarray, "resample count"]:
    """Each column has the even quantiles of a gamma, shuffled. JAX's own sampler is far slower."""
    quantiles = gammaincinv(shape, (np.arange(_RESAMPLES) + 0.5) / _RESAMPLES).astype(np.float32)
    return np.random.default_rng(0).permuted(np.tile(quantiles[:, None], count), axis=0)


def _said(points: Guesses, answers: Int[Array, "point *look"]) -> Float[Array, "point outputs+1"]:
    classes = points.probabilities.shape[1]
    if answers.ndim > 1:
        return settled(points, answers)[0]
    return jax.nn.one_hot(_outputs(answers, classes), classes + 2)


def _right_and_true(
    key: PRNGKeyArray,
    said: Float[Array, "point outputs+1"],
    guesses: Int[Array, "point"],
    weights: Float[Array, "resample point"],
) -> tuple[Float[Array, "resample outputs"], ...]:
    """By true class, the `weights` of the points that were guessed right, and of all.

    The first row goes by the chances in `said`. The others draw each point's class by them, so that
    doubt about an answer widens the intervals.
    """
    lots = jax.random.uniform(jax.random.fold_in(key, 1), weights.shape)
    drawn = jnp.sum(lots[..., None] >= jnp.cumsum(said, axis=1), axis=-1)
    summed = jax.vmap(partial(jax.ops.segment_sum, num_segments=said.shape[1]))
    hits = said * jax.nn.one_hot(guesses, said.shape[1])
    right = summed(weights * (drawn == guesses), drawn).at[0].set(matmul(weights[0], hits))
    true = summed(weights, drawn).at[0].set(matmul(weights[0], said))
    return right[:, :-1], true[:, :-1]


def _ratio(part: Float[Array, "..."], whole: Float[Array, "..."]) -> Float[Array, "..."]:
    return part / jnp.maximum(whole, 1e-12)


@jax.jit
def estimate(
    key: PRNGKeyArray,
    pool: Guesses,
    points: Guesses,
    answers: Int[Array, "point *look"],
    level: Scalar = 0.9,
    void_counts: bool = False,
    absent: Bool[Array, "classes"] | bool = False,
) -> Quality:
    """The quality of the masks that `pool` samples, with intervals at this `level`.

    The points may have been drawn for another model, as long as this one has not learned from them.

    Args:
        points: the same masks at the drawn pixels, with the weights that `draw` gave.
        answers: a class, NO_CLASS (−3), or NO_ANSWER (−2) where the person cannot tell. One for
            each point is taken as true, and a row for each is `settled`.
        void_counts: takes what a person cannot name for none of the classes, so that shares are
            of the whole area.
        absent: classes that are taken to be in no image, unless the masks or a point have them.
    """
    classes = pool.probabilities.shape[1]
    outputs, real = classes + 1, points.weights > 0
    weights = normalise(points.weights)
    guessed = jax.nn.one_hot(_outputs(points.labels, classes), outputs) * real[:, None]
    said = _said(points, answers) * real[:, None]
    said += void_counts * said[:, -1:] * (jnp.eye(outputs + 1)[-2] - jnp.eye(outputs + 1)[-1])
    columns = jax.nn.one_hot(_outputs(pool.labels, classes), outputs).T * normalise(pool.weights)
    areas = columns.sum(axis=1)
    own = normalise(matmul(columns, calibrated(jnp.asarray(pool.probabilities), USUAL_SCALE))).T
    void = said[:, -1].sum() / (real.sum() + 1)
    prior = areas * _HALF_A_POINT / (guessed.sum(axis=0) + _HALF_A_POINT)
    expected = prior * jnp.vstack([own * (1 - void), jnp.full(outputs, void)])

    # The first row is the estimate itself, and the others are resamples.
    resampled = jax.random.exponential(key, (_RESAMPLES, len(weights))).at[0].set(1) * weights
    totals = matmul(resampled, guessed) + prior
    scaled = resampled * matmul(_ratio(areas, totals), guessed.T)
    assumed, named = _ratio(areas, totals), said[:, :-1]
    seen_right, seen = _right_and_true(key, said, guessed.argmax(axis=1), scaled)
    right = seen_right + assumed * jnp.diagonal(expected)
    true = seen + matmul(assumed, expected[:-1].T)
    drawn = matmul(scaled * (1 - said[:, -1]), guessed) + assumed * expected[:-1].sum(axis=0)
    missed, whole = jnp.maximum(true - right, 0), drawn.sum(axis=1, keepdims=True)

    # An upper bound has none of the errors that only the model expects.
    hoped = seen_right + assumed * expected[:-1].sum(axis=0)
    seen_missed = jnp.maximum(seen - seen_right, 0)

    # What one more point would weigh, in each class's column and among the pixels that it misses.
    inside = _ratio(matmul(weights**2, guessed) + prior**2, matmul(weights, guessed) + prior)
    inside = jnp.where(guessed.any(axis=0), inside, areas / _HALF_A_POINT)
    unseen = (calibrated(jnp.asarray(points.probabilities), _SOFT) + 1e-6) * (1 - guessed)
    outside = _ratio(einsum("p,pk->k", weights**2, unseen), matmul(weights, unseen))
    outside = jnp.where(matmul(weights, 1 - guessed) > 0, outside, 1 - areas)

    def extremes(size: float) -> tuple[Float[Array, "resample outputs"], ...]:
        """The right area at its least and at its most, and the missed area at its most."""
        among, beside = _gammas(size, outputs), _gammas(size, outputs)[::-1]
        kept = _ratio(drawn, drawn + among * inside)
        return right * kept, (hoped + among * inside) * kept, missed + beside * outside

    def interval(value: Array, lows: Array, highs: Array, is_defined: Array) -> Interval:
        low, high = (jnp.quantile(x, (1 + s * level) / 2, 0) for x, s in ((lows, -1), (highs, 1)))
        ends = value[0], jnp.minimum(low, value[0]), jnp.maximum(high, value[0])
        return Interval(*(jnp.where(is_defined, end.clip(0, 1), jnp.nan) for end in ends))

    def by_class(*parts: Any) -> Interval:
        return Interval(*(end[:classes] for end in interval(*parts)))

    exists = (
        (areas > 0) | (matmul(1.0 * real, named > 0.5) > 0) | (expected[:-1].sum(axis=1) > 1e-7)
    )
    counted = exists & (jnp.arange(outputs) < classes)

    def mean(scores: Array, count: Scalar | None = None) -> Array:
        return matmul(scores, 1.0 * counted) / (counted.sum() if count is None else count)

    # Classes seldom all err one way, so in a mean each is allowed less. But a young model misses
    # all its rare classes at once, where it is sure and few points fall. A class that neither the
    # model nor a point has found may be there all the same.
    least, most, _ = extremes(min(_HALF_A_POINT, 0.6 / classes**0.5))
    lost = extremes(min(_HALF_A_POINT, 1.6 / classes**0.5))[2]
    iou, union = _ratio(right, drawn + missed), drawn + seen_missed
    possible = jnp.maximum(jnp.sum(counted[:classes] | ~jnp.asarray(absent)), 1)
    lows, highs = mean(_ratio(least, drawn + lost), possible), mean(_ratio(most, union))
    mean_iou = interval(mean(iou), lows, highs, counted.any())
    least, most, lost = extremes(_HALF_A_POINT)
    return Quality(
        mean_iou,
        by_class(iou, _ratio(least, drawn + lost), _ratio(most, union), exists),
        by_class(*(_ratio(part, drawn) for part in (right, least, most)), areas > 0),
        by_class(
            _ratio(right, true),
            _ratio(least, least + lost),
            _ratio(most, most + seen_missed),
            exists,
        ),
        by_class(*(_ratio(x, whole) for x in (true, least + seen_missed, most + lost)), real.any()),
    )


def calibration_error(
    confidence: Float[Array, "pixel"], right: Array, weights: Float[Array, "pixel"], bins: int
) -> Scalar:
    """The mean gap between the likeliest class's probability and how often it is right."""
    members = jax.nn.one_hot(jnp.minimum(jnp.int32(confidence * bins), bins - 1), bins)
    return jnp.abs(matmul(normalise(weights) * (confidence - right), members)).sum()


@jax.jit
def calibration(points: Guesses, answers: Int[Array, "point *look"]) -> tuple[Scalar, Scalar]:
    """The `scale` under which the answers are likeliest, and the error of the probabilities then.

    The scale starts from `USUAL_SCALE`. Chance alone gives the error a few hundredths.
    """
    probabilities, said = jnp.asarray(points.probabilities), _said(points, answers)[:, :-1]
    weights = points.weights * said.sum(axis=1)
    counts = normalise(jnp.sqrt(weights)) * jnp.sum(weights > 0)  # between the points and the area

    def likelihood(scale: Scalar) -> Scalar:
        chances = jnp.sum(calibrated(probabilities, scale) * said, axis=1)
        return matmul(counts, jnp.log(chances + 1e-4)) - 2 * jnp.log(scale / USUAL_SCALE) ** 2

    scales = USUAL_SCALE * jnp.geomspace(1 / 4, 4, 57)
    scale = scales[jnp.argmax(jax.vmap(likelihood)(scales))]
    found = calibrated(probabilities, scale)
    right = found.argmax(axis=1) == said.argmax(axis=1)
    return scale, calibration_error(found.max(axis=1), right, weights, bins=3)
