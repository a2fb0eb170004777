"""Whether weighting a bag's regions helps at all, judged on held-out bags.

Where a tag describes its whole bag, as a scene's name does, the equal weights of the NSK are right.
Where it names a part, the two rank bags much alike, and only the weights find the part. So the NSK
is chosen only if it is clearly the better, and the more so where most bags have several tags: equal
weights may rank those bags a little better, but cannot say which region has which tag.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import ABSENT, PRESENT, UNKNOWN, UNLABELLED, Annotations
from miml_jax.numerics.arrays import Array

_FEWEST = 40  # held-out bags
_CLEARLY, _WITH_SEVERAL = 1.5, 4.0  # standard errors


def _ranking_losses(
    posteriors: Float[Array, "bag classes"], tags: Int[np.ndarray, "bag classes"]
) -> Float[np.ndarray, "bag"]:
    """For each bag, the share of its pairs of a present and an absent class that are misordered."""
    scores = np.asarray(posteriors)
    return np.array(
        [
            np.mean(row[own == PRESENT, None] <= row[own == ABSENT])
            for row, own in zip(scores, tags, strict=True)
        ]
    )


def weighting_helps(
    annotations: Annotations,
    bag_posteriors: Callable[[Annotations, np.bool_], Float[Array, "bag classes"]],
) -> Bool[np.ndarray, ""]:
    """`bag_posteriors(annotations, weighted)` fits, and predicts every bag. On the host."""
    tags, regions = map(np.asarray, annotations)
    complete = (tags != UNKNOWN).all(axis=1) & (regions == UNLABELLED).all(axis=1)
    usable = np.flatnonzero(complete & (tags == PRESENT).any(axis=1) & (tags == ABSENT).any(axis=1))
    held = np.random.default_rng(0).permutation(usable)[: len(usable) // 3]
    if len(held) < _FEWEST:
        return np.array(True)
    hidden = np.isin(np.arange(len(tags)), held)[:, None]
    rest = Annotations(np.where(hidden, UNKNOWN, tags).astype(tags.dtype), regions)
    weighted, equal = (
        _ranking_losses(np.asarray(bag_posteriors(rest, choice))[held], tags[held])
        for choice in (np.True_, np.False_)
    )
    harm = weighted - equal
    has_several = np.mean((tags[usable] == PRESENT).sum(axis=1) > 1) > 0.5
    errors = _WITH_SEVERAL if has_several else _CLEARLY
    return np.array(harm.mean() <= errors * harm.std(ddof=1) / np.sqrt(len(held)))
