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
    noisy_or,
    region_classes,
)
from miml_jax.numerics.arrays import Array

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
    risk = jnp.broadcast_to(risk, annotations.tags.shape[-1:])
    risks = jnp.append(risk, risk.mean())
    labelled = jax.nn.one_hot(region_classes(annotations, mask), len(risks))
    unasked = (mask & (annotations.regions == UNLABELLED))[..., None]
    regions = jnp.sum(risks * (labelled + unasked * posteriors) * (1 - posteriors), axis=(-2, -1))

    shown = noisy_or(posteriors[..., :-1], mask)
    chance = jnp.where(annotations.tags == UNKNOWN, shown, annotations.tags == PRESENT)
    negative = (annotations.tags == ABSENT).all(axis=-1) * (1 - jnp.prod(1 - shown, axis=-1))
    return regions + jnp.sum(risk * chance * (1 - shown), axis=-1) + risks[-1] * negative
