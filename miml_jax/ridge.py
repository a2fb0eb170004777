"""Bayesian least squares on a low-rank map of the kernel: the learner of the active loop.

Each class has a linear output in `φ` with a unit Gaussian prior. A label observes the outputs of
one instance, or their mean over a region's pixels. A tag observes a weighted mean over its bag,
with more noise the more those instances differ. All classes share one posterior covariance, so what
any answer would change has a closed form, and time and memory are linear in the pool.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from miml_jax import nystrom
from miml_jax.arrays import Array, einsum, map_blocks, matmul, normalise
from miml_jax.bags import (
    ABSENT,
    NO_ANSWER,
    UNLABELLED,
    Annotations,
    Bags,
    noisy_or,
    open_tags,
    region_classes,
)
from miml_jax.kernels import Kernel, as_pytree, default_kernel

RANK, LANDMARKS = 256, 1024
_ROUNDS = 3  # of locating each tag within its bag
_LOCATING = 30.0  # the softmax that locates tags is sharp, as held-out outputs are faint
_VOID_RATE, _VOID_NOISE = 0.15, 0.15  # before any answer; and against a prior variance of 1


class Settings(NamedTuple):
    kernel: Kernel | None = None  # None: `default_kernel` of the bags
    noise: Array = 0.4  # variance of a region label, against a prior variance of about 1
    sharpness: Array = 12.0  # probabilities are `softmax(sharpness · outputs)`


class Space(NamedTuple):
    """Bags in the feature map. It depends on no answer, so a run computes it once."""

    feature_map: nystrom.FeatureMap
    regions: Array  # [bag, region, rank], zero in the padding
    mask: Array
    areas: Array


class Observations(NamedTuple):
    """Labels that need no locating."""

    means: Array  # [observation, rank], zero in the padding
    classes: Array  # [observation] a class, the negative one last; NO_ANSWER; or UNLABELLED
    weights: Array  # [observation] what each counts for, where one label counts 1


class Belief(NamedTuple):
    """The posterior. Its last class is the negative class."""

    weights: Array  # [rank, class + 1]
    covariance: Array  # [rank, rank]
    counts: Array  # [class + 1] examples
    noise: Array  # [class + 1] variance of a further region label
    void: Array  # [rank + 1] linear model of "asking here gives no answer", intercept last
    tags: Array  # [class + 1] how many of the examples are tags
    recognised: Array  # [class + 1] how many of those the model expected, each held out


class Model(NamedTuple):
    kernel: Kernel
    landmarks: Array  # [landmark, feature]
    coefficients: Array  # [landmark, class + 1], giving logits
    seen: Array  # [class + 1] bool
    offsets: Array = 0.0  # [class + 1], added to the logits

    @jax.jit
    def posteriors(self, features: Array) -> Array:
        """`[..., class]` from `[..., feature]`. What a row lacks of 1 is the negative class."""

        def rows(block: Array) -> Array:
            logits = matmul(self.kernel(block, self.landmarks), self.coefficients)
            return among(logits + self.offsets, self.seen)[:, :-1]

        flat = features.reshape(-1, features.shape[-1])
        return map_blocks(rows, flat, 2048).reshape(*features.shape[:-1], -1)

    def bag_posteriors(self, bags: Bags) -> Array:
        """`[bag, class]`, by noisy-OR."""
        return noisy_or(self.posteriors(bags.features), bags.mask)


def among(logits: Array, classes: Array) -> Array:
    """The softmax over the marked `classes`; if none is marked, over all but the negative one."""
    real = jnp.arange(classes.shape[-1]) < classes.shape[-1] - 1
    classes = jnp.where(classes.any(axis=-1, keepdims=True), classes, real)
    return jax.nn.softmax(jnp.where(classes, logits, -1e9))


def possible(counts: Array, tags: Array) -> Array:
    """`[..., class + 1]`: the classes that a region of a bag with these `tags` may have."""
    negative = (counts[-1] > 0) | (tags.shape[-1] == 1)
    return jnp.concatenate([tags != ABSENT, jnp.full((*tags.shape[:-1], 1), negative)], axis=-1)


def embed(bags: Bags, kernel: Kernel | None = None) -> Space:
    """Maps every region of `bags`."""
    kernel = default_kernel(bags) if kernel is None else as_pytree(kernel)
    return embed_in(bags, nystrom.fit_feature_map(kernel, bags, RANK, LANDMARKS))


@jax.jit
def embed_in(bags: Bags, feature_map: nystrom.FeatureMap) -> Space:
    """Maps every instance of `bags` by a given map."""

    def rows(block: tuple[Array, Array]) -> Array:
        return nystrom.embed(feature_map, block[0]) * block[1][..., None]

    regions = map_blocks(rows, (bags.features, bags.mask), max(1, 4096 // bags.mask.shape[1]))
    return Space(feature_map, regions, bags.mask, bags.areas)


def _answered(mask: Array, known: Annotations) -> Array:
    classes = region_classes(known, mask)
    return (classes >= 0) | (classes == NO_ANSWER)


@jax.jit
def _count(mask: Array, known: Annotations) -> tuple[Array, Array]:
    return _answered(mask, known).sum(), open_tags(known, mask)[0].sum()


def capacity_for(mask: Array, known: Annotations) -> tuple[int, ...]:
    """Room for the answered regions and for the tags, on the host. Each doubles from 256."""
    return tuple(max(256, 1 << (int(count) - 1).bit_length()) for count in _count(mask, known))


def tag_observation(regions: Array, weights: Array) -> tuple[Array, Array]:
    """A tag's mean in `φ` under `weights` `[..., region]`, and its regions' relative spread."""
    mean = einsum("...r,...rd->...d", weights, regions)
    power = jnp.sum(weights * jnp.sum(regions**2, axis=-1), axis=-1)
    return mean, jnp.maximum(power - jnp.sum(mean**2, axis=-1), 0.0) / (power + 1e-9)


def _factor(precision: Array, prior: float = 1.0) -> Array:
    # The second term stands above rounding, so that a kernel with huge values stays definite.
    floor = prior + 1e-7 * jnp.trace(precision)
    return jnp.linalg.cholesky(precision + floor * jnp.eye(len(precision)))


def _inverse(precision: Array) -> Array:
    root = solve_triangular(_factor(precision), jnp.eye(len(precision)), lower=True)
    return matmul(root.T, root)


def _conditioned(covariance: Array, means: Array, noise: Array) -> Array:
    """Woodbury's form for a few more observations: `Σ − Σ Φᵀ (Φ Σ Φᵀ + noise)⁻¹ Φ Σ`."""
    pull = matmul(means, covariance)
    factor = jnp.linalg.cholesky(matmul(pull, means.T) + jnp.diag(noise))
    half = solve_triangular(factor, pull, lower=True)
    return covariance - matmul(half.T, half)


def _void_model(observed: Observations) -> Array:
    """Regresses "gave no answer" on what was asked, around the rate so far."""
    means, is_void = observed.means, observed.classes == NO_ANSWER
    weights = observed.weights * (observed.classes != UNLABELLED)
    rate = (jnp.sum(weights * is_void) + _VOID_RATE * 4) / (weights.sum() + 4)
    factor = _factor(matmul(means.T * weights, means), _VOID_NOISE)
    return jnp.append(cho_solve((factor, True), matmul(means.T * weights, is_void - rate)), rate)


def _answered_regions(space: Space, known: Annotations, capacity: int) -> Observations:
    answered = _answered(space.mask, known)
    slots = jnp.flatnonzero(answered, size=min(capacity, answered.size), fill_value=-1)
    means = space.regions.reshape(answered.size, -1)[slots] * (slots >= 0)[:, None]
    classes = jnp.where(slots >= 0, region_classes(known, space.mask).ravel()[slots], UNLABELLED)
    return Observations(means, classes, jnp.ones(len(slots)))


@partial(jax.jit, static_argnames="capacity")
def infer(
    space: Space,
    known: Annotations,
    settings: Settings,
    capacity: tuple[int, ...],
    observed: Observations | None = None,
) -> Belief:
    """The posterior given `known`. `capacity` comes from `capacity_for`.

        Σ = (I + Σᵢ φᵢ φᵢᵀ / noiseᵢ)⁻¹,    weights = Σ Σᵢ φᵢ targetᵢᵀ / noiseᵢ

    `observed` takes the place of the labels in `known.regions`, which then only say where tags may
    be located.
    """
    num_classes = known.tags.shape[1] + 1
    is_sample = observed is not None
    observed = _answered_regions(space, known, capacity[0]) if observed is None else observed
    singles, single_targets = observed.means, jax.nn.one_hot(observed.classes, num_classes)

    tags, carriers = open_tags(known, space.mask)
    sets = jnp.flatnonzero(tags, size=min(capacity[1], tags.size), fill_value=-1)
    owners, labels = jnp.divmod(jnp.maximum(sets, 0), num_classes)
    set_targets = jax.nn.one_hot(jnp.where(sets >= 0, labels, -1), num_classes)
    regions, carriers = space.regions[owners], carriers[owners] & (sets >= 0)[:, None]
    prior = carriers * jnp.sqrt(space.areas[owners] + 1e-9)

    # Noise grows with a class's count, so that common classes do not drown rare ones.
    counts = matmul(observed.weights, single_targets) + set_targets.sum(axis=0)
    typical = jnp.maximum(counts.sum(), 1) / jnp.maximum(jnp.sum(counts > 0), 1)
    crowding = jnp.sqrt(jnp.maximum(counts, 1) / typical)
    trust = observed.weights * matmul(single_targets, 1 / (settings.noise * crowding))
    weighted = singles.T * trust
    precision, evidence = matmul(weighted, singles), matmul(weighted, single_targets)
    candidates = possible(counts, known.tags[owners])[:, None]

    # A sample of an image's pixels may miss a thin class, so labels soon outweigh its tags.
    outweighed = 1 + is_sample * matmul(observed.weights, single_targets) / 2
    few_tags = capacity[1] < len(precision) // 2
    before_tags = _inverse(precision) if few_tags else None

    def locate(_: Array, state: tuple) -> tuple:
        means, spread = tag_observation(regions, state[0])
        noise = (settings.noise + spread) * (crowding * outweighed)[labels]
        if few_tags:
            covariance = _conditioned(before_tags, means, noise)
        else:
            covariance = _inverse(precision + matmul(means.T / noise, means))
        weights = matmul(covariance, evidence + matmul(means.T / noise, set_targets))
        # A tag is located by the model without it, or it would only confirm its first guess.
        pull = matmul(means, covariance)
        slack = jnp.maximum(noise - jnp.sum(pull * means, axis=1), 1e-3 * noise)
        innovation = (set_targets - matmul(means, weights)) / slack[:, None]
        reach = einsum("trd,td->tr", regions, pull)
        outputs = matmul(regions, weights) - reach[..., None] * innovation[:, None]
        own = einsum("trk,tk->tr", among(_LOCATING * outputs, candidates), set_targets)
        shown = noisy_or(own[..., None], carriers)[:, 0]
        # Every region of a negative bag is negative, so there is nothing to locate.
        own = jnp.where(labels[:, None] == num_classes - 1, 1.0, own + 1e-9)
        return normalise(prior * own), weights, covariance, shown

    start = normalise(prior), evidence, precision, jnp.zeros(len(sets))
    rounds = _ROUNDS + 1 if len(sets) else 1
    _, weights, covariance, shown = jax.lax.fori_loop(0, rounds, locate, start)
    return Belief(
        weights=weights,
        covariance=covariance,
        counts=counts,
        noise=settings.noise * crowding,
        void=_void_model(observed),
        tags=set_targets.sum(axis=0),
        recognised=matmul(shown, set_targets),
    )


@jax.jit
def as_model(space: Space, belief: Belief, settings: Settings) -> Model:
    """The posterior mean, as a model of raw features."""
    kernel, landmarks, projection = space.feature_map
    coefficients = settings.sharpness * matmul(projection, belief.weights)
    return Model(kernel, landmarks, coefficients, belief.counts > 0)


def fit(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = Settings(),  # noqa: B008
    capacity: tuple[int, ...] | None = None,
) -> Model:
    """Learns from `annotations`. Under `jit` or `vmap`, pass a `capacity` from `capacity_for`."""
    space, settings = embed(bags, settings.kernel), settings._replace(kernel=None)
    capacity = capacity or capacity_for(bags.mask, annotations)
    return as_model(space, infer(space, annotations, settings, capacity), settings)
