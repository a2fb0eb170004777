"""Platt's sigmoid from decision values to probabilities."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Real

from miml_jax.numerics.arrays import Array, Integer

_NEWTON_STEPS = 10
_STEP_SIZES = (1.0, 0.4, 0.1, 0.01, 0.0)


class Sigmoid(NamedTuple):
    """`p(positive) = 1 / (1 + exp(−slope·decision − intercept))`."""

    slope: float | Float[Array, "*pair"]
    intercept: float | Float[Array, "*pair"]

    def __call__(self, decisions: Float[Array, "*batch"]) -> Float[jax.Array, "*batch"]:
        return jax.nn.sigmoid(self.slope * decisions + self.intercept)


def platt_targets(signs: Real[Array, "*example"]) -> Float[jax.Array, "*example"]:
    """Platt's smoothed targets, `(N₊ + 1) / (N₊ + 2)` and `1 / (N₋ + 2)`. Sign 0 is masked."""
    return jnp.where(signs > 0, 1 - 1 / (jnp.sum(signs > 0) + 2), 1 / (jnp.sum(signs < 0) + 2))


def fit_sigmoid(
    decisions: Float[Array, "example"],
    targets: Float[Array, "example"],
    weights: Float[Array, "example"],
    prior: Sigmoid = Sigmoid(1.0, 0.0),  # noqa: B008
    strength: Sigmoid = Sigmoid(1e-4, 1e-4),  # noqa: B008
) -> Sigmoid:
    """Minimises the weighted cross-entropy plus `½ strength (parameter − prior)²`.

    `decisions` should be held out from the machine's training. Damped Newton steps find the
    optimum, and one more, on live inputs, carries the derivative of the optimality condition.
    """

    def newton(
        at: Float[jax.Array, "2"],
        decisions: Float[Array, "example"],
        targets: Float[Array, "example"],
        weights: Float[Array, "example"],
        pull: tuple,
    ) -> Float[jax.Array, "2"]:
        centre, stiffness = pull
        p = jax.nn.sigmoid(at[0] * decisions + at[1])
        error, spread = weights * (p - targets), weights * p * (1 - p)
        slope = jnp.stack([jnp.sum(error * decisions), jnp.sum(error)]) + stiffness * (at - centre)
        aa, bb = jnp.sum(spread * decisions**2) + stiffness[0], jnp.sum(spread) + stiffness[1]
        ab = jnp.sum(spread * decisions)
        determinant = jnp.maximum(aa * bb - ab * ab, 1e-6 * aa * bb)
        return (
            jnp.stack([ab * slope[1] - bb * slope[0], ab * slope[0] - aa * slope[1]]) / determinant
        )

    live = (decisions, targets, weights, (jnp.stack(prior), jnp.stack(strength)))
    fixed = jax.lax.stop_gradient(live)

    def loss(at: Float[jax.Array, "2"]) -> Float[jax.Array, ""]:
        decisions, targets, weights, (centre, stiffness) = fixed
        logits = at[0] * decisions + at[1]
        entropy = jnp.sum(weights * (jax.nn.softplus(logits) - targets * logits))
        return entropy + jnp.sum(stiffness * (at - centre) ** 2) / 2

    def step(_: Integer, at: Float[jax.Array, "2"]) -> Float[jax.Array, "2"]:
        trials = at + jnp.array(_STEP_SIZES)[:, None] * newton(at, *fixed)
        return trials[jnp.argmin(jax.vmap(loss)(trials))]

    best = jax.lax.fori_loop(0, _NEWTON_STEPS, step, fixed[3][0].astype(decisions.dtype))
    return Sigmoid(*(best + newton(best, *live)))


def fit_sigmoids(
    decisions: Float[Array, "pair example"], signs: Float[Array, "pair example"]
) -> Sigmoid:
    """One sigmoid for each row of held-out `decisions`. Sign 0 is masked.

    Two examples a class cannot fix a sigmoid: alone they give flat or inverted ones. So one slope
    is fitted to all machines together, and each machine departs from it as far as its own examples
    justify. Both sides of a machine weigh the same, so a rare class is not discounted.
    """
    sides = jnp.stack([signs > 0, signs < 0])
    counts = jnp.sum(sides, axis=-1, keepdims=True)
    harmonic = 2 * counts.prod(axis=0) / jnp.maximum(counts.sum(axis=0), 1)
    weights = jnp.sum(sides * harmonic / jnp.maximum(counts, 1), axis=0)
    targets = platt_targets(signs)
    shared = fit_sigmoid(
        decisions.ravel(), targets.ravel(), weights.ravel(), Sigmoid(3.0, 0.0), Sigmoid(0.1, 1e6)
    )
    prior = Sigmoid(jnp.maximum(shared.slope, 1.0), jnp.zeros_like(shared.slope))
    strength = Sigmoid(10 / prior.slope**2, jnp.full_like(prior.slope, 4.0))
    each = jax.vmap(fit_sigmoid, (0, 0, 0, None, None))(
        decisions, targets, weights, prior, strength
    )
    return Sigmoid(jnp.maximum(each.slope, 0.1), each.intercept)
