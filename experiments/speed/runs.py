"""How long do 32 runs of the region protocol on MSRC take, warm: vmapped, and one by one?

`--release` adds the loop of another checkout, such as one of the first release, as the peer.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from matplotlib.figure import Figure

import miml_jax as miml
from experiments.helpers import common, host_runs, timing, traced
from miml_jax.io.lists import read_list
from miml_jax.questions import KINDS, with_answer

RELEASE = flags.DEFINE_string("release", None, "A folder that holds another `miml_jax/`.")
RUNS = flags.DEFINE_integer("runs", 32, "Number of seeds.", lower_bound=1)


def _on_host(checkout: Path, count: int, budget: float) -> dict[str, Any]:
    test = read_list(common.image_files("msrc")[-1], common.whole_set("msrc").names)
    arguments = map(str, (common.bags_file("msrc"), count, budget, *test))
    command = [sys.executable, "-P", host_runs.__file__, *arguments]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.check_output(command, env=environment))


def _area(task: traced.Task, seed: int, asked: list, budget: float) -> float:
    """Of a run on the host, by the learner and the score of the vmapped ones."""
    annotations = miml.starting_tags(task.truth, seed)
    waiting, scores = list(asked), []
    for time in np.linspace(0, budget, 9)[1:]:
        while waiting and waiting[0][-1] <= time + 1e-6:
            *question, answer, _ = waiting.pop(0)
            annotations = with_answer(annotations, miml.Question(*question), np.array(answer))
        scores.append(float(task.score(miml.revise(task.empty, annotations))))
    return float(np.mean(scores))


def experiment() -> None:
    count, budget = (2, 30.0) if common.TINY.value else (RUNS.value, 1200.0)
    task, seeds = traced.task_of(*common.image_set("msrc")), np.arange(count)
    batch = jax.jit(traced.runs, static_argnums=(2, 3, 4))

    def vmapped(task: traced.Task) -> Any:
        return batch(task, seeds, miml.voi, budget, int(budget / 3))

    unscored = task._replace(score=None)  # type: ignore[arg-type]
    cold, info = timing.timed(lambda: vmapped(unscored))
    warm = timing.warm_seconds(lambda: vmapped(unscored), 1)
    area = common.mean_and_error(traced.areas(vmapped(task), budget))
    rows: list[dict[str, Any]] = [
        {"loop": "`run`, vmapped", "seconds": warm, "area": area, "first call, s": cold}
    ]
    scanned = np.stack(jax.device_get(tuple(info.question)), axis=-1).tolist()
    questions = [[[KINDS[k], *place] for k, *place in run if k >= 0] for run in scanned]

    checkouts = {"`simulate`": Path(miml.__file__).parent.parent, "the release": RELEASE.value}
    for name, checkout in checkouts.items():
        if checkout is not None:
            seconds, runs = _on_host(Path(checkout), count, budget).values()
            found = [_area(task, seed, run, budget) for seed, run in enumerate(runs)]
            same = [[s[:3] for s in run] == own for run, own in zip(runs, questions, strict=True)]
            row = {"seconds": seconds, "area": common.mean_and_error(found)}
            extra = {"times as long": seconds / warm, "runs with the same questions": sum(same)}
            rows.append({"loop": name} | row | extra)

    figure = Figure((6, 2), layout="constrained")
    axes = figure.subplots()
    axes.barh([row["loop"] for row in rows], [row["seconds"] for row in rows])
    axes.set(xlabel=f"seconds for {count} runs")
    common.write_table("speed_runs", rows)
    common.write_figure("speed_runs", figure)


if __name__ == "__main__":
    common.launch(experiment)
