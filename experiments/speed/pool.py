"""Do `voi`'s time and memory grow linearly with the pool? Each size runs in its own process."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, timing
from miml_jax.active import learn, voi
from miml_jax.active.annotator import simulated_annotator, starting_tags
from miml_jax.active.simulation import simulate
from miml_jax.bags import Annotations, Bags, tagged
from miml_jax.cli.main import enable_compile_cache

SIZES = flags.DEFINE_list("sizes", ["10000", "100000", "1000000"], "Regions in the pool.")


def _pool(regions: int, classes: int = 21, width: int = 384) -> tuple[Bags, Annotations]:
    """Bags of ten regions, which show up to three classes."""
    random = np.random.default_rng(0)
    shown = random.integers(classes, size=(regions // 10, 3))
    labels = shown[:, np.arange(10) % 3].astype(np.int32)
    features = random.standard_normal((*labels.shape, width), np.float32)
    centres = 0.5 * random.standard_normal((classes, width), np.float32)
    for region in range(10):
        features[:, region] += centres[labels[:, region]]
    bags = Bags(features, np.ones(labels.shape, bool), np.full(labels.shape, 0.1, np.float32))
    return bags, tagged(bags, shown.tolist(), classes)._replace(regions=labels)


def _measure(regions: int) -> dict:
    enable_compile_cache()
    bags, truth = _pool(regions)
    setup, state = timing.timed(partial(learn.start, bags, starting_tags(truth, 0)))
    steps = simulate(state, simulated_annotator(truth, 0), voi.voi, np.inf)
    next(steps)
    step = timing.warm_seconds(lambda: next(steps).state.belief, 3 if regions > 10**5 else 9)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {"regions": regions, "start, s": setup, "step, s": step, "peak memory, GB": peak / 1e9}


def _apart(regions: int) -> dict:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, regions).result()


def experiment() -> None:
    sizes = [200] if common.TINY.value else [int(size) for size in SIZES.value]
    rows = [common.cell("speed_pool", {"regions": size}, partial(_apart, size)) for size in sizes]
    figure = Figure((8, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("step, s", "peak memory, GB"), strict=True):
        axes.loglog(sizes, [row[name] for row in rows], "o-")
        axes.set(xlabel="regions", ylabel=name)
        for smaller, larger in pairwise(rows):
            larger[f"{name.split(',')[0]} ratio"] = larger[name] / smaller[name]
    common.write_table("speed_pool", rows)
    common.write_figure("speed_pool", figure)


if __name__ == "__main__":
    common.launch(experiment)
