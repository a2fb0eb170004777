"""The points of a run's check. They have a file of their own, so no model ever learns from them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from miml_jax.errors import InputError
from miml_jax.io.files import replacing
from miml_jax.store.values import load_header

FORMAT, VERSION = "miml-jax check", 3
CHECK = "check.json"


class Point(NamedTuple):
    key: str  # an answer that comes twice has one key, and counts once
    number: int  # its turn in the draw
    picture: str  # the SHA-256 of the image file
    place: tuple[int, int]
    weight: float  # its pixel's share of the pool, over the chance that it was drawn
    label: int  # a class's id, NO_CLASS or NO_ANSWER
    person: str
    seconds: float | None = None
    look: int = 0  # how often it had been asked before


class Window(NamedTuple):
    """Dotted, to check the count."""

    key: str
    number: int  # its turn in the draw
    picture: str
    box: tuple[int, ...]  # its top, left, height and width
    chance: float  # that it was drawn
    dots: tuple[tuple[int, ...], ...] = ()  # each a row, a column and a class's id
    person: str = ""
    seconds: float | None = None


class Target(NamedTuple):
    iou: float
    class_id: int | None = None  # None is the mean IoU


class Calibration(NamedTuple):
    """What the points last said of the model's probabilities."""

    scale: float  # of the logits
    error: float  # of the calibrated probabilities, on the points
    points: int


class Check(NamedTuple):
    seed: int = 0
    pictures: tuple[str, ...] = ()  # those that the points are drawn from
    points: tuple[Point, ...] = ()
    target: Target | None = None
    calibration: Calibration | None = None
    earlier: tuple[Any, ...] = ()  # the points of checks that were set aside
    windows: tuple[Window, ...] = ()


def _window(stored: dict[str, Any]) -> Window:
    own = Window(**stored)
    return own._replace(box=tuple(own.box), dots=tuple(map(tuple, own.dots)))


def load_check(run: Path) -> Check:
    """An empty one if the run has none."""
    if not (path := run / CHECK).exists():
        return Check()
    stored = load_header(path, FORMAT, VERSION)
    try:
        points = (Point(**point | {"place": tuple(point["place"])}) for point in stored["points"])
        return Check(
            int(stored["seed"]),
            tuple(stored["pictures"]),
            tuple(points),
            stored["target"] and Target(**stored["target"]),
            stored["calibration"] and Calibration(**stored["calibration"]),
            tuple(stored["earlier"]),
            tuple(map(_window, stored.get("windows", ()))),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from error


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(part) for name, part in value._asdict().items()}
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def save_check(run: Path, check: Check) -> None:
    with replacing(run / CHECK) as file:
        file.write(json.dumps({"format": FORMAT, "version": VERSION} | _plain(check)).encode())
