"""The JSON that passes between the page and the server."""

import math
from typing import Any

import numpy as np
from flask import abort

from miml_jax.bags import NO_CLASS
from miml_jax.cost.online import LONGEST
from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES
from miml_jax.labelling.offers import MAX_SHEET, Offer, Reply, layout, region_pixels
from miml_jax.labelling.pool import Pool
from miml_jax.labelling.run import Labelling
from miml_jax.questions import KINDS, Question

_LONGEST_TEXT = 80


def to_runs(labels: np.ndarray) -> dict[str, Any]:
    """A picture of whole numbers, row by row: each value, and how often it repeats."""
    flat = labels.ravel().astype(int)
    starts = np.flatnonzero(np.diff(flat, prepend=flat[0] - 1))
    lengths = np.diff(starts, append=len(flat))
    return {"size": labels.shape, "values": flat[starts].tolist(), "lengths": lengths.tolist()}


def from_runs(runs: Any) -> np.ndarray:
    size, values, lengths = (field(runs, name, list) for name in ("size", "values", "lengths"))
    if not (
        all(type(number) is int for number in (*size, *values, *lengths))
        and len(size) == 2
        and len(values) == len(lengths)
        and min(*size, *lengths) > 0
        and sum(lengths) == math.prod(size) <= 2 * MAX_SHEET
        and NO_CLASS <= min(values) <= max(values) < MAX_CLASSES
    ):
        raise InputError("The labels are not a picture in runs of values.")
    return np.repeat(np.array(values, np.int16), lengths).reshape(size)


def field(message: Any, name: str, *kinds: type) -> Any:
    value = message.get(name) if isinstance(message, dict) else None
    if type(value) not in kinds:
        raise InputError(f"The request's {name!r} is missing or of the wrong type.")
    return value


def text(message: Any, name: str) -> str:
    value = " ".join(field(message, name, str).split())
    if not 0 < len(value) <= _LONGEST_TEXT or not value.replace("\u200d", "").isprintable():
        raise InputError(f"A {name} has 1 to {_LONGEST_TEXT} printable characters.")
    return value


def bag_of(pool: Pool, content: str) -> int:
    if content not in pool.places:
        abort(404, "That picture is not in the pool.")
    return pool.places[content]


def read_question(message: Any, pool: Pool) -> Question:
    """The page sends its question back, so that an answer can outlive the server that asked."""
    kind, bag = field(message, "kind", str), bag_of(pool, field(message, "picture", str))
    if kind not in KINDS:
        raise InputError(f"A question's kind is one of {', '.join(KINDS)}.")
    if kind != "region":
        return Question(kind, bag)
    region = field(message, "region", int)
    if message.get("layout") != layout(pool, bag):
        abort(409, "The regions have changed since this was asked.")
    if not 0 <= region < pool.bags.mask[bag].sum():
        raise InputError(f"The picture has no region {region}.")
    return Question(kind, bag, region)


def read_reply(message: Any, question: Question) -> Reply:
    if message.get("skip") is True:
        return None
    if question.kind == "segmentation":
        return from_runs(field(message, "labels", dict))
    return field(message, "label", int)


def read_seconds(message: Any) -> float | None:
    seconds = field(message, "seconds", int, float, type(None))
    return float(seconds) if seconds and 0 < seconds <= LONGEST else None


def show_classes(now: Labelling) -> list[dict[str, str]]:
    pairs = zip(now.classes.names, now.classes.colours, strict=True)
    return [{"name": name, "colour": f"#{colour.tobytes().hex()}"} for name, colour in pairs]


def show_offer(now: Labelling, dealt: Offer) -> dict[str, Any]:
    kind, bag, region = dealt.question
    picture = now.pool.pictures[bag]
    shown = {
        "key": dealt.key,
        "kind": kind,
        "picture": picture.content,
        "name": picture.names[0],
        "named": now.named(bag),
        "chances": np.round(dealt.chances.astype(float), 4).tolist(),
        "guess": to_runs(dealt.guess) if isinstance(dealt.guess, np.ndarray) else dealt.guess,
    }
    if kind == "region":
        outline = to_runs(region_pixels(now.pool, dealt.question))
        return shown | {"region": region, "layout": layout(now.pool, bag), "outline": outline}
    if dealt.undone is not None:
        shown["undone"] = to_runs(dealt.undone)
    return shown | {"parts": [to_runs(parts) for parts in dealt.parts]}
