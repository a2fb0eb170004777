"""The default strategy: the expected change of the learner's outputs, for each second.

An answer observed at `φ` moves the outputs at `x` by `φ(x)ᵀ Σ φ / (φᵀ Σ φ + noise)` times its
surprise. Squared and summed over the pool, that is

    surprise · φᵀ Σ M Σ φ / (φᵀ Σ φ + noise)²,    M = Σₓ importance(x) φ(x) φ(x)ᵀ.

Unlike a drop in the model's own risk, it gives nothing for an answer that only confirms a guess.
`bag_gains` computes that for bags, and `pixel_gains` where the instances are pixels.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from miml_jax.active import bag_gains, pixel_gains
from miml_jax.active.risk import RISK, Risk
from miml_jax.active.state import State
from miml_jax.numerics.tracing import namespace
from miml_jax.questions import KINDS, PerPixelQuestion, PerQuestion
from miml_jax.questions.values import Either, Values, flattened, like

# Pools' worth of regions that a gain serves. The model also labels the next folder, and late gains
# are about twice their estimate, which is blind to confident mistakes.
_FUTURE_POOLS = 4
SHORTLIST = 48  # bags whose questions are valued at each step


def every_gain(state: State, risk: Risk = RISK, constants: Any = None) -> Any:
    """`gains` for all the kinds that the pool has. Those of images are in units of mean IoU."""
    if state.images is None:
        return bag_gains.gains(state, risk, constants or bag_gains.Constants())
    return pixel_gains.pixel_gains(state, risk, constants or pixel_gains.Constants())


def gains(state: State, risk: Risk = RISK) -> Any:
    """The gain from every question, roughly in units of class accuracy. Pure and differentiable.

    `risk` may hold a value for each class; only their ratios matter here.
    """
    found = every_gain(state, risk)
    return found if state.images is None else PerQuestion(*found[: len(KINDS)])


def _gains_on_offer(
    state: State,
    seconds: Either,
    allowed: Either | None,
    risk: Risk,
    constants: Any,
    shortlist: int | None,
) -> Either:
    if state.images is not None or not shortlist or shortlist >= len(state.bags.mask):
        return like(seconds, every_gain(state, risk, constants))
    constants = constants or bag_gains.Constants()
    found = bag_gains.shortlisted_gains(state, seconds, allowed, risk, constants, shortlist)
    return like(seconds, found)


def per_second(gains: Values, seconds: Either) -> Either:
    """Scores that rank as `voi`'s do, and never say stop: a person or a budget decides that."""
    xp = namespace(gains, seconds)

    def rate(gain: Any, price: Any) -> Any:
        return xp.fmax(xp.asarray(gain) / xp.asarray(price), 1e-30)

    return jax.tree.map(rate, like(seconds, gains), seconds)


def unceasing(
    state: State,
    seconds: Either,
    allowed: Either | None,
    key: PRNGKeyArray,
    constants: Any = None,
    shortlist: int | None = SHORTLIST,
) -> Either:
    """`voi` that spends its whole budget. Its scores are the gains for each second."""
    return per_second(_gains_on_offer(state, seconds, allowed, RISK, constants, shortlist), seconds)


@jax.jit
def savings(state: State, gains: Either, seconds: Either, risk: Risk = RISK) -> Either:
    """`voi`'s scores, given the `gains`. They stay above zero while a class has no example."""
    at_stake = _FUTURE_POOLS * jnp.mean(risk) * jnp.sum(state.space.mask)
    cost = 1.0 * (state.belief.counts[:-1] > 0).all()
    return jax.tree.map(
        lambda gain, price: jnp.fmax(at_stake * gain / price, 1e-30) - cost, gains, seconds
    )


def voi(
    state: State,
    seconds: Either,
    allowed: Either | None,
    key: PRNGKeyArray,
    risk: Risk = RISK,
    constants: Any = None,
    shortlist: int | None = SHORTLIST,
) -> Either:
    """The seconds of later correction that each second of asking saves, less that second.

    Args:
        risk: the seconds that it takes to correct one region, for all classes or for each.
        constants: a `VoiConstants`.
        shortlist: how many bags are valued, of those in most doubt; None values all.
    """
    found = _gains_on_offer(state, seconds, allowed, risk, constants, shortlist)
    return savings(state.of_regions(), found, seconds, risk)


def next_minute(state: State, seconds: Either, allowed: Either) -> float:
    """The gain that a minute of the best `allowed` questions should bring."""
    return minute_of(like(seconds, every_gain(state)), seconds, allowed)


def minute_of(gains: Values, seconds: Values, allowed: Values) -> float:
    """`next_minute`, given the `gains`."""
    if isinstance(allowed, PerPixelQuestion) and isinstance(gains, PerPixelQuestion):
        # A class's example counts once, not once an image.
        first = np.argmax(gains.example * allowed.example, axis=0)
        once = allowed.example & (np.arange(len(allowed.example))[:, None] == first)
        allowed = allowed._replace(example=once)
    gain, price = (flattened(values, np)[flattened(allowed, np)] for values in (gains, seconds))
    order = np.argsort(-gain / price)
    clock, earned = (np.append(0.0, np.cumsum(values[order])) for values in (price, gain))
    return float(np.clip(np.interp(60.0, clock, earned), 0.0, 1.0))
