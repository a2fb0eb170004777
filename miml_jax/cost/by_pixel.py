"""Learns during a run which points take long, such as those near outlines.

The log of a point's seconds is a Gaussian process in the learner's own `φ`, around the usual time.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import Array, matmul
from miml_jax.numerics.linalg import solve

_SIGNAL, _NOISE = 0.3, 0.2  # prior variances
_FARTHEST = 1.4  # no timing counts as further than this from the usual one


@jax.jit
def point_factors(
    feature_map: nystrom.FeatureMap,
    instances: Float[Array, "bag pixel rank"],
    features: Float[Array, "timed feature"],
    logs: Float[Array, "timed"],
    real: Bool[Array, "timed"],
) -> Float[jax.Array, "bag pixel"]:
    """How much longer than usual each instance takes, given the `logs` of some points' seconds."""
    count = jnp.maximum(real.sum(), 1)
    mapped = nystrom.embed(feature_map, features) * real[:, None]
    centre = mapped.sum(axis=0) / count
    mapped = (mapped - centre) * real[:, None]
    excess = (logs - jnp.sum(logs * real) / count).clip(-_FARTHEST, _FARTHEST) * real
    system = matmul(mapped, mapped.T) + _NOISE / _SIGNAL * jnp.eye(len(real))
    weights = matmul(mapped.T, solve(system, excess))
    return jnp.exp(matmul(instances, weights) - matmul(centre, weights))
