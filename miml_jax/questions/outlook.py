"""What the learner expects of some instances. Each kind of question reads its gain from it.

`Σ` is the posterior covariance, and `M` weighs the pool, as `active.voi` explains.
"""

from typing import NamedTuple

import jax.numpy as jnp

from miml_jax.arrays import Array


def impurity(posteriors: Array) -> Array:
    """Gini's: `1 − Σ p²`."""
    return jnp.maximum(1 - jnp.sum(posteriors**2, axis=-1), 1e-6)


class Outlook(NamedTuple):
    """Instances, each on its own."""

    variance: Array  # [instance] φᵀ Σ φ
    effect: Array  # [instance] φᵀ Σ M Σ φ
    posteriors: Array  # [instance, class + 1]
    answerable: Array  # [instance] the chance that asking gives an answer
    unasked: Array  # [instance] bool
    noise: Array  # [class + 1] variance of a further label of each class

    def surprise(self) -> Array:
        """The expected squared error of the outputs, where an answer comes."""
        return impurity(self.posteriors) * self.answerable**2 * self.unasked

    def total_variance(self) -> Array:
        """`φᵀ Σ φ + noise`."""
        return self.variance + jnp.sum(self.posteriors * self.noise, axis=-1)

    def gain(self) -> Array:
        """Of one label: `surprise · φᵀ Σ M Σ φ / (φᵀ Σ φ + noise)²`."""
        return self.surprise() * self.effect / self.total_variance() ** 2


class BagOutlook(NamedTuple):
    """The instances of one bag, together."""

    gram: Array  # [instance, instance] φᵀ φ
    variance: Array  # [instance, instance]
    effect: Array  # [instance, instance]
    posteriors: Array
    answerable: Array
    unasked: Array
    areas: Array  # [instance]
    tags: Array  # [class]
    noise: Array
    base_noise: Array  # of a class of typical count

    def singly(self) -> Outlook:
        own = jnp.diagonal(self.variance), jnp.diagonal(self.effect)
        return Outlook(*own, self.posteriors, self.answerable, self.unasked, self.noise)


class PixelOutlook(NamedTuple):
    """All the sampled pixels of a pool, more roughly."""

    posteriors: Array  # [bag, pixel, class + 1]
    open: Array  # [bag, pixel] the chance that it is not void, or 0 once it is known
    gains: Array  # [bag, pixel] of a label
    unseen: Array  # [class] 1 while no answer has shown it, and 0 once one has
    discovery: Array  # the gain from the first example of a class
