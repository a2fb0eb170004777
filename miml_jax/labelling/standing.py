"""What still stands of an image's answers, as later ones draw over earlier ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from miml_jax.bags import ABSENT, NO_ANSWER, PRESENT, UNLABELLED, take
from miml_jax.io.images import Places, rescale_places
from miml_jax.labelling.knowledge import is_named
from miml_jax.labelling.layers import Probe, drawn_at, layered
from miml_jax.labelling.marking import GROUPS_A_PIECE
from miml_jax.questions import OUTLINE, Observations
from miml_jax.questions.observations import BESIDE, SHAPE, STROKE, padding
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import unpack_drawing


class Standing(NamedTuple):
    tags: Int[np.ndarray, "classes"]
    # Of the pool's own pixels: those that were named one by one, or asked about as a point.
    labels: Int[np.ndarray, "pixel"]
    rows: dict[str, Observations]  # by the key of their answer


def _denied(answer: Answer) -> list[int]:
    """A class may lie wherever a mask is not painted, so only a full mask denies any."""
    if answer.absent and answer.pixels and not is_named(unpack_drawing(answer.pixels).labels).all():
        return []
    return list(answer.absent)


def _shows(answers: Sequence[Answer], label: int, parts: list[int]) -> bool:
    """Whether any pixel of a class is left, of those in these `parts` of the `answers`."""
    drawings, places = [unpack_drawing(answers[part].pixels or b"") for part in parts], []
    size = max(drawing.size for drawing in drawings)
    for drawing in drawings:
        own = np.argwhere(drawing.labels == label) + drawing.corner()
        places.append(rescale_places(own[:: 1 + len(own) // 4096], drawing.size, size))
    return label in drawn_at(answers[parts[0] :], np.concatenate(places), size)


def given_tags(answers: Sequence[Answer], classes: int) -> Int[np.ndarray, "classes"]:
    """What they say is in the image, and is not. A region's class rests on its rows."""
    tags, at_risk = np.zeros(classes, np.int8), dict[int, list[int]]()
    erasing = max((at for at, a in enumerate(answers) if a.pixels and a.can_erase()), default=0)
    for answer in answers:
        if answer.absent:
            tags[_denied(answer)] = ABSENT
    for at, answer in enumerate(answers):
        for label in () if answer.skipped or answer.is_pooled() else answer.present:
            if answer.pixels and at < erasing:
                at_risk.setdefault(label, []).append(at)
            else:
                tags[label] = PRESENT
    for label, parts in at_risk.items():  # its latest pixels are nearly always left
        if tags[label] != PRESENT and any(
            _shows(answers, label, own) for own in (parts[-1:], parts)
        ):
            tags[label] = PRESENT
    return tags


def _of_mask(rows: Observations, per_mask: int) -> Observations:
    """The first few of its classes, and of its objects."""
    is_shape = rows.roles == SHAPE
    return take(rows, np.where(is_shape, 2 * np.cumsum(is_shape), np.cumsum(~is_shape)) <= per_mask)


def _layers(answers: Sequence[Answer], probe: Probe) -> Int[np.ndarray, "3 place"]:
    """Each place's label; that without regions; and the last answer that outlines it, or −1."""
    shape = (len(probe.places),)
    marked = [(at, a, probe.under(a.pixels)) for at, a in enumerate(answers) if a.pixels]
    final = exact = layered(((a, own) for _, a, own in marked if not a.skipped), shape)
    if any(answer.skipped or answer.is_pooled() for _, answer, _ in marked):
        exact = layered(((a, own) for _, a, own in marked if not a.is_pooled()), shape)
    outlined = np.full(shape, -1)
    for at, answer, (where, labels) in marked:
        if answer.kind == OUTLINE:
            outlined[where[is_named(labels)]] = at
    return np.stack([final, exact, outlined])


def _kept(
    parts: Sequence[Observations],
    owners: Int[np.ndarray, "row"],
    is_pooled: Bool[np.ndarray, "row"],
    layers: Int[np.ndarray, "3 row"],
) -> Bool[np.ndarray, "row"]:
    """The table knows only the pixels that became rows, and a stroke covers many more."""
    labels, roles, groups = (
        np.concatenate([getattr(rows, name) for rows in (padding(0, 0), *parts)])
        for name in ("labels", "roles", "groups")
    )
    final, exact, outlined = layers
    kept = np.equal(np.where(labels == NO_ANSWER, exact, final), labels)
    # The sides of a piece stand with it, where nobody has named them.
    pieces = groups // GROUPS_A_PIECE + (owners << 32)
    of_its_piece = np.isin(pieces, pieces[kept & (roles == STROKE)])
    kept = np.where(roles == BESIDE, of_its_piece & (exact == UNLABELLED), kept)
    # What lies around an object has no label. A shape stands until it is outlined anew.
    kept |= (roles == SHAPE) & (labels == NO_ANSWER)
    kept &= (roles != SHAPE) | (outlined <= owners)
    # A pixel that was asked about by itself is none of a region's group.
    in_group = (final == labels) & (exact != labels) & (exact != NO_ANSWER)
    return np.where(is_pooled, in_group, kept)


def standing_of(
    answers: Sequence[Answer],
    samples: Mapping[str, Observations | None],
    points: Places,
    size: tuple[int, int],
    classes: int,
    per_mask: int,
) -> Standing:
    """From those of one image's `answers` that teach, and the `samples` of their rows."""
    taken = {
        at: _of_mask(sample, per_mask) if answer.is_mask() else sample
        for at, answer in enumerate(answers)
        if (sample := samples[answer.key]) is not None and not answer.skipped
    }
    parts, tags = list(taken.values()), given_tags(answers, classes)
    places = [points, *(rows.places for rows in parts if len(answers) > 1)]
    layers = _layers(answers, Probe(np.concatenate(places), size))
    if len(answers) > 1 and parts:
        counts = np.array([len(rows.labels) for rows in parts])
        owners = np.repeat(list(taken), counts)
        is_pooled = np.array([answer.is_pooled() for answer in answers])[owners]
        kept, stops = _kept(parts, owners, is_pooled, layers[:, len(points) :]), counts.cumsum()
        for part in np.unique(stops.searchsorted(np.flatnonzero(~kept), "right")).tolist():
            parts[part] = take(parts[part], kept[stops[part] - counts[part] : stops[part]])
    labels = np.concatenate([[UNLABELLED], *(rows.labels for rows in parts)])
    tags[labels[labels >= 0]] = PRESENT
    rows = {answers[at].key: own for at, own in zip(taken, parts, strict=True)}
    return Standing(tags, layers[1, : len(points)], rows)
