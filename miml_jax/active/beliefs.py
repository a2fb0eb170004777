"""What a state's learner expects of the pool."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from miml_jax import ridge
from miml_jax.active.state import State
from miml_jax.bags import UNLABELLED, take
from miml_jax.numerics.arrays import Array, Integer, Scalar, map_blocks, matmul
from miml_jax.questions.outlook import Expected


def _beliefs(
    state: State,
    features: Float[Array, "*bag instance feature"],
    embedded: Float[Array, "*bag instance rank"],
    tags: Int[Array, "*bag classes"],
    *,
    scale: Scalar = 1.0,
) -> Float[Array, "*bag instance outputs"]:
    """By whichever learner the state has, with its logits times `scale`.

    Unlike the model's posteriors, these leave out absent classes and leave room for unseen ones.
    """
    if state.learner is None:
        logits = state.settings.sharpness * matmul(embedded, state.weights)
    else:
        classes = state.fitted.posteriors(features)
        none = jnp.maximum(1 - classes.sum(axis=-1, keepdims=True), 0.0)
        logits = jnp.log(jnp.concatenate([classes, none], axis=-1) + 1e-6)
    return ridge.among(scale * logits, ridge.possible(state.belief.counts, tags)[..., None, :])


@jax.jit
def pool_beliefs(state: State, scale: Scalar = 1.0) -> Float[Array, "bag instance outputs"]:
    """Each instance's probabilities, given the tags of its bag. The last is "none of the classes".

    A `scale` under 1 softens them.
    """
    rows = state.bags.features, state.instances, state.annotations.tags
    return map_blocks(lambda block: _beliefs(state, *block, scale=scale), rows, 1024)


def region_beliefs(state: State, scale: Scalar = 1.0) -> Float[Array, "bag region outputs"]:
    """`pool_beliefs` for the regions."""
    regions = state.bags.regions
    return _beliefs(state, regions.features, state.embedding, state.annotations.tags, scale=scale)


@jax.jit
def expected_of(state: State, bag: Integer) -> Expected:
    bags, (tags, labels) = take((state.bags, state.annotations), bag)
    instances = _beliefs(state, bags.features, state.instances[bag], tags)
    regions = _beliefs(state, bags.regions.features, state.embedding[bag], tags)
    return Expected(instances, regions, labels, bags.mask, bags.regions.mask, tags)


@jax.jit
def bag_summaries(state: State) -> tuple[Float[Array, "bag outputs"], Float[Array, "bag"]]:
    """Each bag's expected shares of the classes, and of wrong instances."""
    posteriors, unasked = pool_beliefs(state), state.annotations.regions == UNLABELLED
    wrong = (1 - posteriors.max(axis=-1)) * unasked
    return posteriors.mean(axis=1), jnp.mean(wrong, axis=1, where=state.bags.mask)
