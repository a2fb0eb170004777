"""The kernel between pixels, whose mix of tokens and filters and whose width the answers choose.

    k(x, y) = exp(−gamma ((1 − share) ‖tokens(x) − tokens(y)‖² + share ‖filters(x) − filters(y)‖²))

Both numbers are posterior means over a grid, by the marginal likelihood of the labels under the
exact Gaussian process.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import NO_ANSWER, NO_CLASS, take
from miml_jax.kernels import RBF, Kernel, Scaled, squared_distance
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import Array, Scalar, matmul
from miml_jax.numerics.linalg import cholesky, solve_triangular
from miml_jax.pixels import PixelBags, first_instances
from miml_jax.questions.observations import (
    PLAIN,
    SHAPE,
    STROKE,
    Observations,
    group_starts,
    joined,
    only,
)

EXAMPLES = 256  # labelled pixels that the choice rests on
_FEW, _CODES = 32, 512  # labels in all; and more than there can be classes
_SHARES = np.array([0.03, 0.08, 0.2, 0.45, 0.8], np.float32)
_GAMMAS = np.array([0.1, 0.25, 0.6, 1.5], np.float32)


class Mix(NamedTuple):
    share: Scalar  # of the squared distance that the filters have
    gamma: Scalar


PRIOR = Mix(np.float32(0.17), np.float32(0.3))
_SPREAD = Mix(1.0, 0.7)  # of the prior: on the share's logit, and on gamma's logarithm


def mixed_kernel(mix: Mix, is_filter: Bool[Array, "feature"]) -> Kernel:
    share, gamma = mix
    scale = jnp.where(is_filter, share, 1 - share) ** -0.5
    return Scaled(RBF(gamma), jnp.zeros(len(is_filter)), scale)


def filter_share(kernel: Kernel, is_mixed: bool) -> Scalar:
    """That of a `mixed_kernel`. Any other is taken to have the usual one."""
    return kernel.scale[-1] ** -2 if is_mixed and isinstance(kernel, Scaled) else PRIOR.share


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
    factor = cholesky(gram * pairs + jnp.diag(jnp.where(real, noise, 1.0)))
    root = solve_triangular(factor, jnp.eye(len(labels)), lower=True)
    misfit = jnp.sum(matmul(root.T, root) * (alike - 1 / classes) * pairs)
    return -real.sum() / 2 * jnp.log(misfit + 1e-9) - jnp.sum(jnp.log(jnp.diagonal(factor)))


@jax.jit
def learn_mix(rows: Observations, base_noise: Scalar, is_filter: Bool[Array, "feature"]) -> Mix:
    """The posterior mean of the mix, from some `kernel_training_rows`."""
    rows = take(rows, slice(EXAMPLES))
    features, labels, base_noise = jax.lax.stop_gradient((rows.features, rows.labels, base_noise))
    labels = jnp.where(rows.bags >= 0, labels - NO_CLASS, -1)
    alike = jnp.maximum(jnp.sum((labels[:, None] == labels) & (labels >= 0), axis=1), 1)
    noise = base_noise * jnp.sqrt(alike * jnp.mean(1 / alike, where=labels >= 0))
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


def _evenly(table: Observations, among: Bool[Array, "row"], size: int) -> Observations:
    """So many of the first 16, 32, 64… of some rows, so that the choice seldom changes."""
    sizes, slots = 16 << np.arange(24), jnp.arange(size)
    count = jnp.max(sizes * (sizes <= among.sum()))
    chosen = jnp.searchsorted(jnp.cumsum(among), slots * jnp.maximum(count // size, 1) + 1)
    rows = take(table, chosen.clip(max=len(among) - 1))
    return only(jax.tree.map(lambda x: (x.T * (slots < count)).T, rows), slots < count)


@partial(jax.jit, static_argnames="of_objects")
def kernel_training_rows(table: Observations, of_objects: bool = False) -> Observations:
    """EXAMPLES observations of classes; and then some rows of objects, which are only landmarks.

    Strokes are no fair sample of their class, so they serve only where other labels lack.
    """
    starts, codes = group_starts(table) & (table.labels != NO_ANSWER), table.labels - NO_CLASS
    plain = jnp.zeros(_CODES, int).at[codes].add(starts & (table.roles == PLAIN), mode="drop")
    are_lacking = (plain[codes] == 0) | (plain.sum() < _FEW)
    named = starts & ((table.roles == PLAIN) | (table.roles == STROKE) & are_lacking)
    parts = [named, *[(table.bags >= 0) & (table.roles == SHAPE)] * of_objects]
    return joined(*(_evenly(table, among, EXAMPLES) for among in parts))


def is_filter(bags: PixelBags) -> Bool[np.ndarray, "feature"]:
    return np.repeat([False, True], [bags.groups.tokens, bags.groups.filters])


@partial(jax.jit, static_argnames="rank")
def feature_map(bags: PixelBags, rows: Observations, mix: Mix, rank: int) -> nystrom.FeatureMap:
    """Up to a third of the landmarks are labelled pixels, so that rare classes have their own.

    Up to half are pixels of outlined objects.
    """
    points, slots = bags.features[first_instances(bags, rank)][::-1], jnp.arange(rank)
    taken = jnp.int32(0)
    for start, most in zip(
        range(0, len(rows.bags), EXAMPLES), (rank // 3, rank // 2), strict=False
    ):
        part = take(rows, slice(start, start + EXAMPLES))
        own = jnp.minimum(count := jnp.sum(part.bags >= 0), most)
        turns = ((slots - taken) * count // jnp.maximum(own, 1)).clip(0, EXAMPLES - 1)
        is_own = (slots >= taken) & (slots < taken + own)
        points, taken = jnp.where(is_own[:, None], part.features[turns], points), taken + own
    return nystrom.map_through(mixed_kernel(mix, is_filter(bags)), points, slots >= 0, rank)
