"""How long do 32 runs of the region protocol on MSRC take, warm: vmapped, and one by one?

The loops on the host take the first few of those seeds. `--release` adds the loop of another
checkout, such as one of the first release, as the peer.
"""

import json
import math
import os
import subprocess
import sys
from functools import partial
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
HOST_RUNS = flags.DEFINE_integer("host_runs", 4, "Those that the host loops run.", lower_bound=1)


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


def _answers(info: Any) -> list[list]:
    """Each run's steps, as `host_runs` prints them."""
    columns = (np.asarray(column).tolist() for column in (*info.question, info.answer, info.spent))
    return [
        [
            [
                KINDS[kind],
                bag,
                region,
                answer if KINDS[kind] == "segmentation" else answer[0],
                spent,
            ]
            for kind, bag, region, answer, spent in zip(*run, strict=True)
            if kind >= 0
        ]
        for run in zip(*columns, strict=True)
    ]


def experiment() -> None:
    count, budget = (2, 30.0) if common.TINY.value else (RUNS.value, 1200.0)
    if not common.TINY.value:
        jax.config.update("jax_num_cpu_devices", math.gcd(count, os.cpu_count() or 1))
    task, seeds = traced.task_of(*common.image_set("msrc")), np.arange(count)
    unscored, few = task._replace(score=None), min(count, HOST_RUNS.value)  # type: ignore[arg-type]
    vmapped = partial(traced.runs, strategy=miml.voi, budget=budget, steps=int(budget / 3))
    mesh, split = jax.sharding.Mesh(np.array(jax.devices()), "runs"), jax.P("runs")
    spread = jax.shard_map(
        vmapped, mesh=mesh, in_specs=(jax.P(), split), out_specs=split, check_vma=False
    )

    def mapped(task: traced.Task, seeds: Any) -> Any:
        return jax.lax.map(lambda seed: miml.take(vmapped(task, seed[None]), 0), seeds)

    batches: dict[str, Any] = {"`run`, vmapped": vmapped, "under `lax.map`": mapped}
    batches["with a device a core"] = spread
    measured = {}
    for name, batch in list(batches.items())[: 1 if common.TINY.value else None]:
        compiled = jax.jit(batch).lower(unscored, seeds).compile()
        seconds, info = timing.timed(partial(compiled, unscored, seeds))
        measured[name] = seconds / count, _answers(info)[:few]
    checkouts = {"`simulate`": Path(miml.__file__).parent.parent, "the release": RELEASE.value}
    for name, checkout in checkouts.items():
        if checkout is not None:
            seconds, runs = _on_host(Path(checkout), few, budget).values()
            measured[name] = seconds / few, runs

    rows: list[dict[str, Any]] = []
    first = [[step[:3] for step in run] for run in measured["`run`, vmapped"][1]]
    for name, (each, runs) in measured.items():
        areas = [_area(task, seed, run, budget) for seed, run in enumerate(runs)]
        same = [[step[:3] for step in run] == own for run, own in zip(runs, first, strict=True)]
        row = {"loop": name, "seconds": each, "area": common.mean_and_error(areas)}
        rows.append(row | {"runs with the same questions": sum(same)})

    figure = Figure((6, 2), layout="constrained")
    axes = figure.subplots()
    axes.barh([row["loop"] for row in rows], [row["seconds"] for row in rows])
    axes.set(xlabel="seconds a run")
    common.write_table("speed_runs", rows)
    common.write_figure("speed_runs", figure)


if __name__ == "__main__":
    common.launch(experiment)
