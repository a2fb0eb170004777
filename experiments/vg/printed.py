"""VG's active learning as printed (section 4.2.2), and what each of our shortcuts costs.

The SVM learns, is scored, and looks ahead at every answer to every candidate, with 50 and 25 Gibbs
sweeps. So that this is affordable, the pool is a few images from each scene of MSRC v1.
"""

from functools import partial
from itertools import islice
from typing import Any

import jax
import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, protocol, timing
from experiments.helpers import vg_setup as vg
from miml_jax import ridge
from miml_jax.active import paper_voi
from miml_jax.active.annotator import starting_tags
from miml_jax.bags import labels
from miml_jax.learners import metrics
from miml_jax.questions import SECONDS, flat_seconds
from miml_jax.questions.values import flattened

POOL = flags.DEFINE_integer("pool", 32, "Images in the pool. A fifth of MSRC v1 is 48.")
START = flags.DEFINE_integer("start_tags", 3, "Tags of each class that a run starts with.")
ARMS = flags.DEFINE_list("arms", None, "Numbers of the rules to run, from 0. Default: all.")

_QUICK, _PRINTED = paper_voi.Options(), paper_voi.AS_PRINTED
RULES = {
    "all kinds, active": vg.Rule(),
    "all kinds, random": vg.Rule(at_random=True),
    "regions, active": vg.Rule(("region",)),
    "regions, random": vg.Rule(("region",), at_random=True),
    "all kinds, active, all shortcuts": vg.Rule(options=_QUICK),
    "all kinds, random, no true outlines": vg.Rule(at_random=True, outlines=False),
    "all kinds, active, no true outlines": vg.Rule(outlines=False),
}
SHORTCUTS = {
    "none, with other Gibbs draws": _PRINTED,
    "a shortlist": _PRINTED._replace(shortlist=_QUICK.shortlist),
    "two answers": _PRINTED._replace(answers=_QUICK.answers),
    "the risk of a quarter of the bags": _PRINTED._replace(risk_bags=8),
    "two sweeps": _PRINTED._replace(burn_in=_QUICK.burn_in, samples=_QUICK.samples),
    "all of paper-voi's defaults": _QUICK,
}
_EVERY, _EARLY = 50.0, 0.375  # seconds between scores; the share of a run that its area covers


def _split(seed: int) -> list[vg.Images]:
    """The pool takes an image from each scene in turn."""
    problem = vg.msrc_v1()
    order = np.random.default_rng(seed).permutation(len(problem.names))
    scenes = np.array([problem.names[row].split("_")[0] for row in order])
    turns = [np.sum(scenes[:place] == scene) for place, scene in enumerate(scenes)]
    size = 8 if common.TINY.value else POOL.value
    return vg.split(problem.images, *np.split(order[np.argsort(turns, kind="stable")], [size]))


def _accuracy(model: Any, test: vg.Images) -> float:
    said = np.asarray(labels(model.posteriors(test.outlines.features)))
    classes = np.arange(test.outline_truth.tags.shape[1])
    truth = test.outline_truth.regions[..., None] == classes
    return metrics.mean_defined(metrics.recalls(said, truth))


def _moments(pool: vg.Images, rule: vg.Rule, budget: float, seed: int) -> Any:
    start = starting_tags(pool.segment_truth, seed, START.value)
    prices = flat_seconds(pool.segments)
    return vg.moments(pool, start, rule, (prices, prices), budget, seed)


def _run(name: str, seed: int) -> dict[str, Any]:
    """The paper's two runs go on to the end, and the others as far as its figure does."""
    (pool, test), rule = _split(seed), RULES[name]
    whole = SECONDS[-1] * len(pool.segments.mask)
    budget = 1.25 * whole if name in list(RULES)[:2] else _EARLY * whole
    times = np.arange(0, budget + 1, _EVERY)
    moments = list(_moments(pool, rule, budget, seed))
    at = [moments[int(i)] for i in vg.curve(times, [m.spent for m in moments], range(len(moments)))]
    settings = ridge.Settings(vg.msrc_v1().kernel)
    others = (ridge.fit(m.bags, m.annotations, settings, capacity=(256, 256)) for m in at)
    everything = vg.fitted(pool.outlines, pool.outline_truth).model
    costs = np.diff([moment.spent for moment in moments])
    return {
        "seconds": times,
        "class_accuracy": [_accuracy(moment.fit.model, test) for moment in at],
        "by_ridge": [_accuracy(model, test) for model in others],
        "ceiling": _accuracy(everything, test),
        "early": _EARLY * whole,
        "asked": [[*m.question, cost] for m, cost in zip(moments[1:], costs, strict=True)],
    }


def _areas(runs: list[dict], score: str = "class_accuracy") -> np.ndarray:
    count = int(runs[0]["early"] // _EVERY)
    return np.array([np.mean(run[score][1 : 1 + count]) for run in runs])


def _saved(share: float, active: list[dict], random: list[dict]) -> float:
    """In percent, up to this `share` of the way from the start to the fully labelled score."""
    start = np.mean([run["class_accuracy"][0] for run in active])
    level = start + share * (np.mean([run["ceiling"] for run in active]) - start)
    end = active[0]["seconds"][-1]
    ours, theirs = (np.clip(protocol.seconds_to_reach(r, level), 1, end) for r in (active, random))
    return float(100 * (1 - ours / theirs))


def _shortcuts(seed: int) -> dict[str, list[float]]:
    """At a run's start and after four random tags: each one's share of the best value, and time."""
    pool, found = _split(seed)[0], {name: np.zeros(2) for name in SHORTCUTS}
    prices = np.asarray(flattened(flat_seconds(pool.segments)))
    keys = jax.random.split(jax.random.key(seed))
    moments = list(islice(_moments(pool, vg.Rule(("tag",), at_random=True), 1e9, seed), 5))[::4]
    for moment in moments:
        values = vg.risk_drops(moment, vg.Rule(), keys[0]) - prices
        for name, options in SHORTCUTS.items():
            score = partial(vg.risk_drops, moment, vg.Rule(options=options), keys[1])
            seconds, drops = timing.timed(score)
            found[name][0] += values[np.argmax(drops - prices)] / values.max() / len(moments)
            found[name][1] = seconds  # the first may have compiled
    return {name: row.tolist() for name, row in found.items()}


def experiment() -> None:
    names = [list(RULES)[int(arm)] for arm in ARMS.value or range(len(RULES))]
    names = names[:2] if common.TINY.value else names
    key, runs = {"pool": POOL.value, "start": START.value}, {name: list[dict]() for name in names}
    for seed in common.seeds():
        for name in names:
            trial = key | {"rule": name, "seed": seed}
            runs[name].append(common.cell("vg_printed", trial, partial(_run, name, seed)))
    figure = Figure((7, 4.5), layout="constrained")
    axes, first, rows = figure.subplots(), runs[names[0]], []
    for name, own in runs.items():
        protocol.draw_curve(axes, own, label=name)
        row = {"rule": name, "area": common.mean_and_error(_areas(own))}
        row["lead of the first"] = common.mean_and_error(_areas(first) - _areas(own))
        row["area, scored by ridge"] = common.mean_and_error(_areas(own, "by_ridge"))
        rows.append(row | protocol.shares(own))
    axes.axhline(ceiling := np.mean([run["ceiling"] for run in first]), color="grey", ls="--", lw=1)
    axes.legend(frameon=False, fontsize=8)
    common.write_table("vg_printed", [*rows, {"rule": "all labelled", "area": ceiling}])
    common.write_figure("vg_printed", figure)
    if set(pair := list(RULES)[:2]) <= set(runs):
        rows = [
            {"of the way to the ceiling": f"{share:.0%}"}
            | {"saved, %": protocol.resampled(partial(_saved, share), runs[pair[0]], runs[pair[1]])}
            for share in (0.5, 0.75, 0.9, 0.97)
        ]
        common.write_table("vg_printed_savings", rows)
    if not (ARMS.value or common.TINY.value):
        _write_shortcuts(key)


def _write_shortcuts(key: dict[str, int]) -> None:
    found = [
        common.cell("vg_shortcuts", key | {"seed": seed}, partial(_shortcuts, seed))
        for seed in common.seeds()
    ]
    rows = [
        {"shortcut": name}
        | {"share of the best value": common.mean_and_error([one[name][0] for one in found], 2)}
        | {"seconds a question": np.median([one[name][1] for one in found])}
        for name in SHORTCUTS
    ]
    common.write_table("vg_shortcuts", rows)


if __name__ == "__main__":
    common.launch(experiment)
