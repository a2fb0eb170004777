"""Do random questions lag further when the pool has images that show no class? (VG's figure 14.)

As in the paper, a fifth of MSRC is the pool, and a run starts from five tags a class. The features,
the learner and the rule are today's defaults.
"""

import dataclasses
from functools import cache
from pathlib import Path

import jax
import numpy as np
from absl import flags
from PIL import Image

from experiments.helpers import common, protocol
from experiments.helpers.common import Split
from experiments.helpers.protocol import Trial
from miml_jax.active import learn
from miml_jax.active.state import State
from miml_jax.bags import ABSENT, NO_CLASS, UNLABELLED, Annotations, pack, unannotated
from miml_jax.io.dataset import Dataset
from miml_jax.io.images import find_images
from miml_jax.sources.regions.describe import Describer
from miml_jax.sources.regions.folder import describe_folder

DISTRACTORS = flags.DEFINE_string(
    "distractors", None, "Folder of images that show no class. Default: the archery images."
)


def _distractor_folder() -> Path:
    if not common.TINY.value:
        return Path(DISTRACTORS.value or common.data_folder("effort") / "archery" / "images")
    for index in range(4):
        noise = np.random.default_rng(index).integers(0, 255, (64, 64, 3), np.uint8)
        Image.fromarray(noise).save(path := common.output(f"distractors/{index}.png"))
    return path.parent


def _with_distractors(pool: Dataset) -> Dataset:
    """The pool and up to 80 negative images. Such an image has a single true region."""
    folder, (_, size, _) = _distractor_folder(), pool.bags.features.shape
    described = describe_folder(
        folder,
        Describer(pool.recipe),
        find_images(folder)[:80],
        common.output("distractor-features"),
        lambda name, size: np.zeros(size, np.int16),
    )
    found = [item.description for item in described]
    own = [[row[mask] for row, mask in zip(x, pool.bags.mask, strict=True)] for x in pool.bags[::2]]
    bags = pack(own[0] + [d.features for d in found], own[1] + [d.areas for d in found])
    bags = jax.tree.map(lambda x: _widened(x, size), bags)
    extra = bags.mask[len(pool.names) :]
    truth = Annotations(
        np.pad(pool.truth.tags, ((0, len(found)), (0, 0)), constant_values=ABSENT),
        np.concatenate(
            [pool.truth.regions, np.where(extra, NO_CLASS, UNLABELLED).astype(np.int32)]
        ),
    )
    return dataclasses.replace(pool, bags=bags, truth=truth)


def _widened(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows, [(0, 0), (0, size - rows.shape[1])] + [(0, 0)] * (rows.ndim - 2))


@cache
def _data(distractors: bool) -> tuple[Split, State]:
    dataset = common.whole_set("msrc")
    order = np.random.default_rng(0).permutation(len(dataset.names))
    pool, test = map(dataset.subset, np.split(order, [max(len(order) // 5, 12)]))
    pool = _with_distractors(pool) if distractors else pool
    test = dataclasses.replace(test, superpixels=None)  # the paper scores regions
    return Split(pool, test), learn.start(pool.bags, unannotated(pool.bags, len(pool.classes)))


def _areas(strategy: str, distractors: bool) -> np.ndarray:
    def run(seed: int) -> dict:
        return protocol.run_on(*_data(distractors), Trial("msrc", strategy, start_tags=5), seed)

    key = {"strategy": strategy, "distractors": distractors}
    runs = common.cells("distractors", key, run)
    return protocol.areas(runs, "region_class_accuracy")


def experiment() -> None:
    rows = []
    for pool, distractors in ("MSRC alone", False), ("with 80 distractors", True):
        areas = {f"`{name}`": _areas(name, distractors) for name in ("voi", "random")}
        areas["lead"] = np.subtract(*areas.values())
        rows.append({"pool": pool} | {k: common.mean_and_error(own) for k, own in areas.items()})
    common.write_table("vg_distractors", rows)


if __name__ == "__main__":
    common.launch(experiment)
