"""Masks as images: class indices, palette entries or colours."""

import contextlib
import logging
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image
from skimage import measure

from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES, Classes
from miml_jax.io.files import replacing
from miml_jax.io.images import SUFFIXES, LabelMap, find_files, image_size, open_image, with_slices
from miml_jax.io.mask_values import (
    CLEAR,
    VOID,
    Legend,
    Shade,
    decide,
    has_inverting_table,
    read_shades,
)
from miml_jax.io.names import fold, stem
from miml_jax.wording import number_of

_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".gif", ".pgm", ".ppm")  # the lossless ones
_ENDING = re.compile(
    r"[ _.-](gt|(cp_)?masks?|labels?|objects|instances|seg|(simple )?segmentation"
    r"|regions|l|anno(tation)?|(gt(fine|coarse)_)?labelids)(?=(#\d+)?$)"
)
_IMAGE_ENDING = re.compile(r"_(leftimg8bit|image|img|sat)(?=(#\d+)?$)")


class Mask(NamedTuple):
    """One image's mask, not yet decoded."""

    source: str  # the file, for messages
    size: Callable[[], tuple[int, int] | None]  # height and width, where the file gives them
    # From the image's height and width to int16 classes or VOID, and the values that meant nothing.
    read: Callable[[tuple[int, int]], tuple[LabelMap, set[str]]]
    objects: Callable[[tuple[int, int]], LabelMap] | None = None  # likewise, each object's number


class Labels(NamedTuple):
    """What `--masks` says of a folder's images."""

    classes: Classes
    masks: dict[str, Mask]
    tags: dict[str, set[int]]  # where there is more to say than the mask shows
    pointed: set[str]  # images whose masks are single points, which rule nothing out
    how: str = "shapes"  # how they were read
    counts: Counter[int] | None = None  # of the pixels of each label, if they are known already


def read_mask(path: str | Path, legend: Legend) -> tuple[LabelMap, set[str]]:
    """Int16 classes or VOID, and the unknown values that counted as void."""
    places, shades = read_shades(path)
    labels = list(map(legend.label, shades))
    unknown = {legend.name(one) for one, label in zip(shades, labels, strict=True) if label is None}
    return np.array([VOID if label is None else label for label in labels], np.int16)[
        places
    ], unknown


def is_written_mask(path: Path) -> bool:
    """Whether it looks as `write_mask` leaves one."""
    with contextlib.suppress(InputError), open_image(path) as image:
        return image.mode == "P" and len(image.getpalette() or ()) == 768
    return False


def mask_palette(colours: UInt8[np.ndarray, "classes 3"]) -> UInt8[np.ndarray, "256 3"]:
    if len(colours) > MAX_CLASSES:
        raise InputError(f"A mask holds up to {MAX_CLASSES} classes, not {len(colours)}.")
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(colours)] = colours
    if not np.any(colours, axis=1).all():  # black is a class, as in VOC
        palette[255] = (224, 224, 192)
    return palette


def mask_indices(labels: LabelMap) -> UInt8[np.ndarray, "height width"]:
    """With 255 wherever `labels` is negative."""
    indices = np.asarray(labels).astype(np.uint8)
    indices[np.asarray(labels) < 0] = 255
    return indices


def write_mask(path: str | Path, labels: LabelMap, colours: UInt8[np.ndarray, "classes 3"]) -> None:
    """A palette PNG of `mask_indices`."""
    image = Image.fromarray(mask_indices(labels))
    image.putpalette(mask_palette(colours).tobytes())
    with replacing(path) as file:
        image.save(file, "PNG", compress_type=zlib.Z_RLE)  # as small, in a quarter of the time


def pair_masks(folder: Path, images: Path, names: Sequence[str]) -> dict[str, Path]:
    """Each image's mask file: `x.png`, `x_GT.bmp`, `x_mask.png` and the like for `x.jpg`.

    Sub-folders must agree only where that is needed to tell namesakes apart.
    """
    files: dict[str, list[Path]] = defaultdict(list)
    listed = [file for file in find_files(folder) if Path(file).suffix.lower() in SUFFIXES]
    for file in (listed := with_slices(folder, listed)):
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
        keys = [key := stem(fold(name)), _IMAGE_ENDING.sub("", key)]
        is_alone = len(namesakes[key.rpartition("/")[2]]) == 1
        for form in (fold(name), *keys, *("*/" + k.rpartition("/")[2] for k in keys if is_alone)):
            found = [path for path in files.get(form, ()) if path != images / name]
            exact = [path for path in found if stem(fold(path.name)) == key.rpartition("/")[2]]
            # `x_L.png` may be the mask of an image `x_L.jpg`, and not a second one of `x.jpg`.
            found = exact + [
                p
                for p in found
                if p not in exact and (folder == images or stem(fold(p.name)) not in namesakes)
            ]
            if len(found) > 1:
                raise InputError(f"{name} has two masks, {found[0]} and {found[1]}. Remove one.")
            if found:
                pairs[name] = found[0]
                break
    taken = {*pairs.values(), *(images / name for name in (pairs if folder == images else own))}
    spare = [file for file in listed if folder / file not in taken]
    spare = [file for file in spare if folder != images or "mask" in file.lower()]
    if pairs and spare:
        logging.getLogger(__name__).warning(
            "In %s, %s the mask of no image: %s%s",
            *(folder, number_of(len(spare), "file is", "files are")),
            *(", ".join(spare[:5]), ", ..." if len(spare) > 5 else "."),
        )
    return pairs


def is_broken(error: InputError) -> bool:
    """Whether a file is only damaged, so that the others may go on."""
    return isinstance(error.__cause__, OSError | SyntaxError)


def _are_numbered(shades: Collection[Shade], legend: Legend, fullest: Path) -> bool:
    """Whether the values count up, most of them are no class, and each is one piece of a mask."""
    numbers = {shade.number or 0 for shade in shades} - {CLEAR, 255}
    unknown = sum(legend.label(shade) is None for shade in shades)
    if len(numbers) <= 0.8 * max(numbers, default=0) or unknown < max(3, len(legend.classes.names)):
        return False
    places, own = read_shades(fullest)
    return bool(measure.label(places).max() < 1.2 * len(own))


def image_labels(
    folder: Path, images: Path, names: Sequence[str], classes: Classes, wanted: str = "auto"
) -> Labels:
    """The masks in `folder` of those of the named images that have one."""
    pairs, counts = pair_masks(folder.resolve(), images.resolve(), names), Counter[Shade]()
    sizes = {name: partial(image_size, path) for name, path in pairs.items()}
    unread = {name: Mask(str(pairs[name]), size, None) for name, size in sizes.items()}  # type: ignore[arg-type]
    check_sizes(unread, images)
    first: dict[Shade, Path] = {}
    for path in pairs.values():
        try:
            places, shades = read_shades(path)
        except InputError as error:
            if not is_broken(error):
                raise
            continue  # it is reported when its turn comes
        counts.update(dict(zip(shades, np.bincount(places.ravel()).tolist(), strict=True)))
        first |= {shade: path for shade in shades if shade not in first}
    if inverted := [path for path in pairs.values() if has_inverting_table(path)]:
        logging.getLogger(__name__).warning(
            "%s an inverting lookup table, as ImageJ gives them, such as %s. The stored values "
            "are read, so what a viewer shows as black counts as white.",
            *(number_of(len(inverted), "mask has", "masks have"), inverted[0]),
        )
    legend, pixels = decide(counts, classes, wanted), Counter[int]()
    is_open = counts and wanted in ("auto", "binary")
    if is_open and _are_numbered(counts, decide(counts, classes), [*first.values()][-1]):
        raise InputError(
            f"The masks in {folder} look like numbered objects, as Cellpose and StarDist write "
            f"them: they have {len(counts)} values, counted up from 0. Pass the folder as "
            "--objects. If the values are classes, pass --mask_values indices."
        )
    for shade, count in counts.items():
        if (
            not classes.coloured
            and (shade.number is None or wanted == "colours")
            and wanted != "binary"
        ):
            raise InputError(
                f"{first[shade]} is in colour, so --classes must be a class,r,g,b table."
            )
        pixels[VOID if (label := legend.label(shade)) is None else label] += count

    def mask(name: str) -> Mask:
        return unread[name]._replace(read=lambda _: read_mask(pairs[name], legend))

    how = f"{legend.sentence()} (--mask_values says otherwise)"
    return Labels(legend.classes, {name: mask(name) for name in pairs}, {}, set(), how, pixels)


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
