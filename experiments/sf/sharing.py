"""Does training related classes jointly help when tags are few or wrong?

All variants learn from the same instance labels, so their differences are paired by seed.
"""

from functools import partial
from typing import Any

import numpy as np
from absl import flags
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from experiments.helpers import common
from miml_jax.bags import ABSENT, PRESENT, UNLABELLED, Annotations, labels, take
from miml_jax.learners import metrics
from miml_jax.mtml import learner
from miml_jax.mtml.pool import run_here
from miml_jax.numerics.arrays import Array

FEATURES = flags.DEFINE_string("features", "dinov2", "The regions' features.")
REGIONS = flags.DEFINE_string("regions", "auto", "How images are cut into regions.")
# Tagged images a class; all of them with bad tags; or all, but two for the rarest third.
CONDITIONS = flags.DEFINE_list("conditions", "2,20,rare,noisy", "Of those above.")
SCORES = ("bag_auroc", "region_auroc", "class_accuracy", "accuracy_on_the_thinned")
MISSING, WRONG = 0.2, 0.1
_TITLES = {"rare": "some classes made rare", "noisy": "tags missing and wrong"}


def corrupt(
    tags: Int[Array, "bag classes"], random: np.random.Generator
) -> Int[np.ndarray, "bag classes"]:
    """Drops `MISSING` of the tags, and swaps `WRONG` of them for a class that is not there."""
    spoiled = np.array(tags)
    for bag, label in np.argwhere(tags == PRESENT):
        fate, absent = random.random(), np.flatnonzero(tags[bag] == ABSENT)
        if fate < MISSING + WRONG:
            spoiled[bag, label] = ABSENT
        if fate < WRONG and len(absent):
            spoiled[bag, random.choice(absent)] = PRESENT
    return spoiled


def _trial(split: common.Split, condition: str, seed: int) -> dict[str, Any]:
    (pool, test), random = split, np.random.default_rng(seed)
    bags, tags = pool.bags, pool.truth.tags
    thinned = np.arange(tags.shape[1])
    if condition == "noisy":
        tags = corrupt(tags, random)
    elif condition == "rare":
        thinned = np.argsort((tags == PRESENT).sum(axis=0), kind="stable")[: len(thinned) // 3]
        extra = [random.permutation(np.flatnonzero(tags[:, c] == PRESENT))[2:] for c in thinned]
        bags, tags = take((bags, tags), np.setdiff1d(range(len(tags)), np.concatenate(extra)))
    else:
        drawn = [
            random.permutation(np.flatnonzero(column == PRESENT))[: int(condition)]
            for column in tags.T
        ]
        bags, tags = take((bags, tags), np.unique(np.concatenate(drawn)))
    settings = learner.Settings(groups=pool.recipe.groups)
    labelled = learner.label_instances(
        bags, Annotations(tags, np.full(bags.mask.shape, UNLABELLED, np.int32)), settings
    )
    solved: list[Any] = []

    def once(*arguments: Any) -> Any:
        solved[:] = solved or run_here(*arguments)
        return solved

    models = {
        "independent": learner.train_independently(labelled, settings),
        "tasks apart": learner.train_jointly(labelled, settings._replace(sharing=0.0)),
        "joint": learner.train_jointly(labelled, settings, once),
        "joint, borrowing": learner.train_jointly(labelled, settings._replace(borrowing=2.0), once),
    }

    def scores(model: learner.Model) -> dict[str, float]:
        regions = model.posteriors(test.bags.features)
        found = metrics.score(regions, model.bag_posteriors(test.bags), test.truth, test.pixels)
        recalls = metrics.recalls(np.asarray(labels(regions)), test.pixels)
        return found | {"accuracy_on_the_thinned": metrics.mean_defined(recalls[thinned])}

    return {name: scores(model) for name, model in models.items()}


def _gains(variants: dict[str, Float[np.ndarray, "seed score"]], score: int) -> dict[str, Any]:
    (name, base), *others = ((name, own[:, score]) for name, own in variants.items())
    gains = {f"gain: {other}": common.mean_and_error(own - base) for other, own in others}
    return {name: base.mean()} | gains


def experiment() -> None:
    split = common.image_set("msrc", FEATURES.value, REGIONS.value)
    conditions = CONDITIONS.value[-1:] if common.TINY.value else CONDITIONS.value
    values: dict[str, dict[str, Float[np.ndarray, "seed score"]]] = {}  # by condition and variant
    for condition in conditions:
        key = {"features": FEATURES.value, "regions": REGIONS.value, "condition": condition}
        trials = common.cells("mtml_sharing", key, partial(_trial, split, condition))
        values[condition] = {
            name: np.array([[trial[name][score] for score in SCORES] for trial in trials])
            for name in trials[0]
        }
    for score in SCORES[1:]:
        columns = {
            _TITLES.get(condition, f"{condition} images a class"): _gains(own, SCORES.index(score))
            for condition, own in values.items()
        }
        common.write_columns(f"mtml_sharing_{score}", columns, score)
    figure = Figure((12, 3.6), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, len(SCORES))):
        for shift, name in enumerate(values[conditions[0]]):
            scores = np.array([values[condition][name][:, column] for condition in conditions]).T
            places = np.arange(len(conditions)) + 0.12 * (shift - 1.5)
            axes.errorbar(
                places,
                scores.mean(axis=0),
                common.standard_error(scores),
                fmt="o",
                label=None if column else name,
            )
        axes.set_xticks(range(len(conditions)), conditions)
        axes.set(xlabel="tagged images a class", ylabel=SCORES[column].replace("_", " "))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    common.write_figure("mtml_sharing", figure)


if __name__ == "__main__":
    common.launch(experiment)
