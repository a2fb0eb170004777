"""VG's active learning as printed (section 4.2.2), and what each of our shortcuts costs.

The SVM learns, is scored, and looks ahead at every answer to every candidate in a fifth of MSRC,
with 50 and 25 Gibbs sweeps.
"""

from functools import partial
from itertools import islice

import jax
import numpy as np

from experiments.helpers import common, protocol, timing, vg_loop, vg_runs
from experiments.helpers.vg_loop import Rule
from experiments.helpers.vg_runs import Trial
from miml_jax.active import paper_voi
from miml_jax.questions import flat_seconds
from miml_jax.questions.values import flattened

_EARLY = 620.0  # the seconds within which the kinds of question are compared
_QUICK, _PRINTED = paper_voi.Options(), paper_voi.AS_PRINTED
TRIALS = {
    "all kinds, active": Trial(),
    "all kinds, random": Trial(Rule("random")),
    "regions, active": Trial(Rule(kinds=("region",)), budget=_EARLY),
    "regions, random": Trial(Rule("random", ("region",)), budget=_EARLY),
    "all kinds, with the shortcuts": Trial(Rule(options=_QUICK), budget=_EARLY),
}
SHORTCUTS = {
    "none, with other Gibbs draws": _PRINTED,
    "a shortlist": _PRINTED._replace(shortlist=_QUICK.shortlist),
    "two answers": _PRINTED._replace(answers=_QUICK.answers),
    "the risk of 32 bags": _PRINTED._replace(risk_bags=_QUICK.risk_bags),
    "two sweeps": _PRINTED._replace(burn_in=_QUICK.burn_in, samples=_QUICK.samples),
    "all of the defaults": _QUICK,
}


def _shortcuts(seed: int) -> dict[str, list[float]]:
    """At a run's start and after four random tags: each one's share of the best value, and time."""
    found = {name: np.zeros(2) for name in SHORTCUTS}
    trial, keys = Trial(Rule("random", ("tag",))), jax.random.split(jax.random.key(seed))
    moments = list(islice(trial.moments(seed, np.inf), 5))[::4]
    for moment in moments:
        drops = partial(vg_loop.risk_drops, vg_loop.fitted(trial.problem(), *moment[2:]), moment)
        prices = np.asarray(flattened(flat_seconds(moment.bags)))
        values = drops(Rule(), keys[0]) - prices
        for name, options in SHORTCUTS.items():
            seconds, own = timing.timed(partial(drops, Rule(options=options), keys[1]))
            found[name][0] += values[np.argmax(own - prices)] / values.max() / len(moments)
            found[name][1] = seconds  # the first may have compiled
    return {name: row.tolist() for name, row in found.items()}


def _write_shortcuts() -> None:
    found = common.cells("vg_shortcuts", {}, _shortcuts)
    rows = [
        {"shortcut": name}
        | {"share of the best value": common.mean_and_error([one[name][0] for one in found], 2)}
        | {"seconds a question": np.median([one[name][1] for one in found])}
        for name in SHORTCUTS
    ]
    common.write_table("vg_shortcuts", rows)


def experiment() -> None:
    names = list(TRIALS)[: 2 if common.TINY.value else None]
    runs = {name: vg_runs.runs(TRIALS[name]) for name in names}
    active, random, *_ = runs.values()
    # The longest runs are scored least often, and all areas are read at their times.
    times = [time for time in active[0]["seconds"] if 0 < time <= _EARLY]
    rows, curves, first = [], [], vg_runs.areas(active, times)
    for name, own in runs.items():
        areas = vg_runs.areas(own, times)
        row = {"questions": name, "area": common.mean_and_error(areas)}
        row["behind the first"] = common.mean_and_error(first - areas) * (own is not active)
        rows.append(row | protocol.shares(own))
        scores = own[0]["seconds"], [run["SVM"] for run in own]
        curves.append(common.curve("class accuracy", "msrc", name, *scores))
    ceiling = common.mean_and_error([run["ceiling"]["SVM"] for run in active])
    common.write_table("vg_printed", [*rows, {"questions": "all labels", "area": ceiling}])
    saved = {"of the way to all labels": "seconds saved, %"} | vg_runs.savings(active, random)
    common.write_table("vg_printed_savings", [saved])
    common.write_curves("vg_printed", curves[:2])  # the others end early
    if not common.TINY.value:
        _write_shortcuts()


if __name__ == "__main__":
    common.launch(experiment)
