"""A folder of images with whatever labels the user has, checked before any slow work starts."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from miml_jax.errors import InputError
from miml_jax.io.classes import Classes, named_classes, read_classes
from miml_jax.io.exports import export_files, export_masks
from miml_jax.io.images import LabelMap, find_images
from miml_jax.io.masks import Mask, check_sizes, image_masks
from miml_jax.io.tags import read_tags


class LabelledFolder(NamedTuple):
    folder: Path
    names: list[str]
    classes: Classes  # none, if nothing names any
    masks: dict[str, Mask]  # of the images that have one
    tags: dict[str, set[int]]  # of the images that the tags table covers

    def read_mask(self, name: str, size: tuple[int, int], unknown: set[str]) -> LabelMap | None:
        """None if the image has no mask, or a broken one. Meaningless values join `unknown`."""
        if name not in self.masks:
            return None
        try:
            labels, strange = self.masks[name].read(size)
        except InputError as error:
            if not isinstance(error.__cause__, OSError | SyntaxError):  # not just a broken file
                raise
            logging.getLogger(__name__).warning("%s %s is left unlabelled.", error, name)
            return None
        unknown |= strange
        return labels

    def only(self, indices: Iterable[int]) -> "LabelledFolder":
        """These of the images."""
        return self._replace(names=[self.names[index] for index in indices])


def _open_masks(
    path: Path, folder: Path, names: list[str], classes: Classes | None
) -> tuple[Classes, dict[str, Mask]]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.is_file() and path.suffix.lower() != ".json":
        raise InputError(f"--masks is a folder or a .json export, and {path} is neither.")
    if path.is_file() or export_files(path):
        own, drawn = export_masks(path, names, classes)
        if drawn or path.is_file():
            return own, drawn
    if classes is None:
        raise InputError("Masks need --classes: a file of names or colours, `msrc` or `voc`.")
    return classes, image_masks(path, folder, names, classes)


def open_folder(
    images: str | Path,
    masks: str | Path | None = None,
    tags: str | Path | None = None,
    classes: str | Path | Classes | None = None,
) -> LabelledFolder:
    """Takes what the flags of the same names take. Masks among the images are not images."""
    folder, names = Path(images), find_images(images)
    all_classes = (
        classes if isinstance(classes, Classes) else read_classes(classes) if classes else None
    )
    found: dict[str, Mask] = {}
    if masks:
        all_classes, found = _open_masks(Path(masks), folder, names, all_classes)
        if not found:
            raise InputError(
                f"{masks} has no mask for any image in {images}. The mask of x.jpg is x.png, "
                "x_GT.png or x_mask.png (or .bmp, .tif; never JPEG), or is in a JSON export."
            )
        root, inner = folder.resolve(), Path(masks).resolve()
        used = {Path(mask.source) for mask in found.values()}
        nested = inner != root and inner.is_relative_to(root)
        names = [
            name
            for name in names
            if name in found
            or not (root / name in used or (nested and (root / name).is_relative_to(inner)))
        ]
        check_sizes(found, folder)
        if missing := [name for name in names if name not in found]:
            logging.getLogger(__name__).warning(
                "%d of %d images have no mask in %s and are left unlabelled: %s%s",
                *(len(missing), len(names), masks, ", ".join(missing[:5])),
                ", ..." if len(missing) > 5 else ".",
            )
    present = {}
    if tags:
        table = read_tags(tags, names, all_classes.names if all_classes else None)
        all_classes = all_classes or named_classes(table.classes)
        present = {names[index]: shown for index, shown in table.present.items()}
    return LabelledFolder(folder, names, all_classes or named_classes(()), found, present)
