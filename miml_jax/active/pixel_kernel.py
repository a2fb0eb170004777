"""The kernel between pixels, whose mix of tokens and filters and whose width the answers choose.

    k(x, y) = exp(−gamma ((1 − share) ‖tokens(x) − tokens(y)‖² + share ‖filters(x) − filters(y)‖²))

Both numbers are posterior means over a grid, by the marginal likelihood of the labels under the
exact Gaussian process.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float, Int

from miml_jax.kernels import RBF, Kernel, Scaled, squared_distance
from miml_jax.numerics.arrays import Array, Scalar, matmul

EXAMPLES = 256  # labelled pixels that the choice rests on
_SHARES = np.array([0.03, 0.08, 0.2, 0.45, 0.8], np.float32)
_GAMMAS = np.array([0.1, 0.25, 0.6, 1.5], np.float32)


class Mix(NamedTuple):
    share: Scalar = 0.17  # of the squared distance that the filters have
    gamma: Scalar = 0.3


PRIOR = Mix()
_SPREAD = Mix(1.0, 0.7)  # of the prior: on the share's logit, and on gamma's logarithm


@jax.jit
def mixed_kernel(mix: Mix, is_filter: Bool[Array, "feature"]) -> Kernel:
    """Of one type for the prior and for a learned mix, or the loop would be compiled twice."""
    share, gamma = (jnp.asarray(value, jnp.float32) for value in mix)
    scale = jnp.where(is_filter, share, 1 - share) ** -0.5
    return Scaled(RBF(gamma), jnp.zeros(len(is_filter)), scale)


def log_evidence(
    gram: Float[Array, "example example"],
    labels: Int[Array, "example"],
    noise: Float[Array, "example"],
) -> Float[jax.Array, ""]:
    """`−n/2 log Σₖ yₖᵀ A⁻¹ yₖ − ½ log |A|`, where `A = gram + diag(noise)`.

    That is the log marginal likelihood of the centred one-hot `labels`, at the best scale of the
    outputs and counted for one class: the others say the same again. Negative labels are padding.
    """
    real = labels >= 0
    alike = (labels[:, None] == labels) & real
    classes = jnp.maximum(jnp.sum(real / jnp.maximum(alike.sum(axis=1), 1)), 2)
    pairs = real & real[:, None]
    factor = jnp.linalg.cholesky(gram * pairs + jnp.diag(jnp.where(real, noise, 1.0)))
    root = solve_triangular(factor, jnp.eye(len(labels)), lower=True)
    misfit = jnp.sum(matmul(root.T, root) * (alike - 1 / classes) * pairs)
    return -real.sum() / 2 * jnp.log(misfit + 1e-9) - jnp.sum(jnp.log(jnp.diagonal(factor)))


@jax.jit
def learn_mix(
    features: Float[Array, "example feature"],
    labels: Int[Array, "example"],
    noise: Float[Array, "example"],
    is_filter: Bool[Array, "feature"],
) -> Mix:
    """The posterior mean of the mix. `labels` are negative in the padding."""
    parts = features * ~is_filter, features * is_filter
    tokens, filters = (squared_distance(part, part) for part in parts)
    logit = jax.scipy.special.logit

    def log_posterior(mix: Mix) -> Float[jax.Array, ""]:
        gram = jnp.exp(-mix.gamma * ((1 - mix.share) * tokens + mix.share * filters))
        # A wider kernel leaves less signal, so its noise is scaled down with it.
        evidence = log_evidence(gram, labels, noise * jnp.sqrt(mix.gamma / PRIOR.gamma))
        far = (logit(mix.share) - logit(PRIOR.share)) / _SPREAD.share
        return evidence - (far**2 + (jnp.log(mix.gamma / PRIOR.gamma) / _SPREAD.gamma) ** 2) / 2

    grid = Mix(*(axis.ravel() for axis in np.meshgrid(_SHARES, _GAMMAS)))
    odds = jax.nn.softmax(jax.lax.map(log_posterior, grid))
    return Mix(*(jnp.exp(jnp.sum(odds * np.log(values))) for values in grid))
