"""How today's tools are used: one example a class, and then clicks on their own errors.

An example takes 10 s and a click 3 s. The person finds the errors for free, and never slips.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from miml_jax.learners.metrics import confusion, table_scores
from miml_jax.questions import example, point
from miml_jax.reports.pixel_scores import TestPixels

_LOOKED_AT = 4000  # pixels among which the person finds the errors

Rows = Float[np.ndarray, "pixel feature"]
Labeller = Callable[[Rows], Int[np.ndarray, "pixel"]]


class Tool(NamedTuple):
    clickable: TestPixels  # of the pool
    test: TestPixels  # the pixels that `voi` is scored on
    fit: Callable[[Rows, Int[np.ndarray, "pixel"], int], Labeller]  # the last is the seed
    refit_seconds: float  # of clicks between two fits


def _fits(tool: Tool, seed: int, budget: float) -> Iterator[tuple[float, Labeller]]:
    """Each with its time. The examples come first, in a random order of the classes."""
    (features, labels, weights), random = tool.clickable, np.random.default_rng(seed)

    def evenly(among: Shaped[np.ndarray, "pixel"], count: int) -> Int[np.ndarray, "count"]:
        return random.choice(len(labels), count, p=weights * among / np.sum(weights * among))

    classes = random.permutation(np.unique(labels))
    examples = np.concatenate([evenly(labels == label, 1) for label in classes])
    clicked, labeller = examples[:0], None
    for time in np.arange(tool.refit_seconds, budget + 1, tool.refit_seconds):
        known = examples[: int(time // example.RULES.seconds)]
        due = int((time - example.RULES.seconds * len(examples)) // point.RULES.seconds)
        if due > len(clicked):
            labeller = labeller or tool.fit(features[known], labels[known], seed)
            looked = evenly(np.ones(len(labels)), _LOOKED_AT)
            wrong = looked[labeller(features[looked]) != labels[looked]]
            clicked = np.append(clicked, wrong[: due - len(clicked)])
        labelled = np.append(known, clicked)
        yield time, (fitted := tool.fit(features[labelled], labels[labelled], seed))
        labeller = fitted if len(known) == len(examples) else None


def scores(tool: Tool, seed: int, times: tuple[float, ...], classes: int) -> list[float]:
    """Mean IoU at the `times`, which are multiples of the tool's `refit_seconds`."""
    features, labels, weights = tool.test
    said = (labeller(features) for time, labeller in _fits(tool, seed, times[-1]) if time in times)
    return [table_scores(confusion(labels, own, classes, weights))["mean_iou"] for own in said]
