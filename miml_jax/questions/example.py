"""Click any pixel of a given class, in any image. NO_CLASS says that this image has none."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import ABSENT, NO_CLASS, UNLABELLED, Annotations, Bags
from miml_jax.numerics.arrays import Array, Integer, einsum
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import PixelOutlook
from miml_jax.questions.tag import with_tag
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question, Strokes

SECONDS = 10.0
MARKING = Marking(most=4, weight=1.0)


def candidates(
    bags: Bags, annotations: Annotations, covered: Bool[Array, "bag pixel"]
) -> Bool[Array, "bag classes"]:
    return (annotations.tags != ABSENT) & ~covered.all(axis=1, keepdims=True)


def observe(annotations: Annotations, question: Question, answer: Integer) -> Annotations:
    """`answer` is the sampled pixel that was clicked, or NO_CLASS."""
    if answer == NO_CLASS:
        return annotations._replace(
            tags=jnp.asarray(annotations.tags).at[question.bag, question.region].set(ABSENT)
        )
    return with_tag(annotations, question.bag, question.region) if answer >= 0 else annotations


def sampled_labels(pixels: Pixels, question: Question, answer: Integer) -> Int[Array, "pixel"]:
    return np.where(np.arange(pixels.regions.shape[1]) == answer, question.region, UNLABELLED)


def gain(pool: PixelOutlook) -> Float[Array, "bag classes"]:
    """A discovery, or the mean gain of a label on the class's pixels.

    It hardly depends on the bag. The one that likely shows most of the class leads by a hair.
    """
    posteriors = pool.posteriors[..., :-1]
    areas = einsum("bp,bpk->bk", pool.open, posteriors)
    usual = einsum("bp,bpk->k", pool.gains, posteriors) / (areas.sum(axis=0) + 1e-9)
    lead = areas / (areas.max(axis=0) + 1e-9)
    return jnp.maximum(pool.unseen * pool.discovery, usual) * (0.99 + 0.01 * lead)


def simulated(annotator: Annotator, annotations: Annotations, question: Question) -> Strokes | None:
    """A pixel drawn evenly from the pool's of that class, or a skip if there is none."""
    masks = annotator.masks
    assert masks is not None
    if not masks.counts[:, question.region].any():
        return None
    taken_for_it = masks.slip(question.region)
    found = taken_for_it if masks.counts[:, taken_for_it].any() else question.region
    counts = masks.counts[:, found]
    bag = int(masks.random.choice(len(counts), p=counts / counts.sum()))
    mask = masks.read(bag)
    place = np.unravel_index(masks.random.choice(np.flatnonzero(mask == found)), mask.shape)
    return Strokes(bag, masks.shift(np.array([place]), mask.shape), np.array([question.region]))
