"""Follows a simulated run: scores it as it goes, and writes its tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from miml_jax.active.simulation import Step, states_at
from miml_jax.active.state import State
from miml_jax.bags import NO_ANSWER, NO_CLASS
from miml_jax.io.dataset import Dataset
from miml_jax.io.spreadsheet import write_csv
from miml_jax.learners import Model
from miml_jax.questions import RULES, About, Question
from miml_jax.reports.evaluation import Scores, scores_of


class Asked(NamedTuple):
    question: Question
    answer: Any
    seconds: float


class Outcome(NamedTuple):
    asked: list[Asked]
    times: Sequence[float]
    scores: list[Scores]  # on the test set, at each of the times
    model: Model  # after the last answer

    @property
    def curve(self) -> list[dict[str, float]]:
        """`seconds`, then the scores over all classes."""
        pairs = zip(self.times, self.scores, strict=True)
        return [{"seconds": time, **scores.overall} for time, scores in pairs]


class Row(NamedTuple):
    """A question and its answer, in words."""

    kind: str
    image: str
    region: int | str
    answer: str
    seconds: float
    row: int | str = ""  # of a pixel that was named: for strokes and regions, a middle one
    column: int | str = ""


def follow(
    start: State,
    steps: Iterable[Step],
    times: Sequence[float],
    test: Dataset | Callable[[Model], Scores],
    learn: Callable[[State], Model] = State.model,
    progress: bool = False,
) -> Outcome:
    """Runs `steps`, and scores what `learn` makes of the answers at each of the `times`."""
    asked: list[Asked] = []
    curve: list[Scores] = []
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
        for _, state in states_at(start, recorded(bar), times):
            if state is not scored:
                model, scored = learn(state), state
                scores = test(model) if callable(test) else scores_of(model, test)
            curve.append(scores)
    return Outcome(asked, times, curve, model)


def answer_text(asked: Asked, pool: Dataset) -> str:
    """The answer in words. A segmentation lists its regions' labels in order, between bars."""
    question = asked.question
    words = {NO_ANSWER: "void", NO_CLASS: RULES[question.kind].none}
    labels = np.atleast_1d(asked.answer)[: pool.bags.mask[question.bag].sum()]
    return "|".join(
        pool.classes[label] if label >= 0 else words[label] for label in labels.tolist()
    )


def bag_rows(outcome: Outcome, pool: Dataset) -> list[Row]:
    return [
        Row(
            asked.question.kind,
            pool.names[asked.question.bag],
            asked.question.region if RULES[asked.question.kind].about is About.REGION else "",
            answer_text(asked, pool),
            asked.seconds,
        )
        for asked in outcome.asked
    ]


def write_tables(
    folder: Path, outcome: Outcome, rows: list[Row], classes: Sequence[str], places: bool = False
) -> None:
    """`questions.csv` and `curve.csv`. A score that the test labels cannot give is left empty."""
    columns = Row._fields if places else Row._fields[:-2]
    cut = (row._replace(seconds=round(row.seconds, 3))[: len(columns)] for row in rows)
    questions = ((step, *row) for step, row in enumerate(cut, 1))
    write_csv(folder / "questions.csv", ("step", *columns), questions)
    by_class = [f"{name}_{label}" for name in outcome.scores[0].by_class for label in classes]
    points = (
        [*point.values(), *np.ravel(list(scores.by_class.values())).tolist()]
        for point, scores in zip(outcome.curve, outcome.scores, strict=True)
    )
    cells = (["" if np.isnan(x) else round(x, 5) for x in point] for point in points)
    write_csv(folder / "curve.csv", [*outcome.curve[0], *by_class], cells)
