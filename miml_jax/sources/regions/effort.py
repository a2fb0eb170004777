"""What makes a whole image slow to annotate (VG section 3.2.1), and DINOv2's view of it."""

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage
from skimage.color import rgb2gray
from skimage.feature import canny
from tqdm import tqdm

from miml_jax.cost.kernel_model import Group
from miml_jax.errors import InputError
from miml_jax.io.bags_file import DAMAGE, ONE_READER
from miml_jax.io.bands import Scaling, folder_scaling
from miml_jax.io.files import replacing
from miml_jax.io.images import Plane, RGBImage, content_hash, resize
from miml_jax.io.reading import Reading
from miml_jax.sources.regions.describe import read_at_working_size
from miml_jax.sources.regions.pooling import PartMap, histograms, quantise
from miml_jax.vision.backbones import dinov2
from miml_jax.vision.tiles import unit

FEATURES = ("dinov2", "paper")
_VERSION = 1  # part of each cache key: raise it whenever an image's features would change
_PIXELS = 320 * 213  # MSRC's, on which VG's features were designed
_LEVELS = (1, 2, 4)  # cells along a side
_ORIENTATIONS, _BINS = 9, 32
logger = logging.getLogger(__name__)


class Effort(NamedTuple):
    features: Float[np.ndarray, "image feature"]  # float32; zeros for an image that cannot be read
    groups: tuple[Group, ...]
    readable: Bool[np.ndarray, "image"]


def _cells(shape: tuple[int, ...], count: int) -> PartMap:
    rows, columns = (np.arange(side) * count // side for side in shape)
    return rows[:, None] * count + columns


def _shares(values: Float[np.ndarray, "..."], top: float) -> Float[np.ndarray, "bin"]:
    return np.bincount(quantise(values, 0, top, _BINS).ravel(), minlength=_BINS) / values.size


def _densities(values: Plane) -> Float[np.ndarray, "cell"]:
    """The mean in each cell of a pyramid. Every level weighs the same."""
    levels = []
    for count in _LEVELS:
        cells = _cells(values.shape, count).ravel()
        sums, sizes = (np.bincount(cells, x, count**2) for x in (values.ravel(), None))
        levels.append(sums / np.maximum(sizes, 1) / count**2)
    return np.concatenate(levels)


def paper_features(image: RGBImage) -> dict[str, Float[np.ndarray, "_"]]:
    """VG's four histograms."""
    scale = min(1.0, math.sqrt(_PIXELS / (image.shape[0] * image.shape[1])))
    size = tuple(max(8, round(scale * side)) for side in image.shape[:2])
    colours = resize(image, size) / 255
    grey = rgb2gray(colours)
    down, across = np.gradient(ndimage.gaussian_filter(grey, 1.0))
    angles = quantise(np.arctan2(down, across) % np.pi, 0, np.pi, _ORIENTATIONS)
    strength = np.hypot(down, across)
    hog = [histograms(_cells(size, n), angles, _ORIENTATIONS, strength).ravel() for n in _LEVELS]
    mean, power = (ndimage.uniform_filter(x, (7, 7, 1)) for x in (colours, colours**2))
    deviation = np.sqrt(np.maximum(power - mean**2, 0.0))
    return {
        "hog": np.concatenate(hog) / max(len(_LEVELS) * strength.sum(), 1e-6),
        "grey": _shares(grey, 1.0),
        "edge_density": _densities(1.0 * canny(grey, 2.0)),
        "colour_uniformity": np.concatenate([_shares(deviation[..., c], 0.3) for c in range(3)]),
    }


def token_features(
    tokens: Float[np.ndarray, "row column channel"],
) -> dict[str, Float[np.ndarray, "_"]]:
    """What the image shows, and how often its meaning changes from one patch to the next."""
    tokens = unit(tokens.astype(np.float32))
    steps = [
        1 - np.sum(tokens[:-1] * tokens[1:], axis=-1),
        1 - np.sum(tokens[:, :-1] * tokens[:, 1:], axis=-1),
    ]
    return {
        "dinov2": unit(tokens.mean(axis=(0, 1))),
        "dinov2_edges": _shares(np.concatenate([step.ravel() for step in steps]), 1.0),
    }


def _load(path: Path) -> dict[str, Float[np.ndarray, "_"]] | None:
    try:
        with ONE_READER, path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (OSError, *DAMAGE):
        return None


def _transformer(weights: str | Path | None) -> dinov2.Transformer:
    try:
        return dinov2.load_transformer(weights)
    except InputError as error:
        raise InputError(f"{error} `miml cost --features paper` does without DINOv2.") from error


def effort_features(
    folder: str | Path,
    names: Sequence[str],
    features: str = "dinov2",
    weights: str | Path | None = None,
    cache: str | Path | None = None,
) -> Effort:
    """A row for each image. One that cannot be read is named in a warning.

    `features` is `paper` for VG's four, or `dinov2` for those and DINOv2's, whose files are in
    `weights` or are downloaded. `cache` is a folder that keeps rows by the files' content.
    """
    transformer = None
    scaling = folder_scaling(Path(folder), names, Reading())
    recipe = json.dumps([_VERSION, features, weights and str(Path(weights).resolve())])
    recipe += json.dumps(scaling) if scaling else ""
    rows = {}
    for index, name in enumerate(
        tqdm(names, "Judging effort", unit=" images", delay=1, disable=None)
    ):
        path = Path(folder, name)
        try:
            key = hashlib.sha256((recipe + content_hash(path)).encode()).hexdigest()[:32]
            kept = None if cache is None else Path(cache, f"{key}.npz")
            if kept and (parts := _load(kept)):
                rows[index] = parts
                continue
            image = read_at_working_size(path, scaling or Scaling())
        except InputError as error:
            logger.warning("%s It is left out.", error)
            continue
        rows[index] = parts = paper_features(image)
        if features == "dinov2":
            transformer = transformer or _transformer(weights)
            parts |= token_features(dinov2.patch_tokens(transformer, image))
        if kept:
            with replacing(kept) as file:
                np.savez(file, **parts)  # type: ignore[arg-type]
    if not rows:
        raise InputError(f"None of the images in {folder} can be read.")
    first = next(iter(rows.values()))
    groups = tuple(Group(name, len(part), name != "dinov2") for name, part in first.items())
    table = np.zeros((len(names), sum(group.length for group in groups)), np.float32)
    table[list(rows)] = [np.concatenate(list(parts.values())) for parts in rows.values()]
    return Effort(table, groups, np.isin(np.arange(len(names)), list(rows)))
