"""A fitted cost model on disk, and the seconds that it or a table of seconds gives a pool."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from miml_jax.bags import Bags
from miml_jax.cost import timings
from miml_jax.cost.kernel_model import Group, KernelCosts
from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset
from miml_jax.io.seconds import SecondsTable, read_seconds
from miml_jax.questions import PerQuestion
from miml_jax.sources.regions.effort import effort_features
from miml_jax.store.values import load_header, load_value, save_value
from miml_jax.wording import number_of

FORMAT, VERSION = "miml-jax cost model", 1
CACHE = "effort"  # the run's sub-folder of image features, which may be deleted
logger = logging.getLogger(__name__)


class CostRun(NamedTuple):
    """All that it takes to predict a new image's seconds."""

    model: KernelCosts
    groups: tuple[Group, ...]
    features: str  # one of `vision.effort.FEATURES`
    weights: str | None = None  # a folder with DINOv2's files


def save_costs(folder: str | Path, run: CostRun) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "features": run.features,
        "weights": run.weights and str(Path(run.weights).resolve()),
        "groups": [group._asdict() for group in run.groups],
    }
    save_value(Path(folder, "cost.json"), header, run.model)


def load_costs(folder: str | Path) -> CostRun:
    path = Path(folder, "cost.json")
    if not path.is_file():
        raise InputError(f"{folder} holds no cost model. `miml cost --out` makes one.")
    header = load_header(path, FORMAT, VERSION)
    try:
        groups = tuple(Group(**group) for group in header["groups"])
        model = load_value(path, header, KernelCosts)
        return CostRun(model, groups, header["features"], header["weights"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from error


def predicted_seconds(
    folder: str | Path, pool: Dataset, images: str | Path | None = None
) -> PerQuestion:
    """The seconds by the cost model in `folder`. `images` is the pool's folder, if it moved."""
    load_costs(folder)
    if (images := images or pool.folder) is None:
        raise InputError("A cost model judges images, and these bags came from a table.")
    if not Path(images).is_dir():
        raise InputError(f"The images are not in {images}. Name their folder with --images.")
    return seconds_by_model(folder, images, pool.names, pool.bags)


def seconds_by_model(
    folder: str | Path, images: str | Path, names: Sequence[str], bags: Bags
) -> PerQuestion:
    """An image that cannot be read gets the median of the others."""
    run = load_costs(folder)
    effort = effort_features(images, names, run.features, run.weights, Path(folder, CACHE))
    if effort.groups != run.groups:
        raise InputError(f"The cost model in {folder} was fitted on other features. Fit it again.")
    whole = np.asarray(run.model.whole(effort.features))
    whole = np.where(effort.readable, whole, np.median(whole[effort.readable]))
    return jax.device_get(run.model.parts(bags, whole))


def usable_timings(table: SecondsTable, count: int, fewest: int) -> timings.Timings:
    """The normalised timings, of which at least `fewest` of the `count` images have a whole one."""
    kept = timings.normalised(table.timings)
    if (timed := np.isfinite(timings.per_image(kept, count)).sum()) < fewest:
        raise InputError(
            f"{table.end}: the table ends with a segmentation time for "
            f"{number_of(timed, 'image')}, and at least {fewest} must have one. Empty times, zeros "
            "and breaks do not count."
        )
    if dropped := len(table.timings.image) - len(kept.image):
        breaks = timings.breaks(table.timings).sum()
        empty = number_of(dropped - breaks, "empty or zero time")
        logger.warning("Left out: %s, and %s.", number_of(breaks, "break"), empty)
    return kept


def charged_seconds(path: str | Path, pool: Dataset, others: Sequence[str] = ()) -> PerQuestion:
    """The seconds by a table of timings, which may also name `others`, such as the test images.

    An image without a time gets the table's median.
    """
    names = (*pool.names, *others)
    kept = usable_timings(read_seconds(path, names), len(names), 1)
    whole = timings.per_image(kept, len(names))
    median, count = np.nanmedian(whole), len(pool.names)
    if len(missing := np.flatnonzero(np.isnan(whole[:count]))):
        text = "%s has no time for %s, such as %s. Such images cost the median, %.0f s."
        logger.warning(text, path, number_of(len(missing), "image"), names[missing[0]], median)
    whole = np.nan_to_num(whole, nan=median).astype(np.float32)
    return jax.device_get(timings.fit_parts(kept, whole)(pool.bags, whole[:count]))
