"""How far a run has come, and which of its images are least certain."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from miml_jax.active import loop, voi
from miml_jax.active.beliefs import bag_summaries
from miml_jax.bags import ABSENT, PRESENT, UNKNOWN
from miml_jax.cost.online import LONGEST
from miml_jax.labelling.knowledge import in_effect
from miml_jax.labelling.run import Labelling
from miml_jax.numerics.arrays import Array
from miml_jax.pixels import presence
from miml_jax.questions.example import SEARCHES
from miml_jax.questions.values import Values, view
from miml_jax.store.answers import Answer

_RECENT_GUESSES = 20
_ANSWERS_A_CLASS = 25


def seconds_spent(history: Sequence[Answer]) -> float:
    """By everyone, in their answers: the undone and the skipped ones too."""
    return sum(answer.seconds for answer in history if answer.seconds and answer.seconds <= LONGEST)


def absent_classes(labelling: Labelling) -> Bool[np.ndarray, "classes"]:
    """Those without an example, where that was skipped or sought in vain, or after many answers."""
    tags, state = labelling.annotations.tags, labelling.state
    is_denied = np.sum(tags == ABSENT, axis=0) >= min(SEARCHES, len(tags))
    is_skipped = np.asarray(state.asked_without_result["example"]).any(axis=0)
    is_late = len(labelling.rows) >= _ANSWERS_A_CLASS * tags.shape[1]
    return (np.asarray(state.belief.counts)[:-1] == 0) & (is_denied | is_skipped | is_late)


def progress(
    labelling: Labelling,
    history: Sequence[Answer],
    seconds: Values,
    gains: Values,
    kinds: Collection[str],
) -> dict[str, Any]:
    """`seconds` are those expected of the person who wants to know whether to go on."""
    given = [a for own in labelling.answers.values() for a in in_effect(own) if not a.skipped]
    named = np.array([label for answer in given for label in answer.present], int)
    guessed = [a.guessed for a in history if a.guessed is not None and not a.undone]
    state, allowed = labelling.state.without_rows(), loop.candidates(labelling.state, kinds)
    savings = voi.savings(state, gains, view(seconds, state.kinds))._asdict()
    minute = float(voi.minute_of(state, gains, seconds, allowed))
    names, unseen = np.array(labelling.classes.names), np.asarray(state.belief.counts)[:-1] == 0
    is_absent = absent_classes(labelling)
    return {
        "seconds": seconds_spent(history),
        "answers": len(given),
        "by_class": np.bincount(named, minlength=len(labelling.classes.names)).tolist(),
        "lately": [bool(right) for right in guessed[-_RECENT_GUESSES:]],
        "worth_asking": any(
            np.any(np.asarray(savings[k])[np.asarray(rows)] > 0) for k, rows in allowed.items()
        ),
        "next_minute": minute if labelling.has_model() else None,
        "unseen": names[unseen & ~is_absent].tolist(),
        "absent": names[is_absent].tolist(),
    }


def doubts(labelling: Labelling) -> Float[Array, "bag"]:
    """The share of each image that the model expects to get wrong."""
    return bag_summaries(labelling.state.without_rows())[1]


def likely_classes(labelling: Labelling) -> Bool[np.ndarray, "bag classes"]:
    """Those that a person has named in each image, and those that the model finds there."""
    tags = labelling.annotations.tags
    if not labelling.has_model():
        return np.asarray(tags == PRESENT)
    posteriors = np.asarray(labelling.state.model().posteriors(labelling.pool.bags.features))
    return np.where(tags == UNKNOWN, presence(posteriors) > 0.5, tags == PRESENT)
