"""Adds one example to a solved SVM exactly, after Cauwenberghs and Poggio (2000).

The new coefficient grows from zero while every other example keeps its optimality conditions.
The path is linear between events at which an example joins or leaves the margin. Its directions
are one column of the bordered Gram matrix swept on the margin set (Goodnight's sweep operator).
An event is a rank-one change of that tableau, and is kept as a vector rather than applied, so
one tableau serves any number of hypothetical examples.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.numerics import linalg
from miml_jax.numerics.arrays import Array, Scalar, matmul
from miml_jax.numerics.one_kernel import one_kernel, put
from miml_jax.svm.dual import Problem, Solution, differentiable, free_set

# A little slack in `Σ a = 0` lets the bias move while no example is on the margin.
_SLACK = 3e-4
_RIDGE = 2e-5  # of the mean diagonal: lets duplicates share the margin


class Tableau(NamedTuple):
    """A solved problem, ready for additions. The bias has the last of the `n + 1` places."""

    swept: Float[jax.Array, "example+1 example+1"]
    on_margin: Bool[jax.Array, "example+1"]
    values: Float[jax.Array, "example+1"]  # the coefficients, then the bias
    errors: Float[jax.Array, "example+1"]  # decision value minus target


class _Path(NamedTuple):
    on_margin: Bool[jax.Array, "example+1"]
    values: Float[jax.Array, "example+1"]
    errors: Float[jax.Array, "example+1"]
    column: Float[jax.Array, "example+1"]  # the new example's column of the tableau
    corner: Float[jax.Array, ""]  # and its diagonal entry
    size: Float[jax.Array, ""]  # of the new coefficient
    shortfall: Float[jax.Array, ""]  # of the new example from its margin
    # The tableau is `swept − Σ vector vectorᵀ / pivot`.
    vectors: Float[jax.Array, "event example+1"]
    pivots: Float[jax.Array, "event"]
    events: Int[jax.Array, ""]
    done: Bool[jax.Array, ""]


def _ridge(gram: Float[Array, "example example"]) -> Float[jax.Array, ""]:
    return _RIDGE * jnp.mean(jnp.diagonal(gram)) + 1e-12


def tableau(problem: Problem, coefficients: Float[Array, "example"], bias: Scalar) -> Tableau:
    """Prepares the solution of `problem` for `add`."""
    problem, coefficients, bias = jax.lax.stop_gradient((problem, coefficients, bias))
    count = len(coefficients)
    ones = jnp.ones((count, 1))
    gram = _ridge(problem.gram) * jnp.eye(count) + problem.gram
    bordered = jnp.block([[gram, ones], [ones.T, jnp.full((1, 1), -_SLACK)]])
    errors = matmul(problem.gram, coefficients) + bias - problem.target
    # An empty margin puts 1 / _GIVE into every entry, at the cost of four digits. Where a machine
    # has one class only, all of its examples lie on the margin, and the first is counted so.
    free, real = free_set(problem, coefficients), problem.lower < problem.upper
    touching = real & (jnp.abs(errors) < 1e-6) & ~free.any()
    on_margin = jnp.append(free | (touching & (jnp.cumsum(touching) == 1)), True)
    both = on_margin & on_margin[:, None]
    identity = jnp.eye(count + 1)
    inverse = linalg.solve(jnp.where(both, bordered, identity), identity) * both
    across = matmul(inverse, bordered) * ~on_margin
    rest = (bordered - matmul(bordered, across)) * (~on_margin & ~on_margin[:, None])
    swept = rest + across + across.T - inverse
    return Tableau(swept, on_margin, jnp.append(coefficients, bias), jnp.append(errors, 0.0))


@partial(jax.jit, static_argnames="max_events")
def add(
    problem: Problem,
    table: Tableau,
    row: Float[Array, "example+1"],
    sign: Scalar,
    bound: Scalar,
    max_events: int = 48,
) -> Solution:
    """The solution of a classification `problem` with one more example, which comes last.

    `row` is its kernel with the `n` examples and then with itself. If the events run out, the
    result is not `converged`: it is then the exact solution for a smaller `bound`.
    """
    grown = Problem(
        jnp.block([[problem.gram, row[:-1, None]], [row[None]]]),
        jnp.append(problem.target, sign),
        jnp.append(problem.lower, jnp.where(sign < 0, -bound, 0.0)),
        jnp.append(problem.upper, jnp.where(sign > 0, bound, 0.0)),
    )
    fixed = jax.lax.stop_gradient((problem, table, jnp.asarray(row), sign, bound))
    path = one_kernel(partial(_follow, max_events=max_events))(*fixed)
    coefficients = path.values.at[-1].set(jax.lax.stop_gradient(sign) * path.size)
    return Solution(*differentiable(grown, coefficients, path.values[-1]), path.done, path.events)


def _follow(
    problem: Problem,
    table: Tableau,
    row: Float[jax.Array, "example+1"],
    sign: Scalar,
    bound: Scalar,
    max_events: int,
) -> _Path:
    lower, upper = jnp.append(problem.lower, -jnp.inf), jnp.append(problem.upper, jnp.inf)
    slots, ridge = jnp.arange(len(row)), _ridge(problem.gram)

    def event(path: _Path) -> _Path:
        slope = sign * path.column
        moves = jnp.where(path.on_margin, -slope, 0.0)
        at_upper = 2 * path.values > lower + upper
        approaches = ~path.on_margin & (lower < upper) & ((slope > 0) == at_upper)
        room = jnp.where(moves > 0, upper - path.values, path.values - lower)
        distance = jnp.where(path.on_margin, room, jnp.where(at_upper, -1, 1) * path.errors)
        matters = (path.on_margin | approaches) & (jnp.abs(slope) > 1e-6)
        times = jnp.where(matters, jnp.maximum(distance, 0.0) / jnp.abs(slope), jnp.inf)
        k = jnp.argmin(times + 1e-6 / jnp.abs(slope))  # of tied events, the steepest
        finish = jnp.minimum(path.shortfall / jnp.maximum(path.corner, ridge), bound - path.size)
        time = jnp.minimum(times[k], finish)

        values = jnp.clip(path.values + time * moves, lower, upper)
        leaves = path.on_margin[k]
        reached = (slots == k) & leaves & (times[k] <= finish)
        values = jnp.where(reached, jnp.where(moves > 0, upper, lower), values)
        current = table.swept[k] - matmul(path.vectors[:, k] / path.pivots, path.vectors)
        # Each sweep also shifts its own diagonal entry by 2, which a rank-one term cannot do.
        current -= 2.0 * (slots == k) * (1.0 * leaves - table.on_margin[k])
        # The last example to leave the margin has the pivot −_GIVE, which rounding would swamp.
        last = jnp.sum(path.on_margin) == 2
        leaving = jnp.where(last, -_SLACK, jnp.minimum(current[k], -1e-9))
        pivot = jnp.where(leaves, leaving, jnp.maximum(current[k], ridge))
        vector = jnp.where(slots == k, pivot + jnp.where(leaves, 1.0, -1.0), current)
        return _Path(
            on_margin=path.on_margin ^ (slots == k),
            values=values,
            errors=jnp.where(path.on_margin, 0.0, path.errors + time * slope),
            column=path.column - vector * path.column[k] / pivot,
            corner=path.corner - path.column[k] ** 2 / pivot,
            size=jnp.where(time >= bound - path.size, bound, path.size + time),
            shortfall=path.shortfall - time * path.corner,
            vectors=put(path.vectors, path.events, vector),
            pivots=put(path.pivots, path.events, pivot),
            events=path.events + 1,
            done=finish <= times[k],
        )

    border = jnp.append(row[:-1], 1.0)
    projected = matmul(table.swept, border * table.on_margin)
    shortfall = 1 - sign * jnp.sum(border * table.values)
    start = _Path(
        on_margin=table.on_margin,
        values=table.values,
        errors=table.errors,
        column=border * ~table.on_margin - projected,
        corner=row[-1] + ridge + jnp.sum(border * table.on_margin * projected),
        size=jnp.zeros((), row.dtype),
        shortfall=shortfall,
        vectors=jnp.zeros((max_events, len(row)), row.dtype),
        pivots=jnp.ones(max_events, row.dtype),
        events=jnp.zeros((), jnp.int32),
        done=(shortfall <= 0) | (bound <= 0) | (sign == 0),
    )
    return jax.lax.while_loop(lambda path: ~path.done & (path.events < max_events), event, start)
