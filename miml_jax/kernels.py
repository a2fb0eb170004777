"""Kernels between regions, and between weighted sets of regions.

A kernel is a pytree that maps `[n, feature]` and `[m, feature]` to `[n, m]`. Its numbers are
leaves, so `jax.grad` reaches them. A plain function becomes one through `jax.tree_util.Partial`.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.bags import Bags
from miml_jax.numerics.arrays import (
    Array,
    Scalar,
    einsum,
    map_blocks,
    matmul,
    normalise,
    spread_sample,
)
from miml_jax.numerics.nystrom import Kernel

KERNEL_NAMES = ("rbf", "linear", "quadratic", "chi2")
_SAMPLE = 4096  # regions that the data-driven defaults are estimated from
_FARTHEST = 1e6  # scaled features are clipped here, so that their squares stay finite


def _static(**options: Any) -> Any:
    return dataclasses.field(metadata={"static": True}, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linear:
    """`x·y`."""

    def __call__(
        self, x: Float[Array, "n feature"], y: Float[Array, "m feature"]
    ) -> Float[jax.Array, "n m"]:
        return matmul(x, y.T)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Polynomial:
    """`(1 + scale x·y)^degree`. VG's binary study uses the quadratic."""

    scale: Scalar
    degree: int = _static(default=2)

    def __call__(
        self, x: Float[Array, "n feature"], y: Float[Array, "m feature"]
    ) -> Float[jax.Array, "n m"]:
        return (1 + self.scale * matmul(x, y.T)) ** self.degree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RBF:
    """`exp(−gamma ‖x − y‖²)`. Features far from the origin need `Scaled` around it in float32."""

    gamma: Scalar

    def __call__(
        self, x: Float[Array, "n feature"], y: Float[Array, "m feature"]
    ) -> Float[jax.Array, "n m"]:
        return jnp.exp(-self.gamma * squared_distance(x, y))


def squared_distance(
    x: Float[Array, "n feature"], y: Float[Array, "m feature"]
) -> Float[jax.Array, "n m"]:
    """`‖x − y‖²` between rows."""
    squares = jnp.sum(x * x, axis=1)[:, None] + jnp.sum(y * y, axis=1) - 2 * matmul(x, y.T)
    return jnp.maximum(squares, 0.0)


def chi_squared_distance(
    x: Float[Array, "n feature"], y: Float[Array, "m feature"]
) -> Float[jax.Array, "n m"]:
    """`Σ (x − y)² / (x + y)` between rows of non-negative features."""

    def rows(block: Float[Array, "block feature"]) -> Float[jax.Array, "block m"]:
        total = block[:, None] + y
        return jnp.sum((block[:, None] - y) ** 2 / jnp.where(total > 0, total, 1.0), axis=-1)

    return map_blocks(rows, x, max(1, 2**22 // y.size))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ChiSquared:
    """`exp(−gamma Σ (x − y)² / (x + y))`, for histograms."""

    gamma: Scalar

    def __call__(
        self, x: Float[Array, "n feature"], y: Float[Array, "m feature"]
    ) -> Float[jax.Array, "n m"]:
        return jnp.exp(-self.gamma * chi_squared_distance(x, y))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scaled:
    """`kernel` on `(x − centre) / scale`."""

    kernel: Kernel
    centre: Float[Array, "feature"]
    scale: Float[Array, "feature"]

    def transform(self, x: Float[Array, "*batch feature"]) -> Float[jax.Array, "*batch feature"]:
        return jnp.clip((x - self.centre) / self.scale, -_FARTHEST, _FARTHEST)

    def __call__(
        self, x: Float[Array, "n feature"], y: Float[Array, "m feature"]
    ) -> Float[jax.Array, "n m"]:
        return self.kernel(self.transform(x), self.transform(y))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Columns:
    """`kernel` on the features from `start` up to `stop`."""

    kernel: Kernel
    start: int = _static()
    stop: int = _static()

    def __call__(
        self, x: Float[Array, "n feature"], y: Float[Array, "m feature"]
    ) -> Float[jax.Array, "n m"]:
        return self.kernel(x[:, self.start : self.stop], y[:, self.start : self.stop])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mixture:
    """`Σ weights[i] parts[i](x, y)`, with non-negative weights."""

    weights: Float[Array, "part"]
    parts: tuple[Kernel, ...]

    def __call__(
        self, x: Float[Array, "n feature"], y: Float[Array, "m feature"]
    ) -> Float[jax.Array, "n m"]:
        return jnp.asarray(sum(self.weights[i] * part(x, y) for i, part in enumerate(self.parts)))


def as_pytree(function: Callable[..., Any]) -> Any:
    """`function` as something that compiled code takes as an argument."""
    is_opaque = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_opaque else function


@partial(jax.jit, static_argnames="name")
def default_kernel(bags: Bags, name: str = "rbf", sharpness: Scalar = 1.0) -> Kernel:
    """One of `KERNEL_NAMES`, fitted to the spread of the regions without any label.

    Features whose rows all have one length (embeddings, roots of histograms) keep their relative
    scales; any others are standardised. The RBF's gamma is `sharpness` over the typical squared
    distance between regions. A far outlier does not move these estimates.
    """
    indices, real = spread_sample(bags.mask.ravel(), min(_SAMPLE, bags.mask.size))
    sample = bags.features.reshape(bags.mask.size, -1)[indices]
    weights = normalise(real.astype(jnp.float32))

    def median(values: Float[Array, "sample"]) -> Float[jax.Array, ""]:
        return jnp.nanmedian(jnp.where(real, values, jnp.nan))

    if name == "chi2":
        typical = median(chi_squared_distance(sample, matmul(weights, sample)[None])[:, 0])
        return ChiSquared(sharpness / jnp.where(typical > 1e-12, 2 * typical, 1.0))

    # Rows a hundred times farther from a middling row than most are left out as outliers.
    middle = sample[jnp.argsort(jnp.where(real, jnp.abs(sample).sum(1), jnp.inf))[real.sum() // 2]]
    offsets = jnp.max(jnp.abs(sample - middle), axis=1)
    limit = 100 * median(offsets)
    weights = normalise(jnp.where((offsets <= limit) | (limit == 0), weights, 0.0))
    sample = jnp.where(weights[:, None] > 0, sample, middle)
    centre = middle + matmul(weights, sample - middle)
    deviation = jnp.sqrt(matmul(weights, (sample - centre) ** 2) + 1e-30)
    lengths = jnp.sqrt(jnp.sum(sample**2, axis=1) + 1e-30)
    spread = jnp.sqrt(jnp.sum(deviation**2))
    one_length = matmul(weights, jnp.abs(lengths - matmul(weights, lengths))) < 0.01 * spread
    varies = deviation > 1e-6 * jnp.abs(centre) + 1e-12
    standard = jnp.where(varies, deviation * jnp.sqrt(jnp.sum(varies)), 1 + jnp.abs(centre))
    scale = jnp.where(one_length & varies.any(), spread, standard)
    # Regions now lie at a mean squared distance of 1 from the centre, and of 2 from each other.
    inner: dict[str, Kernel] = {
        "rbf": RBF(sharpness / 2),
        "linear": Linear(),
        "quadratic": Polynomial(sharpness),
    }
    return Scaled(inner[name], centre, scale)


def set_kernel(
    kernel: Kernel,
    x: Float[Array, "n region feature"],
    x_weights: Float[Array, "n region"],
    y: Float[Array, "m other_region feature"],
    y_weights: Float[Array, "m other_region"],
) -> Float[jax.Array, "n m"]:
    """`Σᵢⱼ vᵢ wⱼ kernel(xᵢ, yⱼ)` between sets of regions, in bounded memory."""
    flat = y.reshape(-1, y.shape[-1])

    def rows(
        block: tuple[Float[Array, "block region feature"], Float[Array, "block region"]],
    ) -> Float[jax.Array, "block m"]:
        sets, weights = block
        values = kernel(sets.reshape(-1, sets.shape[-1]), flat)
        return einsum(
            "ai,aibj,bj->ab", weights, values.reshape(*weights.shape, *y.shape[:2]), y_weights
        )

    return map_blocks(rows, (x, x_weights), max(1, 2**24 // (x.shape[1] * len(flat))))


def normalised_set_kernel(kernel: Kernel, x: Bags, y: Bags) -> Float[jax.Array, "n m"]:
    """Gärtner's NSK: the kernel between the bags' means in feature space."""
    return set_kernel(
        kernel, x.features, normalise(1.0 * x.mask), y.features, normalise(1.0 * y.mask)
    )


def set_weights(
    posteriors: Float[Array, "*bag region"],
    mask: Bool[Array, "*bag region"],
    normalised: bool = True,
) -> Float[jax.Array, "*bag region"]:
    """The multi-label set kernel's weights, from `p(the bag's label | region)`.

    VG's Eq. 1 is `normalised=False`. There a bag's length in feature space grows with the model's
    confidence in it. On textons that names true regions better, and cut segments worse.
    """
    weights = jnp.where(mask, posteriors + 1e-9, 0.0)
    return normalise(weights) if normalised else weights


def multi_label_set_kernel(
    kernel: Kernel,
    x: Bags,
    x_posteriors: Float[Array, "n region"],
    y: Bags,
    y_posteriors: Float[Array, "m other_region"],
    normalised: bool = True,
) -> Float[jax.Array, "n m"]:
    """VG's kernel between bags, each weighted by its regions' posteriors for its own label."""
    x_weights = set_weights(x_posteriors, x.mask, normalised)
    y_weights = set_weights(y_posteriors, y.mask, normalised)
    return set_kernel(kernel, x.features, x_weights, y.features, y_weights)
