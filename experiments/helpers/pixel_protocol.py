"""The pixel protocol: runs from no labels on a folder of images, scored by mean IoU."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from absl import flags
from jaxtyping import Float

from experiments.helpers import common
from miml_jax.active.method import FOR_PIXELS
from miml_jax.active.named import pixel_strategy
from miml_jax.active.simulation import Step
from miml_jax.active.state import State
from miml_jax.io.labelled import LabelledFolder, open_folder
from miml_jax.io.lists import read_list
from miml_jax.io.reading import Reading
from miml_jax.labelling.run import labelling_of
from miml_jax.labelling.simulated import Protocol, SimulatedPerson
from miml_jax.labelling.sources import Sources, recipe_for
from miml_jax.learners.metrics import overlap_scores, table_scores
from miml_jax.questions import PIXEL_KINDS
from miml_jax.reports.pixel_scores import TestPixels, sample_test_pixels
from miml_jax.sources.pool import Pool, describe_pool
from miml_jax.sources.truth import PoolTruth, read_truth

SETS = flags.DEFINE_list("sets", ["cracks", "plants", "camvid", "stanford", "msrc"], "Image sets.")
TIMES = (150.0, 300.0, 600.0, 1200.0)
EARLY = (15.0, 30.0, 45.0, 60.0, 90.0, 120.0)  # `voi` is scored at these times too


class Problem(NamedTuple):
    source: LabelledFolder  # the pool's images
    held_out: LabelledFolder
    pool: Pool
    truth: PoolTruth
    test: TestPixels


class Trial(NamedTuple):
    data: str
    strategy: str = "voi"
    kinds: tuple[str, ...] = PIXEL_KINDS
    hand: bool = False
    dearness: float = 1.0  # of masks and windows, against what is expected
    tuning: bool = False  # a third of the pool is held out, and the test images are never read
    changed: tuple[tuple[str, Any], ...] = ()  # fields of the `Method`, or of its `constants`


def times() -> tuple[float, ...]:
    return (30.0, 60.0) if common.TINY.value else TIMES


def set_names() -> list[str]:
    return ["scenes"] if common.TINY.value else SETS.value


def test_pixels(tuning: bool = False) -> int:
    return 20_000 if common.TINY.value else 80_000 if tuning else 250_000


def parted(data: str, tuning: bool = False) -> tuple[LabelledFolder, LabelledFolder]:
    images, masks, classes, test_list = common.image_files(data)
    reading = Reading(objects=str(masks) if masks.name == "objects" else None)
    folder = open_folder(images, None if reading.objects else masks, None, classes, reading)
    held_out = read_list(test_list, folder.names)
    kept = np.setdiff1d(np.arange(len(folder.names)), held_out)
    if tuning:
        held_out = np.sort(np.random.default_rng(0).permutation(kept)[: len(kept) // 3])
        kept = np.setdiff1d(kept, held_out)
    return folder.only(kept), folder.only(held_out)


def _pool_of(source: LabelledFolder) -> Pool:
    recipe = recipe_for(source, Sources(features="filters" if common.TINY.value else None))
    return describe_pool(source.folder, source.names, recipe, common.output("cache"))


def described_pool(data: str, tuning: bool = False) -> tuple[LabelledFolder, LabelledFolder, Pool]:
    """The pool's images, those that are held out, and the pool."""
    source, test = parted(data, tuning)
    return source, test, _pool_of(source)


def some_images(data: str, count: int, seed: int) -> tuple[LabelledFolder, Pool]:
    """A few of the pool's images, as a pool of their own."""
    every = parted(data)[0]
    source = every.only(np.sort(np.random.default_rng(seed).permutation(len(every.names))[:count]))
    return source, _pool_of(source)


@functools.lru_cache(1)
def problem(data: str, tuning: bool = False) -> Problem:
    source, test, pool = described_pool(data, tuning)
    sample = sample_test_pixels(pool.describer.features, test, test_pixels(tuning))
    return Problem(source, test, pool, read_truth(source, pool), sample)


def scores(test: TestPixels, state: State) -> dict[str, Any]:
    table = test.confusion(state.model())
    return {"mean_iou": table_scores(table)["mean_iou"], "iou": overlap_scores(table)["iou"]}


def steps_of(trial: Trial, seed: int, budget: float) -> tuple[State, Iterator[Step]]:
    """The start of a run, and its steps."""
    source, _, pool, truth, _ = problem(trial.data, trial.tuning)
    own = {name: value for name, value in trial.changed if name in FOR_PIXELS.constants._fields}
    others = {name: value for name, value in trial.changed if name not in own}
    method = dataclasses.replace(
        FOR_PIXELS, constants=FOR_PIXELS.constants._replace(**own), **others
    )
    start = labelling_of(pool, source.classes, (), method)
    flags = Protocol(budget, seed, trial.kinds, hand=trial.hand, dearness=trial.dearness)
    person = SimulatedPerson(start, source, truth, flags)
    return start.state, person.steps(pixel_strategy(trial.strategy))


def _run(trial: Trial, seed: int, marks: tuple[float, ...]) -> dict[str, Any]:
    (state, steps), test = steps_of(trial, seed, marks[-1]), problem(trial.data, trial.tuning).test
    curve, spending = list[dict[str, Any]](), defaultdict[str, float](float)
    for step in steps:
        while step.spent > marks[len(curve)] + 1e-6:
            curve.append(scores(test, state))
        state = step.state
        spending[step.question.kind] += step.seconds
    curve += [scores(test, state)] * (len(marks) - len(curve))
    return {
        "mean_iou": [point["mean_iou"] for point in curve],
        "iou": curve[-1]["iou"],
        "seconds": dict(spending),
    }


def run(trial: Trial, seed: int, marks: tuple[float, ...] | None = None) -> dict[str, Any]:
    """`mean_iou` at the `marks`; and at the last, `iou` by class and `seconds` by kind."""
    key = {"trial": trial, "seed": seed, "marks": marks or times()}
    return common.cell("pixels", key, partial(_run, trial, seed, marks or times()))


def full_marks() -> tuple[float, ...]:
    return tuple(sorted({*times(), *(time for time in EARLY if time < times()[-1])}))


def curves(trial: Trial) -> Float[np.ndarray, "seed time"]:
    """Mean IoU at the protocol's `times`."""
    marks = full_marks() if trial == Trial(trial.data) else times()
    found = np.array([run(trial, seed, marks)["mean_iou"] for seed in common.seeds()])
    return found[:, np.isin(marks, times())]
