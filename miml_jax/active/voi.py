"""The default strategy: the expected change of the learner's outputs, for each second.

An answer observed at `φ` moves the outputs at `x` by `φ(x)ᵀ Σ φ / (φᵀ Σ φ + noise)` times its
surprise. Squared and summed over the pool, that is

    surprise · φᵀ Σ M Σ φ / (φᵀ Σ φ + noise)²,    M = Σₓ importance(x) φ(x) φ(x)ᵀ.

Unlike a drop in the model's own risk, it gives nothing for an answer that only confirms a guess.
The constants were chosen once, on held-out quarters of the MSRC and Stanford pools.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax.active.loop import State, answerable, beliefs
from miml_jax.active.risk import RISK
from miml_jax.arrays import Array, einsum, map_blocks, matmul, normalise
from miml_jax.bags import NO_ANSWER, PRESENT, UNLABELLED, noisy_or
from miml_jax.questions import PerQuestion, region, segmentation, tag
from miml_jax.questions.outlook import BagOutlook, impurity

_HUMILITY = 0.75  # scales the logits: doubt is judged by softer probabilities than are reported
_TAG_WORTH = 2.4  # for each unit of `tag_lift`
_PRIOR_LIFT, _PRIOR_TAGS = 0.3, 4
# The best of thousands of single regions is partly the best by error; a sum over a bag is less so.
_SEGMENTATION_WORTH = 1.5
# Pools' worth of regions that a gain serves. The model also labels the next folder, and late gains
# are about twice their estimate, which is blind to confident mistakes.
_POOLS = 4


def _novelty(tags: Array) -> Array:
    """Good and Turing's chance that the next class named is a new one."""
    sightings = jnp.sum(tags == PRESENT, axis=0)
    chance = (jnp.sum(sightings == 1) + 0.5) / (sightings.sum() + 0.5)
    return jnp.where(sightings.all(), 0.0, chance)


def tag_lift(state: State, posteriors: Array) -> Array:
    """How much a tag teaches in this pool, from 0 to 1, judged by the tags so far.

    It is how much more the model expects a held-out tag in its own bag than in an average one.
    Where most classes are in most bags, or tags cannot be located, it is near zero. The model
    cannot expect a class that it has never seen, so the chance of meeting one is a floor.
    """
    belief, anywhere = state.belief, noisy_or(posteriors, state.space.mask).mean(axis=0)
    lifts = jnp.sum(belief.recognised - belief.tags * anywhere) + _PRIOR_TAGS * _PRIOR_LIFT
    floor = jnp.maximum(_novelty(state.annotations.tags), 0.02)
    return jnp.maximum(lifts / (belief.tags.sum() + _PRIOR_TAGS), floor)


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
def gains(state: State, risk: Array = RISK) -> PerQuestion:
    """The gain from every question, roughly in units of class accuracy. Pure and differentiable.

    `risk` may hold a value for each class; only their ratios matter here.
    """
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


@jax.jit
def voi(
    state: State, seconds: PerQuestion, allowed: PerQuestion, key: Array, risk: Array = RISK
) -> PerQuestion:
    """The seconds of later correction that each second of asking saves, less that second.

    `risk` is the seconds that it takes to correct one region, for all classes or for each.
    """
    at_stake = _POOLS * jnp.mean(risk) * jnp.sum(state.space.mask)
    return jax.tree.map(
        lambda gain, price: at_stake * gain / price - 1, gains(state, risk), seconds
    )


def next_minute(state: State, seconds: PerQuestion, allowed: PerQuestion) -> float:
    """The gain in class accuracy that a minute of the best `allowed` questions should bring."""
    gain, price = (
        np.concatenate([np.asarray(row)[may] for row, may in zip(values, allowed, strict=True)])
        for values in (gains(state), seconds)
    )
    order = np.argsort(-gain / price)
    clock, earned = (np.append(0.0, np.cumsum(values[order])) for values in (price, gain))
    return float(np.clip(np.interp(60.0, clock, earned), 0.0, 1.0))
