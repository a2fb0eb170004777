"""The dual of an SVM without a bias: `max α·linear − ½ αᵀQα` over the box `0 ≤ α ≤ upper`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.numerics.arrays import Array, Integer, Scalar, matmul
from miml_jax.numerics.one_kernel import at, one_kernel, put
from miml_jax.numerics.platforms import is_cpu
from miml_jax.svm.smo import largest, near_argmax

_STEPS_PER_CHECK = 32
_State = tuple[Float[jax.Array, "row"], Float[jax.Array, "row"]]  # alpha and the slopes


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
    alpha = jnp.clip(start, 0.0, upper).astype(quadratic.dtype)
    slopes = jnp.asarray(linear) - matmul(quadratic, alpha)
    given = quadratic, upper, (alpha, slopes), tolerance, sweeps * len(upper)
    alpha, slopes = one_kernel(_ascend)(*jax.lax.stop_gradient(given))
    return BoxSolution(alpha, slopes, jnp.max(violations(alpha, slopes, upper)) <= tolerance)


def _ascend(
    quadratic: Float[Array, "row row"],
    upper: Float[Array, "row"],
    start: _State,
    tolerance: Scalar,
    limit: Integer,
) -> _State:
    curvature = jnp.maximum(jnp.diagonal(quadratic), 1e-12)
    inverse_curvature = 1 / curvature

    def step(_: Integer, state: _State) -> _State:
        alpha, slopes = state
        moves = jnp.clip(alpha + slopes * inverse_curvature, 0.0, upper) - alpha
        row = near_argmax(jnp.abs(moves * (slopes - moves * curvature / 2)))
        old, ideal = at(alpha, row), at(slopes, row) * at(inverse_curvature, row)
        moved = jnp.clip(old + ideal, 0.0, at(upper, row))
        return put(alpha, row, moved), slopes - (moved - old) * at(quadratic, row)

    return jax.lax.while_loop(
        lambda loop: ~(largest(violations(*loop[0], upper)) <= tolerance) & (loop[1] < limit),
        lambda loop: (
            jax.lax.fori_loop(0, _STEPS_PER_CHECK, step, loop[0], unroll=1 if is_cpu() else 4),
            loop[1] + _STEPS_PER_CHECK,
        ),
        (start, 0),
    )[0]
