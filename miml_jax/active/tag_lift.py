"""How much tags teach in a pool, which `voi` judges from those that it has bought."""

import jax.numpy as jnp
from jaxtyping import Float, Int

from miml_jax.active.state import State
from miml_jax.bags import PRESENT
from miml_jax.numerics.arrays import Array, Scalar

_PRIOR_LIFT, _PRIOR_TAGS = 0.3, 4


def novelty(tags: Int[Array, "bag classes"]) -> Scalar:
    """Good and Turing's chance that the next class named is a new one."""
    sightings = jnp.sum(tags == PRESENT, axis=0)
    chance = (jnp.sum(sightings == 1) + 0.5) / (sightings.sum() + 0.5)
    return jnp.where(sightings.all(), 0.0, chance)


def tag_lift(state: State, posteriors: Float[Array, "bag region outputs"]) -> Scalar:
    """How much a tag teaches in this pool, from 0 to 1, judged by the tags so far.

    It is how much more the model expects a held-out tag in its own bag than in an average one.
    Where most classes are in most bags, or tags cannot be located, it is near zero. The model
    cannot expect a class that it has never seen, so the chance of meeting one is a floor.
    """
    # Noisy-OR as a plain product, since logarithms over the whole pool are slow.
    absent = jnp.prod(1 - posteriors * state.bags.regions.mask[..., None], axis=1)
    belief, anywhere = state.belief, 1 - absent.mean(axis=0)
    lifts = jnp.sum(belief.recognised - belief.tags * anywhere) + _PRIOR_TAGS * _PRIOR_LIFT
    floor = jnp.maximum(novelty(state.annotations.tags), 0.02)
    return jnp.maximum(lifts / (belief.tags.sum() + _PRIOR_TAGS), floor)
