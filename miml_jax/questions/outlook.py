"""What the learner expects of some instances. Each kind of question reads its gain from it.

`Σ` is the posterior covariance, and `M` weighs the pool, as `active.voi` explains.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.numerics.arrays import Array, Scalar


def impurity(posteriors: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
    """Gini's: `1 − Σ p²`."""
    return jnp.maximum(1 - jnp.sum(posteriors**2, axis=-1), 1e-6)


class Outlook(NamedTuple):
    """Instances, each on its own."""

    variance: Float[Array, "instance"]  # φᵀ Σ φ
    effect: Float[Array, "instance"]  # φᵀ Σ M Σ φ
    posteriors: Float[Array, "instance outputs"]
    answerable: Float[Array, "instance"]  # the chance that asking gives an answer
    unasked: Bool[Array, "instance"]
    noise: Float[Array, "outputs"]  # variance of a further label of each class

    def surprise(self) -> Float[Array, "instance"]:
        """The expected squared error of the outputs, where an answer comes."""
        return impurity(self.posteriors) * self.answerable**2 * self.unasked

    def total_variance(self) -> Float[Array, "instance"]:
        """`φᵀ Σ φ + noise`."""
        return self.variance + jnp.sum(self.posteriors * self.noise, axis=-1)

    def gain(self) -> Float[Array, "instance"]:
        """Of one label: `surprise · φᵀ Σ M Σ φ / (φᵀ Σ φ + noise)²`."""
        return self.surprise() * self.effect / self.total_variance() ** 2


class BagOutlook(NamedTuple):
    """The instances of one bag, together."""

    gram: Float[Array, "instance instance"]  # φᵀ φ
    variance: Float[Array, "instance instance"]
    effect: Float[Array, "instance instance"]
    posteriors: Float[Array, "instance outputs"]
    answerable: Float[Array, "instance"]
    unasked: Bool[Array, "instance"]
    areas: Float[Array, "instance"]
    tags: Int[Array, "classes"]
    noise: Float[Array, "outputs"]
    base_noise: Scalar  # of a class of typical count

    def singly(self) -> Outlook:
        own = jnp.diagonal(self.variance), jnp.diagonal(self.effect)
        return Outlook(*own, self.posteriors, self.answerable, self.unasked, self.noise)


class PixelOutlook(NamedTuple):
    """All the sampled pixels of a pool, more roughly."""

    posteriors: Float[Array, "bag pixel outputs"]
    open: Float[Array, "bag pixel"]  # the chance that it is not void, or 0 once it is known
    gains: Float[Array, "bag pixel"]  # of a label
    unseen: Float[Array, "classes"]  # 1 while no answer has shown it, and 0 once one has
    discovery: Scalar  # the gain from the first example of a class
