"""The ready-made bags that experiments learn from."""

from functools import cache
from pathlib import Path

import numpy as np

from experiments.helpers import common
from miml_jax.bags import ABSENT, PRESENT
from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset
from miml_jax.sources.tables import read_table
from miml_jax.sources.tables.table import Table, to_dataset

_FILES = {
    "musk": "musk/musk1.data",
    "scene": "scene/scene_MIML.mat",
    "birds": "birds/miml_birds.arff",
    "hja": "hja_birdsong",
}


def _generated() -> Dataset:
    """Forty bags of four instances, each with one or two of three classes."""
    random = np.random.default_rng(0)
    classes = np.tile(random.integers(3, size=(40, 2)), 2)
    instances = 3 * np.eye(3)[classes] + random.normal(size=(*classes.shape, 3))
    tags = np.where((classes[..., None] == np.arange(3)).any(axis=1), PRESENT, ABSENT)
    names = [str(number) for number in range(len(classes))]
    return to_dataset(Table(names, list(instances), ["a", "b", "c"], tags, list(classes)), Path())


@cache
def table_set(name: str) -> Dataset:
    """A set below `--data`, or any file that `miml prepare --table` reads without further flags."""
    if common.TINY.value:
        return _generated()
    if name in _FILES:
        return read_table(common.data_folder("bags") / _FILES[name])
    if not Path(name).exists():
        raise InputError(f"{name!r} is neither a file nor one of {', '.join(_FILES)}.")
    return read_table(name)


@cache
def table_split(name: str) -> common.Split:
    """A fixed quarter of the bags is the test set."""
    dataset = table_set(name)
    order = np.random.default_rng(0).permutation(len(dataset.names))
    test, pool = np.split(order, [len(order) // 4])
    return common.Split(dataset.subset(pool), dataset.subset(test))


def ragged(dataset: Dataset) -> np.ndarray:
    """The bags without their padding, as objects: `OneVsRestClassifier` may refuse a list."""
    features, mask, _ = dataset.bags
    return np.fromiter((bag[real] for bag, real in zip(features, mask, strict=True)), object)
