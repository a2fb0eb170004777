"""`voi`'s gains in a pool of images, towards mean IoU.

There are too many pixels to value them all. Some hundreds are drawn in proportion to what a mistake
on them would cost, and serve both as the sum `M` and as the points on offer. Tags, regions and
segmentations are valued in a few images that are drawn likewise. The other questions keep their
order by doubt, far behind.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, Shaped

from miml_jax.active.beliefs import answerable, beliefs
from miml_jax.active.risk import Risk
from miml_jax.active.state import State
from miml_jax.active.tag_lift import tag_lift
from miml_jax.bags import UNKNOWN, UNLABELLED
from miml_jax.numerics.arrays import Array, Scalar, einsum, matmul, normalise, weighted_sample
from miml_jax.questions import PerPixelQuestion, example, fix, point, region, segmentation, tag
from miml_jax.questions.outlook import BagOutlook, Outlook, PixelOutlook, impurity

_PIXELS, _BAGS, _MASKS, _MASK_PIXELS = 768, 16, 4, 32  # how many are valued
_BEHIND = 1e-12
_CLASSES_AN_IMAGE = 3  # that a mask is expected to show


class Constants(NamedTuple):
    """`experiments/effort/constants.py` compares these with their neighbours."""

    softness: float = 0.7  # scales the logits by which doubt is judged
    rarity: float = 1.0  # a class's pixels matter by its share to minus this power
    focus: float = 1.0  # a pixel matters by its impurity to this power
    alignment: float = 1.0  # how far a label only helps pixels torn between the same classes
    scale: float = 1.0  # from the expected change to mean IoU
    discovery: float = 0.3  # the IoU that a class gets from its first example
    tagged: float = 0.3  # what is left of that once tags name the class
    evenness: float = 1.0  # the Dirichlet prior on the shares of the classes
    # What each kind is worth, against its estimate.
    tag: float = 2.5
    region: float = 1.0
    segmentation: float = 1.0
    fix: float = 1.0


def _confusion(posteriors: Float[Array, "instance outputs"]) -> Float[Array, "instance outputs"]:
    """A unit vector for the classes between which each instance is torn: `√(p (1 − p))`, scaled."""
    return jnp.sqrt(normalise(posteriors * (1 - posteriors) + 1e-9))


class _Reference(NamedTuple):
    """The drawn pixels, which stand for `M`."""

    features: Float[Array, "pixel rank"]  # φ
    confusion: Float[Array, "pixel outputs"]
    weight: Scalar  # of each
    alignment: Scalar

    def root_effect(
        self, sigma_phi: Float[Array, "instance rank"], posteriors: Float[Array, "instance outputs"]
    ) -> Float[Array, "instance pixel"]:
        """`M^½ Σ φ`, whose squares sum to `φᵀ Σ M Σ φ`."""
        shared = matmul(_confusion(posteriors), self.confusion.T) ** 2
        relevance = 1 + self.alignment * (shared - 1)
        return matmul(sigma_phi, self.features.T) * relevance * jnp.sqrt(self.weight)


def _bag_outlook(state: State, reference: _Reference, rows: tuple) -> BagOutlook:
    instances, unasked, areas, tags = rows
    posteriors, sigma_phi = (
        beliefs(state, instances, tags),
        matmul(instances, state.belief.covariance),
    )
    root_effect = reference.root_effect(sigma_phi, posteriors)
    return BagOutlook(
        matmul(instances, instances.T),
        matmul(sigma_phi, instances.T),
        matmul(root_effect, root_effect.T),
        *(posteriors, answerable(state, instances), unasked, areas, tags),
        *(state.belief.noise, state.settings.noise),
    )


def _importance(
    posteriors: Float[Array, "bag pixel outputs"],
    useful: Float[Array, "bag pixel"],
    risk: Risk,
    constants: Constants,
) -> Float[Array, "bag pixel"]:
    """Doubtful pixels of rare or risky classes matter most, and likely void ones least."""
    mass = normalise(useful**2, None)
    shares = einsum("bp,bpk->k", mass, posteriors) + 1e-3
    risk = jnp.broadcast_to(risk, len(shares) - 1)
    stakes = shares**-constants.rarity / jnp.sum(shares ** (1 - constants.rarity))
    stakes *= jnp.append(risk / risk.mean(), 1.0)
    return mass * impurity(posteriors) ** constants.focus * matmul(posteriors, stakes)


def _scatter(
    rough: Float[Array, "bag ..."],
    places: Int[Array, "drawn"] | tuple,
    exact: Float[Array, "drawn ..."],
) -> Float[Array, "bag ..."]:
    """The `exact` gains at their `places`, and the others in their `rough` order behind them."""
    return jnp.asarray(_BEHIND * rough / (rough.max() + 1e-30)).at[places].max(exact)


@jax.jit
def _gains(
    state: State,
    pixels: Float[Array, "bag pixel rank"],
    covered: Bool[Array, "bag pixel"],
    risk: Risk,
    constants: Constants,
) -> PerPixelQuestion:
    sharpness = constants.softness * state.settings.sharpness
    state = state._replace(settings=state.settings._replace(sharpness=sharpness))
    belief, annotations, regions = state.belief, state.annotations, state.space
    posteriors, useful = beliefs(state, pixels, annotations.tags), answerable(state, pixels)
    importance = _importance(posteriors, useful, risk, constants) * ~covered
    # The draw moves with every answer, and is the same whenever the answers are.
    offset = (belief.counts.sum() + covered.sum()) * 0.618034 % 1

    drawn = jnp.unravel_index(weighted_sample(importance.ravel(), _PIXELS, offset), covered.shape)
    weight = constants.scale * importance.sum() / _PIXELS
    features, chances = pixels[drawn], posteriors[drawn]
    reference = _Reference(features, _confusion(chances), weight, constants.alignment)
    sigma_phi = matmul(features, belief.covariance)
    effect = jnp.sum(reference.root_effect(sigma_phi, chances) ** 2, axis=1)
    variance = jnp.sum(sigma_phi * features, axis=1)
    points = Outlook(variance, effect, chances, useful[drawn], ~covered[drawn], belief.noise)

    # A tag that cannot be located is no example, so tags only lessen the want of one.
    located, classes = (belief.counts - belief.tags)[:-1] > 1e-3, annotations.tags.shape[1]
    unseen = ~located * jnp.where(belief.tags[:-1] > 0, constants.tagged, 1.0)
    discovery = constants.discovery / classes
    prior = constants.evenness
    novelty = discovery * prior * unseen.sum() / (prior * classes + belief.counts.sum())
    rough = importance * points.gain().sum() / (importance[drawn].sum() + 1e-30)
    pool = PixelOutlook(posteriors, useful * ~covered, rough, unseen, discovery)

    def outlooks(*rows: Shaped[Array, "bag ..."]) -> BagOutlook:
        return jax.vmap(lambda one: _bag_outlook(state, reference, one))(rows)

    unasked, doubt = regions.mask & (annotations.regions == UNLABELLED), importance.sum(axis=1)
    bags = weighted_sample(doubt**2 * unasked.any(axis=1), _BAGS, offset)
    by_region = outlooks(
        regions.regions[bags], unasked[bags], regions.areas[bags], annotations.tags[bags]
    )
    lift = tag_lift(state, beliefs(state, regions.regions, annotations.tags))
    lift /= 1 + jnp.mean((belief.counts - belief.tags)[:-1]) / 2  # as `ridge.infer` weighs them
    unnamed = jnp.sum(belief.counts[:-1] == 0) / (unseen.sum() + 1e-9)
    tags = constants.tag * (lift * jax.vmap(tag.gain)(by_region) + novelty * unnamed)

    masked = bags[:: _BAGS // _MASKS]
    some = (
        masked[:, None],
        jax.lax.top_k(importance[masked], min(_MASK_PIXELS, covered.shape[1]))[1],
    )
    by_pixel = outlooks(pixels[some], ~covered[some], useful[some], annotations.tags[masked])
    likely = jnp.where(
        annotations.tags[masked] == UNKNOWN,
        min(1, _CLASSES_AN_IMAGE / classes),
        annotations.tags[masked] > 0,
    )
    found = discovery * jnp.sum(unseen * likely, axis=1)
    wholes = constants.segmentation * jax.vmap(segmentation.gain)(by_pixel) + found

    labels = constants.region * (jax.vmap(region.gain)(by_region) + novelty * by_region.answerable)
    return PerPixelQuestion(
        _scatter(doubt, bags, tags),
        _scatter(doubt[:, None] * regions.areas, bags, labels),
        _scatter(doubt, masked, wholes),
        _scatter(importance, drawn, point.gain(points, novelty)),
        example.gain(pool),
        constants.fix * (fix.gain(pool) + novelty),
    )


def pixel_gains(state: State, risk: Risk, constants: Constants) -> PerPixelQuestion:
    assert state.images is not None
    pixels, covered = state.images.space.regions, state.images.marked.covered
    return _gains(state.of_regions(), pixels, covered, risk, constants)
