"""Masks as images: class indices, palette entries or colours."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped, UInt8
from PIL import Image, ImageOps

from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES, Classes
from miml_jax.io.files import replacing
from miml_jax.io.images import LabelMap, find_files, image_size, open_image
from miml_jax.io.names import fold, stem

VOID = -1  # in label maps; files have 255
_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".gif", ".pgm", ".ppm")  # the lossless ones
_ENDING = re.compile(r"[_.-](gt|mask|labels?|seg|regions|labelids)$")


class Mask(NamedTuple):
    """One image's mask, not yet decoded."""

    source: str  # the file, for messages
    size: Callable[[], tuple[int, int] | None]  # height and width, where the file gives them
    # From the image's height and width to int16 classes or VOID, and the values that meant nothing.
    read: Callable[[tuple[int, int]], tuple[LabelMap, set[str]]]


def _code(colours: Shaped[np.ndarray, "*batch channel"]) -> Int[np.ndarray, "*batch"]:
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def _distinct(values: Shaped[np.ndarray, "..."]) -> Shaped[np.ndarray, "distinct"]:
    """`np.unique`, sorting only the pixels that differ from the one before."""
    flat = values.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))


def _values(
    image: Image.Image, classes: Classes
) -> tuple[Shaped[np.ndarray, "height width"], bool]:
    """A number for each pixel, and whether the numbers are colour codes and not indices."""
    class_codes = _code(classes.colours) if classes.coloured else np.zeros(0, np.int32)
    if image.mode == "P":
        indices = np.asarray(image)
        palette = _code(np.reshape([*(image.getpalette() or ()), *[0] * 768][:768], (256, 3)))
        used = _distinct(indices)
        shown = palette[used]
        is_blank = not palette.any() and (len(image.getpalette() or ()) > 3 or used.any())
        is_ramp = (palette[:2] == (0, 0x010101)).all()
        has_colours = np.isin(shown[shown > 0], class_codes).any() or not shown.any()
        if classes.coloured and has_colours and not is_blank and not is_ramp:
            return palette[indices], True
        return indices, False
    if len(image.getbands()) == 1:
        grey = np.asarray(image).astype(np.int32)
        opaque = np.ones(grey.shape, bool)
    else:
        pixels = np.asarray(image.convert("RGBA"))
        grey, opaque = pixels[..., 0].astype(np.int32), pixels[..., 3] > 0
        codes = _code(pixels)
        if (opaque & (codes != grey * 0x010101)).any() or (classes.coloured and not codes.any()):
            return np.where(opaque, codes, -1), True
    # Greys are indices, unless they are past the last index and the colour of a class.
    used = _distinct(grey)
    all_grey = classes.coloured and not (class_codes % 0x010101).any()
    spare = used[(used > max(classes.indices)) & ((used < 255) | all_grey)]
    if np.isin(spare * 0x010101, class_codes).any():
        return np.where(opaque, grey * 0x010101, -1), True
    return np.where(opaque, grey, -1), False


def read_mask(path: str | Path, classes: Classes) -> tuple[LabelMap, set[str]]:
    """Int16 classes or VOID, and the unknown values that counted as void."""
    with open_image(path) as image:
        values, is_colour = _values(ImageOps.exif_transpose(image), classes)
    if is_colour and not classes.coloured:
        raise InputError(f"{path} is in colour, so --classes must be a class,r,g,b table.")
    meanings = dict.fromkeys((-1, 0, 0xFFFFFF, 0xE0E0C0) if is_colour else (-1, 255, 65535), VOID)
    keys = _code(classes.colours).tolist() if is_colour else classes.indices
    if not is_colour:
        meanings |= dict.fromkeys(range(max(keys)), VOID)
    meanings |= {key: label for label, key in enumerate(keys)}
    used = _distinct(values).tolist()
    labels = np.array([meanings.get(value, VOID) for value in used], np.int16)
    unknown = [value for value in used if value not in meanings]
    shown = {str(tuple(value.to_bytes(3)) if is_colour else value) for value in unknown}
    return labels[np.searchsorted(used, values)], shown


def write_mask(path: str | Path, labels: LabelMap, colours: UInt8[np.ndarray, "classes 3"]) -> None:
    """A palette PNG of class indices, with 255 wherever `labels` is negative."""
    if len(colours) > MAX_CLASSES:
        raise InputError(f"A mask holds up to {MAX_CLASSES} classes, not {len(colours)}.")
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(colours)] = colours
    if not np.any(colours, axis=1).all():  # black is a class, as in VOC
        palette[255] = (224, 224, 192)
    indices = np.asarray(labels).astype(np.uint8)
    indices[np.asarray(labels) < 0] = 255
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    with replacing(path) as file:
        image.save(file, "PNG")


def pair_masks(folder: Path, images: Path, names: Sequence[str]) -> dict[str, Path]:
    """Each image's mask file: `x.png`, `x_GT.bmp`, `x_mask.png` and the like for `x.jpg`.

    Sub-folders must agree only where that is needed to tell namesakes apart.
    """
    files: dict[str, list[Path]] = defaultdict(list)
    for file in find_files(folder):
        if file.lower().endswith(_SUFFIXES):
            key = stem(fold(file))
            for form in {key, _ENDING.sub("", key)}:
                files[form].append(folder / file)
                files["*/" + form.rpartition("/")[2]].append(folder / file)
    nested = folder != images and folder.is_relative_to(images)
    own = [name for name in names if not (nested and (images / name).is_relative_to(folder))]
    namesakes: dict[str, set[str]] = defaultdict(set)
    for key in (stem(fold(name)) for name in own):
        namesakes[key.rpartition("/")[2]].add(key)
    pairs = {}
    for name in own:
        key = stem(fold(name))
        base = key.rpartition("/")[2]
        for form in (fold(name), key, *(["*/" + base] if len(namesakes[base]) == 1 else [])):
            found = [path for path in files.get(form, ()) if path != images / name]
            if len(found) > 1:
                raise InputError(f"{name} has two masks, {found[0]} and {found[1]}. Remove one.")
            if found:
                pairs[name] = found[0]
                break
    return pairs


def image_masks(
    folder: Path, images: Path, names: Sequence[str], classes: Classes
) -> dict[str, Mask]:
    """The masks in `folder` of those of the named images that have one."""

    def mask(path: Path) -> Mask:
        return Mask(str(path), partial(image_size, path), lambda _: read_mask(path, classes))

    pairs = pair_masks(folder.resolve(), images.resolve(), names)
    return {name: mask(path) for name, path in pairs.items()}


def check_sizes(masks: dict[str, Mask], images: Path) -> None:
    """Refuses a mask whose size is not its image's. Unreadable files are reported when read."""
    for name, mask in masks.items():
        try:
            given, wanted = mask.size(), image_size(images / name)
        except InputError:
            continue
        if given not in (None, wanted) and given is not None:
            hint = " (upright, after its EXIF rotation)" if given[::-1] == wanted else ""
            raise InputError(
                f"The mask in {mask.source} is {given[1]} x {given[0]}, but {images / name} is "
                f"{wanted[1]} x {wanted[0]}{hint}. Give them one size, or remove the mask."
            )


def report_unknown(values: set[str]) -> None:
    """Warns once of all the values in masks that are not classes."""
    if values:
        listed = sorted(values, key=lambda value: (len(value), value))
        more = f" and {len(listed) - 8} more" if len(listed) > 8 else ""
        logging.getLogger(__name__).warning(
            "Mask values that are not classes count as void: %s%s.", ", ".join(listed[:8]), more
        )
