"""From pairwise to multi-class probabilities: the second method of Wu, Lin and Weng (2004).

With `Q` its quadratic form, they are proportional to the solution of `(Q + 11ᵀ) x = 1`. Many such
systems are solved side by side, along the last axis, over which the arithmetic vectorises.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.numerics.arrays import Array, Integer, matmul, normalise

_STEPS, _STEPS_FROM_NEARBY = 6, 3  # of conjugate gradients, each of which gains about a digit
_CLOSEST = 1e-6  # that a pair's probability comes to 0 or 1

Columns = Float[jax.Array, "*batch classes system"]
_total = partial(jnp.sum, axis=-2, keepdims=True)


class Coupled(NamedTuple):
    """Solved systems, ready for `recouple`."""

    wins: Float[jax.Array, "point classes classes"]  # 0 unless both classes take part
    solution: Float[jax.Array, "point classes"]

    def probabilities(self) -> Float[jax.Array, "point classes"]:
        return _on_simplex(self.solution.T).T


def _on_simplex(solution: Columns) -> Columns:
    return normalise(jnp.maximum(solution, 0.0), axis=-2)


def _solve(
    diagonal: Columns,
    tied: Callable[[Columns], Columns],
    seen: Bool[Array, "classes #system"],
    right: Columns,
    steps: int,
) -> Columns:
    """`(Q + 11ᵀ)⁻¹ right` among the `seen` classes, where `Q x = diagonal · x − tied(x)`."""

    def product(x: Columns) -> Columns:
        return diagonal * x - tied(x) + seen * _total(seen * x)

    def conjugate_gradients(product: Callable[[Columns], Columns], right: Columns) -> Columns:
        inverse = seen / (diagonal + 1e-3)
        total = 1 + _total(inverse)

        def step(_: Integer, state: tuple) -> tuple:
            x, residual, direction, previous = state
            # The preconditioner is `(diagonal + 11ᵀ)⁻¹`, after Sherman and Morrison.
            z = inverse * (residual - _total(inverse * residual) / total)
            size = _total(residual * z)
            direction = z + jnp.where(previous > 1e-30, size / previous, 0.0) * direction
            image = product(direction)
            curvature = _total(direction * image)
            length = jnp.where(curvature > 1e-30, size / curvature, 0.0)
            return x + length * direction, residual - length * image, direction, size

        start = (zeros := jnp.zeros_like(right)), right, zeros, jnp.zeros_like(total)
        count = min(len(seen) + 1, steps)
        return jax.lax.fori_loop(0, count, step, start, unroll=steps <= _STEPS_FROM_NEARBY)[0]

    return jax.lax.custom_linear_solve(product, right, conjugate_gradients, symmetric=True)


def _solved(
    pairwise: Float[Array, "classes classes point"], seen: Bool[Array, "classes"]
) -> tuple[Float[jax.Array, "classes classes point"], Columns]:
    meets = (seen & seen[:, None] & ~jnp.eye(len(seen), dtype=bool))[..., None]
    wins = jnp.where(meets, jnp.clip(pairwise, _CLOSEST, 1 - _CLOSEST), 0.0)
    ties, diagonal = wins * (1 - wins), jnp.sum(wins**2, axis=0)

    def tied(x: Columns) -> Columns:
        # Spelled out, the sum fuses into one loop, which is three times as fast as a reduction.
        return sum(ties[i] * x[i] for i in range(len(seen)))  # type: ignore[return-value]

    ones = jnp.broadcast_to(seen[:, None], diagonal.shape).astype(diagonal.dtype)
    return wins, _solve(diagonal, tied, seen[:, None], ones, _STEPS)


def couple(
    pairwise: Float[Array, "classes classes point"], seen: Bool[Array, "classes"]
) -> Float[jax.Array, "classes point"]:
    """The `p` on the simplex that minimises `Σᵢⱼ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)²`.

    `pairwise[i, j, n]` is `rᵢⱼ = p(i | i or j)` for point `n`, and `seen[i]` says which classes
    take part; the others get zero.
    """
    return _on_simplex(_solved(pairwise, seen)[1])


def coupled(
    pairwise: Float[Array, "classes classes point"], seen: Bool[Array, "classes"]
) -> Coupled:
    return Coupled(*(jnp.moveaxis(part, -1, 0) for part in _solved(pairwise, seen)))


def recouple(
    before: Coupled,
    seen: Bool[Array, "classes"],
    label: Integer,
    wins: Float[Array, "point classes change"],
    joins: Bool[Array, "change"],
) -> Float[jax.Array, "point classes change"]:
    """The probabilities after each of many changes of `p(label | label or j)` to `wins[:, j]`.

    That alters only the diagonal of `Q`, and one row and column. So the changes share one product
    with the rest, and all start from the present solution. A `label` that was not `seen` takes part
    where it `joins`.
    """
    here, takes_part = (jnp.arange(len(seen)) == label)[:, None], seen[label] | joins
    meets, ties = seen[:, None] & ~here & takes_part, before.wins * (1 - before.wins)
    new = jnp.where(meets, jnp.clip(wins, _CLOSEST, 1 - _CLOSEST), 0.0)
    old, present = before.wins[:, label, :, None], jnp.sum(before.wins**2, axis=1)[..., None]
    edge = new * (1 - new) - old * (1 - old)
    diagonal = jnp.where(here, _total(meets * (1 - new) ** 2), present + new**2 - old**2)

    def by_edge(x: Columns) -> Columns:
        return jnp.where(here, _total(edge * x), edge * x[:, label, None])

    x, is_new = before.solution[..., None], here & takes_part & ~seen[label]
    missing = by_edge(x) - (diagonal - present) * x + is_new * (1 - _total(x))
    system = diagonal, lambda x: matmul(ties, x) + by_edge(x), seen[:, None] | is_new
    return _on_simplex(x + _solve(*system, missing, _STEPS_FROM_NEARBY))
