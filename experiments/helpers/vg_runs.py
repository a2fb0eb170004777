"""One run of VG's section 4.2.2, as a resumable cell, and the seconds that it saves.

A fifth of MSRC is the pool, and the rest is scored by the mean accuracy of the classes' true
regions. The small pool has 32 images of MSRC v1, and three tags a class to start with.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from experiments.helpers import common, protocol, vg_loop, vg_setup
from experiments.helpers.vg_loop import Moment, Rule
from miml_jax import ridge
from miml_jax.active.annotator import starting_tags
from miml_jax.bags import Annotations, Bags, labels
from miml_jax.learners import metrics
from miml_jax.questions import SECONDS, flat_seconds

LEARNERS = "SVM", "ridge"
LEVELS = 0.5, 0.75, 0.9, 0.97  # of the way from the start to the fully labelled score
_SMALL_POOL, _MARKS = 32, 48


class Trial(NamedTuple):
    """The defaults are the paper's."""

    rule: Rule = Rule()
    features: str = "textons"
    is_small: bool = False
    start_tags: int = 5
    budget: float | None = None  # None: until the pool has all but run out

    def problem(self) -> vg_setup.Problem:
        return vg_setup.msrc(self.features, self.is_small)

    def rows(self, seed: int) -> tuple[Int[np.ndarray, "pool"], Int[np.ndarray, "test"]]:
        """The small pool takes an image from each scene in turn."""
        names = self.problem().names
        if not (self.is_small or common.TINY.value):
            return vg_setup.fifth(len(names), seed)
        order = np.random.default_rng(seed).permutation(len(names))
        scenes = np.array([names[row].split("_")[0] for row in order])
        turns = [np.sum(scenes[:place] == scene) for place, scene in enumerate(scenes)]
        order = order[np.argsort(turns, kind="stable")]
        size = 8 if common.TINY.value else _SMALL_POOL
        return order[:size], order[size:]

    def moments(self, seed: int, budget: float) -> Iterator[Moment]:
        pool = vg_setup.split(self.problem().images, self.rows(seed)[0])[0]
        start = starting_tags(pool.segment_truth, seed, self.start_tags)
        prices = (flat_seconds(pool.segments),) * 2
        return vg_loop.moments(self.problem(), pool, start, self.rule, prices, budget, seed)


def _run(trial: Trial, seed: int) -> dict[str, Any]:
    problem = trial.problem()
    pool, test = vg_setup.split(problem.images, *trial.rows(seed))
    truth = test.outline_truth.regions[..., None] == np.arange(len(problem.classes))

    def accuracies(bags: Bags, known: Annotations) -> list[float]:
        room = bags.mask.size, 5 * len(bags.mask)
        by_ridge = ridge.fit(bags, known, ridge.Settings(problem.kernel), capacity=room)
        models: Any = vg_loop.fitted(problem, bags, known).model, by_ridge
        said = (np.asarray(labels(model.posteriors(test.outlines.features))) for model in models)
        return [metrics.mean_defined(metrics.recalls(own, truth)) for own in said]

    budget = trial.budget or 1.25 * SECONDS[-1] * len(pool.segments.mask)
    times = np.linspace(0, 100, 3) if common.TINY.value else np.linspace(0, budget, _MARKS + 1)
    run = list(trial.moments(seed, times[-1]))
    curves = np.array([accuracies(*moment[2:]) for moment in vg_loop.at_times(times, run)]).T
    costs = np.diff([moment.spent for moment in run])
    return dict(zip(LEARNERS, curves, strict=True)) | {
        "seconds": times,
        "ceiling": dict(zip(LEARNERS, accuracies(pool.outlines, pool.outline_truth), strict=True)),
        "asked": [[*m.question, cost] for m, cost in zip(run[1:], costs, strict=True)],  # type: ignore[misc]
    }


def runs(trial: Trial) -> list[dict]:
    """Each has `seconds`, each learner's scores at those, its `ceiling`, and what was `asked`."""
    return common.cells("vg_runs", {"trial": trial}, partial(_run, trial))


def areas(results: list[dict], times: Any) -> np.ndarray:
    """The SVM's mean score at the `times`, in each run."""
    return np.array([np.interp(times, run["seconds"], run["SVM"]).mean() for run in results])


def savings(active: list[dict], random: list[dict], learner: str = "SVM") -> dict[str, str]:
    """The percent of the seconds that `active` questions save, at each of the `LEVELS`."""

    def saved(share: float, *arms: list[dict]) -> float:
        start = np.mean([run[learner][0] for run in arms[0]])
        level = start + share * (np.mean([run["ceiling"][learner] for run in arms[0]]) - start)
        return protocol.percent_saved(arms[0], arms[1], level, learner)

    return {f"{x:.0%}": protocol.resampled(partial(saved, x), active, random) for x in LEVELS}
