"""From pairwise to multi-class probabilities: the second method of Wu, Lin and Weng (2004)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.numerics.arrays import Array, Integer, normalise

_STEPS = 6  # of conjugate gradients, each of which gains over a digit


def couple(
    pairwise: Float[Array, "classes classes point"], seen: Bool[Array, "classes"]
) -> Float[jax.Array, "classes point"]:
    """The `p` on the simplex that minimises `Σᵢⱼ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)²`.

    `pairwise[i, j, n]` is `rᵢⱼ = p(i | i or j)` for point `n`, and `seen[i]` says which classes
    take part; the others get zero. Points come last so that the arithmetic vectorises over them.
    """
    count = len(seen)
    meets = (seen & seen[:, None] & ~jnp.eye(count, dtype=bool))[..., None]
    wins = jnp.clip(pairwise, 1e-6, 1 - 1e-6)
    ties = jnp.where(meets, wins * (1 - wins), 0.0)
    own = jnp.sum(jnp.where(meets, wins**2, 0.0), axis=0) + ~seen[:, None]
    ones = jnp.broadcast_to(seen[:, None], own.shape).astype(own.dtype)

    # With Q the quadratic form, the minimiser is proportional to (Q + 11ᵀ)⁻¹ 1.
    def product(p: Float[jax.Array, "classes point"]) -> Float[jax.Array, "classes point"]:
        # Spelled out, the sum fuses into one loop, which is three times as fast as a reduction.
        coupled = sum(ties[i] * p[i] for i in range(count))
        return own * p - coupled + ones * jnp.sum(ones * p, axis=0)

    def conjugate_gradients(
        product: Callable[[Float[jax.Array, "classes point"]], Float[jax.Array, "classes point"]],
        right: Float[jax.Array, "classes point"],
    ) -> Float[jax.Array, "classes point"]:
        inverse = 1 / (own + 1e-3)
        scaled = inverse * ones

        def precondition(r: Float[jax.Array, "classes point"]) -> Float[jax.Array, "classes point"]:
            """Multiplies by `(diagonal + 11ᵀ)⁻¹`, after Sherman and Morrison."""
            return inverse * r - scaled * jnp.sum(scaled * r, axis=0) / (
                1 + jnp.sum(scaled, axis=0)
            )

        def step(_: Integer, state: tuple) -> tuple:
            x, residual, direction, previous = state
            z = precondition(residual)
            size = jnp.sum(residual * z, axis=0)
            direction = z + jnp.where(previous > 1e-30, size / previous, 0.0) * direction
            image = product(direction)
            curvature = jnp.sum(direction * image, axis=0)
            length = jnp.where(curvature > 1e-30, size / curvature, 0.0)
            return x + length * direction, residual - length * image, direction, size

        zeros = jnp.zeros_like(right)
        return jax.lax.fori_loop(0, min(count + 1, _STEPS), step, (zeros, right, zeros, zeros[0]))[
            0
        ]

    p = jax.lax.custom_linear_solve(product, ones, conjugate_gradients, symmetric=True)
    return normalise(jnp.maximum(p, 0.0) * ones, axis=0)
