"""Follows a simulated run: scores it as it goes, and writes its tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from miml_jax.active.loop import State
from miml_jax.active.simulation import Step, states_at
from miml_jax.arrays import Array
from miml_jax.bags import NO_ANSWER, NO_CLASS
from miml_jax.io.dataset import Dataset
from miml_jax.io.spreadsheet import write_csv
from miml_jax.learners import Model
from miml_jax.questions import Question
from miml_jax.reports.evaluation import evaluate


class Asked(NamedTuple):
    question: Question
    answer: Array
    seconds: float


class Outcome(NamedTuple):
    asked: list[Asked]
    curve: list[dict[str, float]]  # `seconds`, then the scores on the test bags
    model: Model  # after the last answer


def follow(
    start: State,
    steps: Iterable[Step],
    times: Sequence[float],
    test: Dataset,
    learn: Callable[[State], Model] = State.model,
    progress: bool = False,
) -> Outcome:
    """Runs `steps`, and scores what `learn` makes of the answers at each of the `times`."""
    asked: list[Asked] = []
    curve: list[dict[str, float]] = []
    shape = "{l_bar}{bar}| {n:.0f}/{total:.0f} simulated s [{elapsed}<{remaining}]"

    def recorded(bar: tqdm) -> Iterator[Step]:
        for step in steps:
            asked.append(Asked(step.question, step.answer, step.seconds))
            bar.update(min(step.spent, times[-1]) - bar.n)
            yield step

    scored = None
    with tqdm(
        desc="Asking", total=times[-1], bar_format=shape, disable=not progress, delay=1
    ) as bar:
        for time, state in states_at(start, recorded(bar), times):
            if state is not scored:
                model, scored = learn(state), state
                scores = evaluate(model, test)
            curve.append({"seconds": time, **scores})
    return Outcome(asked, curve, model)


def answer_text(asked: Asked, pool: Dataset) -> str:
    """The answer in words. A segmentation lists its regions' labels in order, between bars."""
    question = asked.question
    words = {NO_ANSWER: "void", NO_CLASS: "nothing more" if question.kind == "tag" else "no class"}
    labels = np.atleast_1d(asked.answer)[: pool.bags.mask[question.bag].sum()]
    return "|".join(
        pool.classes[label] if label >= 0 else words[label] for label in labels.tolist()
    )


def write_tables(folder: Path, outcome: Outcome, pool: Dataset) -> None:
    """`questions.csv` and `curve.csv`. A score that the test labels cannot give is left empty."""
    questions = (
        (
            step,
            asked.question.kind,
            pool.names[asked.question.bag],
            asked.question.region if asked.question.kind == "region" else "",
            answer_text(asked, pool),
            round(asked.seconds, 3),
        )
        for step, asked in enumerate(outcome.asked, 1)
    )
    header = ("step", "kind", "image", "region", "answer", "seconds")
    write_csv(folder / "questions.csv", header, questions)
    rows = (["" if np.isnan(x) else round(x, 5) for x in row.values()] for row in outcome.curve)
    write_csv(folder / "curve.csv", list(outcome.curve[0]), rows)
