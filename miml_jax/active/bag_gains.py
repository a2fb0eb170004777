"""`voi`'s gains in a pool of bags, towards class accuracy."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.active.beliefs import answerable, pool_beliefs
from miml_jax.active.risk import Risk
from miml_jax.active.state import State
from miml_jax.active.tag_lift import tag_lift
from miml_jax.bags import NO_ANSWER, UNLABELLED, take
from miml_jax.numerics.arrays import (
    Array,
    Scalar,
    einsum,
    map_blocks,
    matmul,
    normalise,
    weighted_sample,
)
from miml_jax.questions.outlook import BagOutlook, impurity
from miml_jax.questions.values import Values, values_type

_REFERENCE = 16  # regions that stand for `M`, for each bag of a shortlist
_WIDEST = 128  # instances of a bag that are valued, as a whole bag's gain is cubic in them
_BEHIND = 1e-12  # the gains outside a shortlist, which only keep their order


class Constants(NamedTuple):
    """All are above zero. `experiments/effort/learned_constants.py` learns them by gradient."""

    softness: Scalar = 0.75  # scales the logits: doubt is judged by softer odds than are reported
    focus: Scalar = 0.5  # a region matters by its impurity to this power
    rarity: Scalar = 0.5  # and by its class's share to minus this power
    area: Scalar = 1.0  # and by its area to this power
    tag: Scalar = 2.4  # what a tag is worth against its estimate, for each unit of `tag_lift`
    # The best of thousands of single regions is partly best by error; a sum over a bag is less so.
    segmentation: Scalar = 1.5


class _Regions(NamedTuple):
    """What the gains need of each bag."""

    embedding: Float[Array, "bag region rank"]
    posteriors: Float[Array, "bag region outputs"]
    answerable: Float[Array, "bag region"]
    unasked: Bool[Array, "bag region"]
    areas: Float[Array, "bag region"]
    tags: Int[Array, "bag classes"]


def _regions(state: State, constants: Constants) -> _Regions:
    (_, embedding, mask, areas), (tags, labels) = state.space, state.annotations
    useful = jnp.where(labels == NO_ANSWER, 0.0, answerable(state, embedding)) * mask
    posteriors = pool_beliefs(state, constants.softness)
    return _Regions(embedding, posteriors, useful, mask & (labels == UNLABELLED), areas, tags)


def _importance(regions: _Regions, risk: Risk, constants: Constants) -> Float[Array, "bag region"]:
    """Large, doubtful regions of rare or risky classes matter most, and likely void ones least."""
    mass = normalise((regions.areas + 1e-9) ** constants.area * regions.answerable**2, None)
    shares = einsum("br,brk->k", mass, regions.posteriors) + 1e-3
    stakes = shares**-constants.rarity / jnp.sum(shares ** (1 - constants.rarity))
    risk = jnp.broadcast_to(risk, len(shares) - 1)
    stakes *= jnp.append(risk / risk.mean(), 1.0)
    doubt = impurity(regions.posteriors) ** constants.focus
    return mass * doubt * matmul(regions.posteriors, stakes)


def _gains_of(state: State, regions: _Regions, moment: Float[Array, "rank rank"]) -> Any:
    """Every kind's gain in these bags, where `moment` is `M`."""
    kinds = state.kinds_by_name()

    def of_bag(bag: _Regions) -> Any:
        phi, sigma_phi = bag.embedding, matmul(bag.embedding, state.covariance)
        products = (phi, phi), (sigma_phi, phi), (matmul(sigma_phi, moment), sigma_phi)
        outlook = BagOutlook(
            *(matmul(left, right.T) for left, right in products),
            *bag[1:],
            state.belief.noise,  # type: ignore[call-arg]
            state.settings.noise,
        )
        return values_type(state.kinds)(*(kind.gain(outlook) for kind in kinds.values()))

    width = regions.areas.shape[1]

    def of_large_bag(bag: _Regions) -> Any:
        """By its instances in most doubt. The others gain nothing on their own."""
        doubt = impurity(bag.posteriors) * bag.answerable * bag.unasked
        chosen = jax.lax.top_k(doubt, _WIDEST)[1]
        found = of_bag(_Regions(*take(bag[:-1], chosen), bag.tags))
        return jax.tree.map(lambda x: jnp.zeros(width).at[chosen].set(x) if x.ndim else x, found)

    each = of_bag if width <= _WIDEST else of_large_bag
    return map_blocks(jax.vmap(each), regions, max(1, 4096 // width))


def _weighed(found: Any, state: State, regions: _Regions, constants: Constants) -> Any:
    return found._replace(
        tag=constants.tag * tag_lift(state, regions.posteriors) * found.tag,
        segmentation=constants.segmentation * found.segmentation,
    )


@jax.jit
def gains(state: State, risk: Risk, constants: Constants) -> Any:
    """Of every question."""
    regions = _regions(state, constants)
    flat = regions.embedding.reshape(regions.areas.size, -1)
    moment = matmul(flat.T * _importance(regions, risk, constants).ravel(), flat)
    return _weighed(_gains_of(state, regions, moment), state, regions, constants)


@partial(jax.jit, static_argnames="size")
def shortlisted_gains(
    state: State,
    seconds: Values,
    allowed: Values | None,
    risk: Risk,
    constants: Constants,
    size: int,
) -> Any:
    """`gains` in the `size` most promising bags, with `M` from regions drawn by their importance.

    Promise is importance for each second. Every kind that is allowed has an equal say in it.
    """
    regions = _regions(state, constants)
    importance = _importance(regions, risk, constants)
    doubt = importance * regions.unasked + 1e-12

    def rough(name: str, shape: tuple[int, ...]) -> Float[Array, "bag ..."]:
        return doubt if name == "region" else jnp.broadcast_to(doubt.sum(axis=1), shape[::-1]).T

    def promise(name: str, price: Any, may_ask: Any) -> Float[Array, "bag"]:
        rates = jnp.where(may_ask, rough(name, price.shape) / price, 0.0)
        best = rates.reshape(len(rates), -1).max(axis=1)
        return normalise(best / (best.max() + 1e-30))

    triples = zip(seconds._fields, seconds, allowed or [True] * len(seconds), strict=False)
    bags = jax.lax.top_k(jnp.stack([promise(*triple) for triple in triples]).max(axis=0), size)[1]

    # The draw moves with every answer, and is the same whenever the answers are.
    offset = (state.belief.counts.sum() + regions.unasked.sum() % 64) * 0.618034 % 1
    drawn = weighted_sample(importance.ravel(), _REFERENCE * size, offset)
    reference = regions.embedding.reshape(importance.size, -1)[drawn]
    # Each has the weight 1 over its chance, which is constant in value but not in its gradient.
    weights = importance.ravel()[drawn] + 1e-20
    weights *= jax.lax.stop_gradient(importance.sum() / len(drawn) / weights)
    found = _gains_of(state, take(regions, bags), matmul(reference.T * weights, reference))

    def everywhere(name: str, values: Float[Array, "size ..."]) -> Float[Array, "bag ..."]:
        behind = _BEHIND * rough(name, (len(doubt), *values.shape[1:]))
        return jnp.asarray(behind).at[bags].max(values)

    found = _weighed(found, state, regions, constants)
    return type(found)(*map(everywhere, found._fields, found))
