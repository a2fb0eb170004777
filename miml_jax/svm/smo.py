"""The steps of sequential minimal optimisation, with Fan, Chen and Lin's choice of pairs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.numerics.arrays import Array, Integer, Scalar
from miml_jax.numerics.one_kernel import at
from miml_jax.numerics.platforms import is_cpu

_BLOCK = 16  # steps that an accelerator takes between two checks of convergence


class Progress(NamedTuple):
    coefficients: Float[Array, "example"]
    residual: Float[Array, "example"]  # `target − gram @ coefficients`
    level: Float[jax.Array, ""]  # near the largest residual of an example that may rise
    unsolved: Bool[jax.Array, ""]
    steps: Int[jax.Array, ""]


def largest(values: jax.Array) -> jax.Array:
    """`values.max()`. A CPU vectorises the maxima of slices, but not a reduction."""
    while is_cpu() and (parts := [n for n in (8, 6, 5, 4, 3, 2) if len(values) % (8 * n) == 0]):
        values = functools.reduce(jnp.maximum, jnp.split(values, parts[0]))
    return jnp.max(values)


def near_argmax(values: Float[jax.Array, "n"]) -> Int[jax.Array, ""]:
    """The index of a value within a few parts in 10⁴ of the largest.

    The index rides in the low bits of the value, which makes this a plain maximum: several times
    as fast on a CPU as `jnp.argmax`.
    """
    low = (1 << (len(values) - 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    ordered = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    return largest((ordered & ~low) | jnp.arange(len(values), dtype=jnp.int32)) & low


def descend(
    row: Callable[[Integer], Float[jax.Array, "example"]],
    diagonal: Float[Array, "example"],
    box: tuple[Float[Array, "example"], Float[Array, "example"]],
    start: tuple[Float[Array, "example"], Float[Array, "example"]],
    tolerance: Scalar,
    limit: int,
) -> Progress:
    """Steps until no pair violates optimality by over `tolerance`.

    `row` reads the Gram matrix, `box` is the lower and upper bounds, and `start` is feasible
    coefficients with their residual.
    """
    (lower, upper), slots = box, jnp.arange(len(diagonal))

    def step(state: Progress) -> Progress:
        a, residual, level, _, steps = state
        i = near_argmax(jnp.where(a < upper, residual - level, -jnp.inf))
        gaps, of_i = at(residual, i) - residual, row(i)
        curvature = jnp.maximum(at(diagonal, i) + diagonal - 2 * of_i, 1e-9)
        j = near_argmax(jnp.where((a > lower) & (gaps > tolerance), gaps * gaps / curvature, -1.0))
        room_i, room_j = at(upper, i) - at(a, i), at(a, j) - at(lower, j)
        gap, shared = at(residual, i) - at(residual, j), at(of_i, j)
        unsolved = (room_i > 0) & (room_j > 0) & ~(gap <= tolerance)
        ideal = gap / jnp.maximum(at(diagonal, i) + at(diagonal, j) - 2 * shared, 1e-9)
        move = jnp.where(unsolved, jnp.minimum(ideal, jnp.minimum(room_i, room_j)), 0.0)
        # A coefficient that reaches its bound is set to it exactly, as rounding would miss it.
        new_i = jnp.where(move >= room_i, at(upper, i), at(a, i) + move)
        new_j = jnp.where(move >= room_j, at(lower, j), at(a, j) - move)
        level = at(residual, i) - move * (at(diagonal, i) - shared)
        a = jnp.where(slots == i, new_i, jnp.where(slots == j, new_j, a))
        return Progress(a, residual - move * (of_i - row(j)), level, unsolved, steps + unsolved)

    def block(state: Progress) -> Progress:
        return jax.lax.fori_loop(0, _BLOCK, lambda _, state: step(state), state, unroll=4)

    level = largest(jnp.where(start[0] < upper, start[1], -1e9))
    return jax.lax.while_loop(
        lambda state: state.unsolved & (state.steps < limit),
        step if is_cpu() else block,
        Progress(*start, level, jnp.array(True), jnp.int32(0)),
    )
