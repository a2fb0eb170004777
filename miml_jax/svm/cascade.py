"""The cascade SVM (Graf et al., 2004), for duals too large for one kernel matrix.

The rows are dealt into blocks, and each is solved alone. The support vectors of neighbouring
blocks are merged and solved again, layer on layer. The feedback pass then tests the result against
all the rows, and solves again with those that violate it. No matrix is larger than one block.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, Shaped

from miml_jax.numerics.arrays import Array, Integer, Scalar, matmul
from miml_jax.svm.box import solve_box, violations

# Takes two vectors of row indices, and returns that part of the dual's matrix.
Quadratic = Callable[[Int[Array, "n"], Int[Array, "m"]], Float[jax.Array, "n m"]]

_Position = tuple[Int[jax.Array, ""], Int[jax.Array, ""]]  # a block, and a slot in it

_LAYER_TOLERANCE = 0.05  # a layer only has to find out which rows matter


class CascadeSolution(NamedTuple):
    alpha: Float[jax.Array, "row"]  # always within the box
    # Whether it is the mean of the top layer's models, with no feedback.
    averaged: Bool[jax.Array, ""]
    converged: Bool[jax.Array, ""]  # whether it is the optimum over all rows


class _Layer(NamedTuple):
    rows: Int[jax.Array, "block slot"]  # row indices; an empty slot holds one past the last
    alpha: Float[jax.Array, "block slot"]
    shares: Float[jax.Array, "block"]  # the share of all rows that each block stands for
    blocks: Int[jax.Array, ""]  # how many of them are in use


def _at(
    values: Shaped[Array, "row"], rows: Int[jax.Array, "*shape"]
) -> Shaped[jax.Array, "*shape"]:
    return jnp.asarray(values).at[rows].get(mode="fill", fill_value=0)


def _deal(upper: Float[Array, "row"], block: int) -> _Layer:
    """Deals the rows out like cards, so that every block has its share of every label."""
    count = jnp.sum(upper > 0)
    blocks = -(-count // block)
    index = jnp.arange(-(-len(upper) // block))
    ranks = index[:, None] + jnp.arange(block) * blocks
    real = (ranks < count) & (index < blocks)[:, None]
    rows = jnp.where(real, _at(jnp.flatnonzero(upper > 0, size=len(upper)), ranks), len(upper))
    return _Layer(rows, jnp.zeros(rows.shape), real.sum(axis=1) / jnp.maximum(count, 1), blocks)


def _merge(layer: _Layer, empty: int) -> _Layer:
    """Packs the support vectors of as many consecutive blocks as fit into one."""
    support = layer.alpha > 0
    most, block = support.shape

    def place(end: _Position, size: Int[jax.Array, ""]) -> tuple[_Position, _Position]:
        fits = end[1] + size <= block
        target, offset = end[0] + ~fits, jnp.where(fits, end[1], 0)
        return (target, offset + size), (target, offset)

    origin = jnp.asarray(0), jnp.asarray(0)
    (last, _), (targets, offsets) = jax.lax.scan(place, origin, support.sum(axis=1))
    slots = jnp.where(support, offsets[:, None] + jnp.cumsum(support, axis=1) - 1, block)
    shares = jnp.zeros(most).at[targets].add(layer.shares)
    # The mean of the merged models is a feasible start, and optimal for a block that stays alone.
    start = layer.alpha * (layer.shares / jnp.maximum(shares[targets], 1e-12))[:, None]

    def scatter(
        values: Shaped[jax.Array, "block slot"], fill: int
    ) -> Shaped[jax.Array, "block slot"]:
        return jnp.full_like(values, fill).at[targets[:, None], slots].set(values, mode="drop")

    return _Layer(scatter(layer.rows, empty), scatter(start, 0), shares, last + 1)


def _climb(quadratic: Quadratic, upper: Float[Array, "row"], leaves: _Layer) -> _Layer:
    """Solves and merges until one block is left, or no two blocks' support vectors fit in one."""

    def solve(index: Integer, layer: _Layer) -> _Layer:
        rows = layer.rows[index]
        solution = solve_box(
            quadratic(rows, rows), _at(upper, rows), 1.0, layer.alpha[index], _LAYER_TOLERANCE
        )
        return layer._replace(alpha=layer.alpha.at[index].set(solution.alpha))

    def rise(state: tuple[_Layer, Int[jax.Array, ""]]) -> tuple[_Layer, Int[jax.Array, ""]]:
        layer = jax.lax.fori_loop(0, state[0].blocks, solve, state[0])
        return _merge(layer, len(upper)), layer.blocks

    return jax.lax.while_loop(lambda s: s[0].blocks < s[1], rise, (leaves, leaves.blocks + 1))[0]


def _working_set(
    alpha: Float[jax.Array, "row"],
    slopes: Float[jax.Array, "row"],
    upper: Float[Array, "row"],
    size: int,
) -> Int[jax.Array, "size"]:
    """Half the worst violators; half the rows on the margin, which have to give way to them."""
    violation = violations(alpha, slopes, upper)
    on_margin = (alpha > 0) & (alpha < upper)
    rank = jnp.where(on_margin | (violation > 0), 1 + violation + on_margin, 1 / (1 + slopes**2))
    rank = jnp.where(upper > 0, rank, -1.0)
    return jax.lax.top_k(rank.at[jax.lax.top_k(violation, size // 2)[1]].set(jnp.inf), size)[1]


def solve_cascade(
    quadratic: Quadratic,
    upper: Float[Array, "row"],
    block: int = 1024,
    tolerance: Scalar = 1e-3,
    exact_rows: Integer = 16384,
    passes: Integer = 200,
) -> CascadeSolution:
    """Maximises `Σα − ½ αᵀQα` over `0 ≤ α ≤ upper`. Padding has `upper` zero. It can be jitted.

    Noisy labels make the support vectors grow in step with the rows, and so the cost of feedback
    with their square. If there are over `exact_rows` rows and the cascade does not end in a single
    block, the result is therefore the mean of the top layer's models, whose cost is linear.
    """
    block = min(block, len(upper))
    leaves = _deal(upper, block)
    top = _climb(quadratic, upper, leaves)
    averaged = (top.blocks > 1) & (jnp.sum(upper > 0) > exact_rows)
    mean = top.alpha * top.shares[:, None]
    alpha = jnp.zeros_like(upper).at[top.rows].set(mean, mode="drop").clip(max=upper)

    def feed_back(
        slopes: Float[jax.Array, "row"],
        rows: Int[jax.Array, "slot"],
        change: Float[jax.Array, "slot"],
    ) -> Float[jax.Array, "row"]:
        def leaf(index: Integer, slopes: Float[jax.Array, "row"]) -> Float[jax.Array, "row"]:
            own = leaves.rows[index]
            return slopes.at[own].add(-matmul(quadratic(own, rows), change), mode="drop")

        return jax.lax.fori_loop(0, leaves.blocks, leaf, slopes)

    def converged(
        alpha: Float[jax.Array, "row"], slopes: Float[jax.Array, "row"]
    ) -> Bool[jax.Array, ""]:
        return jnp.max(violations(alpha, slopes, upper)) <= tolerance

    def improve(
        state: tuple[Float[jax.Array, "row"], Float[jax.Array, "row"], Int[jax.Array, ""]],
    ) -> tuple[Float[jax.Array, "row"], Float[jax.Array, "row"], Int[jax.Array, ""]]:
        alpha, slopes, done = state
        rows = _working_set(alpha, slopes, upper, block)
        matrix = quadratic(rows, rows)
        # The rows outside the block keep their values, and act through the linear term.
        linear = slopes[rows] + matmul(matrix, alpha[rows])
        worst = jnp.max(violations(alpha, slopes, upper))
        goal = jnp.where(leaves.blocks > 1, jnp.maximum(worst / 20, tolerance / 2), tolerance / 2)
        solved = solve_box(matrix, upper[rows], linear, alpha[rows], goal).alpha
        return alpha.at[rows].set(solved), feed_back(slopes, rows, solved - alpha[rows]), done + 1

    slopes = jax.lax.fori_loop(
        0,
        jnp.where(averaged, 0, top.blocks),
        lambda index, slopes: feed_back(slopes, top.rows[index], mean[index]),
        jnp.ones_like(upper),
    )
    alpha, slopes, _ = jax.lax.while_loop(
        lambda state: ~averaged & ~converged(*state[:2]) & (state[2] < passes),
        improve,
        (alpha, slopes, jnp.asarray(0)),
    )
    return CascadeSolution(alpha, averaged, ~averaged & converged(alpha, slopes))
