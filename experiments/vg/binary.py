"""VG's binary study (section 4.2.1): does choosing among three levels of question save cost?

For each class, a run starts from ten positive and ten negative bags, with 150 more in the pool and
the rest for testing. It may ask for an unlabelled bag's present-or-absent flag (cost 1), for the
label of an instance of a positive bag (1), or for all instances of a positive bag (4). As in VG,
the whole budget is spent, the rule has no shortcut, and the NSK-SVM is scored. MSRC has segments
with textons and colour. Smaller starts are those of section 4.2.4.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

import jax
import numpy as np
from absl import flags
from jaxtyping import Float, PRNGKeyArray

from experiments.helpers import common
from experiments.helpers.tables import table_set
from miml_jax import ridge
from miml_jax.active import baselines, learn, loop, paper_voi, voi
from miml_jax.active.annotator import simulated_annotator
from miml_jax.bags import (
    ABSENT,
    NO_ANSWER,
    NO_CLASS,
    PRESENT,
    UNKNOWN,
    Annotations,
    Bags,
    take,
    unannotated,
)
from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset
from miml_jax.kernels import KERNEL_NAMES, default_kernel
from miml_jax.learners import metrics
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import Sizes, count
from miml_jax.numerics import arrays
from miml_jax.numerics.arrays import Array
from miml_jax.questions import KINDS, PerQuestion, flat_seconds, open_questions, with_answer
from miml_jax.questions.values import flattened, named, question_at

SETS = flags.DEFINE_list("sets", ["msrc", "hja"], "Sets to run for each of their classes.")
SIVAL = flags.DEFINE_list("sival", [], "C4.5 files, one for each object, in place of --sets.")
CLASSES = flags.DEFINE_integer("classes", 0, "Run only this many classes a set, at random.", 0)
KERNEL = flags.DEFINE_enum("kernel", "quadratic", KERNEL_NAMES, "The kernel between instances.")

COSTS, RISK = (1.0, 1.0, 4.0), 1.0
START, SMALLER_STARTS, UNLABELLED_BAGS = 10, (1, 3), 150
MARKS = (0, 10, 20, 30, 40, 50)
SCORED = ("bags", "instances")
_ASKED = {"tag": "flags", "region": "instances", "segmentation": "whole bags"}


class Problem(NamedTuple):
    """One class against the rest, under one split."""

    bags: Bags  # the pool
    truth: Annotations
    start: Annotations
    settings: msk.Settings
    room: Sizes
    test: np.ndarray  # the other bags of the data set


def _fit(problem: Problem, known: Annotations) -> msk.Fit:
    need = map(int, count(problem.bags, known))
    sizes = (
        room if n <= room else 2 * arrays.capacity(n)
        for n, room in zip(need, problem.room, strict=True)
    )
    return msk.fit_in_full(problem.bags, known, problem.settings, capacity=Sizes(*sizes))


# (problem, annotations, allowed, key) -> a score for every question, of which only the order counts
Scorer = Callable[[Problem, Annotations, PerQuestion, PRNGKeyArray], PerQuestion]


def _paper_voi(
    problem: Problem, known: Annotations, allowed: PerQuestion, key: PRNGKeyArray
) -> PerQuestion:
    given = _fit(problem, known), problem.bags, known, allowed, key
    drops = paper_voi.risk_drops(*given, RISK, paper_voi.AS_PRINTED)
    return jax.tree.map(np.subtract, drops, flat_seconds(problem.bags, COSTS))


def _random(
    problem: Problem, known: Annotations, allowed: PerQuestion, key: PRNGKeyArray
) -> PerQuestion:
    return baselines.random(None, allowed, allowed, key)  # type: ignore[arg-type]


def _in_loop(strategy: loop.Strategy, problem: Problem) -> Scorer:
    start = learn.start(problem.bags, problem.start, ridge.Settings(problem.settings.kernel))
    costs = flat_seconds(problem.bags, COSTS)
    return lambda _, known, *rest: strategy(learn.revise(start, known), costs, *rest)


ONE = ("region",)
# name: what makes the scorer for a problem, the kinds of question, and the passive counterpart
METHODS: dict[str, tuple[Callable[[Problem], Scorer], tuple[str, ...], str]] = {
    "paper-voi, multi-level": (lambda _: _paper_voi, KINDS, "random, multi-level"),
    "voi, multi-level": (partial(_in_loop, voi.voi), KINDS, "random, multi-level"),
    "random, multi-level": (lambda _: _random, KINDS, ""),
    "paper-voi, single-level": (lambda _: _paper_voi, ONE, "random, single-level"),
    "MIU, single-level": (partial(_in_loop, baselines.miu), ONE, "random, single-level"),
    "random, single-level": (lambda _: _random, ONE, ""),
}


@cache
def _dataset(name: str) -> Dataset:
    is_images = name in ("msrc", "stanford") and not common.TINY.value
    dataset = common.whole_set(name, "textons", "ncuts") if is_images else table_set(name)
    if not (dataset.truth.regions >= 0).any():
        raise InputError(f"{name} has no instance labels to answer from.")
    return dataset


def _sizes() -> tuple[int, tuple[int, ...]]:
    return (3, (0, 4)) if common.TINY.value else (START, MARKS)


def one_against_rest(dataset: Dataset, label: int) -> Annotations:
    """The truth for one class. Void in a mask is not the object; in a table it is unknown."""
    tags, regions = dataset.truth.tags[:, [label]], dataset.truth.regions
    unknown = (regions < 0) & (regions != NO_CLASS) & (tags != ABSENT)
    unknown &= dataset.recipe.features == "table"
    regions = np.where(regions == label, 0, np.where(unknown, NO_ANSWER, NO_CLASS))
    return Annotations(tags, regions.astype(np.int32))


@lru_cache(1)
def _problem(name: str, label: int, seed: int, first: int) -> Problem:
    """It starts from the `first` bags of either side, and the others of the usual start wait."""
    dataset, (usual, marks) = _dataset(name), _sizes()
    truth = one_against_rest(dataset, label)
    order = np.random.default_rng([seed, label]).permutation(len(dataset.names))
    order = order[truth.tags[order, 0] != UNKNOWN]
    flagged = [order[truth.tags[order, 0] == side][:usual] for side in (PRESENT, ABSENT)]
    rest = order[~np.isin(order, flagged)]
    unlabelled, test = np.split(rest, [min(UNLABELLED_BAGS, len(rest) // 2)])
    bags, truth = take((dataset.bags, truth), np.concatenate([*flagged, unlabelled]))
    start = unannotated(bags, 1)
    given = np.flatnonzero(np.arange(2 * usual) % usual < first)
    start.tags[given] = truth.tags[given]
    kernel = default_kernel(bags, KERNEL.value)
    # One capacity for the whole data set, so that the look-ahead is compiled once.
    large = np.quantile(dataset.bags.mask.sum(axis=1), 0.75)
    singles, sets = int(large * marks[-1] / COSTS[-1]), 2 * usual + marks[-1]
    room = Sizes(singles, sets, int(large * sets), singles + 2 * usual)
    settings = msk.Settings(kernel, msk.default_c(kernel, bags))
    return Problem(jax.device_put(bags), truth, start, settings, room, test)


@jax.jit
def _decisions(
    model: msk.Model, instances: Float[Array, "instance feature"]
) -> Float[Array, "instance"]:
    return arrays.map_blocks(lambda block: model.decisions(block)[0], instances, 512)


def _scores(name: str, label: int, problem: Problem, known: Annotations) -> list[float]:
    """The AUROC of the test bags, by Eq. 3, and of their instances."""
    dataset, model = _dataset(name), _fit(problem, known).model
    features, mask, _ = dataset.bags
    values = np.zeros(mask.shape)
    values[mask] = _decisions(model, features[mask])
    values, mask, truth = take((values, mask, one_against_rest(dataset, label)), problem.test)
    slope, intercept = (np.ravel(part)[0] for part in model.sigmoid)
    evidence = mask * np.logaddexp(0, slope * values + intercept)  # −log(1 − p)
    scored = mask & (truth.regions != NO_ANSWER)
    return [
        metrics.auroc(evidence.sum(axis=1), truth.tags[:, 0] == PRESENT),
        metrics.auroc(values[scored], truth.regions[scored] == 0),
    ]


def _run(name: str, label: int, seed: int, first: int, method: str) -> dict[str, list]:
    """`auroc` `[mark, scored]`, and the kinds that were `asked`."""
    problem = _problem(name, label, seed, first)
    (make, kinds, _), marks = METHODS[method], _sizes()[1]
    scorer, annotator = make(problem), simulated_annotator(problem.truth, seed)
    history, spent, asked = [(0.0, problem.start)], 0.0, []
    while True:
        known = history[-1][1]
        affordable = [k for k in kinds if spent + COSTS[KINDS.index(k)] <= marks[-1]]
        flag, instance, whole = open_questions(problem.bags, known, affordable)
        positive = np.asarray(known.tags) == PRESENT
        allowed = PerQuestion(flag, instance & positive, whole & positive[:, 0])
        if not any(may.any() for may in allowed):
            break
        key = jax.random.fold_in(jax.random.key(seed), len(history))
        scores = scorer(problem, known, allowed, key)
        # Scores below zero count too, since the whole budget is to be spent.
        values = np.where(flattened(allowed), flattened(scores), -np.inf)
        question = (
            named(question_at(allowed, np.nanargmax(values)), KINDS)
            if np.nanmax(values) > -np.inf
            else None
        )
        if question is None:
            break
        spent += COSTS[KINDS.index(question.kind)]
        asked.append(question.kind)
        known = with_answer(known, question, annotator(known, question))
        history.append((spent, jax.device_get(known)))
    states = ([known for cost, known in history if cost <= mark][-1] for mark in marks)
    return {"auroc": [_scores(name, label, problem, known) for known in states], "asked": asked}


def _labels(name: str) -> list[int]:
    """The classes with at least as many positive and negative bags left as the start takes."""
    tags = _dataset(name).truth.tags
    fewer = np.minimum((tags == PRESENT).sum(axis=0), (tags == ABSENT).sum(axis=0))
    labels = np.random.default_rng(0).permutation(np.flatnonzero(fewer >= 2 * _sizes()[0]))
    if not len(labels):
        raise InputError(f"{name} has no class with {2 * START} positive and negative bags.")
    return labels[: 1 if common.TINY.value else CLASSES.value or None].tolist()


def _runs(names: list[str], first: int, methods: list[str]) -> dict[str, list[dict]]:
    results: dict[str, list[dict]] = {method: [] for method in methods}
    trials = [(n, label, s, first) for s in common.seeds() for n in names for label in _labels(n)]
    for trial in trials:
        for method, runs in results.items():
            key = {"trial": trial, "method": method, "kernel": KERNEL.value}
            runs.append(common.cell("vg_binary", key, partial(_run, *trial, method)))
    return results


def _gains(runs: dict[str, list[dict]], method: str) -> dict[str, str]:
    """At the end, and the mean lead over random questions of the same kinds."""
    own, passive = (np.array([x["auroc"] for x in runs[k]]) for k in (method, METHODS[method][2]))
    row = {}
    for scored, curve, other in zip(SCORED, own.T, passive.T, strict=True):
        curve, other = (x[:, ~np.isnan(curve[0])] for x in (curve, other))
        row[scored] = f"{curve[0].mean():.3f} {np.mean(curve[-1] - curve[0]):+.3f}"
        row[f"{scored}: lead"] = common.mean_and_error((curve - other)[1:].mean(axis=0))
    return row


def _kinds(runs: list[dict]) -> list[dict[str, str]]:
    """The share of the questions in each half of a run, as in figure 16."""
    halves = zip(*(np.array_split(run["asked"], 2) for run in runs), strict=True)
    return [
        {"half": half} | {name: f"{np.mean(asked == kind):.0%}" for kind, name in _ASKED.items()}
        for half, asked in zip(("first", "second"), map(np.concatenate, halves), strict=True)
    ]


def experiment() -> None:
    groups = {"SIVAL": SIVAL.value} if SIVAL.value else {name: [name] for name in SETS.value}
    rows, kinds, starts, usual = [], [], [], _sizes()[0]
    for title, names in groups.items():
        runs, paper = _runs(names, usual, list(METHODS)), next(iter(METHODS))
        active = [method for method, (*_, passive) in METHODS.items() if passive]
        rows += [{"set": title, "method": method} | _gains(runs, method) for method in active]
        kinds += [{"set": title} | row for row in _kinds(runs[paper])]
        for first in SMALLER_STARTS[: 1 if common.TINY.value else None]:
            own = _runs(names, first, [paper, METHODS[paper][2]])
            starts.append({"set": title, "bags at the start": 2 * first} | _gains(own, paper))
    common.write_table("vg_binary", rows)
    common.write_table("vg_binary_kinds", kinds)
    common.write_table("vg_binary_starts", starts)


if __name__ == "__main__":
    common.launch(experiment)
