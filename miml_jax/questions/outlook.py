"""What the learner expects of a bag's instances. Each kind of question reads its gain from it."""

from typing import NamedTuple

import jax.numpy as jnp

from miml_jax.arrays import Array


class BagOutlook(NamedTuple):
    """One bag under the posterior covariance `Σ`. `M` weighs the pool, as `active.voi` explains."""

    gram: Array  # [instance, instance] φᵀ φ
    variance: Array  # [instance, instance] φᵀ Σ φ
    effect: Array  # [instance, instance] φᵀ Σ M Σ φ
    posteriors: Array  # [instance, class + 1]
    answerable: Array  # [instance] the chance that asking gives an answer
    unasked: Array  # [instance] bool
    areas: Array  # [instance]
    tags: Array  # [class]
    noise: Array  # [class + 1] variance of a further label of each class
    base_noise: Array  # the same for a class of typical count

    def surprise(self) -> Array:
        """`[instance]`: the expected squared error of the outputs, where an answer comes."""
        return impurity(self.posteriors) * self.answerable**2 * self.unasked

    def total_variance(self) -> Array:
        """`[instance]`: `φᵀ Σ φ + noise`."""
        return jnp.diagonal(self.variance) + jnp.sum(self.posteriors * self.noise, axis=-1)


def impurity(posteriors: Array) -> Array:
    """Gini's: `1 − Σ p²`."""
    return jnp.maximum(1 - jnp.sum(posteriors**2, axis=-1), 1e-6)
