"""How far a run has come, and which of its pictures are least certain."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from miml_jax.active import loop, voi
from miml_jax.arrays import Array
from miml_jax.cost.online import LONGEST
from miml_jax.labelling.knowledge import standing
from miml_jax.labelling.run import Labelling
from miml_jax.questions.values import Values, best, like
from miml_jax.store.answers import Answer

_LATELY = 20  # guesses


def seconds_spent(history: Sequence[Answer]) -> float:
    """By everyone, on answers that were undone or skipped too."""
    return sum(answer.seconds for answer in history if answer.seconds and answer.seconds <= LONGEST)


def progress(now: Labelling, history: Sequence[Answer], prices: Values) -> dict[str, Any]:
    """`prices` are those of the person who wants to know whether to go on."""
    given = [a for own in now.answers.values() for a in standing(own) if not a.skipped]
    named = np.array([label for answer in given for label in answer.present], int)
    guessed = [a.guessed for a in history if a.guessed is not None and not a.undone]
    allowed: Any = like(prices, now.candidates())
    gains = like(prices, jax.device_get(voi.every_gain(now.state)))
    worth = best(voi.savings(now.state.of_regions(), gains, prices), allowed)
    unseen = np.flatnonzero(np.asarray(now.state.belief.counts)[:-1] == 0)
    return {
        "seconds": seconds_spent(history),
        "answers": len(given),
        "by_class": np.bincount(named, minlength=len(now.classes.names)).tolist(),
        "lately": [bool(right) for right in guessed[-_LATELY:]],
        "worth_asking": worth is not None,
        "next_minute": voi.minute_of(gains, prices, allowed) if now.has_model() else None,
        "unseen": [now.classes.names[label] for label in unseen],
    }


def doubts(now: Labelling) -> Float[Array, "bag"]:
    """The share of each picture that the model expects to get wrong."""
    return loop.image_summaries(now.state)[1]
