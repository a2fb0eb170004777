"""SF's kernel weights for each cluster or class, and the likeness of two groups under them."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from miml_jax.kernels import Kernel, Mixture
from miml_jax.numerics.arrays import Array, einsum, normalise


def base_parts(kernel: Kernel, own: bool) -> tuple[tuple[Kernel, ...], Float[Array, "part"]]:
    """The base kernels and their common weights. Unless groups have their `own`, there is one."""
    if own and isinstance(kernel, Mixture):
        return kernel.parts, kernel.weights
    return (kernel,), jnp.ones(1)


def own_weights(
    common: Float[Array, "part"],
    between: Float[Array, "part group group"],
    sizes: Float[Array, "group"],
) -> Float[jax.Array, "group part"]:
    """A group trusts a base kernel as far as that tells it from the others.

    `between` is each base kernel's mean between two groups. The `common` weight is multiplied by a
    group's likeness to itself over its mean likeness to all, and their total stays as it was.
    """
    overall = einsum("lgh,h->gl", between, normalise(sizes))
    contrast = (jnp.diagonal(between, axis1=1, axis2=2).T + 1e-9) / (overall + 1e-9)
    return normalise(common * jnp.abs(contrast)) * common.sum()


def likeness(
    first: Float[Array, "group part"],
    between: Float[Array, "part group other_group"],
    second: Float[Array, "other_group part"],
) -> Float[jax.Array, "group other_group"]:
    """Eq. 1 and 3: the mean of the likenesses under the one group's weights and the other's."""
    return (einsum("gl,lgh->gh", first, between) + einsum("hl,lgh->gh", second, between)) / 2
