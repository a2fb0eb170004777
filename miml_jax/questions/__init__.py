"""The kinds of question. Each is a module with the same parts:

- `SECONDS`, its flat price;
- `candidates`, its questions that are still open;
- `observe`, what an answer adds to the annotations;
- `gain`, what an answer should bring;
- `simulated`, the answer of an annotator who knows the truth.
"""

from collections.abc import Collection

import numpy as np

from miml_jax.arrays import Array
from miml_jax.bags import Annotations, Bags
from miml_jax.errors import InputError
from miml_jax.questions import region, segmentation, tag
from miml_jax.questions.values import PerQuestion, Question, best, by_kind

__all__ = ["PerQuestion", "Question", "best", "by_kind"]

MODULES = {"tag": tag, "region": region, "segmentation": segmentation}
KINDS = tuple(MODULES)
SECONDS = tuple(module.SECONDS for module in MODULES.values())  # VG's mean times


def flat_seconds(bags: Bags, seconds: Collection[float] = SECONDS) -> PerQuestion:
    """The same price for every question of a kind."""
    return by_kind(bags, *map(np.float32, seconds))


def open_questions(bags: Bags, known: Annotations, kinds: Collection[str] = KINDS) -> PerQuestion:
    """The questions of these `kinds` whose answers are not known yet."""
    if unknown := set(kinds) - set(KINDS):
        raise InputError(f"There is no question kind {min(unknown)!r}; use {', '.join(KINDS)}.")
    return PerQuestion(*(MODULES[kind].candidates(bags, known) & (kind in kinds) for kind in KINDS))


def with_answer(known: Annotations, question: Question, answer: Array) -> Annotations:
    """`known` after `answer`: a label, or for a segmentation one for each (padded) region."""
    return MODULES[question.kind].observe(known, question, np.asarray(answer, np.int32))
