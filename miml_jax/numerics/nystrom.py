"""A low-rank feature map of a kernel, so that cost grows linearly with the number of regions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.numerics.arrays import Array, map_blocks, matmul, spread_sample
from miml_jax.numerics.linalg import cholesky, one_by_one, solve_triangular

Kernel = Callable[[Float[Array, "n feature"], Float[Array, "m feature"]], Float[jax.Array, "n m"]]


class FeatureMap(NamedTuple):
    """`φ(x) = kernel(x, landmarks) @ projection`, with `φ(x)·φ(y) ≈ kernel(x, y)`."""

    kernel: Kernel
    landmarks: Float[Array, "point feature"]
    projection: Float[Array, "point rank"]


@partial(jax.jit, static_argnames=("rank", "landmarks"))
def fit_feature_map(
    kernel: Kernel,
    features: Float[Array, "*batch feature"],
    mask: Bool[Array, "*batch"],
    rank: int,
    landmarks: int,
) -> FeatureMap:
    """Keeps the `rank` leading directions of the kernel among a seeded sample of the `mask`."""
    indices, real = spread_sample(mask.ravel(), min(landmarks, mask.size))
    return map_through(kernel, features.reshape(mask.size, -1)[indices], real, rank)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _leading_subspace(gram: Float[Array, "point point"], rank: int) -> Float[Array, "point rank"]:
    return one_by_one(jnp.linalg.eigh)(gram)[1][:, -rank:]


@_leading_subspace.defjvp
def _subspace_derivative(rank: int, primals: tuple, tangents: tuple) -> tuple:
    """`d uᵢ = Σⱼ uⱼ (uⱼᵀ dK uᵢ) / (λᵢ − λⱼ)`, over the directions `j` that are dropped.

    The terms among the kept ones only turn the basis, which changes no product `φ(x)·φ(y)`, and
    are infinite where eigenvalues tie. A gap within rounding counts for nothing.
    """
    values, vectors = one_by_one(jnp.linalg.eigh)(primals[0])
    kept, dropped = vectors[:, -rank:], vectors[:, :-rank]
    gaps = values[-rank:] - values[:-rank, None]
    turns = matmul(dropped.T, matmul(tangents[0], kept))
    return kept, matmul(dropped, turns * gaps / (gaps**2 + (1e-6 * values[-1]) ** 2 + 1e-30))


@partial(jax.jit, static_argnames="rank")
def map_through(
    kernel: Kernel, points: Float[Array, "point feature"], real: Bool[Array, "point"], rank: int
) -> FeatureMap:
    """Keeps the `rank` leading directions of the kernel among those `points` that are `real`."""
    gram = kernel(points, points) * real * real[:, None]
    if rank < len(points):
        basis = _leading_subspace(gram, rank) * real[:, None]
    else:
        basis = jnp.diag(real.astype(gram.dtype))
    inner = matmul(basis.T, matmul(gram, basis))
    jitter = 1e-6 * jnp.trace(gram) + 1e-12
    factor = cholesky(inner + jitter * jnp.eye(len(inner)))
    projection = solve_triangular(factor, basis.T).T
    return FeatureMap(kernel, points, projection)


@jax.jit
def embed(
    feature_map: FeatureMap, features: Float[Array, "*batch feature"]
) -> Float[Array, "*batch rank"]:
    """`φ` of the `features`."""

    def rows(block: Float[Array, "row feature"]) -> Float[Array, "row rank"]:
        return matmul(feature_map.kernel(block, feature_map.landmarks), feature_map.projection)

    flat = features.reshape(-1, features.shape[-1])
    return map_blocks(rows, flat, 4096).reshape(*features.shape[:-1], -1)
