"""The set kernel SVM after a hypothetical answer, without refitting it from scratch.

As in VG, an answer updates the machines that involve its class. Set weights, bounds and sigmoids
stay as they are until the real answer comes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from miml_jax.msk.examples import combine
from miml_jax.msk.learner import Fit, posteriors
from miml_jax.numerics.arrays import Array, Flag, Integer, Scalar, map_blocks, matmul
from miml_jax.svm import dual, incremental
from miml_jax.svm.one_vs_one import by_example, pair_table


class Probe(NamedTuple):
    """Regions at which the updated machines are read."""

    response: Float[
        Array, "example point"
    ]  # the kernel between the training examples and the regions
    decisions: Float[jax.Array, "pair point"]  # of the present machines


class Base(NamedTuple):
    """The present machines, laid out for updates."""

    fit: Fit
    problems: dual.Problem  # [pair]
    tableaux: incremental.Tableau  # [pair]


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
    return Probe(response, matmul(dense, response) + fit.machines.bias[:, None])


def present(fit: Fit, at: Probe) -> Float[Array, "point outputs"]:
    """The posteriors before any answer."""
    return posteriors(at.decisions, fit.machines.sigmoid, fit.model.seen)


def after_example(
    base: Base,
    at: Probe,
    kernel: Float[Array, "region point"],
    weights: Float[Array, "region"],
    label: Integer,
    counts: Flag,
) -> Float[Array, "point outputs"]:
    """The posteriors at a probe, once one more example has the class `label`.

    The example is a set of the probe's first regions, with one-hot `weights` for a region label.
    Unless it `counts`, nothing changes.
    """
    fit, size = base.fit, len(weights)
    num_classes = len(fit.model.seen)
    others = jnp.arange(num_classes - 1) + (jnp.arange(num_classes - 1) >= label)
    pairs, signs = (jnp.asarray(table)[label, others] for table in pair_table(num_classes))
    members = fit.pairs.members[pairs]
    own = matmul(weights, kernel)
    rows = matmul(at.response[:, :size], weights)[members]
    rows = jnp.column_stack([rows, jnp.full(len(pairs), matmul(own[:size], weights))])
    problems, tableaux = jax.tree.map(lambda x: x[pairs], (base.problems, base.tableaux))
    bound = fit.bounds[label] * counts
    new = jax.vmap(incremental.add, (0, 0, 0, 0, None))(problems, tableaux, rows, signs, bound)
    dense = by_example(members, new.coefficients[:, :-1], len(at.response))
    decisions = matmul(dense, at.response) + new.coefficients[:, -1:] * own + new.bias[:, None]
    seen = fit.model.seen | (counts & (jnp.arange(num_classes) == label))
    return posteriors(at.decisions.at[pairs].set(decisions), fit.machines.sigmoid, seen)
