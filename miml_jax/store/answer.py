"""One answer, and its translation between stored class ids and the indices in use."""

from collections.abc import Sequence
from typing import NamedTuple

from miml_jax.bags import NO_ANSWER, UNLABELLED
from miml_jax.questions import RULES, About, Form, Rules
from miml_jax.store.catalogue import Catalogue, relabel
from miml_jax.store.drawings import pack_drawing, unpack_drawing

TOUCH_UP = "touch-up"  # the source of strokes that lie over the mask, and teach nothing


class Answer(NamedTuple):
    """It names pixels and no region, so it outlives any way of cutting up the image."""

    key: str  # an answer that comes twice has one key, and counts once
    picture: str  # the SHA-256 of the image file
    kind: str  # one of `questions.ALL_KINDS`
    source: str  # "page", "gallery", "strokes", TOUCH_UP, "label-studio" or "file"
    person: str = ""
    present: tuple[int, ...] = ()
    absent: tuple[int, ...] = ()
    pixels: bytes | None = None  # from `drawings.pack_drawing`
    seconds: float | None = None
    guessed: bool | None = None  # whether the model's guess was right, if it made one
    skipped: bool = False
    origin: str | None = None  # what it was imported from; a later import of that replaces it
    undone: bool = False

    @property
    def rules(self) -> Rules:
        return RULES[self.kind]

    def is_mask(self) -> bool:
        """Whether it is of the whole image."""
        return self.rules.form is Form.MASK and self.rules.about is About.BAG

    def is_pooled(self) -> bool:
        """Whether its label is only true of most of its pixels."""
        return self.rules.about is About.REGION

    def can_erase(self) -> bool:
        """Strokes from the page say "can't tell" where they take earlier labels away."""
        return self.rules.form is Form.STROKE and self.source in ("page", "strokes", TOUCH_UP)


def _relabelled(answer: Answer, table: Sequence[int | None]) -> Answer | None:
    """None if nothing is left of it."""
    if all(table[label] == label for label in answer.present):
        return answer
    present = tuple(sorted({new for label in answer.present if (new := table[label]) is not None}))
    if not answer.pixels:
        return answer._replace(present=present) if present else None
    drawing = unpack_drawing(answer.pixels)
    unknown = NO_ANSWER if answer.is_mask() or answer.can_erase() else UNLABELLED
    labels = relabel(drawing.labels, table, unknown)
    pixels = pack_drawing(drawing._replace(labels=labels))
    return None if (labels == UNLABELLED).all() else answer._replace(present=present, pixels=pixels)


def with_indices(answers: Sequence[Answer], catalogue: Catalogue) -> list[Answer]:
    """Stored answers in the classes that are left. One about removed ones alone is left out."""
    if (table := catalogue.indices()) == list(range(len(table))):
        return list(answers)
    members = [set(catalogue.members(index)) for index in range(len(catalogue.ids()))]
    translated = []
    for answer in answers:
        absent = tuple(index for index, ids in enumerate(members) if ids <= set(answer.absent))
        emptied = bool(answer.absent) and not (absent or answer.present or answer.pixels)
        if not emptied and (left := _relabelled(answer._replace(absent=absent), table)):
            translated.append(left)
    return translated


def with_ids(answer: Answer, catalogue: Catalogue) -> Answer:
    """`answer` as it is stored."""
    if len(ids := catalogue.ids()) == len(catalogue.entries):
        return answer
    absent = tuple(own for own, index in enumerate(catalogue.indices()) if index in answer.absent)
    return _relabelled(answer._replace(absent=absent), ids) or answer
