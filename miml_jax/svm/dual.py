"""The SVM dual with a bias, solved by sequential minimal optimisation.

One form serves classification and regression. With signed coefficients `a` (`y·α` in
classification) the machine is `f(x) = Σ aᵢ kernel(xᵢ, x) + bias`, and `a` solves

    minimise ½ aᵀ gram a − targetᵀ a    subject to    lower ≤ a ≤ upper,  Σ a = 0.

An example with `lower = upper = 0` is masked. Gradients come from the optimality conditions.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Real

from miml_jax.numerics import linalg
from miml_jax.numerics.arrays import Array, Integer, Scalar, matmul
from miml_jax.numerics.one_kernel import at, one_kernel
from miml_jax.svm import smo


class Problem(NamedTuple):
    gram: Float[Array, "example example"]
    target: Float[Array, "example"]
    lower: Float[Array, "example"]  # at most 0
    upper: Float[Array, "example"]  # at least 0


class Solution(NamedTuple):
    coefficients: Float[jax.Array, "example"]
    bias: Float[jax.Array, ""]
    # False if the steps ran out, which a smaller bound (C) usually mends.
    converged: Bool[jax.Array, ""]
    steps: Integer


def classification(
    gram: Float[Array, "example example"],
    signs: Real[Array, "example"],
    bounds: Scalar | Float[Array, "example"],
) -> Problem:
    """The soft-margin classifier. `signs` are +1, −1, or 0 to mask; `bounds` is C, by example."""
    signs = jnp.asarray(signs, gram.dtype)
    return Problem(
        gram, signs, jnp.where(signs < 0, -bounds, 0.0), jnp.where(signs > 0, bounds, 0.0)
    )


def solve_regression(
    gram: Float[Array, "example example"],
    values: Float[Array, "example"],
    bounds: Scalar | Float[Array, "example"],
    epsilon: Scalar,
    tolerance: float = 1e-3,
) -> Solution:
    """Support vector regression with an `epsilon`-insensitive loss. A bound of 0 masks."""
    count = len(values)
    bounds, zeros = jnp.broadcast_to(bounds, (count,)), jnp.zeros(count)
    problem = Problem(
        jnp.tile(gram, (2, 2)),
        jnp.concatenate([values - epsilon, values + epsilon]),
        jnp.concatenate([zeros, -bounds]),
        jnp.concatenate([bounds, zeros]),
    )
    solution = solve(jax.lax.stop_gradient(problem), tolerance=tolerance)
    a = solution.coefficients.reshape(2, count).sum(axis=0)
    # Only one side of an example's tube can bind, so the derivative needs half the variables.
    above = jnp.where(a != 0, a, values - matmul(gram, a) - solution.bias) > 0
    edge = values - jnp.where(above, epsilon, -epsilon)
    near = Problem(gram, edge, jnp.where(above, 0.0, -bounds), jnp.where(above, bounds, 0.0))
    return Solution(*differentiable(near, a, solution.bias), solution.converged, solution.steps)


@partial(jax.jit, static_argnames="max_steps")
def solve(
    problem: Problem,
    start: Float[Array, "example"] | None = None,
    tolerance: float = 1e-3,
    max_steps: int | None = None,
) -> Solution:
    """Solves `problem`, from any `start`, with the second-order pair selection of Fan et al.

    Batch it with `jax.vmap`. It stops when no pair violates optimality by more than `tolerance`.
    """
    gram, target, lower, upper = fixed = jax.lax.stop_gradient(problem)
    limit = 1000 + 40 * len(target) if max_steps is None else max_steps

    @one_kernel
    def descend(gram: Array, box: tuple, start: tuple, tolerance: Scalar) -> smo.Progress:
        return smo.descend(partial(at, gram), jnp.diagonal(gram), box, start, tolerance, limit)

    if start is None:
        a, residual = jnp.zeros_like(target), target
    else:
        a = _feasible(jax.lax.stop_gradient(start), lower, upper)
        residual = target - matmul(gram, a)
    enough = jax.lax.stop_gradient(tolerance)
    a, residual, _, unsolved, steps = descend(gram, (lower, upper), (a, residual), enough)
    bias = jnp.sum(_bias_weights(fixed, a, residual) * residual)
    converged = ~unsolved & jnp.isfinite(bias)
    return Solution(*differentiable(problem, a, bias), converged, steps)


def _feasible(
    start: Float[Array, "example"], lower: Float[Array, "example"], upper: Float[Array, "example"]
) -> Float[jax.Array, "example"]:
    """`start` clipped to the box, with its heavier sign shrunk until the sum is zero."""
    a = jnp.clip(start, lower, upper)
    up, down = jnp.sum(jnp.maximum(a, 0)), jnp.sum(jnp.maximum(-a, 0))
    shrunk = a * jnp.minimum(up, down) / jnp.maximum(jnp.where(a > 0, up, down), 1e-30)
    return jnp.where(jnp.abs(up - down) <= 1e-6 * up, a, shrunk)


def free_set(problem: Problem, coefficients: Float[Array, "example"]) -> Bool[Array, "example"]:
    """The examples strictly inside their bounds, which lie on the margin."""
    slack = 1e-6 * jnp.minimum(problem.upper - problem.lower, jnp.max(jnp.abs(coefficients)))
    return (coefficients > problem.lower + slack) & (coefficients < problem.upper - slack)


def _bias_weights(
    problem: Problem, a: Float[Array, "example"], residual: Float[Array, "example"]
) -> Float[jax.Array, "example"]:
    """The bias is the mean residual on the margin, or else of the two that bracket it."""
    free = free_set(problem, a)
    rises = 2 * a < problem.lower + problem.upper
    falls = ~rises & (problem.lower < problem.upper)
    high = rises & (residual == jnp.max(jnp.where(rises, residual, -jnp.inf)))
    low = falls & (residual == jnp.min(jnp.where(falls, residual, jnp.inf)))
    bracket = high / jnp.maximum(high.sum(), 1) + low / jnp.maximum(low.sum(), 1)
    weights = jnp.where(free.any(), free, bracket).astype(a.dtype)
    return weights / jnp.maximum(weights.sum(), 1)


@jax.custom_jvp
def differentiable(
    problem: Problem, coefficients: Float[jax.Array, "example"], bias: Float[jax.Array, ""]
) -> tuple[Float[jax.Array, "example"], Float[jax.Array, ""]]:
    """Returns the solution of `problem` as given, but with its derivatives to `problem`."""
    return coefficients, bias


@differentiable.defjvp
def _tangents(primals: tuple, tangents: tuple) -> tuple:
    """Bounded examples follow their bounds; those on the margin stay there; the sum stays zero."""
    problem, a, bias = primals
    change = tangents[0]
    gram, free = problem.gram, free_set(problem, a)
    at_upper = 2 * a > problem.lower + problem.upper
    d_bound = jnp.where(free, 0.0, jnp.where(at_upper, change.upper, change.lower))
    d_residual = change.target - matmul(change.gram, a) - matmul(gram, d_bound)

    on = free.astype(gram.dtype)
    # The ridge keeps duplicate examples from making the system singular.
    ridge = 8 * jnp.finfo(gram.dtype).eps * jnp.diagonal(gram) + 1e-12
    inner = gram * on * on[:, None] + jnp.diag(jnp.where(free, ridge, 1.0))
    system = jnp.block([[inner, on[:, None]], [on, jnp.where(free.any(), 0.0, 1.0)[None]]])
    bracket = _bias_weights(problem, a, problem.target - matmul(gram, a))
    last = jnp.where(free.any(), -jnp.sum(d_bound), jnp.sum(bracket * d_residual))
    d_free = linalg.solve(system, jnp.append(on * d_residual, last))
    return differentiable(problem, a, bias), (d_free[:-1] + d_bound, d_free[-1])
