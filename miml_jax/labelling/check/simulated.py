"""A check whose points are answered from true masks."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from miml_jax.bags import NO_ANSWER
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.masks import report_unknown
from miml_jax.labelling.check.subject import Subject
from miml_jax.store.checks import Point

PERSON = "simulated"


def answered_from_masks(
    subject: Subject, truth: LabelledFolder, points: Sequence[Point]
) -> tuple[Point, ...]:
    """On void, and in an image whose mask is broken, the answer is "can't tell"."""
    by_picture, answered, unknown = defaultdict(list), [], set[str]()
    for point in points:
        by_picture[point.picture].append(point)
    for name, image in zip(subject.names(), subject.images, strict=True):
        if own := by_picture.pop(image.content, None):
            labels = truth.read_mask(name, image.size, unknown)
            for point in own:
                index = -1 if labels is None else int(labels[point.place])
                label = NO_ANSWER if index < 0 else subject.indices.index(index)
                answered.append(point._replace(key=str(point.number), label=label, person=PERSON))
    report_unknown(unknown)
    return tuple(answered[at] for at in np.argsort([point.number for point in answered]))
