"""A question as a person sees it, and their reply as an answer to store."""

import io
import math
import zlib
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from miml_jax.active import loop
from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED, noisy_or
from miml_jax.errors import InputError
from miml_jax.labelling.knowledge import drawn, is_named, with_pixels, with_tags
from miml_jax.labelling.pool import Pool
from miml_jax.labelling.run import Labelling
from miml_jax.questions import Question
from miml_jax.store.answers import Answer

MAX_SHEET = 800 * 600  # pixels of the picture on which a whole image is labelled
_CLOSE_ENOUGH = 0.9  # the share of a guessed mask that must stand for it to count as right

Reply = int | np.ndarray | None  # a label, a label picture, or nothing


class Offer(NamedTuple):
    key: str
    question: Question
    guess: Reply
    chances: np.ndarray  # [class]: how likely each is to be the answer, or to be part of it
    parts: tuple[np.ndarray, ...] = ()  # a segmentation's maps of regions and of superpixels
    undone: np.ndarray | None = None  # the person's own segmentation, to go on from


def jpeg(picture: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=90, subsampling=0)
    return file.getvalue()


def region_pixels(pool: Pool, question: Question) -> np.ndarray:
    """`[height, width]` bool, at the size at which the picture was described."""
    return (pool.region_maps[question.bag] == question.region).any(axis=0)


def layout(pool: Pool, bag: int) -> int:
    """Changes whenever a region's number comes to mean other pixels."""
    return zlib.crc32(pool.region_maps[bag].tobytes())


@jax.jit
def _chances(state: loop.State, bag: int) -> tuple[jax.Array, jax.Array]:
    tags = state.annotations.tags[bag]
    regions = loop.beliefs(state, state.space.regions[bag], tags)[:, :-1]
    return regions, noisy_or(regions, state.bags.mask[bag])


def offer(now: Labelling, question: Question, key: str) -> Offer:
    """`question` with the model's guess, unless that is a class of which it has seen nothing."""
    bag = question.bag
    by_region, in_picture = jax.device_get(_chances(now.state, bag))
    seen = np.asarray(now.state.belief.counts)[:-1] > 0
    chances = seen * (by_region[question.region] if question.kind == "region" else in_picture)
    if question.kind != "segmentation":
        label = int(loop.guess(now.state, question))
        founded = seen[label] if label >= 0 else now.has_model()
        return Offer(key, question, label if founded else None, chances)
    size = now.pool.pictures[bag].size
    picture = now.pool.read(bag, math.floor(max(size) * math.sqrt(MAX_SHEET / math.prod(size))))
    [(_, description)] = now.pool.descriptions([bag])
    if now.has_model():
        labels = now.mask(bag, description, picture)[0]
    else:
        labels = drawn(now.answers.get(bag, ()), picture.shape[:2])
    parts = description.region_map[0], description.fine_map
    return Offer(key, question, np.where(is_named(labels), labels, NO_ANSWER), chances, parts)


def was_right(guess: Reply, reply: Reply) -> bool | None:
    """None if there was no guess, or no answer to hold it against."""
    if guess is None or reply is None or np.shape(guess) != np.shape(reply):
        return None
    named = is_named(np.asarray(reply))
    if not (named.any() and is_named(np.asarray(guess)).any()):
        return None
    return bool(np.mean(np.equal(guess, reply), where=named) >= _CLOSE_ENOUGH)


def answer_to(now: Labelling, question: Question, reply: Reply, key: str, person: str) -> Answer:
    """A `reply` of None is a skip."""
    content, classes = now.pool.pictures[question.bag].content, range(len(now.classes.names))
    answer = Answer(key, content, question.kind, "page", person, skipped=reply is None)
    labels = np.asarray(NO_ANSWER if reply is None else reply)
    if not np.isin(labels, [*classes, NO_CLASS, NO_ANSWER]).all():
        raise InputError(f"A label is a class from 0 to {classes[-1]}, {NO_ANSWER} or {NO_CLASS}.")
    if question.kind == "region":
        return with_pixels(answer, np.where(region_pixels(now.pool, question), labels, UNLABELLED))
    if reply is None:
        return answer
    if question.kind == "segmentation":
        return with_pixels(answer, labels, classes)
    if labels == NO_CLASS:
        named = now.named(question.bag)
        return with_tags(answer, (), [label for label in classes if label not in named])
    return with_tags(answer, [int(labels)] if labels >= 0 else [])
