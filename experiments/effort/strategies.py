"""Does `voi` save seconds? It meets every baseline under the region protocol.

The seconds to 95% of the fully labelled score include the tags that a run starts with.
"""

from typing import Any

import numpy as np
from absl import flags

from experiments.helpers import common, protocol, records
from experiments.helpers.protocol import Trial
from miml_jax.questions import KINDS, SECONDS

SETS = flags.DEFINE_list("sets", ["msrc", "stanford"], "The image sets.")

_OF_ALL_KINDS = ("random", "margin", "herding")


def baselines(data: str) -> dict[str, Trial]:
    trials = {f"random {kind}s": Trial(data, "random", (kind,)) for kind in KINDS}
    for name in ("margin", "herding"):
        trials[f"{name}, regions"] = Trial(data, name, ("region",))
    return trials | {f"{name}, all kinds": Trial(data, name) for name in _OF_ALL_KINDS}


def _seconds_needed(results: list[dict], level: float, free: float) -> str:
    """In resampling, a curve that falls short counts as getting there at the end of the budget."""
    end = results[0]["seconds"][-1]
    if protocol.seconds_to_reach(results, level) > end:
        return "–"
    return protocol.resampled(
        lambda runs: free + min(protocol.seconds_to_reach(runs, level), end), results
    )


def experiment() -> None:
    columns, curves = dict[str, dict[str, Any]](), []
    for data in SETS.value:
        ceiling, trials = protocol.ceiling(data), {"voi": Trial(data), **baselines(data)}
        runs = {name: protocol.runs(trial) for name, trial in trials.items()}
        areas = {name: protocol.areas(own) for name, own in runs.items()}
        areas["voi over the best baseline"] = areas["voi"] - max([*areas.values()][1:], key=np.mean)
        full, title = ceiling["class_accuracy"], records.as_text(data)
        free = len(common.image_set(data).pool.classes) * Trial(data).start_tags * SECONDS[0]
        scores = {name: common.mean_and_error(own) for name, own in areas.items()}
        needed = {name: _seconds_needed(own, 0.95 * full, free) for name, own in runs.items()}
        columns[f"{title}: area"] = scores | {"every image segmented": full}
        columns[f"{title}: seconds to 95%"] = needed | {"every image segmented": ceiling["seconds"]}
        curves += [protocol.curve_of(own, data, name) for name, own in runs.items()]
    common.write_columns("strategies", columns, "strategy")
    common.write_curves("strategies", curves)


if __name__ == "__main__":
    common.launch(experiment)
