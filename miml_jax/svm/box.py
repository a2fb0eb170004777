"""The dual of an SVM without a bias: `max α·linear − ½ αᵀQα` over the box `0 ≤ α ≤ upper`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.arrays import Array, Integer, Scalar, matmul
from miml_jax.svm.smo import near_argmax

_STEPS_PER_CHECK = 32


class BoxSolution(NamedTuple):
    alpha: Float[jax.Array, "row"]
    slopes: Float[jax.Array, "row"]  # the objective's gradient; in an SVM, 1 less each row's margin
    # Whether no row violates its optimality condition by over the tolerance.
    converged: Bool[jax.Array, ""]


def violations(
    alpha: Float[Array, "row"], slopes: Float[Array, "row"], upper: Float[Array, "row"]
) -> Float[jax.Array, "row"]:
    """How steeply each row could still raise the objective. All are zero at the optimum."""
    return jnp.maximum(jnp.where(alpha < upper, slopes, 0.0), jnp.where(alpha > 0, -slopes, 0.0))


@jax.jit
def solve_box(
    quadratic: Float[Array, "row row"],
    upper: Float[Array, "row"],
    linear: Scalar | Float[Array, "row"] = 1.0,
    start: Scalar | Float[Array, "row"] = 0.0,
    tolerance: Scalar = 1e-3,
    sweeps: Integer = 200,
) -> BoxSolution:
    """Greedy coordinate ascent, for at most `sweeps` steps a row. Padding has `upper` zero.

    >>> solve_box(jnp.array([[2.0, 0.0], [0.0, 0.5]]), jnp.ones(2)).alpha.tolist()
    [0.5, 1.0]
    """
    curvature = jnp.maximum(jnp.diagonal(quadratic), 1e-12)
    inverse_curvature = 1 / curvature

    def step(
        _: Integer, state: tuple[Float[jax.Array, "row"], Float[jax.Array, "row"]]
    ) -> tuple[Float[jax.Array, "row"], Float[jax.Array, "row"]]:
        alpha, slopes = state
        moves = jnp.clip(alpha + slopes * inverse_curvature, 0.0, upper) - alpha
        row = near_argmax(jnp.abs(moves * (slopes - moves * curvature / 2)))
        moved = jnp.clip(alpha[row] + slopes[row] * inverse_curvature[row], 0.0, upper[row])
        return alpha.at[row].set(moved), slopes - (moved - alpha[row]) * quadratic[row]

    def converged(
        state: tuple[Float[jax.Array, "row"], Float[jax.Array, "row"]],
    ) -> Bool[jax.Array, ""]:
        return jnp.max(violations(*state, upper)) <= tolerance

    alpha = jnp.clip(start, 0.0, upper).astype(quadratic.dtype)
    slopes = jnp.asarray(linear) - matmul(quadratic, alpha)
    state, _ = jax.lax.while_loop(
        lambda loop: ~converged(loop[0]) & (loop[1] < sweeps * len(upper)),
        lambda loop: (
            jax.lax.fori_loop(0, _STEPS_PER_CHECK, step, loop[0]),
            loop[1] + _STEPS_PER_CHECK,
        ),
        ((alpha, slopes), 0),
    )
    return BoxSolution(*state, converged(state))
