"""What every question should bring, by `voi`'s formula. Each kind reads its own from an outlook.

A large pool has too many instances to value them all. Some hundreds are drawn by what a mistake on
them would cost, and serve both as the sum `M` and as the points on offer. Questions about a whole
bag or its regions are valued in a few bags. The others keep their order by doubt, far behind.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.active import pixel_kernel, shapes
from miml_jax.active.beliefs import pool_beliefs, region_beliefs
from miml_jax.active.method import Constants
from miml_jax.active.risk import Risk
from miml_jax.active.state import State
from miml_jax.active.tag_lift import novelty, tag_lift
from miml_jax.bags import NO_ANSWER, UNKNOWN, UNLABELLED, take
from miml_jax.numerics.arrays import Array, einsum, map_blocks, matmul, normalise
from miml_jax.pixels import PixelBags
from miml_jax.questions import RULES, About, Rules, Values
from miml_jax.questions.outlook import (
    BagOutlook,
    ObjectOutlook,
    Outlook,
    PoolOutlook,
    Prospects,
    Sight,
    behind,
    impurity,
)

_DRAWN = 768  # instances that stand for `M`
# A class is lost while it has under so many labels, and the usual class so many times as many.
_FOUND, _BEHIND = 3.5, 4.0
_RARELY = 0.2  # the chance of a new class, under which a tag is due less for it
_WIDEST = 128  # regions of a bag that are valued


class _Items(NamedTuple):
    """The instances or the regions of some bags."""

    embedding: Float[Array, "bag item rank"]
    posteriors: Float[Array, "bag item outputs"]
    answerable: Float[Array, "bag item"]
    unasked: Bool[Array, "bag item"]
    areas: Float[Array, "bag item"]
    doubt: Float[Array, "bag item"]  # their importance, where they may be asked about


def _importance(
    items: _Items, weights: Float[Array, "bag item"], risk: Risk, constants: Constants
) -> Float[Array, "bag item"]:
    """Large, doubtful instances of rare or risky classes matter most, and void ones least."""
    mass = normalise((items.areas + 1e-9) ** constants.area * items.answerable**2, None)
    shares = einsum("br,brk->k", mass, items.posteriors) + 1e-3
    stakes = shares**-constants.rarity / jnp.sum(shares ** (1 - constants.rarity))
    risk = jnp.broadcast_to(risk, len(shares) - 1)
    stakes *= jnp.append(risk / risk.mean(), 1.0)
    doubt = impurity(items.posteriors) ** constants.focus
    return weights * mass * doubt * matmul(items.posteriors, stakes)


def _drawn(
    state: State, weights: Float[Array, "bag ..."], size: int
) -> tuple[tuple[Int[Array, "size"], ...], Float[Array, "size"]]:
    """Priority sampling (Duffield et al. 2007): some entries, and the weight that each stands for.

    The draw moves with every answer, and is the same whenever the answers are. Rounding in the
    weights changes at most its last entry.
    """
    tags, labels = state.annotations
    turn = jnp.sum(labels != UNLABELLED) + jnp.sum(tags != UNKNOWN) + jnp.sum(state.grouped)
    lots = jax.random.uniform(
        jax.random.fold_in(jax.random.key(0), turn), weights.shape, minval=1e-6
    )
    own = jax.lax.stop_gradient(weights) + 1e-20
    priorities = jnp.append(own / lots[jnp.argsort(state.bags.order)], 0.0)
    best, indices = jax.lax.top_k(priorities, min(size, weights.size) + 1)
    places = jnp.unravel_index(indices[:-1], weights.shape)
    return places, weights[places] * jnp.maximum(best[-1] / own[places], 1.0)


def _confusion(posteriors: Float[Array, "item outputs"]) -> Float[Array, "item outputs"]:
    """A unit vector for the classes between which each item is torn: `√(p (1 − p))`, scaled."""
    return jnp.sqrt(normalise(posteriors * (1 - posteriors) + 1e-9))


def _effect_factors(state: State, reference: _Items, weights: Float[Array, "item"]) -> Any:
    """A function from items' `Σ φ` and posteriors to `A` and `B`, with `A Bᵀ = φᵀ Σ M Σ φ`."""
    features, alignment = reference.embedding, state.method.alignment
    if not alignment:
        moment = matmul(features.T * weights, features)
        return lambda sigma_phi, _: (matmul(sigma_phi, moment), sigma_phi)
    confusion = _confusion(reference.posteriors)

    def factors(sigma_phi: Float[Array, "item rank"], posteriors: Array) -> tuple[Array, Array]:
        relevance = 1 + alignment * (matmul(_confusion(posteriors), confusion.T) ** 2 - 1)
        change = matmul(sigma_phi, features.T) * relevance
        return change * weights, change

    return factors


def _prospects(state: State, regions: _Items) -> Prospects:
    """A tag that cannot be located is no example, so tags only lessen the want of one."""
    method, counts, tags = state.method, state.belief.counts[:-1], state.belief.tags[:-1]
    unseen = (counts - tags < 1e-3) * jnp.where(tags > 0, method.tagged, 1.0)
    # By a flat Dirichlet prior on the shares of the classes.
    each = method.discovery / len(counts) / (len(counts) + state.belief.counts.sum())
    lift = tag_lift(state, regions.posteriors) / (1 + method.tag_fading * jnp.mean(counts - tags))
    discovery = unseen * method.discovery / len(counts)
    is_lost = counts - tags < jnp.minimum(_FOUND, counts.sum() / len(counts) / _BEHIND)
    recovery = is_lost * (counts - tags >= 1e-3) * method.discovery / len(counts) / 2
    # Once images keep showing the same classes, a tag would only name one of those again.
    by_tag = each * (counts == 0) * jnp.minimum(novelty(state.annotations.tags) / _RARELY, 1)
    return Prospects(discovery, recovery, each * unseen.sum(), by_tag, lift)


def _object_outlook(state: State, pixels: _Items) -> ObjectOutlook:
    """An observed height lowers the variance at `x` by `(φ(x)ᵀ Σ φ)² / (φᵀ Σ φ + noise)`."""
    assert state.weighing is not None and state.weighing.shapes is not None
    belief = state.weighing.shapes
    chances = pixels.posteriors[..., state.method.counted].sum(axis=-1) * pixels.unasked
    # The root gives small objects their turn, which have few pixels and are less certain.
    drawn, _ = _drawn(state, chances**0.5, _DRAWN // 2)
    phi, chances = pixels.embedding[drawn], chances[drawn]
    between = matmul(matmul(phi, belief.covariance), phi.T)
    gains = matmul(between**2, normalise(chances)) / (jnp.diagonal(between) + shapes.NOISE)
    return ObjectOutlook(drawn, chances, gains, belief.outlined, belief.dots)


def _promising(doubt: Float[Array, "bag region"], rates: Values, size: int) -> Int[Array, "size"]:
    """The bags with most doubt for each second. Every kind that is allowed has an equal say."""

    def promise(name: str, rate: Float[Array, "bag ..."]) -> Float[Array, "bag"]:
        rough = doubt if name == "region" else doubt.sum(axis=1, keepdims=True)
        best = jnp.max((rough + 1e-12) * rate.reshape(len(rate), -1), axis=1)
        return normalise(best / (best.max() + 1e-30))

    return jax.lax.top_k(jnp.stack([promise(*pair) for pair in rates.items()]).max(axis=0), size)[1]


def _in_bags(
    state: State,
    kinds: list[Rules],
    items: _Items,
    bags: Int[Array, "some"] | slice,
    widest: int,
    outlook_of: Any,
) -> Values:
    """The gains of these `kinds`, from the `widest` items in most doubt of each of the `bags`."""
    width = items.doubt.shape[1]

    def of_bag(own: _Items, tags: Int[Array, "classes"]) -> Values:
        if width <= widest:
            return {kind.name: kind.gain(outlook_of(own, tags)) for kind in kinds}
        chosen = jax.lax.top_k(own.doubt, widest)[1]
        outlook = outlook_of(take(own, chosen), tags)
        found = {kind.name: kind.gain(outlook) for kind in kinds}
        return jax.tree.map(lambda x: jnp.zeros(width).at[chosen].set(x) if x.ndim else x, found)

    rows = take((items, state.annotations.tags), bags)
    found = map_blocks(lambda block: jax.vmap(of_bag)(*block), rows, max(1, 4096 // width))
    for kind in kinds if not isinstance(bags, slice) else ():
        shape = state.asked_without_result[kind.name].shape
        rough = items.doubt if kind.about is About.REGION else items.doubt.sum(axis=1)
        found[kind.name] = (
            behind(jnp.broadcast_to(rough.T, shape[::-1]).T).at[bags].max(found[kind.name])
        )
    return found


@partial(jax.jit, static_argnames="shortlist")
def every_gain(
    state: State,
    risk: Risk,
    constants: Constants,
    shortlist: int | None = None,
    seconds: Values | None = None,
    allowed: Values | None = None,
) -> Values:
    """With a `shortlist`, only so many bags are valued: the best for these `seconds`."""
    method, bags, belief, labels = state.method, state.bags, state.belief, state.annotations.regions
    useful = jnp.where(labels == NO_ANSWER, 0.0, belief.answerable(state.instances)) * bags.mask
    unasked = bags.mask & (labels == UNLABELLED)
    posteriors = pool_beliefs(state, constants.softness)
    instances = _Items(state.instances, posteriors, useful, unasked, bags.areas, useful)
    importance = _importance(
        instances, jnp.where(unasked, 1.0, method.labelled_weight), risk, constants
    )
    regions = instances = instances._replace(doubt=importance * unasked)
    if bags.regions is not bags:
        is_open = state.known.open_regions(bags)
        regions = _Items(
            *(state.embedding, region_beliefs(state, constants.softness)),
            *(belief.answerable(state.embedding), is_open, bags.regions.areas),
            bags.by_region(instances.doubt) * is_open,
        )

    valued: Any = slice(None)
    if method.drawn_bags:
        valued = _drawn(state, regions.doubt.sum(axis=1) ** 2, method.drawn_bags)[0][0]
    elif shortlist and seconds and shortlist < len(bags.mask):
        rates = {name: (allowed or {}).get(name, True) / price for name, price in seconds.items()}
        valued = _promising(regions.doubt, rates, shortlist)
    if isinstance(valued, slice):
        drawn, weights = tuple(jnp.indices(labels.shape).reshape(2, -1)), importance.ravel()
    else:
        drawn, weights = _drawn(state, importance, _DRAWN)
    reference, prospects = take(instances, drawn), _prospects(state, regions)
    factors = _effect_factors(state, reference, weights)

    def outlook_of(own: _Items, tags: Int[Array, "classes"]) -> BagOutlook:
        phi, sigma_phi = own.embedding, matmul(own.embedding, belief.covariance)
        pairs = (phi, phi), (sigma_phi, phi), factors(sigma_phi, own.posteriors)
        products: Any = [matmul(left, right.T) for left, right in pairs]
        return BagOutlook(
            *products, *own[1:-1], tags, belief.noise, state.settings.noise, prospects
        )  # type: ignore[call-arg]

    def seen_from(*sights: Sight) -> list[Rules]:
        return [kind for kind in method.kinds if kind.sight in sights]

    if regions is instances:
        kinds = seen_from(Sight.REGIONS, Sight.INSTANCES)
        found = _in_bags(state, kinds, regions, valued, method.widest, outlook_of)
    else:
        found = _in_bags(state, seen_from(Sight.REGIONS), regions, valued, _WIDEST, outlook_of)
        kinds = seen_from(Sight.INSTANCES)
        found |= _in_bags(state, kinds, instances, valued[:4], method.widest, outlook_of)
    if kinds := seen_from(Sight.POOL):
        assert isinstance(bags, PixelBags)
        sigma_phi = matmul(reference.embedding, belief.covariance)
        variance = jnp.sum(sigma_phi * reference.embedding, axis=1)
        effect = jnp.sum(jnp.multiply(*factors(sigma_phi, reference.posteriors)), axis=1)
        exactly = Outlook(variance, effect, *reference[1:4], belief.noise)  # type: ignore[call-arg]
        rough = instances.doubt * exactly.gain().sum() / (reference.doubt.sum() + 1e-30)
        share = pixel_kernel.filter_share(state.space.feature_map.kernel, method.learns_kernel)
        fewest = jnp.min(belief.counts, where=belief.counts > 0, initial=1e9) * belief.counts.any()
        pool = PoolOutlook(
            posteriors, useful * unasked, rough, drawn, exactly, prospects, bags, share, fewest
        )
        if method.counted:
            pool = pool._replace(objects=_object_outlook(state, instances))
        found |= {kind.name: kind.gain(pool) for kind in kinds}
    worth = {name: x for name, x in constants._asdict().items() if name in RULES}
    return {name: worth.get(name, 1.0) * gain for name, gain in found.items()}
