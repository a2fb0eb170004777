"""The multi-task SVM of one class over its neighbourhood (SF section 5).

A task sets the class against one neighbour, and one more task sets it against a sample of the
rest. A row of the dual is an instance in a task, and the kernel between two rows is
`kernel(x, x') · coupling[task, task']`.
"""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Real

from miml_jax.bags import NO_ANSWER
from miml_jax.kernels import Kernel
from miml_jax.mtml.network import Network
from miml_jax.mtml.pool import (
    Column,
    InstancePool,
    Work,
    is_annotated,
    negatives,
    pad,
    stack,
    subsample,
)
from miml_jax.numerics.arrays import Array, capacity, matmul
from miml_jax.numerics.devices import map_classes
from miml_jax.svm.cascade import Quadratic, solve_cascade

_REST = 4096  # the rest task's negatives, unless the class is large enough to call for more
_NONE = 12288  # instances from which "none of the classes" is learned
_TOLERANCE = 0.02


class Problem(NamedTuple):
    rows: Int[Array, "row"]  # indices into the pool
    signs: Real[Array, "row"]  # +1 for the class, −1 for the others
    tasks: Int[Array, "row"]
    upper: Float[Array, "row"]  # SF's c0 or c_t, and zero in the padding
    coupling: Float[Array, "task task"]  # κ_s + δ/λ
    votes: Float[Array, "task"]  # γ, each task's weight in the classifier


def nearest_semidefinite(matrix: Float[Array, "n n"]) -> Float[np.ndarray, "n n"]:
    """Drops the negative eigenvalues, without which the dual would not be concave."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(0)) @ vectors.T


def neighbourhood_problem(
    pool: InstancePool,
    labels: Int[np.ndarray, "instance"],
    network: Network,
    c: float,
    sharing: float,
    label: int,
) -> Problem:
    """The dual of Eq. 7. `sharing` is `λ / (1 + λ)`: at 0 the tasks are solved apart."""
    neighbours = np.flatnonzero(network.neighbours[label])
    positives = np.flatnonzero(labels == label)
    others = np.flatnonzero(negatives(pool, labels, label) & ~np.isin(labels, neighbours))
    rest = subsample(others, max(_REST, 3 * len(positives)), label)
    opponents = [*(np.flatnonzero(labels == neighbour) for neighbour in neighbours), rest]

    related = np.full((len(opponents),) * 2, 0.5)
    related[:-1, :-1] = network.correlation[np.ix_(neighbours, neighbours)]
    related[-1, -1] = 1
    coupling = sharing * nearest_semidefinite(related) + (1 - sharing) * np.eye(len(related))
    # The neighbours vote by their correlation with the class, and the rest as much as all of them.
    strengths = network.correlation[label, neighbours] + 1e-6
    has_opponents = [len(group) > 0 for group in opponents]
    votes = np.append(strengths, np.maximum(strengths.sum(), 1e-6)) * has_opponents

    groups = [np.concatenate([positives, group]) for group in opponents]
    sizes = [len(group) * (len(group) > len(positives) > 0) for group in groups]
    rows = np.concatenate([group[:size] for group, size in zip(groups, sizes, strict=True)])
    tasks = np.repeat(np.arange(len(groups)), sizes)
    signs, upper = np.where(labels[rows] == label, 1, -1), np.full(len(rows), c)
    return Problem(rows, signs, tasks, upper, coupling, votes / max(votes.sum(), 1e-12))


def one_vs_rest_problem(
    pool: InstancePool, labels: Int[np.ndarray, "instance"], c: float, label: int
) -> Problem:
    """One task, of the class against everything that is known to be something else."""
    rows = np.flatnonzero((labels == label) | negatives(pool, labels, label))
    signs = np.where(labels[rows] == label, 1, -1)
    return Problem(rows, signs, 0 * rows, np.full(len(rows), c), np.ones((1, 1)), np.ones(1))


def none_problem(pool: InstancePool, labels: Int[np.ndarray, "instance"], c: float) -> Problem:
    """One task, of the instances that no tag has claimed against those that one has.

    Clutter is unclaimed wherever it occurs, and so is learned. An instance whose tag is missing is
    outvoted by its like in other bags.
    """
    rows = subsample(np.flatnonzero(is_annotated(pool) & (labels != NO_ANSWER)), _NONE, 0)
    signs = np.where(labels[rows] < 0, 1, -1)
    return Problem(rows, signs, 0 * rows, np.full(len(rows), c), np.ones((1, 1)), np.ones(1))


def joint_kernel(
    kernel: Kernel, features: Float[Array, "capacity feature"], problem: Problem
) -> Quadratic:
    """The dual's matrix: Eq. 8, with the signs."""
    signed = problem.signs[:, None] * jax.nn.one_hot(problem.tasks, len(problem.votes))

    def quadratic(left: Int[Array, "n"], right: Int[Array, "m"]) -> Float[jax.Array, "n m"]:
        related = matmul(matmul(signed[left], problem.coupling), signed[right].T)
        return kernel(features[problem.rows[left]], features[problem.rows[right]]) * related

    return quadratic


def _solve(
    problem: Problem, kernel: Kernel, features: Float[jax.Array, "capacity feature"], block: int
) -> tuple[Float[jax.Array, "row"], Bool[jax.Array, ""]]:
    solution = solve_cascade(
        joint_kernel(kernel, features, problem), problem.upper, block, _TOLERANCE
    )
    # Eq. 9 is linear in the rows, so the tasks' classifiers fold into one weight for each.
    weights = (
        solution.alpha * problem.signs * matmul(problem.votes, problem.coupling)[problem.tasks]
    )
    return weights, solution.converged | solution.averaged


def solver(
    kernel: Kernel, pool: InstancePool, problem_of: Callable[[int], Problem], block: int, count: int
) -> Work:
    """The work of solving `count` problems, each to a weight for every support vector."""
    shapes = np.array([[len(p.rows), len(p.votes)] for p in map(problem_of, range(count))])
    length, tasks = shapes.max(axis=0)
    length = capacity(length, 256)

    def padded(problem: Problem) -> Problem:
        rows, signs, task, upper = (pad(leaf, length) for leaf in problem[:4])
        coupling = np.pad(problem.coupling, (0, tasks - len(problem.votes)))
        return Problem(
            rows.astype(np.int32),
            signs.astype(np.float32),
            task.astype(np.int32),
            upper.astype(np.float32),
            coupling.astype(np.float32),
            pad(problem.votes, tasks).astype(np.float32),
        )

    def work(classes: Sequence[int]) -> list[Column]:
        problems = stack([padded(problem_of(label)) for label in classes])
        weights, finished = map_classes(_solve, problems, kernel, pool.features, block=block)
        for label in np.asarray(classes)[~finished]:
            logging.getLogger(__name__).warning(
                "The SVM of class %d stopped short of its optimum. A lower C would help.", label
            )
        sums = [np.bincount(*pair) for pair in zip(problems.rows, weights, strict=True)]
        return [
            Column(np.flatnonzero(total), total[total != 0].astype(np.float32)) for total in sums
        ]

    return work
