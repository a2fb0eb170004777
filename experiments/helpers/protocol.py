"""One run of the benchmark protocol, as a resumable cell. The other scripts build on it.

A run starts from two free tags a class. Tags, regions and segmentations cost 3, 10 and 50 s. Its
area is the mean class accuracy on the test set at 150, 300, … 1,200 s.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from experiments.helpers import common
from experiments.helpers.common import TINY, Split, cell, image_set
from experiments.helpers.plots import Curve
from miml_jax import ridge
from miml_jax.active import learn
from miml_jax.active.annotator import simulated_annotator, starting_tags
from miml_jax.active.named import named_strategy
from miml_jax.active.simulation import MARK_SECONDS, marks, simulate
from miml_jax.active.state import State
from miml_jax.bags import unannotated
from miml_jax.io.dataset import Dataset
from miml_jax.kernels import Linear
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import capacity_for
from miml_jax.numerics import nystrom
from miml_jax.questions import KINDS, SECONDS, Question, flat_seconds, with_answer
from miml_jax.reports.evaluation import scores_of
from miml_jax.reports.simulation import follow


class Trial(NamedTuple):
    data: str
    strategy: str = "voi"
    kinds: tuple[str, ...] = KINDS
    prices: tuple[float, ...] = SECONDS
    budget: float = 1200.0
    start_tags: int = 2
    wrong: float = 0.0
    batch: float | None = None
    condition: bool = True  # of a batch
    every_bag: bool = False  # whether `voi` does without its shortlist
    learner: str = "ridge"  # or "msk"
    features: str = "dinov2"
    regions: str = "auto"


@cache
def embedded(data: str, features: str, regions: str) -> tuple[Split, State]:
    """A data set, and its pool with nothing known."""
    split = image_set(data, features, regions)
    bags = split.pool.bags
    return split, learn.start(bags, unannotated(bags, len(split.pool.classes)))


def _svm(state: State) -> msk.Model:
    room = capacity_for(state.bags.regions, state.annotations, growing=True)
    return msk.fit(state.bags.regions, state.annotations, capacity=room)


_last_mapped: list[Any] = [None, None, None]


def _mapped(test: Dataset, state: State) -> Dataset:
    """The test set in the pool's feature map, where scoring a model is one small product."""
    if _last_mapped[0] is test and _last_mapped[1] is state:
        return _last_mapped[2]

    def embed(rows: Any) -> Any:
        features = nystrom.embed(state.space.feature_map, rows.features.astype(np.float32))
        return rows._replace(features=np.asarray(features))

    parts = test.superpixels and embed(test.superpixels)
    mapped = dataclasses.replace(test, bags=embed(test.bags), superpixels=parts)
    _last_mapped[:] = test, state, mapped
    return mapped


def _note(state: State, question: Question, answer: Any) -> State:
    """Random questions need no model, so it is only fitted where it is scored."""
    return state._replace(annotations=with_answer(state.annotations, question, answer))


def _mapped_model(state: State) -> ridge.Model:
    state = learn.revise(state, state.annotations)
    belief, size = state.belief, len(state.belief.counts)
    outputs = state.settings.sharpness * jnp.eye(size)
    return ridge.Model(Linear(), belief.weights.T, outputs, belief.counts > 0)


def run_on(split: Split, empty: State, trial: Trial, seed: int, **options: Any) -> dict:
    """Runs `trial` on the given data. `options` go to `simulation.simulate`."""
    pool, test = split
    budget = min(trial.budget, MARK_SECONDS) if TINY.value else trial.budget
    annotator = simulated_annotator(pool.truth, seed, trial.wrong)
    strategy = named_strategy(trial.strategy, annotator, trial.kinds)
    if trial.every_bag:
        strategy = partial(strategy, shortlist=None)  # type: ignore[call-arg]
    start = learn.revise(empty, starting_tags(pool.truth, seed, trial.start_tags))
    options.setdefault("seconds", flat_seconds(pool.bags, trial.prices))
    options |= {"kinds": trial.kinds, "batch": trial.batch, "condition": trial.condition}
    if trial.strategy == "random":
        options["tell"] = _note
    steps = simulate(start, annotator, strategy, budget, seed, **options)
    by_svm = trial.learner == "msk"
    times = marks(budget, MARK_SECONDS if by_svm else MARK_SECONDS / 3)
    if by_svm:
        outcome = follow(start, steps, times, test, _svm)
    else:
        outcome = follow(start, steps, times, _mapped(test, empty), _mapped_model)
    return {
        **{name: [row[name] for row in outcome.curve] for name in outcome.curve[0]},
        "asked": [[*asked.question, asked.answer, asked.seconds] for asked in outcome.asked],
    }


def runs(trial: Trial) -> list[dict]:
    """One run a seed: `seconds`, each score at those times, and the questions `asked`."""

    def compute(seed: int) -> dict:
        return run_on(*embedded(trial.data, trial.features, trial.regions), trial, seed)

    key = trial._asdict() | {"prices": [float(price) for price in trial.prices]}
    return common.cells("protocol", key, compute)


def ceiling(data: str, features: str = "dinov2", regions: str = "auto") -> dict[str, float]:
    """The scores with the whole pool labelled, and the seconds of segmenting it all."""

    def compute() -> dict[str, float]:
        pool, test = image_set(data, features, regions)
        scores = scores_of(ridge.fit(pool.bags, pool.truth), test).overall
        return {**scores, "seconds": SECONDS[-1] * len(pool.names)}

    return cell("ceiling", {"data": data, "features": features, "regions": regions}, compute)


def areas(results: Sequence[dict], score: str = "class_accuracy") -> np.ndarray:
    times = np.array(results[0]["seconds"])
    counted = (times > 0) & (times <= 8 * MARK_SECONDS) & (times % MARK_SECONDS == 0)
    return np.array([np.mean(np.array(result[score])[counted]) for result in results])


def seconds_to_reach(results: Sequence[dict], level: float, score: str = "class_accuracy") -> float:
    """When the mean curve first reaches `level`, interpolated; infinite if it never does."""
    times, curve = results[0]["seconds"], np.mean([result[score] for result in results], axis=0)
    if curve.max() < level:
        return np.inf
    end = int(np.argmax(curve >= level))
    span = slice(max(end - 1, 0), end + 1)
    return float(np.interp(level, curve[span], times[span]))


def percent_saved(
    results: Sequence[dict], others: Sequence[dict], level: float, score: str = "class_accuracy"
) -> float:
    """Of the `others`' seconds to `level`. A curve that falls short gets there at the end."""
    needed = [seconds_to_reach(arm, level, score) for arm in (results, others)]
    ours, theirs = np.clip(needed, 1, results[0]["seconds"][-1])
    return float(100 * (1 - ours / theirs))


def resampled(statistic: Callable[..., float], *arms: Sequence[dict], digits: int = 0) -> str:
    """`statistic` of the arms' runs, with a standard error from resampling their seeds together."""
    draws = np.random.default_rng(0).integers(len(arms[0]), size=(300, len(arms[0])))
    again = [statistic(*([runs[seed] for seed in draw] for runs in arms)) for draw in draws]
    return f"{statistic(*arms):z.{digits}f} ± {np.std(again):.{digits}f}"


def spending(results: Sequence[dict]) -> np.ndarray:
    """`[kind, time]`: the mean seconds spent on each kind by each time of the curve."""
    times = np.array(results[0]["seconds"])
    spent = np.zeros((len(KINDS), len(results[0]["seconds"])))
    for result in results:
        clock = np.cumsum([asked[-1] for asked in result["asked"]])
        for (kind, *_, seconds), end in zip(result["asked"], clock, strict=True):
            spent[KINDS.index(kind)] += seconds * (times >= end - 1e-6) / len(results)
    return spent


def shares(results: Sequence[dict]) -> dict[str, str]:
    """The share of the seconds that went to each kind, as columns of a table."""
    spent = spending(results)[:, -1]
    pairs = zip(KINDS, spent / max(spent.sum(), 1e-9), strict=True)
    return {f"{kind}s": f"{share:.0%}" for kind, share in pairs}


def curve_of(results: Sequence[dict], panel: str, label: str) -> Curve:
    scores = [result["class_accuracy"] for result in results]
    return common.curve("class accuracy", panel, label, results[0]["seconds"], scores)
