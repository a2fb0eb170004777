"""Does `voi` beat the baselines with the hand? All share the learner and the features.

A baseline asks all kinds of question or a single one, whichever has the largest area up to 600 s in
one run on held-out pool images. `voi` also runs with the single kind that is best for it there.
"""

import numpy as np
from absl import flags

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from experiments.helpers.pixel_protocol import Trial
from miml_jax.questions import PIXEL_KINDS

BASELINES = flags.DEFINE_list(
    "baselines", ["random", "margin", "balanced-margin", "herding"], "Strategies beside `voi`."
)
SINGLE_KINDS = flags.DEFINE_list(
    "single_kinds", "tag,segmentation,point,window", "Among which the best is sought."
)


def with_best_kinds(data: str, strategy: str) -> Trial:
    def area(trial: Trial) -> float:
        run = protocol.run(trial._replace(tuning=True), 0, protocol.times()[:3])
        return np.mean(run["mean_iou"])

    kinds = ("point", "region") if common.TINY.value else SINGLE_KINDS.value
    # Nothing can be fixed before there is a mask, so fixes start from examples.
    choices: list[tuple[str, ...]] = [
        ("example", kind) if kind == "fix" else (kind,) for kind in kinds
    ]
    choices += [PIXEL_KINDS] * (strategy != "voi")
    return max((Trial(data, strategy, own, hand=True) for own in choices), key=area)


def experiment() -> None:
    columns, curves = dict[str, dict[str, str]](), []
    for data in protocol.set_names():
        trials = {"voi": Trial(data, hand=True), "voi, one kind": with_best_kinds(data, "voi")}
        trials |= {name: with_best_kinds(data, name) for name in BASELINES.value}
        areas, column = {}, columns.setdefault(data, {})
        for name, trial in trials.items():
            areas[name] = (runs := protocol.curves(trial)).mean(axis=1)
            kind = f" ({trial.kinds[-1]})" * (trial.kinds != PIXEL_KINDS)
            column[name] = common.mean_and_error(areas[name]) + kind
            if name != "voi, one kind":
                given = data, name, protocol.times(), runs
                curves.append(common.curve("mean IoU, with the hand", *given))
        whole, single = areas.pop("voi"), areas.pop("voi, one kind")
        others = {"its one kind": single, "the best baseline": max(areas.values(), key=np.mean)}
        column |= {f"voi over {k}": common.mean_and_error(whole - x) for k, x in others.items()}
    common.write_columns("pixel_strategies", columns, "area")
    common.write_curves("curves", curves)


if __name__ == "__main__":
    common.launch(experiment)
