"""The default strategy: the expected change of the learner's outputs, for each second.

An answer observed at `φ` moves the outputs at `x` by `φ(x)ᵀ Σ φ / (φᵀ Σ φ + noise)` times its
surprise. Squared and summed over the pool, that is

    surprise · φᵀ Σ M Σ φ / (φᵀ Σ φ + noise)²,    M = Σₓ importance(x) φ(x) φ(x)ᵀ.

Unlike a drop in the model's own risk, it gives nothing for an answer that only confirms a guess.
The constants were chosen once, on held-out quarters of the MSRC and Stanford pools. `pixel_gains`
estimates the same sum where the instances are pixels.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax.active.loop import State, answerable, beliefs
from miml_jax.active.pixel_gains import CONSTANTS, Constants, pixel_gains
from miml_jax.active.risk import RISK
from miml_jax.active.tag_lift import tag_lift
from miml_jax.arrays import Array, einsum, map_blocks, matmul, normalise
from miml_jax.bags import NO_ANSWER, UNLABELLED
from miml_jax.questions import PerPixelQuestion, PerQuestion, region, segmentation, tag
from miml_jax.questions.outlook import BagOutlook, impurity
from miml_jax.questions.values import Either, Values, like

_HUMILITY = 0.75  # scales the logits: doubt is judged by softer probabilities than are reported
_TAG_WORTH = 2.4  # for each unit of `tag_lift`
# The best of thousands of single regions is partly the best by error; a sum over a bag is less so.
_SEGMENTATION_WORTH = 1.5
# Pools' worth of regions that a gain serves. The model also labels the next folder, and late gains
# are about twice their estimate, which is blind to confident mistakes.
_POOLS = 4


def _importance(areas: Array, posteriors: Array, useful: Array, risk: Array) -> Array:
    """Large, doubtful regions of rare or risky classes matter most, and likely void ones least."""
    mass = normalise(areas * useful**2, None)
    frequency = einsum("br,brk->k", mass, posteriors) + 1e-3
    rarity = frequency**-0.5 / jnp.sum(frequency**0.5)
    risk = jnp.broadcast_to(risk, len(frequency) - 1)
    stakes = rarity * jnp.append(risk / risk.mean(), 1.0)
    return mass * jnp.sqrt(impurity(posteriors)) * matmul(posteriors, stakes)


def _bag_gains(state: State, reach: Array, rows: tuple) -> PerQuestion:
    """The three kinds of gain for one bag. `reach` is `Σ M Σ`."""
    regions, posteriors, useful, tags, unasked, areas = rows
    bag = BagOutlook(
        matmul(regions, regions.T),
        matmul(matmul(regions, state.belief.covariance), regions.T),
        matmul(matmul(regions, reach), regions.T),
        *(posteriors, useful, unasked, areas, tags, state.belief.noise, state.settings.noise),
    )
    whole = _SEGMENTATION_WORTH * segmentation.gain(bag)
    return PerQuestion(tag.gain(bag), region.gain(bag), whole)


@jax.jit
def _region_gains(state: State, risk: Array) -> PerQuestion:
    space, known, covariance = state.space, state.annotations, state.belief.covariance
    block = max(1, 4096 // space.mask.shape[1])
    humble = state._replace(
        settings=state.settings._replace(sharpness=_HUMILITY * state.settings.sharpness)
    )
    posteriors, useful = map_blocks(
        lambda rows: (beliefs(humble, *rows), answerable(state, rows[0])),
        (space.regions, known.tags),
        block,
    )
    useful = jnp.where(known.regions == NO_ANSWER, 0.0, useful) * space.mask
    flat = space.regions.reshape(useful.size, -1)
    importance = _importance(space.areas, posteriors, useful, risk).reshape(-1, 1)
    moment = einsum("ni,nj->ij", flat * importance, flat)
    reach = matmul(covariance, matmul(moment, covariance))

    unasked = space.mask & (known.regions == UNLABELLED)
    rows = space.regions, posteriors, useful, known.tags, unasked, space.areas
    found = map_blocks(jax.vmap(partial(_bag_gains, state, reach)), rows, block)
    return found._replace(tag=_TAG_WORTH * tag_lift(state, posteriors) * found.tag)


def every_gain(state: State, risk: Array = RISK, constants: Constants = CONSTANTS) -> Values:
    """`gains` for all the kinds that the pool has. Those of images are in units of mean IoU."""
    if state.images is None:
        return _region_gains(state, risk)
    return pixel_gains(state, risk, constants)


def gains(state: State, risk: Array = RISK) -> PerQuestion:
    """The gain from every question, roughly in units of class accuracy. Pure and differentiable.

    `risk` may hold a value for each class; only their ratios matter here.
    """
    return PerQuestion(*every_gain(state, risk)[: len(PerQuestion._fields)])


def per_second(gains: Values, seconds: Either) -> Either:
    """Scores that rank as `voi`'s do, and never say stop: a person or a budget decides that."""
    return jax.tree.map(
        lambda gain, price: np.fmax(gain / price, 1e-30), like(seconds, gains), seconds
    )


def unceasing(
    state: State, seconds: Either, allowed: Either, key: Array, constants: Constants = CONSTANTS
) -> Either:
    """`per_second` as a strategy."""
    return per_second(jax.device_get(every_gain(state, RISK, constants)), seconds)


@jax.jit
def savings(state: State, gains: Either, seconds: Either, risk: Array = RISK) -> Either:
    """`voi`'s scores, given the `gains`. They stay above zero while a class has no example."""
    at_stake = _POOLS * jnp.mean(risk) * jnp.sum(state.space.mask)
    cost = 1.0 * (state.belief.counts[:-1] > 0).all()
    return jax.tree.map(
        lambda gain, price: jnp.fmax(at_stake * gain / price, 1e-30) - cost, gains, seconds
    )


def voi(state: State, seconds: Either, allowed: Either, key: Array, risk: Array = RISK) -> Either:
    """The seconds of later correction that each second of asking saves, less that second.

    `risk` is the seconds that it takes to correct one region, for all classes or for each.
    """
    return savings(state.of_regions(), like(seconds, every_gain(state, risk)), seconds, risk)


def next_minute(state: State, seconds: Either, allowed: Either) -> float:
    """The gain that a minute of the best `allowed` questions should bring."""
    return minute_of(like(seconds, every_gain(state)), seconds, allowed)


def minute_of(gains: Values, seconds: Values, allowed: Values) -> float:
    """`next_minute`, given the `gains`."""
    if isinstance(allowed, PerPixelQuestion) and isinstance(gains, PerPixelQuestion):
        # A class's example counts once, not once an image.
        first = np.argmax(gains.example * allowed.example, axis=0)
        once = allowed.example & (np.arange(len(allowed.example))[:, None] == first)
        allowed = allowed._replace(example=once)
    gain, price = (
        np.concatenate([np.asarray(row)[may] for row, may in zip(values, allowed, strict=True)])
        for values in (gains, seconds)
    )
    order = np.argsort(-gain / price)
    clock, earned = (np.append(0.0, np.cumsum(values[order])) for values in (price, gain))
    return float(np.clip(np.interp(60.0, clock, earned), 0.0, 1.0))
