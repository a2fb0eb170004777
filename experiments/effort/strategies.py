"""Does `voi` save seconds? It meets every baseline under the protocol, on MSRC and Stanford."""

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, protocol
from experiments.helpers.protocol import Trial
from miml_jax.questions import KINDS
from miml_jax.reports.report import KIND_COLOURS

SETS = flags.DEFINE_list("sets", ["msrc", "stanford"], "The image sets.")
LONG = flags.DEFINE_float("long", 2400, "Budget for the seconds that reach 95% of the ceiling.")

TITLES = {"msrc": "MSRC", "stanford": "Stanford Background"}
_STYLES: dict[str, dict] = {
    "voi": {"color": "black", "lw": 2.5},
    "oracle": {"color": "grey", "ls": ":"},
}


def baselines(data: str) -> dict[str, Trial]:
    trials = {f"random {kind}s": Trial(data, "random", (kind,)) for kind in KINDS}
    for name in ("margin", "herding"):
        trials[name] = Trial(data, name, ("region",))
        trials[f"{name}, no void discount"] = Trial(data, name, ("region",), discount=False)
    return trials


def _seconds_needed(trial: Trial, level: float, longest: float) -> float:
    """A run is only made longer if the protocol's does not get there."""
    seconds = protocol.seconds_to_reach(protocol.runs(trial), level)
    if np.isinf(seconds):
        seconds = protocol.seconds_to_reach(protocol.runs(trial._replace(budget=longest)), level)
    return seconds


def experiment() -> None:
    rows, figure = [], Figure((5.5 * len(SETS.value), 6), layout="constrained")
    grid = figure.subplots(2, len(SETS.value), squeeze=False, sharex=True, height_ratios=(3, 1.2))
    for data, (top, bottom) in zip(SETS.value, grid.T, strict=True):
        ceiling = protocol.ceiling(data)
        others = baselines(data)
        trials = {"voi": Trial(data), **others, "oracle": Trial(data, "oracle")}
        results = {name: protocol.runs(trial) for name, trial in trials.items()}
        best = max((protocol.areas(results[name]) for name in others), key=np.mean)
        for name, trial in trials.items():
            areas = protocol.areas(results[name])
            longest = LONG.value if trial.discount else trial.budget
            needed = _seconds_needed(trial, 0.95 * ceiling["class_accuracy"], longest)
            reached = np.isfinite(needed)
            rows.append(
                {
                    "set": data,
                    "strategy": name,
                    "area": common.mean_and_error(areas),
                    "over the best baseline": common.mean_and_error(areas - best),
                    "area, whole regions": protocol.areas(
                        results[name], "coarse_class_accuracy"
                    ).mean(),
                    "seconds to 95%": f"{needed:.0f}" if reached else f"> {longest:.0f}",
                    "of full labelling": f"{needed / ceiling['seconds']:.1%}" if reached else "",
                    "tags / regions / segmentations": protocol.shares(results[name]),
                }
            )
            if "discount" not in name:
                protocol.draw_curve(
                    top, results[name], label=name, **_STYLES.get(name, {"lw": 1.2})
                )
        full = ceiling["class_accuracy"]
        rows.append({"set": data, "strategy": "all regions labelled", "area": f"{full:.3f}"})
        top.axhline(full, color="grey", ls="--", lw=1, label="all regions labelled")
        top.set(title=TITLES.get(data, data), xlabel="", ylim=(full - 0.3, full + 0.02))
        times = results["voi"][0]["seconds"]
        bottom.stackplot(
            times, protocol.spending(results["voi"]), labels=KINDS, colors=KIND_COLOURS
        )
        bottom.set(xlabel="simulated seconds", ylabel="voi's seconds", xlim=(0, times[-1]))
    grid[0, 0].legend(loc="lower right", frameon=False, ncols=2, fontsize=9)
    grid[1, 0].legend(loc="upper left", frameon=False, fontsize=9)
    common.write_table("strategies", rows)
    common.write_figure("strategies", figure)


if __name__ == "__main__":
    common.launch(experiment)
