"""What does VG's rule ask, and does it need a good start? (Sections 4.2.3 and 4.2.4, as printed.)

Runs start from 2, 4 and 8 tags a class. The oracle is the paper's "best possible selection": the
same rule, looking ahead at the true answers.
"""

from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common, vg_runs
from experiments.helpers.vg_loop import Rule
from experiments.helpers.vg_runs import Trial
from miml_jax.questions import KINDS, Question
from miml_jax.reports.region_images import question_image

STARTS, BUDGET = (2, 4, 8), 720.0
STRATEGIES = {"active": "paper-voi", "random": "random", "oracle": "oracle"}
_FIRST = 12  # questions in the paper's figure 15


def _draw_questions(trial: Trial, run: dict) -> None:
    pool = trial.problem().photos.subset(trial.rows(0)[0])
    figure = Figure((12, 7), layout="constrained")
    grid = figure.subplots(3, _FIRST // 3, subplot_kw={"xticks": [], "yticks": []}).ravel()
    for axes, (kind, bag, region, _) in zip(grid, run["asked"], strict=False):
        answer = pool.truth.regions[bag, region if kind == "region" else slice(None)]
        axes.imshow(question_image(pool, Question(kind, bag, region), answer))
        axes.set_title(kind)
    common.write_figure("vg_questions", figure)


def _kinds(runs: list[dict]) -> dict[str, str]:
    """Of the first questions, in the mean run."""
    counts = Counter(asked[0] for run in runs for asked in run["asked"][:_FIRST])
    return {f"{kind}s": f"{counts[kind] / len(runs):.1f}" for kind in KINDS}


def experiment() -> None:
    rows, kinds, curves = [], [], []
    for tags in STARTS[: 1 if common.TINY.value else None]:
        trials = {k: Trial(Rule(x), start_tags=tags, budget=BUDGET) for k, x in STRATEGIES.items()}
        runs = {name: vg_runs.runs(trial) for name, trial in trials.items()}
        areas = {name: vg_runs.areas(own, own[0]["seconds"][1:]) for name, own in runs.items()}
        areas["active over random"] = areas["active"] - areas["random"]
        row = {"tags a class": tags, "start": np.mean([run["SVM"][0] for run in runs["active"]])}
        rows.append(row | {name: common.mean_and_error(own) for name, own in areas.items()})
        kinds.append({"tags a class": tags} | _kinds(runs["active"]))
        for name, own in runs.items():
            scores = own[0]["seconds"], [run["SVM"] for run in own]
            curves.append(common.curve("class accuracy", f"{tags} tags a class", name, *scores))
        if tags == STARTS[0]:
            _draw_questions(trials["active"], runs["active"][0])
    common.write_table("vg_starts", rows)
    common.write_table("vg_first_questions", kinds)
    common.write_curves("vg_starts", curves)


if __name__ == "__main__":
    common.launch(experiment)
