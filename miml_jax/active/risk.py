"""VG's misclassification risk over the labelled, partly labelled and unlabelled pools."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.bags import (
    ABSENT,
    PRESENT,
    UNKNOWN,
    UNLABELLED,
    Annotations,
    region_classes,
)
from miml_jax.numerics.arrays import Array, matmul

Risk = float | Float[Array, "*#classes"]  # one number, or one for each class
RISK = 50.0  # VG's r: the seconds that it takes to mend one mistake by hand


def bag_risks(
    posteriors: Float[Array, "*batch region outputs"],
    mask: Bool[Array, "*batch region"],
    annotations: Annotations,
    risk: Risk = RISK,
) -> Float[Array, "*batch"]:
    """The risk of each bag and its regions, in seconds (Eq. 2, 4 and 5). Their sum is the pool's.

    A known label costs `r (1 − p)`, and each class that is still open `r p (1 − p)`.

    The negative class has the mean `risk`.
    """
    # Bags come last, so that the arithmetic vectorises over them.
    chances, tags, real = posteriors.T, annotations.tags.T, mask.T
    risk = jnp.broadcast_to(risk, len(tags))
    labelled = jax.nn.one_hot(region_classes(annotations, mask).T, len(chances), axis=0)
    unasked = real & (annotations.regions.T == UNLABELLED)
    regions = jnp.sum((labelled + unasked * chances) * (1 - chances), axis=1)

    lacking = jnp.prod(1 - real * chances[:-1], axis=1)
    chance = jnp.where(tags == UNKNOWN, 1 - lacking, tags == PRESENT)
    negative = (tags == ABSENT).all(axis=0) * (1 - jnp.prod(lacking, axis=0))
    mistakes = regions + jnp.concatenate([chance * lacking, negative[None]])
    return matmul(mistakes.T, jnp.append(risk, risk.mean()))
