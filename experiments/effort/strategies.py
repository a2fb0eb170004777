"""Does `voi` save seconds? It meets every baseline under the region protocol.

The seconds to 95% of the fully labelled score include the tags that a run starts with.
"""

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, protocol
from experiments.helpers.protocol import Trial
from miml_jax.questions import KINDS, SECONDS
from miml_jax.reports.report import KIND_COLOURS

SETS = flags.DEFINE_list("sets", ["msrc", "stanford"], "The image sets.")

_OF_ALL_KINDS = ("random", "margin", "herding")
TITLES = {"msrc": "MSRC", "stanford": "Stanford Background"}
_STYLES: dict[str, dict] = {
    "voi": {"color": "black", "lw": 2.5},
}


def baselines(data: str) -> dict[str, Trial]:
    trials = {f"random {kind}s": Trial(data, "random", (kind,)) for kind in KINDS}
    for name in ("margin", "herding"):
        trials[f"{name}, regions"] = Trial(data, name, ("region",))
    return trials | {f"{name}, all kinds": Trial(data, name) for name in _OF_ALL_KINDS}


def _seconds_needed(results: list[dict], level: float, free: float) -> str:
    """In resampling, a curve that falls short counts as getting there at the end of the budget."""
    end = results[0]["seconds"][-1]
    if protocol.seconds_to_reach(results, level) > end:
        return f"over {end + free:.0f}"
    return protocol.resampled(
        lambda runs: free + min(protocol.seconds_to_reach(runs, level), end), results
    )


def experiment() -> None:
    rows, figure = [], Figure((5.5 * len(SETS.value), 6), layout="constrained")
    grid = figure.subplots(2, len(SETS.value), squeeze=False, sharex=True, height_ratios=(3, 1.2))
    for data, (top, bottom) in zip(SETS.value, grid.T, strict=True):
        ceiling = protocol.ceiling(data)
        others = baselines(data)
        trials = {"voi": Trial(data), **others}
        results = {name: protocol.runs(trial) for name, trial in trials.items()}
        best = max((protocol.areas(results[name]) for name in others), key=np.mean)
        classes = len(common.image_set(data).pool.classes)
        free = classes * Trial(data).start_tags * SECONDS[0]
        for name in trials:
            areas = protocol.areas(results[name])
            needed = _seconds_needed(results[name], 0.95 * ceiling["class_accuracy"], free)
            rows.append(
                {
                    "set": data,
                    "strategy": name,
                    "area": common.mean_and_error(areas),
                    "over the best baseline": common.mean_and_error(areas - best),
                    "seconds to 95%": needed,
                    "of which at the start": free,
                    "seconds of full labelling": ceiling["seconds"],
                    **protocol.shares(results[name]),
                }
            )
            protocol.draw_curve(top, results[name], label=name, **_STYLES.get(name, {"lw": 1.2}))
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
