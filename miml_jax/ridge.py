"""Bayesian least squares on a low-rank map of the kernel: the learner of the active loop.

Each class has a linear output in `φ` with a unit Gaussian prior. A label observes the outputs of
one instance, or their mean over a region's pixels. A tag observes a weighted mean over its bag,
with more noise the more those instances differ. All classes share one posterior covariance, so what
any answer would change has a closed form, and time and memory are linear in the pool.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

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
from miml_jax.counting import Shapes
from miml_jax.kernels import Kernel, as_pytree, default_kernel
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import Array, Integer, Scalar, einsum, map_blocks, matmul, normalise
from miml_jax.numerics.capacity import Capacity, checked_capacity, with_room
from miml_jax.numerics.linalg import cholesky, inverse, solve_triangular
from miml_jax.numerics.tracing import to_host
from miml_jax.pixels import AnyBags
from miml_jax.status import Status, warn

RANK = 256  # of the map, which has four times as many landmarks
_ROUNDS = 3  # of locating each tag within its bag
_LOCATING = 30.0  # the softmax that locates tags is sharp, as held-out outputs are faint
_RULED_OUT = 0.02  # the probability of the counted classes, under which there is no object
_VOID_RATE, _VOID_NOISE = 0.15, 0.15  # before any answer; and against a prior variance of 1


class Settings(NamedTuple):
    kernel: Kernel | None = None  # None: `default_kernel` of the bags
    noise: Scalar = 0.4  # variance of a region label, against a prior variance of about 1
    sharpness: Scalar = 12.0  # probabilities are `softmax(sharpness · outputs)`


class Space(NamedTuple):
    """Bags in the feature map. A run computes it anew only when its kernel changes."""

    feature_map: nystrom.FeatureMap
    instances: Float[Array, "bag region rank"]  # zero in the padding
    mask: Bool[Array, "bag region"]
    areas: Float[Array, "bag region"]


class Labels(NamedTuple):
    """Labels that need no locating."""

    means: Float[Array, "label rank"]  # zero in the padding
    classes: Int[Array, "label"]  # a class, the negative one last; NO_ANSWER; or UNLABELLED
    weights: Float[Array, "label"]  # what each counts for, where one label counts 1
    trust: Float[Array, "label"] | float = 1.0  # the chance that it is right; the rest is as void


class Belief(NamedTuple):
    """The posterior. It has an output for each class, and a last one for the negative class."""

    weights: Float[Array, "rank outputs"]
    covariance: Float[Array, "rank rank"]
    counts: Float[Array, "outputs"]  # of examples
    noise: Float[Array, "outputs"]  # variance of a further region label
    void: Float[Array, "rank+1"]  # linear model of "asking here gives no answer", intercept last
    tags: Float[Array, "outputs"]  # how many of the examples are tags
    recognised: Float[Array, "outputs"]  # how many of those the model expected, each held out
    status: Integer  # OK or OVER_CAPACITY

    def answerable(self, embedded: Float[Array, "*batch rank"]) -> Float[Array, "*batch"]:
        """The estimated chance that asking about each instance gives an answer."""
        return jnp.clip(1 - matmul(embedded, self.void[:-1]) - self.void[-1], 0.02, 1.0)


class Model(NamedTuple):
    kernel: Kernel
    landmarks: Float[Array, "point feature"]
    coefficients: Float[Array, "point outputs"]  # they give logits
    seen: Bool[Array, "outputs"]
    offsets: Float[Array, "outputs"] | float = 0.0  # added to the logits
    status: Integer = 0  # OK, or OVER_CAPACITY if it has not learned all the annotations
    shapes: Shapes | None = None  # where some classes are counted

    @jax.jit
    def posteriors(
        self, features: Float[Array, "*batch feature"]
    ) -> Float[Array, "*batch classes"]:
        """What a row lacks of 1 is the negative class."""

        def rows(block: Float[Array, "row feature"]) -> Float[Array, "row classes"]:
            logits = matmul(self.kernel(block, self.landmarks), self.coefficients)
            return among(logits + self.offsets, self.seen)[:, :-1]

        flat = features.reshape(-1, features.shape[-1])
        return map_blocks(rows, flat, 2048).reshape(*features.shape[:-1], -1)

    @jax.jit
    def relief(self, features: Float[Array, "pixel feature"]) -> Float[Array, "pixel 2"]:
        """Inside and height: see `counting`. Inside is 0 where a counted class is ruled out."""
        assert self.shapes is not None
        values = self.kernel(features, self.landmarks)
        classes = among(matmul(values, self.coefficients) + self.offsets, self.seen)[:, :-1]
        is_possible = matmul(classes, 1.0 * self.shapes.counted) > _RULED_OUT
        return matmul(values, self.shapes.coefficients).at[:, 0].multiply(is_possible)

    def bag_posteriors(self, bags: Bags) -> Float[Array, "bag classes"]:
        """By noisy-OR."""
        return noisy_or(self.posteriors(bags.features), bags.mask)


def among(
    logits: Float[Array, "*batch outputs"], classes: Bool[Array, "*#batch outputs"]
) -> Float[Array, "*batch outputs"]:
    """The softmax over the marked `classes`; if none is marked, over all but the negative one."""
    real = jnp.arange(classes.shape[-1]) < classes.shape[-1] - 1
    classes = jnp.where(classes.any(axis=-1, keepdims=True), classes, real)
    return jax.nn.softmax(jnp.where(classes, logits, -1e9))


def possible(
    counts: Shaped[Array, "outputs"], tags: Int[Array, "*batch classes"]
) -> Bool[Array, "*batch outputs"]:
    """The classes that a region of a bag with these `tags` may have."""
    negative = (counts[-1] > 0) | (tags.shape[-1] == 1)
    return jnp.concatenate([tags != ABSENT, jnp.full((*tags.shape[:-1], 1), negative)], axis=-1)


def embed(bags: AnyBags, kernel: Kernel | None = None, rank: int = RANK) -> Space:
    """Maps every region of `bags`."""
    kernel = default_kernel(Bags(*bags[:3])) if kernel is None else as_pytree(kernel)
    return embed_in(bags, nystrom.fit_feature_map(kernel, bags.features, bags.mask, rank, 4 * rank))


@jax.jit
def embed_in(bags: AnyBags, feature_map: nystrom.FeatureMap) -> Space:
    """Maps every instance of `bags` by a given map."""

    def rows(block: tuple) -> Float[Array, "block region rank"]:
        return nystrom.embed(feature_map, block[0]) * block[1][..., None]

    regions = map_blocks(rows, (bags.features, bags.mask), max(1, 4096 // bags.mask.shape[1]))
    return Space(feature_map, regions, bags.mask, bags.areas)


def _answered(
    mask: Bool[Array, "bag region"], annotations: Annotations
) -> Bool[Array, "bag region"]:
    classes = region_classes(annotations, mask)
    return (classes >= 0) | (classes == NO_ANSWER)


@jax.jit
def count(mask: Bool[Array, "bag region"], annotations: Annotations) -> Capacity:
    """The least capacity for these annotations."""
    tags = open_tags(annotations, mask)[0]
    return Capacity(_answered(mask, annotations).sum(), tags.sum())  # type: ignore[arg-type]


def capacity_for(mask: Bool[Array, "bag region"], known: Annotations) -> Capacity:
    """Room for the answered regions and for the tags, on the host. Each doubles from 256."""
    with jax.ensure_compile_time_eval():
        return Capacity(*(max(256, 1 << (int(n) - 1).bit_length()) for n in count(mask, known)))


def tag_observation(
    regions: Float[Array, "*batch region rank"], weights: Float[Array, "*batch region"]
) -> tuple[Float[Array, "*batch rank"], Float[Array, "*batch"]]:
    """A tag's mean in `φ` under `weights`, and its regions' relative spread."""
    mean = einsum("...r,...rd->...d", weights, regions)
    power = jnp.sum(weights * jnp.sum(regions**2, axis=-1), axis=-1)
    return mean, jnp.maximum(power - jnp.sum(mean**2, axis=-1), 0.0) / (power + 1e-9)


def covariance_of(
    precision: Float[Array, "rank rank"], prior: float = 1.0
) -> Float[Array, "rank rank"]:
    """`(prior · I + precision)⁻¹`."""
    # The second term stands above rounding, so that a kernel with huge values stays definite.
    floor = prior + 1e-7 * jnp.trace(precision)
    return inverse(precision + floor * jnp.eye(len(precision)))


def _conditioned(
    covariance: Float[Array, "rank rank"],
    means: Float[Array, "tag rank"],
    noise: Float[Array, "tag"],
) -> Float[Array, "rank rank"]:
    """Woodbury's form for a few more observations: `Σ − Σ Φᵀ (Φ Σ Φᵀ + noise)⁻¹ Φ Σ`."""
    pull = matmul(means, covariance)
    factor = cholesky(matmul(pull, means.T) + jnp.diag(noise))
    half = solve_triangular(factor, pull)
    return covariance - matmul(half.T, half)


class Sums(NamedTuple):
    """All that the posterior needs of the labels."""

    precision: Float[Array, "rank rank"]  # Σ φ φᵀ / noise
    evidence: Float[Array, "rank outputs"]  # Σ φ yᵀ / noise
    counts: Float[Array, "outputs"]  # of the labels alone
    crowding: Float[Array, "outputs"]  # each class's noise over the base noise
    # The same two sums for regressing "gave no answer" on what was asked, around its rate so far.
    void_precision: Float[Array, "rank rank"]
    void_evidence: Float[Array, "rank"]
    void_rate: Scalar


def _crowding(counts: Float[Array, "outputs"]) -> Float[Array, "outputs"]:
    """`noise / base = √(the class's count / a typical count)`, so that rare classes count."""
    typical = jnp.maximum(counts.sum(), 1) / jnp.maximum(jnp.sum(counts > 0), 1)
    return jnp.sqrt(jnp.maximum(counts, 1) / typical)


def label_precisions(
    labels: Labels, tags: Shaped[Array, "outputs"], noise: Scalar
) -> tuple[Float[Array, "label"], Float[Array, "outputs"]]:
    """One over each label's noise, beside so many `tags`; and each class's count of labels."""
    targets, weights = jax.nn.one_hot(labels.classes, len(tags)), labels.weights * labels.trust
    counts = matmul(weights, targets)
    return weights * matmul(targets, 1 / (noise * _crowding(counts + tags))), counts


@jax.jit
def summed_labels(
    labels: Labels, annotations: Annotations, mask: Bool[Array, "bag region"], noise: Scalar
) -> Sums:
    means, tags = labels.means, open_tags(annotations, mask)[0].sum(axis=0)
    targets = jax.nn.one_hot(labels.classes, len(tags))

    precisions, own = label_precisions(labels, tags, noise)
    weighted, crowding = means.T * precisions, _crowding(own + tags)

    asked = labels.weights * (labels.classes != UNLABELLED)
    is_void = jnp.where(labels.classes == NO_ANSWER, 1.0, 1 - labels.trust)
    rate = (jnp.sum(asked * is_void) + _VOID_RATE * 4) / (asked.sum() + 4)
    void = matmul(means.T * asked, means), matmul(asked * (is_void - rate), means), rate
    return Sums(matmul(weighted, means), matmul(weighted, targets), own, crowding, *void)


@partial(jax.jit, static_argnames="capacity")
def _answered_regions(space: Space, annotations: Annotations, capacity: int) -> Labels:
    answered = _answered(space.mask, annotations)
    slots = jnp.flatnonzero(answered, size=capacity, fill_value=-1)
    means = space.instances.reshape(answered.size, -1)[slots] * (slots >= 0)[:, None]
    classes = region_classes(annotations, space.mask).ravel()[slots]
    return Labels(means, jnp.where(slots >= 0, classes, UNLABELLED), jnp.ones(len(slots)))


class _Tags(NamedTuple):
    """The tags that no label accounts for, padded to their capacity."""

    classes: Int[Array, "tag"]
    targets: Float[Array, "tag outputs"]  # one-hot, and zero in the padding
    bags: Int[Array, "tag"]
    regions: Float[Array, "tag region rank"]  # of those bags
    carriers: Bool[Array, "tag region"]  # the regions that could show the class
    prior: Float[Array, "tag region"]  # their weights before locating: the root of their areas


def _open_tags(space: Space, annotations: Annotations, capacity: int) -> _Tags:
    is_open, carriers = open_tags(annotations, space.mask)
    slots = jnp.flatnonzero(is_open, size=min(capacity, is_open.size), fill_value=-1)
    bags, classes = jnp.divmod(jnp.maximum(slots, 0), is_open.shape[1])
    targets = jax.nn.one_hot(jnp.where(slots >= 0, classes, -1), is_open.shape[1])
    carriers = carriers[bags] & (slots >= 0)[:, None]
    prior = carriers * jnp.sqrt(space.areas[bags] + 1e-9)
    return _Tags(classes, targets, bags, space.instances[bags], carriers, prior)


@partial(jax.jit, static_argnames="capacity")
def _with_tags(
    space: Space, annotations: Annotations, sums: Sums, base: Scalar, fading: Scalar, capacity: int
) -> Belief:
    """A tag's `φ` is a weighted mean over its bag, so the posterior and the weights take turns."""
    outputs, (precision, evidence, *_) = len(sums.counts), sums
    tags = _open_tags(space, annotations, capacity)
    counts = sums.counts + tags.targets.sum(axis=0)
    tag_crowding = (sums.crowding * (1 + fading * sums.counts))[tags.classes]
    without_tags = covariance_of(precision) if capacity < len(precision) // 2 else None
    candidates = possible(counts, annotations.tags[tags.bags])[:, None]

    def locate(_: Integer, before: tuple) -> tuple:
        # φ = Σᵣ weightᵣ φᵣ, with more noise the more those regions differ.
        means, spread = tag_observation(tags.regions, before[0])
        noise = (base + spread) * tag_crowding
        if without_tags is None:
            covariance = covariance_of(precision + matmul(means.T / noise, means))
        else:
            covariance = _conditioned(without_tags, means, noise)
        weights = matmul(covariance, evidence + matmul(means.T / noise, tags.targets))

        # A tag is located by the model without it, or it would only confirm its first guess:
        # f₋(x) = φ(x)ᵀ W − φ(x)ᵀ Σ φ · (y − φᵀ W) / (noise − φᵀ Σ φ)
        sigma_phi = matmul(means, covariance)
        slack = jnp.maximum(noise - jnp.sum(sigma_phi * means, axis=1), 1e-3 * noise)
        residuals = (tags.targets - matmul(means, weights)) / slack[:, None]
        influence = einsum("trd,td->tr", tags.regions, sigma_phi)
        held_out = matmul(tags.regions, weights) - influence[..., None] * residuals[:, None]

        # weightᵣ ∝ √areaᵣ · p₋(the tag's class | r). Every region of a negative bag is negative.
        shows = jnp.sum(among(_LOCATING * held_out, candidates) * tags.targets[:, None], axis=-1)
        recognised = noisy_or(shows[..., None], tags.carriers)[:, 0]
        shows = jnp.where(tags.classes[:, None] == outputs - 1, 1.0, shows + 1e-9)
        return normalise(tags.prior * shows), weights, covariance, recognised

    first = normalise(tags.prior), evidence, precision, jnp.zeros(len(tags.classes))
    rounds = _ROUNDS + 1 if len(tags.classes) else 1
    _, weights, covariance, recognised = jax.lax.fori_loop(0, rounds, locate, first)
    void = matmul(covariance_of(sums.void_precision, _VOID_NOISE), sums.void_evidence)
    return Belief(
        weights=weights,
        covariance=covariance,
        counts=counts,
        noise=base * sums.crowding,
        void=jnp.append(void, sums.void_rate),
        tags=tags.targets.sum(axis=0),
        recognised=matmul(recognised, tags.targets),
        status=jnp.int32(Status.OK),
    )


def posterior(
    space: Space,
    annotations: Annotations,
    sums: Sums,
    needed: Capacity,
    room: Capacity,
    noise: Scalar,
    tag_fading: Scalar = 0.0,
) -> Belief:
    """The posterior, where each label and each tag `i` observes a one-hot target `yᵢ` at `φᵢ`.

        Σ = (I + Σᵢ φᵢ φᵢᵀ / noiseᵢ)⁻¹,    W = Σ Σᵢ φᵢ yᵢᵀ / noiseᵢ

    Args:
        space, annotations: the tags, and the instances among which they may be located.
        sums: of the labels, from `summed_labels`.
        needed, room: how many labels and tags there are, and how many may be learned.
        tag_fading: each label of a class makes its tags noisier by this share.
    """
    located = partial(_with_tags, space, annotations, sums, noise, tag_fading)
    belief = with_room(located, needed.tags, 0, room.tags)
    overflows = (needed.labels > room.labels) | (needed.tags > room.tags)
    return belief._replace(status=overflows * np.int32(Status.OVER_CAPACITY))


@jax.jit
def as_model(space: Space, belief: Belief, settings: Settings) -> Model:
    """The posterior mean, as a model of raw features."""
    kernel, landmarks, projection = space.feature_map
    coefficients = settings.sharpness * matmul(projection, belief.weights)
    return Model(kernel, landmarks, coefficients, belief.counts > 0, status=belief.status)


def fit(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = Settings(),  # noqa: B008
    capacity: int | Sequence[int] | None = None,
) -> Model:
    """Learns from `annotations`. A `capacity` bounds the memory of a trace through them."""
    space, settings = embed(bags, settings.kernel), settings._replace(kernel=None)
    everything = Capacity.of_everything(bags.mask, annotations.tags)
    room = everything.at_most(checked_capacity(capacity) or everything)
    needed = to_host(count(bags.mask, annotations))

    def summed(size: int) -> Sums:
        labels = _answered_regions(space, annotations, size)
        return summed_labels(labels, annotations, space.mask, settings.noise)

    sums = with_room(summed, needed.labels, 256, room.labels)
    belief = posterior(space, annotations, sums, needed, room, settings.noise)
    warn(belief.status)
    return as_model(space, belief, settings)
