"""The set kernel SVM after a hypothetical answer, without refitting it from scratch.

As in VG, an answer updates the machines that involve its class. Set weights, bounds and sigmoids
stay as they are until the real answer comes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.msk.examples import combine
from miml_jax.msk.learner import Fit
from miml_jax.numerics.arrays import Array, Flag, Integer, Scalar, map_blocks, matmul
from miml_jax.svm import dual, incremental
from miml_jax.svm.coupling import Coupled, coupled, recouple
from miml_jax.svm.one_vs_one import by_example, pair_table, pairwise
from miml_jax.svm.platt import Sigmoid


class Probe(NamedTuple):
    """Regions at which the updated machines are read."""

    response: Float[Array, "example point"]  # the kernel with the training examples
    present: Coupled


class Base(NamedTuple):
    """The present machines, laid out for updates."""

    fit: Fit
    problems: dual.Problem  # [pair]
    tableaux: incremental.Tableau  # [pair]


class ClassMachines(NamedTuple):
    """Those of one class against each other. In its own place stands one that has no sign."""

    label: Integer
    signs: Float[Array, "outputs"]
    members: Int[Array, "outputs width"]
    problems: dual.Problem
    tableaux: incremental.Tableau
    sigmoid: Sigmoid


class Update(NamedTuple):
    """A class's machines after each of some answers, which come last."""

    coefficients: Float[Array, "outputs width answer"]  # of their members
    own: Float[Array, "outputs answer"]  # of the answer's example
    bias: Float[Array, "outputs answer"]
    counts: Bool[Array, "answer"]


def prepare(fit: Fit) -> Base:
    def pair(
        members: Int[Array, "width"],
        signs: Float[Array, "width"],
        coefficients: Float[Array, "width"],
        bias: Scalar,
    ) -> tuple:
        bounds = fit.bounds[fit.examples.labels[members]]
        problem = dual.classification(fit.gram[members[:, None], members], signs, bounds)
        return problem, incremental.tableau(problem, coefficients, bias)

    rows = fit.pairs.members, fit.pairs.signs, fit.machines.coefficients, fit.machines.bias
    return Base(fit, *map_blocks(lambda rows: jax.vmap(pair)(*rows), rows, 64))


def probe(fit: Fit, features: Float[Array, "point feature"]) -> Probe:
    response = combine(fit.examples, fit.weights, fit.model.kernel(fit.points, features))
    dense = by_example(fit.pairs.members, fit.machines.coefficients, len(response))
    decisions, seen = matmul(dense, response) + fit.machines.bias[:, None], fit.model.seen
    wins = pairwise(decisions, fit.machines.sigmoid, len(seen))
    return Probe(response, coupled(wins, seen))


def machines_of(base: Base, label: Integer) -> ClassMachines:
    fit = base.fit
    pairs, signs = (jnp.asarray(table)[label] for table in pair_table(len(fit.model.seen)))
    parts = fit.pairs.members, base.problems, base.tableaux, fit.machines.sigmoid
    return ClassMachines(label, signs, *jax.tree.map(lambda rows: rows[pairs], parts))


def with_example(
    fit: Fit, machines: ClassMachines, across: Float[Array, "example"], own: Scalar, counts: Flag
) -> Update:
    """The `machines` once their class has one more example. Unless that `counts`, none changes.

    `across` is its kernel with the training examples, and `own` that with itself. The result lacks
    the axis of answers.
    """
    rows = jnp.column_stack([across[machines.members], jnp.full(len(machines.signs), own)])
    given = machines.problems, machines.tableaux, rows, machines.signs
    bound = fit.bounds[machines.label] * counts
    new = jax.vmap(incremental.add, (0, 0, 0, 0, None))(*given, bound)
    return Update(new.coefficients[:, :-1], new.coefficients[:, -1], new.bias, jnp.asarray(counts))


def after_examples(
    fit: Fit,
    machines: ClassMachines,
    present: Coupled,
    response: Float[Array, "outputs point width"],
    new: Update,
    kernel: Float[Array, "point answer"],
) -> Float[Array, "point outputs answer"]:
    """The posteriors at some points, from their kernels with the members and the new examples."""
    decisions = matmul(response, new.coefficients).swapaxes(0, 1)
    decisions += new.own * kernel[:, None] + new.bias
    wins = Sigmoid(*((machines.signs * part)[:, None] for part in machines.sigmoid))(decisions)
    return recouple(present, fit.model.seen, machines.label, wins, new.counts)
