"""MLMIL (Zha et al., 2008): a hidden conditional random field over a bag's regions and its tags.

With a hidden class `h` for each region, and `y = ±1` for each tag, the log potential is

    Σᵣ association(xᵣ)[hᵣ] + meanₛ≠ᵣ company[hᵣ, hₛ] + Σₖ coherence · yₖ · vₖ(h)
        + Σₖ bias[k] yₖ + ½ Σₖₗ correlation[k, l] yₖ yₗ,

where `vₖ` is +1 if some region has class `k`, and −1 otherwise. Marginals come from a few rounds
of message passing, and training descends their error on whatever is annotated.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Bool, Float

from miml_jax.bags import (
    ABSENT,
    PRESENT,
    UNKNOWN,
    Annotations,
    Bags,
    labelled_classes,
    region_classes,
    take,
)
from miml_jax.kernels import Kernel, as_pytree, default_kernel
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import (
    Array,
    Integer,
    Scalar,
    map_blocks,
    matmul,
    normalise,
    spread_sample,
)

_RANK = 512
_REGIONS = 65536  # it learns from a sample of the annotated bags that holds about so many
_ROUNDS = 2
_NEVER = -30.0  # the logit of a class that has no example


class Settings(NamedTuple):
    kernel: Kernel | None = None  # None: `default_kernel` of the bags
    c: Scalar = 100.0  # the variance of the Gaussian prior on the association's weights
    steps: int = 200


class Field(NamedTuple):
    """The potentials among labels. The last output is "none of the classes"."""

    company: Float[Array, "outputs outputs"]
    coherence: Float[Array, ""]
    bias: Float[Array, "classes"]
    correlation: Float[Array, "classes classes"]


class Marginals(NamedTuple):
    regions: Float[Array, "bag region outputs"]  # log-probabilities
    tags: Float[Array, "bag classes"]  # logits


def _either(log_absent: Float[Array, "*shape"], present: Array, absent: Array) -> jax.Array:
    """`log(P(present) e^present + P(absent) e^absent)`."""
    log_absent = jnp.minimum(log_absent, -1e-7)
    return jnp.logaddexp(jnp.log(-jnp.expm1(log_absent)) + present, log_absent + absent)


def marginals(
    field: Field, association: Float[Array, "bag region outputs"], mask: Bool[Array, "bag region"]
) -> list[Marginals]:
    """After each round, starting with the association alone.

    Messages through "some region has the class" are exact, and the others are mean field.
    """
    real, strength = mask[..., None], field.coherence
    others = jnp.maximum(mask.sum(axis=1) - 1, 1)[:, None, None]
    correlation = (field.correlation + field.correlation.T) * (1 - jnp.eye(len(field.bias))) / 2
    context, prior = jnp.zeros_like(association), jnp.zeros((len(mask), len(field.bias)))
    returned, rounds = jnp.zeros_like(association[..., :-1]), []
    for _ in range(1 + _ROUNDS):
        logs = jax.nn.log_softmax(
            association + context + jnp.pad(returned, [(0, 0)] * 2 + [(0, 1)])
        )
        # What a region tells a class's factor leaves out what that factor told the region.
        own = jnp.minimum(logs[..., :-1], -1e-6)
        lacks = -jax.nn.softplus(own - jnp.log(-jnp.expm1(own)) - returned) * real
        nowhere = lacks.sum(axis=1)
        evidence = _either(nowhere, strength, -strength) - _either(nowhere, -strength, strength)
        rounds.append(Marginals(logs, evidence + 2 * prior))
        prior = matmul(jnp.tanh(rounds[-1].tags / 2), correlation) + field.bias
        shown, hidden = (
            jnp.logaddexp(prior + side, -prior - side)[:, None] for side in (strength, -strength)
        )
        returned = shown - _either(nowhere[:, None] - lacks, shown, hidden)
        beliefs = jnp.exp(logs) * real
        neighbours = (beliefs.sum(axis=1, keepdims=True) - beliefs) / others
        context = matmul(neighbours, field.company + field.company.T)
    return rounds


class Model(NamedTuple):
    kernel: Kernel
    points: Float[Array, "point feature"]
    weights: Float[Array, "point outputs"]
    offsets: Float[Array, "outputs"]
    field: Field

    def association(
        self, features: Float[Array, "*batch feature"]
    ) -> Float[Array, "*batch outputs"]:
        def rows(block: Float[Array, "row feature"]) -> Float[Array, "row outputs"]:
            return matmul(self.kernel(block, self.points), self.weights) + self.offsets

        flat = features.reshape(-1, features.shape[-1])
        return map_blocks(rows, flat, 4096).reshape(*features.shape[:-1], -1)

    @jax.jit
    def posteriors(
        self, features: Float[Array, "*batch feature"]
    ) -> Float[Array, "*batch classes"]:
        """Of regions on their own. What a row lacks of 1 is "none of the classes"."""
        return jax.nn.softmax(self.association(features))[..., :-1]

    @jax.jit
    def joint_posteriors(self, bags: Bags) -> Float[Array, "bag region classes"]:
        """Of regions in their bags."""
        last = marginals(self.field, self.association(bags.features), bags.mask)[-1]
        return jnp.exp(last.regions[..., :-1])

    @jax.jit
    def bag_posteriors(self, bags: Bags) -> Float[Array, "bag classes"]:
        last = marginals(self.field, self.association(bags.features), bags.mask)[-1]
        return jax.nn.sigmoid(last.tags)


def fit(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = Settings(),  # noqa: B008
    capacity: int | Sequence[int] | None = None,
) -> Model:
    """Its shapes follow from the bags, so it needs no `capacity`."""
    kernel = default_kernel(bags) if settings.kernel is None else as_pytree(settings.kernel)
    return _fit(bags, annotations, kernel, settings.c, settings.steps)


@partial(jax.jit, static_argnames="steps")
def _fit(bags: Bags, annotations: Annotations, kernel: Kernel, c: Scalar, steps: int) -> Model:
    tags = jnp.where(labelled_classes(annotations, bags.mask), PRESENT, annotations.tags)
    annotated = (tags != UNKNOWN).any(axis=1) | (region_classes(annotations, bags.mask) >= 0).any(1)
    rows, real = spread_sample(annotated, min(len(tags), max(16, _REGIONS // bags.mask.shape[1])))
    bags, annotations, tags = take((bags, annotations, tags * annotated[:, None]), rows)
    tags, classes = tags * real[:, None], tags.shape[1]
    labels = jax.nn.one_hot(region_classes(annotations, bags.mask & real[:, None]), classes + 1)
    # A tag is only ever said to be there until its bag is complete. With no bag that lacks a
    # class, nothing would speak against finding it everywhere.
    known = (tags != UNKNOWN) | (real[:, None] & ~(tags == ABSENT).any(axis=0))
    none = (tags == ABSENT).all(axis=1).any() | labels[..., -1].any()
    unseen = _NEVER * ~jnp.append((tags == PRESENT).any(axis=0), none)

    feature_map = nystrom.fit_feature_map(kernel, bags.features, bags.mask, _RANK, _RANK)
    mapped = nystrom.embed(feature_map, bags.features)
    centre = matmul(normalise(1.0 * bags.mask.ravel()), mapped.reshape(bags.mask.size, -1))
    mapped -= centre

    def loss(parameters: tuple[Array, Array, Field]) -> Scalar:
        weights, offsets, field = parameters
        rounds = marginals(field, matmul(mapped, weights) + offsets + unseen, bags.mask)
        # Every round is judged, so that a region's association means something on its own.
        misfit = sum(
            jnp.sum(known * optax.sigmoid_binary_cross_entropy(one.tags, 1.0 * (tags == PRESENT)))
            - jnp.sum(labels * one.regions)
            for one in rounds
        )
        among_labels = field.company, field.coherence - 4, field.bias, 4 * field.correlation
        penalty = jnp.sum(weights**2) / c + sum(jnp.sum(x**2) for x in (offsets, *among_labels))
        return misfit / len(rounds) + penalty / 2

    optimiser = optax.adam(optax.cosine_decay_schedule(1.0, steps), b2=0.99)

    def step(_: Integer, state: tuple) -> tuple:
        updates, moments = optimiser.update(jax.grad(loss)(state[0]), state[1])
        updates = 0.3 * updates[0], *jax.tree.map(lambda x: 0.02 * x, updates[1:])
        return optax.apply_updates(state[0], updates), moments

    square, outputs = jnp.zeros((classes + 1,) * 2), jnp.zeros(classes + 1)
    blank = Field(square, jnp.float32(4), outputs[1:], square[1:, 1:])
    start = jnp.zeros((len(centre), classes + 1)), outputs, blank
    weights, offsets, field = jax.lax.fori_loop(0, steps, step, (start, optimiser.init(start)))[0]
    offsets += unseen - matmul(centre, weights)
    weights = matmul(feature_map.projection, weights)
    return Model(kernel, feature_map.landmarks, weights, offsets, field)
