"""A low-rank feature map of a kernel, so that cost grows linearly with the number of regions."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from miml_jax.arrays import Array, map_blocks, matmul, spread_sample
from miml_jax.bags import Bags
from miml_jax.kernels import Kernel


class FeatureMap(NamedTuple):
    """`φ(x) = kernel(x, landmarks) @ projection`, with `φ(x)·φ(y) ≈ kernel(x, y)`."""

    kernel: Kernel
    landmarks: Array  # [landmark, feature]
    projection: Array  # [landmark, rank]


@partial(jax.jit, static_argnames=("rank", "landmarks"))
def fit_feature_map(kernel: Kernel, bags: Bags, rank: int, landmarks: int) -> FeatureMap:
    """Keeps the `rank` leading directions of the kernel among evenly spaced regions."""
    indices, real = spread_sample(bags.mask.ravel(), min(landmarks, bags.mask.size))
    return map_through(kernel, bags.features.reshape(bags.mask.size, -1)[indices], real, rank)


@partial(jax.jit, static_argnames="rank")
def map_through(kernel: Kernel, points: Array, real: Array, rank: int) -> FeatureMap:
    """Keeps the `rank` leading directions of the kernel among those `points` that are `real`."""
    gram = kernel(points, points) * real * real[:, None]
    if rank < len(points):
        # The subspace is held constant: eigenvectors have no derivative where eigenvalues tie.
        basis = jnp.linalg.eigh(jax.lax.stop_gradient(gram))[1][:, -rank:] * real[:, None]
    else:
        basis = jnp.diag(real.astype(gram.dtype))
    inner = matmul(basis.T, matmul(gram, basis))
    jitter = 1e-6 * jnp.trace(gram) + 1e-12
    factor = jnp.linalg.cholesky(inner + jitter * jnp.eye(len(inner)))
    projection = jax.scipy.linalg.solve_triangular(factor, basis.T, lower=True).T
    return FeatureMap(kernel, points, projection)


@jax.jit
def embed(feature_map: FeatureMap, features: Array) -> Array:
    """`φ` of `[..., feature]`, as `[..., rank]`."""

    def rows(block: Array) -> Array:
        return matmul(feature_map.kernel(block, feature_map.landmarks), feature_map.projection)

    flat = features.reshape(-1, features.shape[-1])
    return map_blocks(rows, flat, 4096).reshape(*features.shape[:-1], -1)
