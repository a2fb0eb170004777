"""The strategies that `voi` is measured against. None of them sees the truth.

`margin` and `herding` are made for single instances. For a segmentation they add up what its
regions would bring, and for a tag they take the bag's mean; kinds then compete per second. Both
discount regions that are likely to give no answer, which is where they would waste most.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from miml_jax.active import pixel_baselines
from miml_jax.active.beliefs import answerable, pool_beliefs
from miml_jax.active.pixel_baselines import coverage_gain, margin_uncertainty
from miml_jax.active.state import State
from miml_jax.bags import PRESENT, UNLABELLED
from miml_jax.kernels import Kernel, as_pytree
from miml_jax.numerics import arrays
from miml_jax.numerics.arrays import Array, map_blocks, normalise, spread_sample
from miml_jax.numerics.tracing import is_traced
from miml_jax.questions import PerQuestion
from miml_jax.questions.values import Either

_FLOOR = 1e-12  # keeps every score above zero: a baseline never stops early
_REFERENCE = 2048  # regions whose coverage `herding` measures


@jax.jit
def _random_scores(shapes: Either, key: PRNGKeyArray) -> Either:
    keys = jax.random.split(key, len(shapes) + 1)
    ranks = jax.random.permutation(keys[-1], len(shapes)) + 1
    return type(shapes)(
        *(ranks[k] + jax.random.uniform(keys[k], rows.shape) for k, rows in enumerate(shapes))
    )


def random(state: State, seconds: Either, allowed: Either, key: PRNGKeyArray) -> Either:
    """A kind at random, and then one of its questions at random."""
    return _random_scores(allowed, key)


def _unasked(state: State) -> Bool[Array, "bag region"]:
    return state.bags.mask & (state.annotations.regions == UNLABELLED)


def _per_second(values: PerQuestion, seconds: PerQuestion) -> PerQuestion:
    return PerQuestion(
        *((value + _FLOOR) / price for value, price in zip(values, seconds, strict=False))
    )


def _from_regions(
    values: Float[Array, "bag region"], unasked: Bool[Array, "bag region"], seconds: PerQuestion
) -> PerQuestion:
    total = jnp.sum(values * unasked, axis=1)
    return _per_second(PerQuestion(total / jnp.maximum(unasked.sum(1), 1), values, total), seconds)


def margin(
    state: State, seconds: Either, allowed: Either, key: PRNGKeyArray, discount: bool = True
) -> Any:
    """Uncertainty sampling by the smallest margin."""
    if state.images is not None:
        return pixel_baselines.margin(state, seconds, key, discount)
    return _margin(state, seconds, discount)


def balanced_margin(state: State, seconds: Either, allowed: Either, key: PRNGKeyArray) -> Either:
    """For a pool of images: a predicted class at random, and its pixel of least margin."""
    return pixel_baselines.margin(state, seconds, key, discount=True, balanced=True)


@partial(jax.jit, static_argnames="discount")
def _margin(state: State, seconds: PerQuestion, discount: bool) -> PerQuestion:
    values = margin_uncertainty(pool_beliefs(state))
    if discount:
        # The narrowest margins differ by little, so a discount on every region would outvote them.
        values *= jnp.minimum(2 * answerable(state, state.space.regions), 1.0)
    return _from_regions(values, _unasked(state), seconds)


def herding(
    state: State,
    seconds: Either,
    allowed: Either,
    key: PRNGKeyArray,
    discount: bool = True,
    kernel: Kernel | None = None,
) -> Any:
    """MaxHerding: the question that most raises the pool's similarity to its nearest answer."""
    if state.images is not None:
        return pixel_baselines.herding(state, seconds, key, discount)
    kernel = state.space.feature_map.kernel if kernel is None else as_pytree(kernel)
    if is_traced(state.annotations):
        capacity = state.shapes.capacity.labels if state.shapes.capacity else state.bags.mask.size
    else:
        capacity = arrays.capacity(np.sum(np.asarray(state.annotations.regions) != UNLABELLED), 256)
    return _herding(state, seconds, kernel, max(1, min(capacity, state.bags.mask.size)), discount)


@partial(jax.jit, static_argnames=("capacity", "discount"))
def _herding(
    state: State, seconds: PerQuestion, kernel: Kernel, capacity: int, discount: bool
) -> PerQuestion:
    bags, unasked = state.bags, _unasked(state)
    flat = bags.features.reshape(bags.mask.size, -1)
    useful = answerable(state, state.space.regions) if discount else jnp.ones(bags.mask.shape)
    indices, real = spread_sample(bags.mask.ravel(), min(_REFERENCE, bags.mask.size))
    reference = flat[indices]
    weights = normalise(real * useful.ravel()[indices])
    asked, is_asked = spread_sample((bags.mask & ~unasked).ravel(), capacity)
    covered = jnp.max(kernel(flat[asked], reference) * is_asked[:, None], axis=0, initial=0.0)
    named = jnp.sum(state.annotations.tags == PRESENT, axis=1)

    def of_bags(rows: tuple) -> tuple[Float[Array, "bag region"], Float[Array, "bag"]]:
        features, unasked = rows
        similarity = kernel(features.reshape(unasked.size, -1), reference)
        similarity = similarity.reshape(*unasked.shape, -1) * unasked[..., None]
        gain = partial(coverage_gain, covered=covered, weights=weights)
        return gain(similarity), gain(similarity.max(axis=1))

    block = max(1, 512 // bags.mask.shape[1])
    regions, whole = map_blocks(of_bags, (bags.features, unasked), block)
    share = jnp.sum(normalise(1.0 * unasked) * useful, axis=1)
    # A tag covers no region outright, so it counts for one, and for less with each tag before it.
    tags = share * whole / jnp.maximum(unasked.sum(axis=1), 1) / (1 + named)
    return _per_second(PerQuestion(tags, useful * regions, share * whole), seconds)


@jax.jit
def miu(state: State, seconds: PerQuestion, allowed: PerQuestion, key: PRNGKeyArray) -> PerQuestion:
    """Settles, Craven and Ray's multiple-instance uncertainty, summed over a bag's tags.

    A region's Gini impurity is weighted by its influence on the bag's softmax output, with their
    α = 2.5. Regions of bags without a tag come last.
    """
    posteriors, mask = pool_beliefs(state)[..., :-1], state.bags.mask[..., None]
    shares = normalise(mask * jnp.exp(2.5 * posteriors), axis=1)
    of_bag = jnp.sum(shares * posteriors, axis=1, keepdims=True)
    influence = jnp.maximum(shares * (1 + 2.5 * (posteriors - of_bag)), 0.0)
    tagged = jnp.where(state.annotations.tags == PRESENT, 1.0, 1e-6)[:, None]
    values = jnp.sum(tagged * influence * 2 * posteriors * (1 - posteriors), axis=-1)
    return _from_regions(values, _unasked(state), seconds)
