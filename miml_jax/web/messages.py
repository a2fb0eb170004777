"""The JSON that passes between the page and the server."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from flask import abort
from jaxtyping import Shaped
from skimage.draw import line

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.cost.online import LONGEST
from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES
from miml_jax.io.images import LabelMap, rescale_labels
from miml_jax.labelling.holds import Seat
from miml_jax.labelling.knowledge import ERASED, revision
from miml_jax.labelling.layers import resized
from miml_jax.labelling.offers import (
    MAX_SHEET,
    Offer,
    Reply,
    region_pixels,
    regions_checksum,
    window_of,
)
from miml_jax.labelling.run import Labelling
from miml_jax.labelling.session import Session
from miml_jax.questions import (
    ALL_KINDS,
    DOTS,
    KINDS,
    OUTLINE,
    RULES,
    About,
    Form,
    Question,
    check_kinds,
)
from miml_jax.questions.values import Objects, Strokes
from miml_jax.sources.pool import Pool
from miml_jax.store.catalogue import Catalogue, relabel
from miml_jax.store.drawings import Drawing

Numbering = Sequence[int | None]  # from `read_numbering`

_LONGEST_TEXT = 80
_INVISIBLE_IN_NAMES = range(0x200B, 0x2010)  # the joiners and direction marks of many scripts
_MOST_CORNERS = 20_000  # of the strokes of one answer
_MOST_PIXELS = 1_000_000


def to_runs(labels: Shaped[np.ndarray, "height width"]) -> dict[str, Any]:
    """A map of whole numbers, row by row: each value, and how often it repeats."""
    flat = labels.ravel()
    starts = np.append(0, 1 + np.flatnonzero(flat[1:] != flat[:-1]))
    values, lengths = flat[starts].astype(int), np.diff(starts, append=len(flat))
    return {"size": labels.shape, "values": values.tolist(), "lengths": lengths.tolist()}


def read_runs(runs: Any, most: int, lowest: int = NO_CLASS) -> tuple[list[int], ...]:
    """The size, values and lengths of a map of up to `most` pixels."""
    size, values, lengths = (field(runs, name, list) for name in ("size", "values", "lengths"))
    if not (
        all(type(number) is int for number in (*size, *values, *lengths))
        and len(size) == 2
        and len(values) == len(lengths)
        and min(*size, *lengths) > 0
        and sum(lengths) == math.prod(size) <= most
        and lowest <= min(values) <= max(values) < MAX_CLASSES
    ):
        raise InputError("The labels are not an image in runs of values.")
    return size, values, lengths


def from_runs(runs: Any, most: int = 2 * MAX_SHEET) -> LabelMap:
    size, values, lengths = read_runs(runs, most)
    return np.repeat(np.array(values, np.int16), lengths).reshape(size)


def field(message: Any, name: str, *kinds: type) -> Any:
    value = message.get(name) if isinstance(message, dict) else None
    if type(value) not in kinds:
        raise InputError(f"The request's {name!r} is missing or of the wrong type.")
    return value


def text(message: Any, name: str) -> str:
    value = " ".join(field(message, name, str).split())
    shown = value.translate(dict.fromkeys(_INVISIBLE_IN_NAMES))
    if not shown.strip() or len(value) > _LONGEST_TEXT or not shown.isprintable():
        raise InputError(f"A {name} has 1 to {_LONGEST_TEXT} printable characters.")
    return value


def read_seat(message: Any, session: Session) -> Seat:
    tab = text(message, "tab") if isinstance(message, dict) and "tab" in message else ""
    return Seat(session.history.spelling(text(message, "person")), tab)


def read_numbering(
    message: Any, catalogue: Catalogue, shown: Sequence[int] = ()
) -> list[int | None]:
    """The index that each class of the sender's has now. None if it was removed since.

    A sender that names no `class_ids` means those that it was `shown`, and then any newer ones.
    """
    ids, indices = field(message, "class_ids", list, type(None)), catalogue.indices()
    if ids is None:
        ids = [*shown, *(own for own in catalogue.ids() if own not in shown)]
    if not all(type(own) is int and 0 <= own < len(indices) for own in ids):
        raise InputError("The request's 'class_ids' are not this run's.")
    return [indices[own] for own in ids]


def renumbered(label: int, numbering: Numbering) -> int:
    """Negative codes are left for others to check."""
    if label >= len(numbering):
        raise InputError(f"There is no class {label}.")
    if (now := label if label < 0 else numbering[label]) is None:
        abort(409, "That class has been removed.")
    return now


def lost_words(session: Session, content: Any) -> str | None:
    """What to say of an image that the run has known, if its file is no longer as it was."""
    pool = session.pool
    if not isinstance(content, str) or not pool.folder.is_dir():
        return None
    if (bag := pool.bag_by_content.get(content)) is not None:
        name = None if pool.is_there(bag) else pool.images[bag].names[0]
    else:
        name = session.store.settings("name").get(content)
        name = None if name and content in session.whole().bag_by_content else name
    return name and (
        f"{name} has been deleted, renamed or edited. Its answers are kept, and count again when "
        "it is back. Restart the server to find it under a new name."
    )


def bag_of(pool: Pool, content: str) -> int:
    if content not in pool.bag_by_content:
        abort(404, "That image is not in the pool.")
    return pool.bag_by_content[content]


def anywhere(session: Session, content: str) -> tuple[Pool, int]:
    """To show any image of the folder."""
    pool = session.pool
    pool = pool if content in pool.bag_by_content else session.whole()
    return pool, bag_of(pool, content)


def read_kinds(kinds: Any) -> Collection[str]:
    """A client that names no kinds is dealt the three that every client knows."""
    if kinds is None:
        return KINDS
    if type(kinds) is not list or not kinds or not all(type(kind) is str for kind in kinds):
        raise InputError(f"The request's 'kinds' is a list of some of {', '.join(ALL_KINDS)}.")
    check_kinds(kinds, ALL_KINDS)
    return kinds


def read_question(message: Any, pool: Pool, numbering: Numbering = ()) -> Question:
    """The page sends its question back, so that an answer can outlive the server that asked."""
    kind, bag = field(message, "kind", str), bag_of(pool, field(message, "picture", str))
    check_kinds([kind], ALL_KINDS)
    if (about := RULES[kind].about) is About.CLASS:
        if (sought := field(message, "sought", int)) < 0:
            raise InputError(f"There is no class {sought}.")
        return Question(kind, bag, renumbered(sought, numbering))
    if kind == OUTLINE and message.get("correction") is True:  # of any object
        return Question(kind, bag)
    if about in (About.INSTANCE, About.WINDOW):
        if (place := field(message, "place", list)) not in (points := pool.sampled[bag].tolist()):
            abort(409, "That point is not on offer any more.")
        return Question(kind, bag, points.index(place))
    if about is About.BAG:
        return Question(kind, bag)
    region = field(message, "region", int)
    if message.get("layout") != regions_checksum(pool, bag):
        abort(409, "The regions have changed since this was asked.")
    if not 0 <= region < pool.bags.regions.mask[bag].sum():
        raise InputError(f"The image has no region {region}.")
    return Question(kind, bag, region)


def read_strokes(
    strokes: list[Any], bag: int, size: tuple[int, int], numbering: Numbering
) -> Strokes:
    """Each stroke is a `label`, and a `path` of rows and columns of the image at its own size."""
    paths = [field(stroke, "path", list) for stroke in strokes]
    if not (paths and all(paths) and sum(map(len, paths)) <= _MOST_CORNERS) or not all(
        type(corner) is list
        and [type(number) for number in corner] == [int, int]
        and 0 <= corner[0] < size[0]
        and 0 <= corner[1] < size[1]
        for path in paths
        for corner in path
    ):
        raise InputError(f"Strokes are 1 to {_MOST_CORNERS} pairs [row, column] in the image.")
    if sum(np.abs(np.diff(path, axis=0)).sum() for path in paths) > _MOST_PIXELS:
        raise InputError(f"The strokes of one answer cover up to {_MOST_PIXELS:,} pixels.")
    places, labels = [], []
    for stroke, path in zip(strokes, paths, strict=True):
        if not NO_CLASS <= (label := field(stroke, "label", int)) < MAX_CLASSES:
            raise InputError(f"There is no label {label}.")
        legs = zip(path, [*path[1:], path[-1]], strict=True)
        places.append(np.hstack([line(*start, *end) for start, end in legs]).T)
        labels.append(np.full(len(places[-1]), renumbered(label, numbering)))
    return Strokes(bag, np.concatenate(places), np.concatenate(labels))


def read_labels(runs: Any, size: tuple[int, int], numbering: Numbering) -> LabelMap:
    """A label map of an image of this `size`, at that size or a smaller one."""
    labels = from_runs(runs, max(math.prod(size), 2 * MAX_SHEET))
    if abs(labels.shape[0] * size[1] - labels.shape[1] * size[0]) > sum(size):
        raise InputError(f"The labels have not the shape of their image, {size[1]} x {size[0]}.")
    if labels.max() >= len(numbering):
        raise InputError(f"There is no class {labels.max()}.")
    return relabel(labels, numbering, NO_ANSWER)


def read_layer(runs: Any, size: tuple[int, int], numbering: Numbering) -> Drawing | None:
    """Strokes as runs over the image at its own size. None if nothing is painted."""
    if runs is None:
        return None
    shape, given, lengths = read_runs(runs, math.prod(size), ERASED)
    if tuple(shape) != size or max(given) >= len(numbering):
        raise InputError("The strokes do not fit the image's size, or its classes.")
    now = [value if value < 0 else numbering[value] for value in given]
    values = np.array([UNLABELLED if value is None else value for value in now], np.int16)
    ends, painted = np.cumsum(lengths), np.flatnonzero(values != UNLABELLED)
    if not len(painted):
        return None
    top = int(ends[painted[0]] - lengths[painted[0]]) // size[1]
    bottom = int(ends[painted[-1]] - 1) // size[1] + 1
    inside = np.diff(ends.clip(top * size[1], bottom * size[1]), prepend=top * size[1])
    rows = np.repeat(values, inside).reshape(-1, size[1])
    left, right = np.flatnonzero((rows != UNLABELLED).any(axis=0))[[0, -1]].tolist()
    return Drawing(rows[:, left : right + 1], top, left, size)


def read_dots(message: Any, box: Sequence[int], numbering: Numbering) -> Objects:
    """Each is a row, a column and a class, in a `box` of a top, left, height and width."""
    dots = field(message, "dots", list)
    if len(dots) > _MOST_CORNERS or not all(
        type(dot) is list
        and [type(number) for number in dot] == [int] * 3
        and all(box[axis] <= dot[axis] < box[axis] + box[axis + 2] for axis in (0, 1))
        and dot[2] >= 0
        for dot in dots
    ):
        raise InputError("Each dot is a row and a column in the window, and a class.")
    labels = {(row, column): renumbered(label, numbering) for row, column, label in dots}
    places = np.array(list(labels), int).reshape(-1, 2)
    return Objects(places, np.array(list(labels.values()), int), 1 + np.arange(len(labels)))


def read_reply(message: Any, question: Question, pool: Pool, numbering: Numbering) -> Reply:
    size = pool.images[question.bag].size
    if message.get("skip") is True:
        return None
    if question.kind == DOTS:
        return read_dots(message, window_of(pool, question), numbering)
    if (form := RULES[question.kind].form) in (Form.CLICK, Form.STROKE):
        if message.get("label") == NO_CLASS:
            return NO_CLASS
        return read_strokes(field(message, "strokes", list), question.bag, size, numbering)
    if RULES[question.kind].about is About.WINDOW:
        size = window_of(pool, question)[2:]  # type: ignore[assignment]
    if form is Form.MASK:
        labels = read_labels(field(message, "labels", dict), size, numbering)
        return (
            rescale_labels(labels, size) if RULES[question.kind].about is About.WINDOW else labels
        )
    return renumbered(field(message, "label", int), numbering)


def read_seconds(message: Any) -> float | None:
    seconds = field(message, "seconds", int, float, type(None))
    return float(seconds) if seconds and 0 < seconds <= LONGEST else None


def show_classes(catalogue: Catalogue) -> dict[str, Any]:
    """With each one's id, and for every id that there ever was, the index that it counts as."""
    shown = [
        {"name": name, "colour": f"#{colour}"} | ({"counted": True} if is_counted else {})
        for name, colour, *_, is_counted in catalogue.entries
    ]
    ids = catalogue.ids()
    return {
        "classes": [shown[own] for own in ids],
        "class_ids": ids,
        "class_indices": catalogue.indices(),
        "class_names": [[entry.name, *entry.former_names] for entry in catalogue.entries],
        "former_classes": [one | {"id": own} for own, one in enumerate(shown) if own not in ids],
    }


def show_image(pool: Pool, bag: int) -> dict[str, Any]:
    content, names, size = pool.images[bag]
    return {"picture": content, "name": names[0], "size": size}


def _show_point(pool: Pool, point: Question) -> dict[str, Any]:
    place = pool.points(point.bag)[point.region].tolist()
    return show_image(pool, point.bag) | {"kind": point.kind, "place": place}


def show_offer(labelling: Labelling, offered: Offer) -> dict[str, Any]:
    kind, bag, region = offered.question
    shown = show_image(labelling.pool, bag) | {
        "key": offered.key,
        "kind": kind,
        "revision": revision(labelling.answers.get(bag, ())),
        "named": labelling.named(bag),
        "chances": np.round(offered.probabilities.astype(float), 4).tolist(),
        "guess": to_runs(offered.guess) if isinstance(offered.guess, np.ndarray) else offered.guess,
    }
    if (about := RULES[kind].about) is About.REGION:
        outline = to_runs(region_pixels(labelling.pool, offered.question))
        return shown | {
            "region": region,
            "layout": regions_checksum(labelling.pool, bag),
            "outline": outline,
        }
    if about is About.INSTANCE:
        beside = [_show_point(labelling.pool, point) for point in offered.more]
        return shown | _show_point(labelling.pool, offered.question) | {"beside": beside}
    if about is About.CLASS:
        return shown | {
            "sought": region,
            "others": [show_image(labelling.pool, b) for b in offered.others],
        }
    if about is About.WINDOW:
        shown |= _show_point(labelling.pool, offered.question)
        shown["window"] = window_of(labelling.pool, offered.question)
    if offered.undone is not None:
        shown["undone"] = to_runs(resized(offered.undone, offered.undone.size))
    return shown | {"parts": [to_runs(parts) for parts in offered.parts]}
