"""Identifies image files by their content, and remembers that by path, size and time."""

import dataclasses
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int, Shaped, UInt8
from numpy.typing import ArrayLike

from miml_jax.errors import InputError
from miml_jax.io import tiff
from miml_jax.io.feature_store import FeatureStore
from miml_jax.io.images import content_hash, image_size
from miml_jax.io.tiff_values import Valid, gaps_in

Result = TypeVar("Result")


class ImageFile(NamedTuple):
    path: Path
    content: str  # the SHA-256 of the file
    size: tuple[int, int]  # the upright image's own height and width


@dataclasses.dataclass(frozen=True)
class ImageArray:
    values: Shaped[np.ndarray, "height width band"] = dataclasses.field(compare=False)
    content: str
    size: tuple[int, int]

    def valid(self) -> Valid | None:
        """Where some band is a number. None if that is everywhere."""
        found = ~np.asarray(gaps_in(self.values).all(axis=2))
        return None if found.all() else found


AnyImage = ImageFile | ImageArray


def image_array(image: ArrayLike) -> ImageArray:
    """`[height, width]` or `[height, width, band]`, as the same values in a TIFF file would be."""
    values = np.asarray(image)
    if values.ndim not in (2, 3) or values.dtype.kind not in "buif" or not values.size:
        raise InputError(
            "An image is an array of numbers, [height, width] or [height, width, band], and not "
            f"one of shape {values.shape} and type {values.dtype}."
        )
    if (
        values.dtype.kind in "ui"
        and values.itemsize == 8
        and 0 <= values.min() <= values.max() < 256
    ):
        values = values.astype(np.uint8)  # as a list of lists has them
    values = np.ascontiguousarray(
        np.atleast_3d(values * np.uint8(255) if values.dtype == bool else values)
    )
    if values.shape[2] > min(values.shape[:2]) and values.shape[2] > 4:
        raise InputError(f"The bands come last in an image, unlike in one of shape {values.shape}.")
    digest = hashlib.sha256(f"{values.shape}{values.dtype}".encode() + values.tobytes())
    return ImageArray(values, digest.hexdigest(), values.shape[:2])


class UnreadableImage(InputError):
    """One image is at fault, so the others may go on."""


class _Identity(NamedTuple):
    content: UInt8[np.ndarray, "32"]
    size: Int[np.ndarray, "2"]


def _key(path: Path) -> bytes | None:
    try:
        status = tiff.file_and_slice(path)[0].stat()
    except OSError:
        return None
    version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return b"file %d %d %d %s" % (*version, os.fsencode(path.absolute()))


def remembered_file(path: Path, store: FeatureStore) -> ImageFile | None:
    """Without opening it. None if the file is new to the `store`, or has changed."""
    if (key := _key(path)) is None or (found := store.load(key, _Identity)) is None:
        return None
    return ImageFile(path, found.content.tobytes().hex(), tuple(found.size.tolist()))


def image_file(path: Path, store: FeatureStore | None = None) -> ImageFile:
    """The file is read in full, unless the `store` remembers it."""
    if store and (image := remembered_file(path, store)):
        return image
    try:
        key, image = _key(path), ImageFile(path, content_hash(path), image_size(path))
    except InputError as error:
        raise UnreadableImage(str(error)) from error
    if store and key:
        store.save(key, (np.frombuffer(bytes.fromhex(image.content), np.uint8), image.size))
    return image


def leaving_out(work: Callable[[str], Result]) -> Callable[[str], Result | InputError]:
    """`work` for `workers.each_image`, which then leaves out the images that cannot be read."""

    def guarded(name: str) -> Result | InputError:
        try:
            return work(name)
        except UnreadableImage as error:
            return error

    return guarded
