"""Labelled shapes, as annotation tools export them, drawn into label maps."""

import base64
import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw

from miml_jax.errors import InputError
from miml_jax.io.classes import VOID_NAMES, is_background
from miml_jax.io.images import LabelMap
from miml_jax.io.mask_values import VOID
from miml_jax.io.names import Names, fold

Size = tuple[int, int]  # height and width
BOX = "boxes without an outline"
_LONGEST = 4_000_000  # pixels along one outline


class Shape(NamedTuple):
    label: str
    # From the image's size to a boolean mask. None if even its place is unknown.
    pixels: Callable[[Size], Bool[np.ndarray, "height width"]] | None
    unread: str = ""  # what it is, if its pixels only say where the object lies
    is_point: bool = False
    group: object = None  # the same for the parts of one object


class Drawing(NamedTuple):
    """What a file says of one image."""

    source: str  # the file
    names: tuple[str, ...]  # what the image may be called, the likeliest first
    size: Size | None
    shapes: list[Shape]  # from the back to the front
    tags: tuple[str, ...] | None = None
    by_size: bool = False  # large shapes go behind, so that a cup on a table stays a cup
    is_untouched: bool = False  # it is listed, but nobody need have looked at it

    def labels(self) -> set[str]:
        return {*(shape.label for shape in self.shapes), *(self.tags or ())}

    def has_only_points(self) -> bool:
        return bool(self.shapes) and all(shape.is_point for shape in self.shapes)


@contextlib.contextmanager
def expecting(source: str, what: str) -> Iterator[None]:
    """Turns a missing or mistyped JSON field into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source} is not {what}: {cause}.") from error


def checked_points(
    points: Sequence[Sequence[float]] | Float[np.ndarray, "corner 2"], size: Size
) -> Float[np.ndarray, "corner 2"]:
    """Filling an outline takes time and memory by its length, however small the image is."""
    if not np.isfinite(found := np.asarray(points, float).reshape(len(points), 2)).all():
        raise ValueError("a shape has a coordinate that is null or not finite")
    if (
        np.abs(found).max(initial=0) > 10 * max(size)
        or abs(np.diff(found, axis=0)).sum() > _LONGEST
    ):
        raise ValueError(f"a shape is far larger than its image of {size[1]} x {size[0]}")
    return found


def polygon(
    points: Sequence[Sequence[float]] | Float[np.ndarray, "corner 2"], size: Size
) -> Bool[np.ndarray, "height width"]:
    """The pixels inside an outline of `(x, y)` points, and on it."""
    image, corners = Image.new("1", size[::-1]), checked_points(points, size)
    if len(corners) > 1:
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), 1, 1)
    return np.asarray(image)


def line(
    points: Float[np.ndarray, "corner 2"], size: Size, width: int, joined: bool = True
) -> Bool[np.ndarray, "height width"]:
    """A line through the points. Unless they are `joined`, a dot at each."""
    image, corners = Image.new("1", size[::-1]), checked_points(points, size)
    pen = ImageDraw.Draw(image)
    if joined:
        pen.line(corners.ravel().tolist(), 1, width)
    for corner in () if joined else corners:
        pen.ellipse([*corner - width // 2, *corner + width // 2], 1, 1)
    return np.asarray(image)


def embedded_mask(text: str, size: Size) -> Bool[np.ndarray, "rows columns"]:
    """A PNG in base 64, which is refused from its header if it is far larger than the image."""
    data = base64.b64decode(text.rpartition(",")[2])
    width, height = int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    if width * height > 4 * size[0] * size[1]:
        raise ValueError(
            f"a mask has {width} x {height} pixels, and its image {size[1]} x {size[0]}"
        )
    try:
        pixels = np.asarray(Image.open(io.BytesIO(data), formats=["PNG"]).convert("LA"))
    except (OSError, SyntaxError) as error:
        raise ValueError("a mask is not a PNG") from error
    return pixels[..., 1] > 127 if pixels[..., 1].min() < 255 else pixels[..., 0] > 0


def box(left: float, top: float, right: float, bottom: float) -> Float[np.ndarray, "4 2"]:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def ellipse(across: float, down: float) -> Float[np.ndarray, "corner 2"]:
    """The outline of an ellipse with these radii, around the origin."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.column_stack([across * np.cos(angles), down * np.sin(angles)])


def _from_the_back(drawing: Drawing, size: Size) -> Iterator[tuple[Shape, Bool[np.ndarray, "_ _"]]]:
    placed = [(shape, shape.pixels) for shape in drawing.shapes if shape.pixels]
    placed.sort(key=lambda one: (not one[0].unread, -one[1](size).sum() if drawing.by_size else 0))
    return ((shape, pixels(size)) for shape, pixels in placed)


def number(drawing: Drawing, size: Size) -> LabelMap:
    """Each shape is an object, numbered from 1, and so are all shapes of a class in one group."""
    numbers, known = np.zeros(size, np.int32), dict[object, int]()
    for turn, (shape, pixels) in enumerate(_from_the_back(drawing, size)):
        is_none = shape.unread or shape.is_point or fold(shape.label) in VOID_NAMES
        key = turn if shape.group is None else (shape.label, shape.group)
        is_none = is_none or is_background(shape.label)
        numbers[pixels] = 0 if is_none else known.setdefault(key, len(known) + 1)
    return numbers


def draw(drawing: Drawing, size: Size, classes: Names) -> LabelMap:
    """Int16 classes or VOID.

    What no shape covers is the class `background`, unless an object of unknown place may be there.
    """
    placed = [(shape, shape.pixels) for shape in drawing.shapes if shape.pixels]
    everything = {fold(label) for label in drawing.labels()}
    is_whole = len(placed) == len(drawing.shapes) and not drawing.has_only_points()
    is_whole &= everything == {fold(shape.label) for shape, _ in placed}
    background = [i for i, name in enumerate(classes.names) if is_background(name) and is_whole]
    labels = np.full(size, (*background, VOID)[0], np.int16)
    for shape, pixels in _from_the_back(drawing, size):
        void = shape.unread or fold(shape.label) in VOID_NAMES
        labels[pixels] = VOID if void else classes.find(shape.label, drawing.source)
    return labels
