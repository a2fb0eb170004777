"""Takes out of a network the lean towards rare classes that its crops have given it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from miml_jax.learners.metrics import confusion, table_scores
from miml_jax.network import Network
from miml_jax.teaching.lessons import Lesson
from miml_jax.vision import network_windows as windows

_PAINTED, _SAMPLED = 4e7, 300_000  # pixels of the lessons
_STEPS = (0.8, 0.4, 0.2)  # by which a logit moves, in turn
_LEAST_GAIN = 2e-4


def _sampled(
    network: Network, lessons: Sequence[Lesson]
) -> tuple[Float[np.ndarray, "output pixel"], Int[np.ndarray, "pixel"]]:
    """The outputs at an even sample of the pixels that have a label, and those labels."""
    random, outputs, labels = np.random.default_rng(0), [], []
    total = sum(lesson.weights[..., 0].size for lesson in lessons)
    every = int(np.ceil(total / _PAINTED))
    for lesson in lessons[::every]:
        for window in windows.windows(network, scene := lesson.scene()):
            count = int(
                np.ceil(_SAMPLED * every * len(window[0].kept) * len(window[1].kept) / total)
            )
            places = np.stack([random.integers(x.kept.start, x.kept.stop, count) for x in window])
            rows, columns = places[:, lesson.weights[*places, 0] > 0]
            numbers = windows.pixel_numbers(window[0].length, window[1].length, network.cell)
            own = numbers[rows - window[0].start, columns - window[1].start]
            outputs.append(np.asarray(windows.window_outputs(network, scene, window))[:, own])
            labels.append(lesson.labels[rows, columns, 0].astype(np.int16))
    return np.hstack(outputs), np.concatenate(labels)


def best_offsets(
    logits: Float[np.ndarray, "classes pixel"], labels: Int[np.ndarray, "pixel"]
) -> Float[np.ndarray, "classes"]:
    """Each class's logit in turn moves on while the mean IoU rises."""
    classes, offsets = len(logits), np.zeros(len(logits), np.float32)
    ranks = np.argsort(-logits, axis=0)[:3]  # no other class could become the likeliest
    leading, pixels = np.take_along_axis(logits, ranks, 0), np.arange(len(labels))

    def score(own: Float[np.ndarray, "classes"]) -> float:
        said = ranks[(leading + own[ranks]).argmax(axis=0), pixels]
        return table_scores(confusion(labels, said, classes))["mean_iou"]

    best = score(offsets)
    for step in _STEPS:
        for move in np.eye(classes, dtype=np.float32)[np.unique(labels)]:
            for way in (-step, step):
                while (found := score(offsets + way * move)) > best + _LEAST_GAIN:
                    best, offsets = found, offsets + way * move
    return offsets


def balanced(network: Network, lessons: Sequence[Lesson], classes: int) -> Network:
    """`classes` counts "none of them" too."""
    outputs, labels = _sampled(network, lessons)
    offsets = np.pad(best_offsets(outputs[:classes], labels), (0, network.outputs - classes))
    values = network.weights.values
    values = values._replace(bias=values.bias + offsets.repeat(network.cell**2))
    return network._replace(weights=network.weights._replace(values=values))
