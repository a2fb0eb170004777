"""A folder of images with whatever labels the user has, checked before any slow work starts."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from miml_jax.errors import InputError
from miml_jax.io import tiff
from miml_jax.io.classes import Classes, named_classes, read_classes, with_background
from miml_jax.io.exports import export_labels, yolo_labels
from miml_jax.io.images import LabelMap, find_images, image_size
from miml_jax.io.label_images import object_labels, with_counted
from miml_jax.io.mask_values import VOID
from miml_jax.io.masks import Labels, Mask, check_sizes, image_labels, is_broken
from miml_jax.io.names import Names
from miml_jax.io.reading import Reading
from miml_jax.io.tags import read_tags
from miml_jax.io.tiff_values import read_valid
from miml_jax.wording import number_of


class LabelledFolder(NamedTuple):
    folder: Path
    names: list[str]
    classes: Classes  # none, if nothing names any
    masks: dict[str, Mask]  # of the images that have one
    tags: dict[str, set[int]]  # of the images that the tags table covers
    pointed: frozenset[str] = frozenset()  # images whose masks are single points
    incomplete: frozenset[str] = frozenset()  # images whose tags rule no class out
    reading: Reading = Reading()

    def read_mask(self, name: str, size: tuple[int, int], unknown: set[str]) -> LabelMap | None:
        """None if the image has no mask, or a broken one. Meaningless values join `unknown`."""
        if name not in self.masks:
            return None
        try:
            labels, strange = self.masks[name].read(size)
        except InputError as error:
            if not is_broken(error):
                raise
            logging.getLogger(__name__).warning("%s %s is left unlabelled.", error, name)
            return None
        unknown |= strange
        return self._where_data(name, labels)

    def _where_data(self, name: str, labels: LabelMap) -> LabelMap:
        valid = read_valid(self.folder / name, [band - 1 for band in self.reading.bands or ()])
        return labels if valid is None else np.where(valid, labels, np.int16(VOID))

    def read_objects(self, name: str, size: tuple[int, int]) -> LabelMap | None:
        """Those of the counted classes, each with a number. None if the mask does not tell them."""
        if not (self.classes.counted and (mask := self.masks.get(name)) and mask.objects):
            return None
        labels = self._where_data(name, mask.read(size)[0])
        return mask.objects(size) * np.isin(labels, self.classes.counted)

    def only(self, indices: Iterable[int]) -> "LabelledFolder":
        """These of the images."""
        return self._replace(names=[self.names[index] for index in indices])


def _labels_in(path: Path) -> Path:
    """A YOLO data set has copies of the images too, which are no masks."""
    return (
        path / "labels" if (path / "data.yaml").is_file() and (path / "labels").is_dir() else path
    )


def _open_masks(
    path: Path, folder: Path, names: list[str], classes: Classes | None, reading: Reading
) -> Labels:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.is_file() and path.suffix.lower() not in (".json", ".xml"):
        raise InputError(f"--masks is a folder or a .json or .xml export, and {path} is neither.")
    if found := export_labels(path, folder, names, classes, reading.empty):
        return found
    if classes is None:
        raise InputError("Masks need --classes: a file of names or colours, `msrc` or `voc`.")
    found = image_labels(path, folder, names, classes, reading.mask_values)
    return found if found.masks else yolo_labels(path, folder, names, classes)


def _with_counted(classes: Classes, names: Sequence[str]) -> Classes:
    own = {Names(classes.names, "class").find(name, "--counted") for name in names}
    return classes._replace(counted=tuple(sorted(own)) or classes.counted)


def _open_objects(
    masks: Labels | None, folder: Path, names: list[str], classes: Classes | None, reading: Reading
) -> Labels:
    """An export has its own classes, and each of its shapes is an object."""
    if not (path := _labels_in(Path(reading.objects or ""))).exists():
        raise InputError(f"There is no file or folder {path}.")
    classes = masks.classes if masks else classes
    classes = classes and _with_counted(classes, reading.counted)
    if path.is_dir() and not export_labels(path, folder, names, classes, "background"):
        masks = masks and classes and masks._replace(classes=classes)
        if (found := object_labels(path, folder, names, classes, masks)).masks or not classes:
            return found
    if masks:
        raise InputError(f"{path} has no label image. An export needs no --masks beside it.")
    found = _open_masks(path, folder, names, classes and with_background(classes), reading)
    return with_counted(
        found._replace(classes=_with_counted(found.classes, reading.counted)), folder
    )


def _report(labels: Labels, folder: Path, path: str | Path) -> None:
    """Drawing every shape now also finds a fault before any slow work."""
    counts = labels.counts or Counter[int]()
    if labels.counts is None:
        check_sizes(labels.masks, folder)
    for name, mask in labels.masks.items() if labels.counts is None else ():
        try:
            size = image_size(folder / name)
        except InputError:
            continue  # it is reported when its turn comes
        counts.update(dict(enumerate(np.bincount(mask.read(size)[0].ravel() + 1).tolist(), -1)))
    named = [*enumerate(labels.classes.names), *[(-1, "void")] * bool(counts[-1])]
    if labels.masks:
        logging.getLogger(__name__).info(
            "Read %s in %s as %s. Pixels: %s.",
            *(number_of(len(labels.masks), "mask"), path, labels.how),
            ", ".join(f"{name} {counts[label]}" for label, name in named),
        )


def _without_masks(names: list[str], labels: Labels, folder: Path, masks: Path) -> list[str]:
    root, inner = folder.resolve(), masks.resolve()
    used = {Path(mask.source) for mask in labels.masks.values()}
    nested = inner != root and inner.is_relative_to(root)
    return [
        name
        for name in names
        if name in labels.masks
        or not (root / name in used or (nested and (root / name).is_relative_to(inner)))
    ]


def _of_pages(folder: Path, names: Sequence[str]) -> str:
    """Why these images may have no mask."""
    for name in names:
        file = tiff.file_and_slice(folder / name)[0]
        if file == folder / name:
            continue
        if tiff.layout(file).is_unnamed():
            return (
                f" The pages of {file.name} were taken as slices, each of which needs a mask. If "
                "they are the channels of one image, pass --pages channels."
            )
        return f" {file.name} is read in parts, so its mask is a TIFF of the same shape."
    return ""


def open_folder(
    images: str | Path,
    masks: str | Path | None = None,
    tags: str | Path | None = None,
    classes: str | Path | Classes | None = None,
    reading: Reading = Reading(),  # noqa: B008
) -> LabelledFolder:
    """Takes what the flags of the same names take. Masks among the images are not images."""
    folder, names = Path(images), find_images(images, reading.pages)
    known = classes if isinstance(classes, Classes) else read_classes(classes) if classes else None
    found = Labels(known or named_classes(()), {}, {}, set())
    if masks:
        found = _open_masks(_labels_in(Path(masks)), folder, names, known, reading)
    if reading.objects:
        if masks:
            names = _without_masks(names, found, folder, Path(masks))
        found = _open_objects(found if masks else None, folder, names, known, reading)
    if masks := reading.objects or masks:
        if not (found.masks or found.tags):
            raise InputError(
                f"{masks} has no mask for any image in {images}. The mask of x.jpg is x.png, "
                "x_GT.png or x_mask.png (or .bmp, .tif; never JPEG), x.txt from YOLO, or is in a "
                f"JSON export.{_of_pages(folder, names)}"
            )
        names, known = _without_masks(names, found, folder, Path(masks)), found.classes
        _report(found, folder, masks)
        if missing := [
            name for name in names if name not in found.masks and name not in found.tags
        ]:
            logging.getLogger(__name__).warning(
                "%s no mask in %s, and will stay unlabelled: %s%s",
                number_of(len(missing), *(f"of {len(names)} images {x}" for x in ("has", "have"))),
                *(masks, ", ".join(missing[:5])),
                (", ..." if len(missing) > 5 else ".") + _of_pages(folder, missing),
            )
    present, incomplete = dict(found.tags), set(found.pointed)
    if tags:
        table = read_tags(tags, names, known.names if known else None, reading.tag_columns)
        known = known or named_classes(table.classes)
        for index, shown in table.present.items():
            present[names[index]] = shown | present.get(names[index], set())
            incomplete.discard(names[index])
    labels = found.masks, present, frozenset(found.pointed), frozenset(incomplete)
    known = known or found.classes
    known = _with_counted(known, reading.counted) if known.names else known
    return LabelledFolder(folder, names, known, *labels, reading)
