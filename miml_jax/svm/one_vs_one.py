"""All one-vs-one machines of a Gram matrix, with held-out calibration, in one batched call."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.numerics.arrays import Array, map_blocks, matmul
from miml_jax.svm import dual
from miml_jax.svm.coupling import couple
from miml_jax.svm.platt import Sigmoid, fit_sigmoids

FOLDS = 3
_CHUNK = 2**21  # Gram entries of the pairs that are solved side by side; a CPU's cache holds them


class Pairs(NamedTuple):
    """Which examples each machine sees. Pair `(a, b)`, with `a < b`, has `a` as its positive."""

    members: Int[jax.Array, "pair member"]  # example indices, real ones first
    signs: Float[jax.Array, "pair member"]  # +1, −1, or 0 in the padding
    folds: Int[jax.Array, "pair member"]  # the calibration fold that holds each member out


class Machines(NamedTuple):
    coefficients: Float[jax.Array, "pair member"]
    bias: Float[jax.Array, "pair"]
    sigmoid: Sigmoid  # one for each pair
    converged: Bool[jax.Array, ""]


def pair_classes(num_classes: int) -> tuple[Int[np.ndarray, "pair"], Int[np.ndarray, "pair"]]:
    """The positive and the negative class of each pair."""
    first, second = np.triu_indices(num_classes, 1)
    return first, second


def pair_table(
    num_classes: int,
) -> tuple[Int[np.ndarray, "classes classes"], Float[np.ndarray, "classes classes"]]:
    """The pair of each two classes, and the row's sign in it (0 on the diagonal)."""
    first, second = pair_classes(num_classes)
    index = np.zeros((num_classes, num_classes), np.int32)
    index[first, second] = index[second, first] = np.arange(len(first))
    classes = np.arange(num_classes)
    return index, np.sign(classes - classes[:, None]).astype(np.float32)


def make_pairs(
    labels: Int[Array, "example"], ranks: Int[Array, "example"], num_classes: int, width: int
) -> Pairs:
    """Lays out examples by pair. `ranks` number each class's examples from 0; folds follow them.

    Padding has the label `num_classes`. `width` must hold the two largest classes.
    """
    counts = jnp.bincount(labels, length=num_classes + 1)
    table = jnp.zeros((num_classes, width), jnp.int32)
    table = table.at[labels, ranks].set(jnp.arange(len(labels), dtype=jnp.int32), mode="drop")
    first, second = (classes[:, None] for classes in pair_classes(num_classes))
    slots = jnp.arange(width)
    positive = slots < counts[first]
    side = jnp.where(positive, first, second)
    rank = jnp.where(positive, slots, slots - counts[first])
    signs = jnp.where(positive, 1.0, jnp.where(rank < counts[second], -1.0, 0.0))
    return Pairs(table[side, rank], signs, rank * FOLDS // jnp.maximum(counts[side], 1))


def _solve_pair(
    gram: Float[Array, "example example"],
    width: int,
    pair: Pairs,
    bounds: Float[Array, "example"],
    tolerance: float,
) -> tuple:
    """One machine and its folds. Returns it, the held-out decisions, and where they are valid."""
    members, signs, folds = (row[:width] for row in pair)
    block = gram[members[:, None], members]
    held = (folds == jnp.arange(FOLDS + 1)[:, None]) & (signs != 0)  # the last row holds none out
    kept = jnp.where(held, 0.0, signs)

    def solve(signs: Float[jax.Array, "member"]) -> dual.Solution:
        problem = dual.classification(block, signs, bounds[members])
        return dual.solve(problem, tolerance=tolerance)

    solutions = jax.vmap(solve)(kept)
    decisions = matmul(solutions.coefficients, block) + solutions.bias[:, None]
    held &= ((kept > 0).any(axis=1) & (kept < 0).any(axis=1))[:, None]
    rows = solutions.coefficients[-1], jnp.sum(held * decisions, axis=0), held.any(axis=0) * signs
    padded = (jnp.pad(row, (0, len(pair.signs) - width)) for row in rows)
    return *padded, solutions.bias[-1], solutions.converged[-1]


def fit_machines(
    gram: Float[Array, "example example"],
    pairs: Pairs,
    bounds: Float[Array, "example"],
    tolerance: float = 1e-3,
) -> Machines:
    """Solves and calibrates every pair. `bounds` is C for each example of `gram`.

    Pairs go through in chunks of like size, each at the narrowest of three widths that holds it,
    since a few large classes would otherwise make most of the work padding.
    """
    count, width = pairs.signs.shape
    widths = [width // 4, width // 2, width] if width > 256 else [width]
    sizes = jnp.sum(pairs.signs != 0, axis=1)
    order = jnp.argsort(sizes)

    def solve_at(width: int, chunk: Pairs) -> tuple:
        return jax.vmap(lambda pair: _solve_pair(gram, width, pair, bounds, tolerance))(chunk)

    def solve_chunk(indices: Int[jax.Array, "chunk"]) -> tuple:
        branch = jnp.searchsorted(jnp.array(widths), jnp.max(sizes[indices]), method="compare_all")
        chunk = jax.tree.map(lambda rows: rows[indices], pairs)
        return jax.lax.switch(branch, [partial(solve_at, width) for width in widths], chunk)

    results = map_blocks(solve_chunk, order, max(1, min(count, _CHUNK // width**2)))
    coefficients, held_out, signs, bias, converged = (rows[jnp.argsort(order)] for rows in results)
    return Machines(coefficients, bias, fit_sigmoids(held_out, signs), converged.all())


def by_example(
    members: Int[Array, "pair member"], coefficients: Float[Array, "pair member"], num_examples: int
) -> Float[jax.Array, "pair example"]:
    """The members' coefficients, spread out over all the examples."""
    dense = jnp.zeros((len(members), num_examples), coefficients.dtype)
    return dense.at[jnp.arange(len(members))[:, None], members].add(coefficients)


def pairwise(
    decisions: Float[Array, "pair point"], sigmoid: Sigmoid, num_classes: int
) -> Float[jax.Array, "classes classes point"]:
    """`p(i | i or j)` from the machines' decision values."""
    index, signs = pair_table(num_classes)
    first_wins = Sigmoid(*(jnp.expand_dims(values, 1) for values in sigmoid))(decisions)
    return 0.5 + signs[..., None] * (first_wins[index] - 0.5)


def probabilities(
    decisions: Float[Array, "pair point"], sigmoid: Sigmoid, seen: Bool[Array, "classes"]
) -> Float[jax.Array, "point classes"]:
    """Class probabilities from the machines' decision values."""
    return couple(pairwise(decisions, sigmoid, len(seen)), seen).T
