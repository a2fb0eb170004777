"""`miml.prepare`: from a folder or from arrays to a data set of regions or of pixels."""

import dataclasses
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import ArrayLike

from miml_jax.errors import InputError
from miml_jax.io.bands import folder_scaling, with_scaling
from miml_jax.io.classes import Classes, named_classes, read_classes
from miml_jax.io.dataset import Dataset, Recipe
from miml_jax.io.labelled import LabelledFolder, open_folder
from miml_jax.io.masks import write_mask
from miml_jax.io.reading import Reading
from miml_jax.sources.backbones import backbone_name
from miml_jax.sources.image_files import image_array
from miml_jax.sources.pool import describe_pool
from miml_jax.sources.regions.folder import make_recipe
from miml_jax.sources.regions.prepare import prepare_images
from miml_jax.sources.truth import read_truth
from miml_jax.vision.backbones import own

_VOID = 255  # in a mask's array, as in the masks that are written


def _as_files(
    folder: Path, images: Sequence[ArrayLike], masks: Any, classes: Classes | None
) -> None:
    """Arrays are read as the same values in files would be: with their range, bands and checks."""
    if masks is not None and (isinstance(masks, str | os.PathLike) or len(masks) != len(images)):
        raise InputError(f"With {len(images)} arrays as images, masks are as many arrays, or None.")
    if not len(images) or classes is None:
        raise InputError("Pass some images, and the names or the number of their classes.")
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for index, image in enumerate(map(image_array, images)):
        name, values = f"{index:0{len(str(len(images)))}}", image.values
        form: Any = {"photometric": "rgb" if values.shape[2] == 3 else "minisblack"}
        form |= {"planarconfig": "contig"} if values.shape[2] > 1 else {}
        planes = values[..., 0] if values.shape[2] == 1 else values
        # The name keeps two equal arrays apart, where copies of a file would be one image.
        tifffile.imwrite(folder / f"images/{name}.tif", planes, software=name, **form)
        if masks is None or masks[index] is None:
            continue
        mask, count = np.asarray(masks[index]), len(classes.names)
        has_classes = mask.dtype.kind in "bui" and (mask[mask != _VOID] < count).all()
        if mask.shape != image.size or not has_classes:
            raise InputError(
                f"Mask {index} has to be of its image's shape, {image.size}, and hold classes from "
                f"0 to {count - 1}. Void is {_VOID} or negative."
            )
        write_mask(folder / f"masks/{name}.png", mask.astype(np.int16), classes.colours)


def _of_pixels(
    source: LabelledFolder, features: Any, regions: str, weights: Any, cache: Path, scale: Any
) -> Dataset:
    scaling, backbone = folder_scaling(source.folder, source.names, source.reading), None
    if regions == "truth":
        raise InputError("A pool of pixels has no true regions. Choose other `regions`.")
    if callable(features):
        name = (
            f"{getattr(features, '__module__', '')}:{getattr(features, '__qualname__', 'features')}"
        )
        backbone = own.guarded(name, features)
        recipe = with_scaling(Recipe(name, regions, arrays={"probe": own.probe(backbone)}), scaling)
    else:
        name = backbone_name(features)
        recipe = make_recipe(source.folder, source.names, name, regions, weights, scaling)
    recipe = dataclasses.replace(recipe, options={**recipe.options, "scale": scale})
    pool = describe_pool(source.folder, source.names, recipe, cache, backbone)
    truth, classes = read_truth(source, pool).sampled, source.classes
    shown = truth.regions[..., None] == np.arange(len(classes.names))
    pixels = shown * (pool.bags.areas * pool.sizes()[:, None])[..., None]
    names = tuple(image.names[0] for image in pool.images)
    about = pool.describer.recipe, classes.colours, str(pool.folder), pool.region_maps
    return Dataset(names, classes.names, pool.bags, truth, pixels, *about)  # type: ignore[arg-type]


def prepare(
    images: str | Path | Sequence[ArrayLike],
    masks: str | Path | Sequence[ArrayLike | None] | None = None,
    classes: str | Path | Sequence[str] | int | None = None,
    *,
    instances: str = "regions",
    tags: str | Path | None = None,
    features: str | own.Backbone = "dinov2",
    regions: str = "auto",
    weights: str | Path | None = None,
    cache: str | Path | None = None,
    scale: float | None = None,
    **reading: Any,
) -> Dataset:
    """The bags of some images, with what their masks and tags say. Most arguments are flags too.

    Args:
        images, masks: folders, or lists of arrays. A mask's array holds the indices of classes.
        classes: as `--classes`, or a list of names, or their number.
        instances: "regions", as `miml prepare` writes, or "pixels", as `miml annotate` learns from.
        features: a backbone's name. For pixels, also a function from a tile to a grid of tokens.
    """
    if instances not in ("regions", "pixels"):
        raise InputError(f'`instances` are "regions" or "pixels", and not {instances!r}.')
    if instances == "regions" and (callable(features) or scale):
        raise InputError('A function as `features`, and `scale`, need instances="pixels".')
    known = None
    if isinstance(classes, str | os.PathLike):
        known = read_classes(classes)
    elif classes is not None:
        known = named_classes([*map(str, range(classes) if isinstance(classes, int) else classes)])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if are_arrays := not isinstance(images, str | os.PathLike):
            _as_files(scratch, images, masks, known)  # type: ignore[arg-type]
            images, has_masks = scratch / "images", any((scratch / "masks").iterdir())
            masks = scratch / "masks" if has_masks else None
            known = known and known._replace(indices=tuple(range(len(known.names))))
        elif not isinstance(masks, str | os.PathLike | None):
            raise InputError("Masks are arrays only where the images are.")
        source = open_folder(images, masks, tags, known, Reading(**reading))  # type: ignore[arg-type]
        if instances == "pixels":
            found = _of_pixels(
                source, features, regions, weights, Path(cache or scratch / "cache"), scale
            )
        else:
            found = prepare_images(source, str(features), regions, weights, cache)
    return dataclasses.replace(found, folder=None) if are_arrays else found
