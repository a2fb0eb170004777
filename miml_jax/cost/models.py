"""What a cost model is, and the simplest ones.

A cost model is a pytree that maps the pool's `Bags`, and a row of features for each bag, to the
seconds of every question. Its numbers are leaves, so `jax.grad` reaches them. Your own
`function(parameters, bags, features)` becomes one as `jax.tree_util.Partial(function, parameters)`.
The result is what `loop.ask`, `simulate`, `choose_batch` and `online.expected_seconds` take.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.pixels import AnyBags
from miml_jax.questions import SECONDS, PerQuestion


class Flat(NamedTuple):
    """The same seconds for all questions of a kind."""

    tag: Scalar = SECONDS[0]
    region: Scalar = SECONDS[1]
    segmentation: Scalar = SECONDS[2]

    def __call__(
        self, bags: AnyBags, features: Float[Array, "bag feature"] | None = None
    ) -> PerQuestion:
        ones = jnp.ones(bags.regions.mask.shape)
        return PerQuestion(
            self.tag * ones[:, 0], self.region * ones, self.segmentation * ones[:, 0]
        )


class Parts(NamedTuple):
    """The seconds of the smaller questions, given those to segment each whole image.

    By default a region takes its image's time over the number of regions, as in VG.

    >>> from miml_jax.bags import pack
    >>> Parts()(pack([jnp.zeros((4, 1))]), jnp.array([60.0])).region.tolist()
    [[15.0, 15.0, 15.0, 15.0]]
    """

    tag: Scalar = SECONDS[0]
    share: Scalar = 1.0  # of its image's time that a region was timed to take
    trust: Scalar = 0.0  # in `share` rather than in VG's rule, from 0 to 1

    def __call__(self, bags: AnyBags, whole: Float[Array, "bag"]) -> PerQuestion:
        ones = jnp.ones(bags.regions.mask.shape)
        regions = jnp.maximum(jnp.sum(bags.regions.mask, axis=1), 1.0)
        region = whole * self.share**self.trust / regions ** (1 - self.trust)
        return PerQuestion(self.tag * ones[:, 0], region[:, None] * ones, whole)


def relative_error(
    predicted: Float[Array, "image"], actual: Float[Array, "image"]
) -> Float[jax.Array, ""]:
    """The mean of `|predicted − actual| / actual`, VG's measure."""
    return jnp.mean(jnp.abs(predicted - actual) / actual)
