"""Is it a fault that SF's shared term adds nothing? It is tried where sharing must help.

Generated classes come in one family that looks alike, and have a few true examples each. So a task
of one class against a neighbour has few negatives, and the other tasks know more of them. Each task
is scored alone, and then the classifier of Eq. 6, which is the weighted mean of all of them.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common
from miml_jax.bags import Annotations, Bags, unannotated
from miml_jax.kernels import RBF
from miml_jax.learners.metrics import auroc
from miml_jax.mtml import learner, tasks
from miml_jax.svm.box import solve_box

SHARING, EXAMPLES, _NEIGHBOURS, _FEATURES = (0.0, 0.3, 0.9), (2, 5, 20), 6, 24


def related_classes(seed: int, examples: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Class 0 has `count` points and stands apart from the others, which have `examples` each."""
    world, random = np.random.default_rng(seed), np.random.default_rng([seed, examples, count])
    centres = 0.15 * world.normal(size=(1 + _NEIGHBOURS, _FEATURES))
    centres[0] += 0.45 * world.normal(size=_FEATURES)
    labels = np.repeat(np.arange(len(centres)), [count] + [examples] * _NEIGHBOURS)
    return (centres[labels] + random.normal(size=(len(labels), _FEATURES))).astype("f4"), labels


def areas(examples: int, sharing: float, seed: int) -> tuple[float, float]:
    """The mean AUROC of class 0's tasks against their own neighbours, and its classifier's."""
    points, labels = related_classes(seed, examples, 20)
    new, truth = related_classes(seed, 200, 200)
    bags = Bags(points[:, None], np.ones((len(points), 1), bool), np.ones((len(points), 1), "f4"))
    known = Annotations(unannotated(bags, 1 + _NEIGHBOURS).tags, labels[:, None].astype(np.int32))
    settings = learner.Settings(RBF(0.5 / _FEATURES), neighbours=_NEIGHBOURS)
    kernel, pool, labels, network = learner.label_instances(bags, known, settings)
    # The family is alike by construction. Scaled from 0 to 1, its likenesses would say otherwise.
    network = network._replace(correlation=0.9 + 0.1 * np.eye(1 + _NEIGHBOURS))
    problem = tasks.neighbourhood_problem(pool, labels, network, 10.0, sharing, 0)
    rows = np.arange(len(problem.rows))
    dual = tasks.joint_kernel(kernel, pool.features, problem)(rows, rows)
    signed = np.asarray(solve_box(dual, problem.upper).alpha) * problem.signs
    outputs = (
        jax.device_get(kernel(new, points[problem.rows])) * signed @ problem.coupling[problem.tasks]
    )
    each = [
        auroc(outputs[own := np.isin(truth, (0, task + 1)), task], truth[own] == 0)
        for task in range(_NEIGHBOURS)
    ]
    return float(np.mean(each)), auroc(outputs @ problem.votes, truth == 0)


def experiment() -> None:
    rows, figure = [], Figure((6, 3.5), layout="constrained")
    axes = figure.subplots()
    for examples in EXAMPLES[: 1 if common.TINY.value else None]:
        found = np.array(
            [
                common.cells("shared_term", {"of": (examples, x)}, partial(areas, examples, x))
                for x in SHARING
            ]
        )
        row: dict[str, Any] = {"examples a neighbour": examples}
        for name, (apart, *shared) in zip(
            ("a task", "Eq. 6"), found.transpose(2, 0, 1), strict=True
        ):
            row[f"{name}: AUROC apart"] = apart.mean()
            row[f"{name}: sharing adds"] = common.mean_and_error(shared[-1] - apart)
        rows.append(row)
        for style, means in zip(("o--", "o-"), found.mean(axis=1).T, strict=True):
            what = "a task" if "--" in style else "Eq. 6"
            axes.plot(SHARING, means, style, label=f"{examples} examples: {what}")
    axes.set(xlabel="sharing", ylabel="AUROC")
    axes.legend(frameon=False, fontsize=8)
    common.write_table("shared_term", rows)
    common.write_figure("shared_term", figure)


if __name__ == "__main__":
    common.launch(experiment)
