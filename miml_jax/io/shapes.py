"""Labelled shapes, as annotation tools export them, drawn into label maps."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw

from miml_jax.errors import InputError
from miml_jax.io.classes import VOID_NAMES
from miml_jax.io.images import LabelMap
from miml_jax.io.masks import VOID
from miml_jax.io.names import Names, fold

Size = tuple[int, int]  # height and width


class Shape(NamedTuple):
    label: str
    # From the image's size to a boolean mask.
    pixels: Callable[[Size], Bool[np.ndarray, "height width"]]


class Drawing(NamedTuple):
    """What a file says of one image."""

    source: str  # the file
    names: tuple[str, ...]  # what the image may be called, the likeliest first
    size: Size | None
    shapes: list[Shape]  # from the back to the front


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


def polygon(
    points: Sequence[Sequence[float]] | Float[np.ndarray, "corner 2"], size: Size
) -> Bool[np.ndarray, "height width"]:
    """The pixels inside an outline of `(x, y)` points."""
    if not np.isfinite(np.asarray(points, float)).all():
        raise ValueError("a shape has a coordinate that is null or not finite")
    image = Image.new("1", size[::-1])
    if len(points) > 2:
        ImageDraw.Draw(image).polygon([(float(x), float(y)) for x, y in points], 1, 1)
    return np.asarray(image)


def box(left: float, top: float, right: float, bottom: float) -> Float[np.ndarray, "4 2"]:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def ellipse(across: float, down: float) -> Float[np.ndarray, "corner 2"]:
    """The outline of an ellipse with these radii, around the origin."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.column_stack([across * np.cos(angles), down * np.sin(angles)])


def is_background(name: str) -> bool:
    return fold(name).strip("_") == "background"


def draw(shapes: Iterable[Shape], size: Size, classes: Names, where: str) -> LabelMap:
    """Int16 classes. What no shape covers is the class `background`, or VOID."""
    background = [i for i, name in enumerate(classes.names) if is_background(name)]
    labels = np.full(size, (*background, VOID)[0], np.int16)
    for shape in shapes:
        void = fold(shape.label) in VOID_NAMES
        labels[shape.pixels(size)] = VOID if void else classes.find(shape.label, where)
    return labels
