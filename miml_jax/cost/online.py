"""Learns during a run how long each annotator takes over each kind of question.

The log of an answer's seconds over its base seconds is the sum of a term for the kind, one for the
annotator, one for the two together, and noise, all Gaussian. So a newcomer starts at the pace of
the others, and someone who tags quickly is expected to segment a little quickly too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from miml_jax.numerics.arrays import Array, Integer, Scalar, einsum
from miml_jax.questions import KINDS, PerQuestion, Question

# Prior variances of the terms of log seconds.
_KIND, _ANNOTATOR, _BOTH, _NOISE = 0.25, 0.05, 0.1, 0.3
DECAY = 0.98  # people speed up, so an answer weighs this much of the next of its kind
_MAX_FACTOR = 4.0  # no answer counts as more than this factor away from what was expected
_BREAK_FACTOR, _BREAK_SECONDS = 10.0, 120.0  # a break exceeds both
_SLOW_STREAK = 3  # so many long times in a row are a slow annotator, and no breaks
LONGEST = 1800.0  # seconds; a time beyond this and beyond `_MAX_FACTOR` is a break, however often


class Pace(NamedTuple):
    """Fading sums over the timed answers so far."""

    answers: Float[Array, "annotator kind"]
    total: Float[Array, "annotator kind"]  # of log(seconds / base)
    squares: Float[Array, "annotator kind"]
    streak: Float[Array, "annotator kind"]  # long times in a row


def init(annotators: int = 1, kinds: int = len(KINDS)) -> Pace:
    """No answer timed yet: every factor is one."""
    return Pace(*(np.zeros((annotators, kinds), np.float32) for _ in Pace._fields))


@jax.jit
def factors(pace: Pace) -> Float[jax.Array, "annotator kind"]:
    """The expected seconds over the base seconds."""
    eye = jnp.eye(pace.answers.shape[1])
    personal = _ANNOTATOR + _BOTH * eye
    precision, evidence = pace.answers / _NOISE, pace.total / _NOISE
    gain = jnp.linalg.inv(eye + precision[:, :, None] * personal)
    shared = jnp.linalg.solve(
        eye / _KIND + einsum("akl,al->kl", gain, precision), einsum("akl,al->k", gain, evidence)
    )
    mean = shared + einsum("jk,akl,al->aj", personal, gain, evidence - precision * shared)
    # Budgets add up means, and a log-normal's mean lies above its median.
    scatter = pace.squares - pace.total**2 / jnp.maximum(pace.answers, 1.0)
    return jnp.exp(mean + 0.5 * jnp.sum(scatter, axis=0) / (jnp.sum(pace.answers, axis=0) + 2))


def _beyond_work(
    seconds: Float[Array, "*answer"], expected: Float[Array, "*answer"]
) -> Bool[Array, "*answer"]:
    return (seconds > LONGEST) & (seconds > _MAX_FACTOR * expected)


def is_break(
    seconds: Float[Array, "*answer"], expected: Float[Array, "*answer"]
) -> Bool[Array, "*answer"]:
    """Over two minutes and ten times what was expected, or over half an hour and four times."""
    long = (seconds > _BREAK_SECONDS) & (seconds > _BREAK_FACTOR * expected)
    return long | _beyond_work(seconds, expected)


@jax.jit
def update(
    pace: Pace, kind: Integer, seconds: Scalar, base: Scalar, annotator: Integer = 0
) -> Pace:
    """`pace` after an answer of the kind with this code took `seconds`, against `base` seconds.

    NaN, zero and breaks teach nothing.
    """
    place, seconds = (annotator, kind), jnp.asarray(seconds)
    expected = base * factors(pace)[place]
    timed = (seconds > 0) & ~_beyond_work(seconds, expected)
    long = is_break(seconds, expected)
    streak = jnp.where(timed, (pace.streak[place] + 1) * long, pace.streak[place])
    real = timed & (~long | (streak >= _SLOW_STREAK))
    seconds = jnp.clip(
        jnp.where(real, seconds, expected), expected / _MAX_FACTOR, expected * _MAX_FACTOR
    )
    ratio = jnp.log(seconds / base)

    def added(
        sums: Float[Array, "annotator kind"], new: Scalar
    ) -> Float[jax.Array, "annotator kind"]:
        return jnp.where(real, jnp.asarray(sums).at[place].set(DECAY * sums[place] + new), sums)

    sums = added(pace.answers, 1.0), added(pace.total, ratio), added(pace.squares, ratio**2)
    return Pace(*sums, jnp.asarray(pace.streak).at[place].set(streak))


@jax.jit
def update_all(pace: Pace, timings: tuple[Array, ...], count: Integer) -> Pace:
    """`update` by the first `count` of these kinds, seconds, bases and annotators, in turn."""
    return jax.lax.fori_loop(0, count, lambda at, own: update(own, *(x[at] for x in timings)), pace)


def observe(
    pace: Pace, base: Any, question: Question, seconds: float | None, annotator: int = 0
) -> Pace:
    """`update` for a question whose seconds stand in `base`."""
    taken = np.float32(np.nan if seconds is None else min(seconds, 1e30))
    kind = base._fields.index(question.kind)
    return update(pace, kind, taken, np.float32(base.at(question)), annotator)


@jax.jit
def expected_seconds(pace: Pace, base: Any, annotator: int = 0) -> Any:
    """The seconds that this annotator is expected to take over every question."""
    scales = factors(pace)[annotator]
    return type(base)(*(scales[kind] * seconds for kind, seconds in enumerate(base)))


def repricer(base: PerQuestion) -> Callable[[Question, float], PerQuestion]:
    """The `reprice` of one run of `simulate`: told each answer's time, it gives new seconds."""
    base, pace = jax.device_get(base), init(kinds=len(base))

    def reprice(question: Question, seconds: float) -> PerQuestion:
        nonlocal pace
        pace = observe(pace, base, question, seconds)
        return expected_seconds(pace, base)

    return reprice
