"""VG's Gibbs sampler over the labels of one bag's regions (Eq. 8).

Each region's label is drawn from machines that are retrained on the labels of the others. The
chain keeps every machine's solution and residuals, so that a turn takes a few solver steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.active.lookahead import Base, Probe
from miml_jax.msk.learner import Fit, posteriors
from miml_jax.numerics.arrays import Array, Integer, einsum, matmul
from miml_jax.numerics.one_kernel import at, each, one_kernel, put, put_rows
from miml_jax.svm import dual, smo
from miml_jax.svm.one_vs_one import by_example, pair_classes, pair_table
from miml_jax.svm.platt import Sigmoid

_TOLERANCE = 1e-2
_PUSH = 64.0  # added to a residual, it drives that example's coefficient to zero


class Chain(NamedTuple):
    """The machines with some of one bag's regions added, which take the last places of each."""

    labels: Int[Array, "region"]  # negative while a region is left out
    coefficients: Float[Array, "pair width+region"]
    bias: Float[Array, "pair"]


class _Fixed(NamedTuple):
    problems: dual.Problem  # [pair], with the bag's regions masked
    diagonals: Float[Array, "pair width+region"]
    bounds: Float[Array, "outputs+1"]
    sigmoid: Sigmoid
    seen: Bool[Array, "outputs"]
    possible: Bool[Array, "region outputs"]
    unasked: Bool[Array, "region"]


def _with_regions(base: Base, probe: Probe, kernel: Float[Array, "region region"]) -> dual.Problem:
    size = len(kernel)
    across = probe.response[base.fit.pairs.members]
    own = jnp.broadcast_to(kernel, (len(across), size, size))
    gram = jnp.block([[base.problems.gram, across], [across.swapaxes(1, 2), own]])
    return dual.Problem(gram, *(jnp.pad(rows, ((0, 0), (0, size))) for rows in base.problems[1:]))


def _sides(
    problems: dual.Problem,
    bounds: Float[Array, "outputs+1"],
    labels: Int[Array, "region"],
    pair: Integer,
) -> tuple[Float[jax.Array, "width+region"], ...]:
    """One machine's targets, lower bounds and upper bounds under these `labels`."""
    first, second = (at(classes, pair) for classes in pair_classes(len(bounds) - 1))
    positive, negative = labels == first, labels == second
    own = 1.0 * positive - negative, -at(bounds, second) * negative, at(bounds, first) * positive
    return tuple(
        jnp.concatenate([at(old, pair)[: -len(labels)], new])
        for old, new in zip(problems[1:], own, strict=True)
    )


def _sweeps(
    fixed: _Fixed,
    start: tuple[Chain, Float[Array, "pair width+region"]],
    noise: Float[Array, "sweep region outputs"],
) -> Chain:
    """`start` has the machines' outputs without their bias. `noise` is Gumbel's."""
    total = fixed.diagonals.shape[1]
    (_, size, classes), slots = noise.shape, jnp.arange(total)
    table = pair_table(classes)[0]
    of_class = table[~np.eye(classes, dtype=bool)].reshape(classes, -1)

    def retrained(state: tuple, region: Integer, label: Integer) -> tuple:
        """Gives the `region` a label if it has none, or takes its label away."""
        chain, outputs = state
        old = at(chain.labels, region)
        labels, here = put(chain.labels, region, label), slots == total - size + region
        # A region that leaves keeps its bounds until it has been pushed to zero.
        held = put(chain.labels, region, jnp.maximum(old, label))

        def solve(pair: Integer) -> tuple:
            target, lower, upper = _sides(fixed.problems, fixed.bounds, held, pair)
            target -= _PUSH * target * here * (label < 0)
            start = at(chain.coefficients, pair), target - at(outputs, pair)

            def row(index: Integer) -> jax.Array:
                return at(fixed.problems.gram.reshape(-1, total), pair * total + index)

            diagonal = at(fixed.diagonals, pair)
            found = smo.descend(row, diagonal, (lower, upper), start, _TOLERANCE, 40 * total)
            stays = ~(here & (label < 0))
            a, residual = found.coefficients * stays, found.residual
            highest = smo.largest(jnp.where(stays & (a < upper), residual, -jnp.inf))
            lowest = -smo.largest(jnp.where(stays & (a > lower), -residual, -jnp.inf))
            highest = jnp.where(jnp.isfinite(highest), highest, lowest)
            bias = (highest + jnp.where(jnp.isfinite(lowest), lowest, highest)) / 2
            return a, jnp.where(jnp.isfinite(bias), bias, 0.0), target - residual

        pairs = at(of_class, jnp.maximum(old, label))
        rows = put_rows((chain.coefficients, chain.bias, outputs), pairs, each(solve, pairs))
        return Chain(labels, *rows[:2]), rows[2]

    def turn(state: tuple, step: tuple) -> tuple:
        region, noise = step
        old = at(state[0].labels, region)
        without = jax.lax.cond(old >= 0, lambda: retrained(state, region, -1), lambda: state)
        chain, outputs = without
        decisions = at(outputs.T, total - size + region) + chain.bias
        seen = fixed.seen | (chain.labels[:, None] == jnp.arange(classes)).any(axis=0)
        chances = posteriors(decisions[:, None], fixed.sigmoid, seen)[0] + 1e-9
        logits = jnp.where(at(fixed.possible, region), jnp.log(chances), -jnp.inf)
        drawn = jnp.argmax(logits + noise)
        return jax.lax.cond(drawn == old, lambda: state, lambda: retrained(without, region, drawn))

    def sweep(state: tuple, noise: Float[Array, "region outputs"]) -> tuple:
        def if_unasked(state: tuple, step: tuple) -> tuple:
            is_open = at(fixed.unasked, step[0])
            return jax.lax.cond(is_open, lambda: turn(state, step), lambda: state), None

        state = jax.lax.scan(if_unasked, state, (jnp.arange(size), noise))[0]
        return state, state[0]

    return jax.lax.scan(sweep, start, noise)[1]


def sample(
    base: Base,
    probe: Probe,
    kernel: Float[Array, "region region"],
    unasked: Bool[Array, "region"],
    possible: Bool[Array, "region outputs"],
    noise: Float[Array, "sweep region outputs"],
    burn_in: int,
) -> Chain:
    """The chain after each sweep past the `burn_in`. The probe is at the bag's regions.

    The machines have their derivatives, with the drawn labels held fixed.
    """
    fit, size = base.fit, len(unasked)
    problems = _with_regions(base, probe, kernel)
    coefficients = jnp.pad(fit.machines.coefficients, ((0, 0), (0, size)))
    diagonals = jnp.diagonal(problems.gram, axis1=1, axis2=2)
    fixed = _Fixed(
        problems, diagonals, fit.bounds, fit.machines.sigmoid, fit.model.seen, possible, unasked
    )
    outputs = einsum("pij,pj->pi", problems.gram, coefficients)
    start = Chain(jnp.full(size, -1, jnp.int32), coefficients, fit.machines.bias), outputs
    chains = one_kernel(_sweeps)(*jax.lax.stop_gradient((fixed, start, noise)))

    def with_derivatives(chain: Chain) -> Chain:
        def machine(pair: Integer, gram: Array, coefficients: Array, bias: Array) -> tuple:
            problem = dual.Problem(gram, *_sides(problems, fit.bounds, chain.labels, pair))
            return dual.differentiable(problem, coefficients, bias)

        pairs = jnp.arange(len(coefficients))
        return Chain(chain.labels, *jax.vmap(machine)(pairs, problems.gram, *chain[1:]))

    return jax.vmap(with_derivatives)(jax.tree.map(lambda rows: rows[burn_in:], chains))


def chain_posteriors(
    fit: Fit, probe: Probe, kernel: Float[Array, "region point"], chain: Chain
) -> Float[Array, "point outputs"]:
    """At the probe, given its kernel with the chain's bag."""
    width = fit.pairs.members.shape[1]
    dense = by_example(fit.pairs.members, chain.coefficients[:, :width], len(probe.response))
    decisions = matmul(dense, probe.response) + matmul(chain.coefficients[:, width:], kernel)
    seen = fit.model.seen | (chain.labels[:, None] == jnp.arange(len(fit.model.seen))).any(axis=0)
    return posteriors(decisions + chain.bias[:, None], fit.machines.sigmoid, seen)
