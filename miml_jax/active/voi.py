"""The default strategy: the expected change of the learner's outputs, for each second.

An answer observed at `φ` moves the outputs at `x` by `φ(x)ᵀ Σ φ / (φᵀ Σ φ + noise)` times its
surprise. Squared and summed over the pool, that is

    surprise · φᵀ Σ M Σ φ / (φᵀ Σ φ + noise)²,    M = Σₓ importance(x) φ(x) φ(x)ᵀ.

Unlike a drop in the model's own risk, it gives nothing for an answer that only confirms a guess.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from miml_jax.active.gains import every_gain
from miml_jax.active.method import Constants
from miml_jax.active.risk import RISK, Risk
from miml_jax.active.state import State
from miml_jax.numerics.arrays import Scalar
from miml_jax.numerics.tracing import is_concrete
from miml_jax.questions import About, Values
from miml_jax.questions.values import as_values, flattened, view

# Pools' worth of regions that a gain serves. The model also labels the next folder, and late gains
# are about twice their estimate, which is blind to confident mistakes.
_FUTURE_POOLS = 4
SHORTLIST = 48  # bags whose questions are valued at each step


def gains(state: State, risk: Risk = RISK) -> Any:
    """The gain from every question, as a `PerQuestion`. Pure and differentiable.

    It is roughly in units of class accuracy, or for pixels of mean IoU. `risk` may hold a value for
    each class; only their ratios matter here.
    """
    return view(every_gain(state.without_rows(), risk, state.method.constants), state.kinds)


def _on_offer(
    state: State,
    seconds: Any,
    allowed: Any,
    risk: Risk,
    constants: Constants | None,
    shortlist: int | None,
) -> Values:
    own = state.without_rows(), risk, constants or state.method.constants
    if state.method.drawn_bags:
        return every_gain(*own)
    return every_gain(
        *own, shortlist, *(as_values(x or {}, state.kinds) for x in (seconds, allowed))
    )


@jax.jit
def per_second(gains: Values, seconds: Any) -> Any:
    """Scores that rank as `voi`'s do, and never say stop: a person or a budget decides that."""
    return seconds._make(jnp.fmax(gains[k] / x, 1e-30) for k, x in seconds._asdict().items())


def unceasing(
    state: State,
    seconds: Any,
    allowed: Any,
    key: PRNGKeyArray,
    constants: Constants | None = None,
    shortlist: int | None = SHORTLIST,
) -> Any:
    """`voi` that spends its whole budget. Its scores are the gains for each second."""
    return per_second(_on_offer(state, seconds, allowed, RISK, constants, shortlist), seconds)


@jax.jit
def savings(state: State, gains: Values, seconds: Any, risk: Risk = RISK) -> Any:
    """`voi`'s scores, given the `gains`. They stay above zero while a class has no example."""
    at_stake = _FUTURE_POOLS * jnp.mean(risk) * jnp.sum(state.bags.regions.mask)
    cost = 1.0 * (state.belief.counts[:-1] > 0).all()
    return jax.tree.map(
        lambda rate: jnp.fmax(at_stake * rate, 1e-30) - cost, per_second(gains, seconds)
    )


def voi(
    state: State,
    seconds: Any,
    allowed: Any,
    key: PRNGKeyArray,
    risk: Risk = RISK,
    constants: Constants | None = None,
    shortlist: int | None = SHORTLIST,
) -> Any:
    """The seconds of later correction that each second of asking saves, less that second.

    Args:
        risk: the seconds that it takes to correct one region, for all classes or for each.
        constants: a `VoiConstants`; by default, those for the pool's kind of instance.
        shortlist: how many ready-made bags are valued, of those in most doubt; None values all.
    """
    found = _on_offer(state, seconds, allowed, risk, constants, shortlist)
    return savings(state.without_rows(), found, seconds, risk)


def next_minute(state: State, seconds: Any, allowed: Any) -> Scalar:
    """The gain that a minute of the best `allowed` questions should bring."""
    values = (as_values(own, state.kinds) for own in (gains(state), seconds, allowed))
    minute = minute_of(state.without_rows(), *values)
    return float(minute) if is_concrete(minute) else minute


@jax.jit
def minute_of(state: State, gains: Values, seconds: Values, allowed: Values) -> Scalar:
    """`next_minute`, given the `gains`."""
    earnings, prices = [], []
    for name in (name for name in seconds if name in allowed):
        gain = gains[name] * allowed[name]
        if state.rules[name].about is About.CLASS:  # it counts once, and not once a bag
            gain *= jnp.arange(len(gain))[:, None] == gain.argmax(axis=0)
        earnings.append(gain)
        prices.append(jnp.where(allowed[name], seconds[name], 1.0))
    gain, price = flattened(earnings), flattened(prices)
    order = jax.lax.top_k(gain / price, min(len(gain), 1024))[1]
    clock, earned = (jnp.append(0.0, jnp.cumsum(values[order])) for values in (price, gain))
    return jnp.clip(jnp.interp(60.0, clock, earned), 0.0, 1.0)
