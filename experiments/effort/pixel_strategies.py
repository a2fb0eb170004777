"""Does `voi` beat the baselines with the hand? All share the learner and the features.

Each strategy runs with all kinds, and with the single kind that has the largest area up to 600 s
in one run on held-out pool images.
"""

from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from experiments.helpers.pixel_protocol import Trial
from miml_jax.questions import PIXEL_KINDS

BASELINES = flags.DEFINE_list(
    "baselines", ["random", "margin", "balanced-margin", "herding"], "Strategies beside `voi`."
)
SINGLE_KINDS = flags.DEFINE_list("single_kinds", [*PIXEL_KINDS], "Among which the best is sought.")


def with_best_kind(data: str, strategy: str) -> Trial:
    def area(trial: Trial) -> float:
        return np.mean(
            protocol.run(trial._replace(tuning=True), 0, protocol.times()[:3])["mean_iou"]
        )

    kinds = ("point", "region") if common.TINY.value else SINGLE_KINDS.value
    # Nothing can be fixed before there is a mask, so fixes start from examples.
    alone = (("example", kind) if kind == "fix" else (kind,) for kind in kinds)
    return max((Trial(data, strategy, own, hand=True) for own in alone), key=area)


def trials(data: str) -> dict[str, Trial]:
    found = {"voi": Trial(data, hand=True), "voi, one kind": with_best_kind(data, "voi")}
    for strategy in BASELINES.value:
        found[f"{strategy}, one kind"] = with_best_kind(data, strategy)
        found[f"{strategy}, all kinds"] = Trial(data, strategy, hand=True)
    return found


def experiment() -> None:
    sets, rows = protocol.set_names(), dict[str, dict[str, Any]]()
    figure = Figure((3.6 * len(sets) + 2, 3.6), layout="constrained")
    for data, axes in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        areas = {}
        for name, trial in trials(data).items():
            curves = protocol.curves(trial)
            areas[name] = curves.mean(axis=1)
            kind = f" ({trial.kinds[-1]})" if name.endswith("one kind") else ""
            rows.setdefault(name, {})[data] = common.mean_and_error(areas[name]) + kind
            style = "k-" if name == "voi" else "--" if kind else ":"
            axes.plot(protocol.times(), curves.mean(axis=0), style, label=name)
        whole, single = areas.pop("voi"), areas.pop("voi, one kind")
        others = {"its one kind": single, "the best baseline": max(areas.values(), key=np.mean)}
        for name, other in others.items():
            rows.setdefault(f"voi less {name}", {})[data] = common.mean_and_error(whole - other)
        axes.set(title=data, xlabel="simulated seconds", ylabel="mean IoU")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    common.write_table("pixel_strategies", [{"area": name} | row for name, row in rows.items()])
    common.write_figure("pixel_strategies", figure)


if __name__ == "__main__":
    common.launch(experiment)
