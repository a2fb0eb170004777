"""Finds images, and reads them as a viewer shows them."""

import contextlib
import functools
import hashlib
import io
import logging
import math
import os
import posixpath
import struct
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import imagecodecs
import numpy as np
from jaxtyping import Float, Int, Shaped, UInt8
from PIL import ExifTags, Image, ImageCms
from skimage.color import rgb2lab

from miml_jax.errors import InputError
from miml_jax.io import tiff
from miml_jax.io.maps import WARNING_FILTERS
from miml_jax.io.tiff import MAX_PIXELS
from miml_jax.io.tiff_values import read_bands, upright
from miml_jax.wording import number_of

RGBImage: TypeAlias = UInt8[np.ndarray, "height width 3"]
LabImage: TypeAlias = Float[np.ndarray, "height width 3"]  # CIELAB
Plane: TypeAlias = Float[np.ndarray, "height width"]
# Each pixel's class, or a negative code.
LabelMap: TypeAlias = Int[np.ndarray, "height width"]
# Each pixel's region, in each of several ways to cut the image.
RegionMap: TypeAlias = Int[np.ndarray, "layer height width"]
Places: TypeAlias = Int[np.ndarray, "pixel 2"]  # rows and columns

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif"}
    | {".pgm", ".ppm"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")
_NEEDS_CONVERTING = frozenset({".heic", ".heif", ".dng", ".cr2", ".nef", ".arw", ".jp2"})


def find_files(folder: str | Path) -> list[str]:
    """Sorted paths, with "/", of the files below `folder` that are not hidden."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder.")
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir"))]
        below = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        names += [below + name for name in files if not name.startswith(".")]
    return sorted(names)


def _layouts(folder: Path, names: Sequence[str]) -> tuple[dict[str, tiff.Layout], set[str]]:
    """Those of the TIFFs; and the files whose slices are read through another of their set."""
    layouts, covered = {}, set[str]()
    for name in filter(tiff.is_tiff, names):
        with contextlib.suppress(InputError):  # it is reported when its turn comes
            if name not in covered:
                layouts[name] = found = tiff.layout(folder / name)
                covered.update(posixpath.join(posixpath.dirname(name), x) for x in found.siblings)
    return layouts, covered


def with_slices(folder: str | Path, names: Sequence[str], pages: str | None = None) -> list[str]:
    """`names`, with each TIFF's parts in its place. `pages` is what `--pages` says."""
    (layouts, covered), found = _layouts(Path(folder), names), []
    for name in (name for name in names if name not in covered):
        layout = layouts.get(name)
        if layout and layout.passed_over:
            logging.getLogger(__name__).warning(
                "%s has %s of another size or type. Such images are passed over.",
                *(Path(folder, name), number_of(layout.passed_over, "more image")),
            )
        is_whole = not layout or (pages == "channels" and layout.is_unnamed())
        found += [name] if is_whole or not layout else tiff.slice_names(name, layout.parts())
    return found


def find_images(folder: str | Path, pages: str | None = None) -> list[str]:
    """The names of the images in `folder` and its sub-folders. Other files are passed over."""
    files, unreadable, readable = find_files(folder), tuple(_NEEDS_CONVERTING), tuple(SUFFIXES)
    if raw := [name for name in files if name.lower().endswith(unreadable)]:
        logging.getLogger(__name__).warning(
            "%s passed over, such as %s; convert such files to JPEG or TIFF.",
            *(number_of(len(raw), "file is", "files are"), raw[0]),
        )
    names = [name for name in files if name.lower().endswith(readable)]
    if not names:
        raise InputError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))}).")
    return with_slices(folder, names, pages)


def file_hash(path: Path, *version: int) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


_stack_hash = functools.lru_cache(64)(file_hash)


def content_hash(path: str | Path) -> str:
    """Identifies an image by its file's bytes, whatever its name. A first part has the file's."""
    file, index = tiff.file_and_slice(path)
    is_of_pages = tiff.is_tiff(path) and len(tiff.part(path).slices) > 1
    if not (index or is_of_pages):
        return file_hash(file)
    whole = _stack_hash(file, (status := file.stat()).st_mtime_ns, status.st_size)
    return hashlib.sha256(f"{whole}#{index or 'pages'}".encode()).hexdigest()


@contextlib.contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """The undecoded image. Whatever goes wrong with it becomes an error that names the file."""
    too_large = f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels; save it as a TIFF."
    file, index = tiff.file_and_slice(path)
    try:
        with WARNING_FILTERS, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(file, formats=[f for f in _FORMATS if f in _known_formats()])
        with image:
            if index:
                image.seek(index)
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            if image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False):
                raise InputError(f"{path} is an animation; save its frames as a TIFF stack.")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}.") from error
    except (TypeError, LookupError, ArithmeticError, RuntimeError, struct.error) as error:
        raise InputError(f"{path} cannot be read as an image: {error!r}.") from OSError(error)


def _known_formats() -> set[str]:
    return set(Image.registered_extensions().values())


def _orientation(image: Image.Image) -> int:
    """Pillow turns a TIFF itself."""
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)


def upright_array(image: Image.Image, mode: str | None = None) -> Shaped[np.ndarray, "..."]:
    """Pillow's own way also rewrites the EXIF data, and fails where a camera has mistyped a tag."""
    return upright(np.asarray(image.convert(mode) if mode else image), _orientation(image))


def image_size(path: str | Path) -> tuple[int, int]:
    """The upright height and width."""
    if tiff.is_tiff(path):
        return tiff.part(path).size
    with open_image(path) as image:
        return image.size if _orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def _is_of_values(path: str | Path, every_band: bool) -> bool:
    """Whether it is a TIFF whose bands are taken as they are."""
    if not tiff.is_tiff(path):
        return False
    part = tiff.part(path)
    is_clear = part.layout.has_alpha and not (every_band or part.window or len(part.slices) > 1)
    return not (part.needs_converting or is_clear)


def _bands(part: tiff.Part, every_band: bool) -> int:
    """A window's transparency only says where it has data."""
    return part.bands - bool(part.window and part.layout.has_alpha and not every_band)


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow would keep only 8 bits of such a PNG."""
    return image.format == "PNG" and image.tile[0][3] == "RGB;16B"  # type: ignore[attr-defined]


def count_bands(path: str | Path, every_band: bool = False) -> tuple[int, bool]:
    """The bands, and whether they are other than bytes. With `every_band`, alpha counts as one."""
    if _is_of_values(path, every_band):
        part = tiff.part(path)
        return _bands(part, every_band), part.layout.dtype not in (np.uint8, bool)
    with open_image(path) as image:
        return (1, True) if image.mode.startswith(("I", "F")) else (3, _is_deep_colour(image))


def read_values(
    path: str | Path, every_band: bool = False
) -> Shaped[np.ndarray, "height width band"]:
    """The upright image with all its bits and bands."""
    if _is_of_values(path, every_band):
        values, part = read_bands(path), tiff.part(path)
        values = values[..., : _bands(part, every_band)] if part.layout.has_alpha else values
        return values * np.uint8(255) if values.dtype == bool else values
    with open_image(path) as image:
        if _is_deep_colour(image):
            values = imagecodecs.png_decode(Path(path).read_bytes())[..., :3]
            return upright(values, _orientation(image))
        if image.mode.startswith(("I", "F")):
            return upright_array(image)[..., None]
        return upright(np.asarray(_as_shown(image)), _orientation(image))


def is_plain(path: Path) -> bool:
    """Whether any program shows the file as `read_image` does."""
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        return False
    with contextlib.suppress(InputError), open_image(path) as image:
        return (
            image.mode in ("RGB", "L") and not _is_deep_colour(image) and _orientation(image) == 1
        )
    return False


def _as_shown(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(page, image.convert("RGBA")).convert("RGB")
    if image.mode in ("RGB", "CMYK") and (profile := image.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")  # type: ignore[assignment,arg-type]
    return image.convert("RGB")


def read_image(path: str | Path, size: tuple[int, int] | None = None) -> RGBImage:
    """An upright image of 8 bits, and one or three bands. A small `size` is much quicker to decode.

    `bands.read_for` reads any image.
    """
    if _is_of_values(path, False):
        shown = np.ascontiguousarray(np.broadcast_to(v := read_values(path), (*v.shape[:2], 3)))
    else:
        with open_image(path) as image:
            if size is not None:
                scale = 2 * math.sqrt(size[0] * size[1] / (image.width * image.height))
                image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            shown = np.ascontiguousarray(upright(np.asarray(_as_shown(image)), _orientation(image)))
    return shown if size is None else resize(shown, size)


def resize(image: RGBImage, size: tuple[int, ...]) -> RGBImage:
    """The image at another height and width."""
    if image.shape[:2] == tuple(size):
        return image
    resized = Image.fromarray(image).resize((size[1], size[0]), Image.Resampling.BICUBIC)
    return np.asarray(resized)


def resize_labels(
    labels: Shaped[np.ndarray, "*layer height width"], size: tuple[int, ...]
) -> Shaped[np.ndarray, "*layer new_height new_width"]:
    """Indices at another size, by the nearest pixel."""
    for axis, length in ((-1, size[1]), (-2, size[0])):
        nearest = (2 * np.arange(length) + 1) * labels.shape[axis] // (2 * length)
        labels = labels.take(nearest, axis=axis)
    return labels


def rescale_places(
    places: Int[np.ndarray, "*pixel 2"], size: tuple[int, ...], to: tuple[int, ...]
) -> Int[np.ndarray, "*pixel 2"]:
    """Rows and columns of an image of one `size`, in the same image at another."""
    return (2 * places.astype(int) + 1) * to // np.multiply(2, size)


def rescale_labels(labels: LabelMap, size: tuple[int, ...]) -> LabelMap:
    """A label map at another size. Enlarged outlines come out smooth, not as stairs."""
    if labels.shape == tuple(size):
        return labels
    if size[0] <= labels.shape[0]:
        return resize_labels(labels, size)
    scaled, best = np.zeros(size, np.int16), np.zeros(size, np.uint8)
    for label in np.unique(labels):
        plane = Image.fromarray((labels == label) * np.uint8(255))
        share = np.asarray(plane.resize((size[1], size[0]), Image.Resampling.BILINEAR))
        scaled[share > best] = label
        np.maximum(best, share, out=best)
    return scaled


def output_names(names: Sequence[str]) -> list[str]:
    """`<stem>.png` for each name, in its sub-folder. Namesakes keep their suffix as well.

    >>> output_names(["a/1.jpg", "b/1.jpg", "b/1.bmp"])
    ['a/1.png', 'b/1.jpg.png', 'b/1.bmp.png']
    """
    stems = [str(PurePosixPath(name).with_suffix("")) for name in names]
    # Some file systems do not tell capitals apart.
    counts = Counter(stem.casefold() for stem in stems)
    outputs, taken = [], set()
    for name, stem in zip(names, stems, strict=True):
        output = stem if counts[stem.casefold()] == 1 else name
        while output.casefold() in taken:
            output += "_"
        taken.add(output.casefold())
        outputs.append(f"{output}.png")
    return outputs


def to_lab(image: RGBImage) -> LabImage:
    return rgb2lab(image / np.float32(255))
