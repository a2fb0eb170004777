"""Gradients through the choices of a run, by the score function."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Scalar


def expected_total(
    rewards: Float[Array, "run step"],
    log_probabilities: Float[Array, "run step"],
    discount: Scalar = 1.0,
) -> Scalar:
    """The mean over runs of their summed `rewards`, with the gradient of its expectation.

    The runs draw their questions at a temperature, each by its own key. A parameter changes both
    what an answer teaches and which question comes, so

        ∇ E[Σₜ rₜ] = E[Σₜ ∇rₜ + Σₜ (Gₜ − bₜ) ∇ log pₜ],    Gₜ = Σₖ discountᵏ rₜ₊ₖ,

    where `bₜ` is the mean `Gₜ` of the other runs. That is unbiased with a `discount` of 1. A lower
    one credits a choice with less of the far future, for less variance.
    """
    if rewards.ndim != 2 or rewards.shape != log_probabilities.shape:
        raise InputError(
            "Rewards and log probabilities take one shape, [run, step], not "
            f"{rewards.shape} and {log_probabilities.shape}."
        )

    def add_future(future: Float[Array, "run"], reward: Float[Array, "run"]) -> tuple:
        return (reward + discount * future,) * 2

    runs, constant = len(rewards), jax.lax.stop_gradient
    to_go: Float[Array, "run step"] = jax.lax.scan(
        add_future, jnp.zeros(runs), rewards.T, reverse=True
    )[1].T
    others = (to_go.sum(axis=0) - to_go) / max(runs - 1, 1)
    choices = constant(to_go - others) * (log_probabilities - constant(log_probabilities))
    return jnp.sum(rewards + choices) / runs
