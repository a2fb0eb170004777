"""The strategies that `voi` is measured against. None of them sees the truth.

All but `random` are made for single instances. A region, a tag and a fix have the mean value of
their instances, an example that of its class's, a window three times its centre's, and a
segmentation the sum of its regions'. Kinds then compete per second. `margin` and `herding`
discount instances that are likely to give no answer, which is where they would waste most.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, PRNGKeyArray

from miml_jax.active.beliefs import pool_beliefs
from miml_jax.active.learn import row_count
from miml_jax.active.state import State
from miml_jax.bags import PRESENT, UNLABELLED, take
from miml_jax.kernels import Kernel, as_pytree
from miml_jax.numerics.arrays import Array, einsum, map_blocks, normalise, spread_sample
from miml_jax.numerics.capacity import with_room
from miml_jax.pixels import AnyBags
from miml_jax.questions import About, Form, Observations, Rules, Values
from miml_jax.questions.values import view

_FLOOR = 1e-12  # keeps every score above zero: a baseline never stops early
_WINDOW_CLICKS = 3  # that a window counts for
_REFERENCE = 2048  # instances whose coverage `herding` measures


@jax.jit
def _random_scores(shapes: Any, key: PRNGKeyArray) -> Any:
    keys = jax.random.split(key, len(shapes) + 1)
    ranks = jax.random.permutation(keys[-1], len(shapes)) + 1
    return shapes._make(
        ranks[k] + jax.random.uniform(keys[k], rows.shape) for k, rows in enumerate(shapes)
    )


def random(state: State, seconds: Any, allowed: Any, key: PRNGKeyArray) -> Any:
    """A kind at random, and then one of its questions at random."""
    return _random_scores(allowed, key)


def _unasked(state: State) -> Bool[Array, "bag instance"]:
    return state.bags.mask & (state.annotations.regions == UNLABELLED)


def _per_second(
    state: State,
    values: Float[Array, "bag instance"],
    valued: Bool[Array, "bag instance"],
    seconds: Any,
    **own: Float[Array, "bag"],
) -> Any:
    """Each kind's scores from the `values` of the `valued` instances, unless it has its `own`."""
    values, bags = values * valued, state.bags
    by_region = bags.by_region(values) / jnp.maximum(bags.by_region(1.0 * valued), 1)

    def of_kind(kind: Rules) -> Float[Array, "bag ..."]:
        if kind.about is About.CLASS:
            sums = partial(einsum, "bpk,bp->k", pool_beliefs(state)[..., :-1])
            return sums(values) / (sums(1.0 * valued) + 1e-9)
        if kind.about is About.WINDOW:
            return _WINDOW_CLICKS * values
        if kind.form is Form.MASK:
            return by_region.sum(axis=1)
        by_bag = values.sum(axis=1) / jnp.maximum(valued.sum(axis=1), 1)
        return {About.INSTANCE: values, About.REGION: by_region}.get(kind.about, by_bag)

    kinds = [state.rules[name] for name in seconds._fields if not state.rules[name].is_own]
    found: Values = {kind.name: of_kind(kind) for kind in kinds} | own
    return view({k: (x + _FLOOR) / getattr(seconds, k) for k, x in found.items()}, state.kinds)


def margin_uncertainty(posteriors: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
    """One minus the lead of the likeliest class over the second."""
    first = jnp.argmax(posteriors, axis=-1, keepdims=True) == jnp.arange(posteriors.shape[-1])
    return 1 - posteriors.max(axis=-1) + jnp.where(first, 0.0, posteriors).max(axis=-1)


@partial(jax.jit, static_argnames=("discount", "balanced"))
def _margin(state: State, seconds: Any, key: PRNGKeyArray, discount: bool, balanced: bool) -> Any:
    posteriors, unasked, keys = pool_beliefs(state), _unasked(state), jax.random.split(key)
    values = margin_uncertainty(posteriors) + 1e-6 * jax.random.uniform(keys[0], unasked.shape)
    if discount:
        # The narrowest margins differ by little, so a discount on all would outvote them.
        values *= jnp.minimum(2 * state.belief.answerable(state.instances), 1.0)
    if balanced:
        predicted = jax.nn.one_hot(posteriors.argmax(axis=-1), posteriors.shape[-1], dtype=bool)
        present = predicted.any(axis=(0, 1), where=unasked[..., None])
        turn = jnp.argmax(present * (1 + jax.random.uniform(keys[1], present.shape)))
        values *= jnp.where(predicted[..., turn], 1.0, 1e-3)
    return _per_second(state, values, unasked, seconds)


def margin(
    state: State, seconds: Any, allowed: Any, key: PRNGKeyArray, discount: bool = True
) -> Any:
    """Uncertainty sampling by the smallest margin. Ties are broken at random."""
    return _margin(state.without_rows(), seconds, key, discount, False)


def balanced_margin(state: State, seconds: Any, allowed: Any, key: PRNGKeyArray) -> Any:
    """A predicted class at random, and its instance of least margin."""
    return _margin(state.without_rows(), seconds, key, True, True)


def _reference(bags: AnyBags) -> tuple[tuple, Bool[Array, "reference"]]:
    indices, real = spread_sample(bags.mask.ravel(), min(_REFERENCE, bags.mask.size))
    return jnp.unravel_index(indices, bags.mask.shape), real


@partial(jax.jit, static_argnames="size")
def _coverage(bags: AnyBags, table: Observations, kernel: Kernel, size: int) -> Array:
    """Each reference instance's similarity to the nearest of the first `size` rows."""
    rows = take(table, slice(size))
    features = rows.features if bags.row_width else bags.features[rows.bags, rows.places[:, 1]]
    similarity = kernel(features, bags.features[_reference(bags)[0]])
    return jnp.max(similarity * (rows.bags >= 0)[:, None], axis=0, initial=0.0)


@partial(jax.jit, static_argnames="discount")
def _herding(
    state: State,
    seconds: Any,
    key: PRNGKeyArray,
    kernel: Kernel,
    covered: Float[Array, "reference"],
    discount: bool,
) -> Any:
    bags, (count, width) = state.bags, state.bags.mask.shape
    useful = state.belief.answerable(state.instances) if discount else jnp.ones((count, width))
    places, real = _reference(bags)
    reference, weights = bags.features[places], normalise(real * useful[places])
    each = min(width, -(-(state.method.offered or bags.mask.size) // count))
    offered = jax.random.permutation(key, width)[:each] if each < width else slice(None)
    valued = jnp.zeros_like(bags.mask).at[:, offered].set(_unasked(state)[:, offered])

    def gain(similarity: Float[Array, "*batch reference"]) -> Float[Array, "*batch"]:
        return jnp.sum(weights * jnp.maximum(similarity - covered, 0.0), axis=-1)

    def of_bags(rows: tuple) -> tuple[Float[Array, "bag instance"], Float[Array, "bag"]]:
        features, unasked = rows
        similarity = kernel(features.reshape(unasked.size, -1), reference)
        similarity = similarity.reshape(*unasked.shape, -1) * unasked[..., None]
        return gain(similarity), gain(similarity.max(axis=1))

    rows = bags.features[:, offered], valued[:, offered]
    singly, whole = map_blocks(of_bags, rows, max(1, 512 // each))
    values = useful * jnp.zeros((count, width)).at[:, offered].set(singly)
    whole *= jnp.sum(normalise(1.0 * valued) * useful, axis=1)
    # A tag covers no instance outright, so it counts for one, and for less with each tag before it.
    named = jnp.sum(state.annotations.tags == PRESENT, axis=1)
    tags = whole / jnp.maximum(valued.sum(axis=1), 1) / (1 + named)
    return _per_second(state, values, valued, seconds, tag=tags, segmentation=whole)


def herding(
    state: State,
    seconds: Any,
    allowed: Any,
    key: PRNGKeyArray,
    discount: bool = True,
    kernel: Kernel | None = None,
) -> Any:
    """MaxHerding (Bae et al. 2024): what most raises the similarity to the nearest answer."""
    kernel = state.space.feature_map.kernel if kernel is None else as_pytree(kernel)
    table, capacity = state.observations, state.method.capacity
    most = max(1, min(len(table.bags), capacity.labels) if capacity else len(table.bags))
    covered = with_room(partial(_coverage, state.bags, table, kernel), row_count(table), 256, most)
    return _herding(state.without_rows(), seconds, key, kernel, covered, discount)


@jax.jit
def miu(state: State, seconds: Any, allowed: Any, key: PRNGKeyArray) -> Any:
    """Settles, Craven and Ray's multiple-instance uncertainty, summed over a bag's tags.

    An instance's Gini impurity is weighted by its influence on the bag's softmax output, with their
    α = 2.5. Instances of bags without a tag come last.
    """
    posteriors, mask = pool_beliefs(state)[..., :-1], state.bags.mask[..., None]
    shares = normalise(mask * jnp.exp(2.5 * posteriors), axis=1)
    of_bag = jnp.sum(shares * posteriors, axis=1, keepdims=True)
    influence = jnp.maximum(shares * (1 + 2.5 * (posteriors - of_bag)), 0.0)
    tagged = jnp.where(state.annotations.tags == PRESENT, 1.0, 1e-6)[:, None]
    values = jnp.sum(tagged * influence * 2 * posteriors * (1 - posteriors), axis=-1)
    return _per_second(state, values, _unasked(state), seconds)
