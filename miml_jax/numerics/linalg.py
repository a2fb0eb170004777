"""Factorisations and solves that are safe to `vmap` on a CPU.

In jaxlib 0.10 a batched LAPACK call hands its work to XLA's thread pool and waits, on a thread of
that pool. As many such calls at once as there are threads wait for ever, which takes only two
devices on two cores. So on a CPU a batch is solved one matrix at a time. Such a loop cannot be
differentiated in reverse, so each function states its own derivative.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import linalg
from jaxtyping import Float

from miml_jax.numerics.arrays import Array, Integer, matmul
from miml_jax.numerics.platforms import is_cpu

Square = Float[Array, "n n"]
Columns = Float[Array, "n *column"]
_BLOCK = 64  # rows: so few that OpenBLAS factors them without its threads, which spin


def one_by_one(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for use where no derivative passes through it."""
    if not is_cpu():
        return function
    # The lambda hides the function's default options, which would be traced too.
    return jax.custom_batching.sequential_vmap(lambda *arrays: function(*arrays))


def _solved(solver: Callable[..., Columns], matrix: Square, right: Columns) -> Columns:
    plain, transposed = (one_by_one(partial(solver, trans=trans)) for trans in (0, 1))
    return jax.lax.custom_linear_solve(
        partial(matmul, matrix),
        jnp.asarray(right, jnp.result_type(matrix, right)),
        lambda _, columns: plain(matrix, columns),
        lambda _, columns: transposed(matrix, columns),
    )


def solve(matrix: Square, right: Columns) -> Columns:
    """`matrix⁻¹ right`."""

    def by_lu(matrix: Square, right: Columns, trans: int) -> Columns:
        return jnp.linalg.solve(matrix.T if trans else matrix, right)

    return _solved(by_lu, matrix, right)


def solve_triangular(factor: Square, right: Columns, lower: bool = True) -> Columns:
    """`factor⁻¹ right`, where `factor` is zero on the other side of its diagonal."""
    return _solved(partial(linalg.solve_triangular, lower=lower), factor, right)


@jax.custom_jvp
def cholesky(matrix: Square) -> Square:
    """The lower triangular `L` with `L Lᵀ = matrix`."""
    return one_by_one(jnp.linalg.cholesky)(matrix)


def _inverse_triangle(factor: Square) -> Square:
    """By doubling its diagonal blocks: `(L⁻¹)₂₁ = −L₂₂⁻¹ L₂₁ L₁₁⁻¹`. A solve wakes threads."""
    slots = jnp.arange(len(factor))

    def double(level: Integer, found: Square) -> Square:
        joins = (slots ^ slots[:, None]) >> level == 1
        return found - matmul(found, matmul(factor * joins, found))

    levels = (len(factor) - 1).bit_length()
    return jax.lax.fori_loop(0, levels, double, jnp.diag(1 / jnp.diagonal(factor)))


def inverse(matrix: Square) -> Square:
    """Of a positive definite matrix, by sweeps over blocks: products are far quicker than solves.

    Sweeping block `k` turns `Aᵢⱼ` into `Aᵢⱼ − Aᵢₖ Aₖₖ⁻¹ Aₖⱼ`, `Aₖⱼ` into `Aₖₖ⁻¹ Aₖⱼ`, and `Aₖₖ`
    into `−Aₖₖ⁻¹`. After all blocks, that is `−A⁻¹`.
    """
    size = len(matrix)
    side = min(size, _BLOCK)
    spare, identity = -size % side, jnp.eye(side, dtype=matrix.dtype)

    def sweep(block: Integer, table: Square) -> Square:
        start = block * side
        rows = jax.lax.dynamic_slice_in_dim(table, start, side)
        pivot = jax.lax.dynamic_slice_in_dim(rows, start, side, axis=1)
        root = _inverse_triangle(cholesky(pivot))
        half = matmul(root, jax.lax.dynamic_update_slice_in_dim(rows, -identity, start, axis=1))
        inside = jnp.arange(size + spare) // side == block
        return jnp.where(inside | inside[:, None], 0, table) - matmul(half.T, half)

    padded = linalg.block_diag(matrix, jnp.eye(spare, dtype=matrix.dtype))
    return -jax.lax.fori_loop(0, len(padded) // side, sweep, padded)[:size, :size]


@cholesky.defjvp
def _cholesky_derivative(primals: tuple, tangents: tuple) -> tuple:
    """`dL = L · lower(L⁻¹ dA L⁻ᵀ)`, where `lower` also halves the diagonal."""
    factor, change = cholesky(primals[0]), (tangents[0] + tangents[0].T) / 2
    whitened = solve_triangular(factor, solve_triangular(factor, change).T)
    lower = jnp.tri(len(factor), dtype=factor.dtype) - jnp.eye(len(factor), dtype=factor.dtype) / 2
    return factor, matmul(factor, whitened * lower)
