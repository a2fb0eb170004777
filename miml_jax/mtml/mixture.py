"""SF's mixture of kernels: a base kernel for each group of features, with learned weights."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from miml_jax.bags import PRESENT, UNKNOWN, Bags, take
from miml_jax.errors import InputError
from miml_jax.kernels import Columns, Kernel, Mixture, default_kernel, normalised_set_kernel
from miml_jax.mtml.pool import InstancePool, annotated_bags, pad
from miml_jax.numerics.arrays import Array, capacity, einsum, matmul, normalise

_REGIONS = 8192  # the bags that the kernel is fitted on hold about this many regions


@jax.jit
def alignment_weights(
    parts: tuple[Kernel, ...], bags: Bags, tags: Int[Array, "bag classes"]
) -> Float[jax.Array, "part"]:
    """Each kernel's weight is the slope with which its NSK predicts that two bags share tags.

    That is `⟨K, Y⟩ / ⟨K, K⟩`, with both matrices centred. Bags with no known tag are left out.
    """
    real = (tags != UNKNOWN).any(axis=1) * 1.0
    centring = jnp.diag(real) - jnp.outer(real, normalise(real))
    targets = matmul(centring, 1.0 * (tags == PRESENT))
    targets /= jnp.linalg.norm(targets, axis=0) + 1e-12

    def alignment(part: Kernel) -> Float[jax.Array, ""]:
        gram = matmul(centring, matmul(normalised_set_kernel(part, bags, bags), centring))
        return einsum("ac,ab,bc->", targets, gram, targets) / (jnp.sum(gram**2) + 1e-12)

    return normalise(jnp.maximum(jnp.stack([alignment(part) for part in parts]), 1e-9))


def base_kernels(bags: Bags, groups: Sequence[int], sharpness: float) -> Kernel:
    """An RBF for each of the consecutive `groups` of features, with equal weights."""
    width = bags.features.shape[-1]
    if groups and (sum(groups) != width or min(groups) < 1):
        raise InputError(f"The feature groups {tuple(groups)} do not split {width} features.")
    if len(groups) < 2:
        return default_kernel(bags, "rbf", sharpness)

    def on_columns(start: int, stop: int) -> Kernel:
        columns = bags._replace(features=bags.features[..., start:stop])
        return Columns(default_kernel(columns, "rbf", sharpness), start, stop)

    spans = itertools.pairwise(itertools.accumulate(groups, initial=0))
    weights = np.full(len(groups), 1 / len(groups), np.float32)
    return Mixture(weights, tuple(itertools.starmap(on_columns, spans)))


def learn_kernel(bags: Bags, pool: InstancePool, groups: Sequence[int], sharpness: float) -> Kernel:
    """`base_kernels`, mixed by `alignment_weights`."""
    rows = annotated_bags(pool, _REGIONS)
    sample, tags = jax.tree.map(
        lambda leaf: pad(np.asarray(leaf), capacity(len(rows))), take((bags, pool.tags), rows)
    )
    kernel = base_kernels(sample, groups, sharpness)
    if isinstance(kernel, Mixture):
        return Mixture(alignment_weights(kernel.parts, sample, tags), kernel.parts)
    return kernel
