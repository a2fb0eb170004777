"""How do MTML-MIL's time, memory and accuracy grow with the data, and how does SVC compare?

Each fit has a process of its own, with a device for each core and no compile cache.
"""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from absl import flags
from jaxtyping import Float, Int
from matplotlib.figure import Figure
from sklearn.svm import SVC

from experiments.helpers import common
from experiments.helpers.generated_bags import generate_bags
from miml_jax.bags import PRESENT, UNLABELLED, Annotations, Bags, labels
from miml_jax.learners.metrics import auroc, mean_defined
from miml_jax.mtml import learner

SIZES = flags.DEFINE_list("sizes", "30000,100000,1000000", "Numbers of instances.")
SVC_SIZE = flags.DEFINE_integer("svc_size", 30_000, "SVC runs at the sizes up to this.")
REGIONS, TEST_BAGS = 10, 400


def _training_set(size: int, classes: int) -> tuple[Bags, Annotations]:
    bags, truth = generate_bags(size // REGIONS, classes, REGIONS)
    return bags, truth._replace(regions=np.full_like(truth.regions, UNLABELLED))


def _timed(work: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = jax.block_until_ready(work())
    return result, {"seconds": time.perf_counter() - wall, "cpu seconds": time.process_time() - cpu}


def _quality(
    scores: Float[np.ndarray, "bag region classes"],
    predicted: Int[np.ndarray, "bag region"],
    truth: Annotations,
) -> dict[str, float]:
    """A bag scores as its best region, for both learners."""
    classes = range(scores.shape[-1])
    regions = [auroc(scores[..., c].ravel(), truth.regions.ravel() == c) for c in classes]
    bags = [auroc(scores[..., c].max(axis=1), truth.tags[:, c] == PRESENT) for c in classes]
    right = np.maximum(predicted, -1) == np.maximum(truth.regions, -1)
    return {
        "region AUROC": mean_defined(regions),
        "bag AUROC": mean_defined(bags),
        "accuracy": float(right.mean()),
    }


def run_mtml(size: int, classes: int) -> dict[str, float]:
    """The whole fit, from tags to calibrated model."""
    model, times = _timed(partial(learner.fit, *_training_set(size, classes)))
    test, truth = generate_bags(TEST_BAGS, classes, REGIONS, seed=1)
    posteriors = np.asarray(model.posteriors(test.features))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return times | {"peak GB": peak} | _quality(posteriors, np.asarray(labels(posteriors)), truth)


def run_svc(size: int, classes: int) -> dict[str, float]:
    """SVC's fit alone. It is handed MTML-MIL's instance labels, kernel and C."""
    bags, annotations = _training_set(size, classes)
    labelled = learner.label_instances(bags, annotations)
    kernel: Any = labelled.kernel
    machine = SVC(C=learner.DEFAULTS.c, gamma=float(kernel.kernel.gamma), cache_size=2000)
    points = np.asarray(kernel.transform(bags.features[bags.mask]))
    _, times = _timed(lambda: machine.fit(points, labelled.labels))
    test, truth = generate_bags(TEST_BAGS, classes, REGIONS, seed=1)
    scores = machine.decision_function(np.asarray(kernel.transform(test.features[test.mask])))
    scores = scores.reshape(*test.mask.shape, -1)
    predicted = machine.classes_[scores.argmax(axis=-1)]
    return times | _quality(scores[..., machine.classes_ >= 0], predicted, truth)


def _use_every_core() -> None:
    jax.config.update("jax_num_cpu_devices", os.cpu_count())


def _measure(function: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    def apart() -> dict[str, float]:
        if common.TINY.value:
            return function(*arguments)
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, _use_every_core) as executor:
            return executor.submit(function, *arguments).result()

    return common.cell("mtml_scale", {function.__name__: arguments}, apart)


def experiment() -> None:
    classes, sizes = (3, [240]) if common.TINY.value else (98, [int(size) for size in SIZES.value])
    ours, rows = (
        [{"learner": name, "instances": size} | _measure(run, size, classes) for size in own]
        for name, run, own in (
            ("mtml", run_mtml, sizes),
            ("SVC", run_svc, [size for size in sizes if size <= SVC_SIZE.value]),
        )
    )
    common.write_table("mtml_scale", ours + rows)

    figure = Figure((9, 3.4), layout="constrained")
    for axes, column in zip(figure.subplots(1, 2), ("cpu seconds", "accuracy"), strict=True):
        for name, part in (("mtml", ours), ("SVC", rows)):
            axes.plot(
                [row["instances"] for row in part], [row[column] for row in part], "o-", label=name
            )
        axes.set(
            xscale="log",
            yscale="linear" if column == "accuracy" else "log",
            xlabel="instances",
            ylabel=column,
        )
        axes.legend(frameon=False)
    common.write_figure("mtml_scale", figure)


if __name__ == "__main__":
    common.launch(experiment)
