"""Click any pixel of a given class, in any image.

The answer is a bag and one of its sampled pixels. NO_CLASS says that this image has none.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNKNOWN, UNLABELLED, Annotations
from miml_jax.numerics.arrays import Array, einsum
from miml_jax.pixels import AnyBags
from miml_jax.questions.kind import About, Form, Marking, Rules
from miml_jax.questions.observations import (
    Known,
    Observations,
    instance_rows,
    joined,
    only,
    tag_rows,
)
from miml_jax.questions.outlook import Expected, PoolOutlook, Sight
from miml_jax.questions.truth import Annotator, Masks
from miml_jax.questions.values import Question, Strokes

SEARCHES = 3  # images that lack a class, before its example stops coming first
_MOST_FIRST = 12  # of more classes, tags find most sooner than an example of each would


def candidates(bags: AnyBags, known: Known) -> Bool[Array, "bag classes"]:
    tags, labels = known.annotations
    return (tags != ABSENT) & (bags.mask & (labels == UNLABELLED)).any(axis=1, keepdims=True)


def first(known: Known) -> Bool[Array, "classes"]:
    """A person can point at a class at once, where questions about pixels may never meet it."""
    tags = known.annotations.tags
    is_wanted = ~(tags == PRESENT).any(axis=0) & ((tags == ABSENT).sum(axis=0) < SEARCHES)
    return is_wanted & (tags.shape[1] <= _MOST_FIRST)


def observe(bags: AnyBags, known: Known, question: Question, answer: Array) -> Observations:
    click = instance_rows(bags, answer[0], answer[1:], question.region)
    denied = (answer[0] == NO_CLASS) & (jnp.arange(known.named.shape[1]) == question.region)
    tags = tag_rows(bags, question.bag, jnp.where(denied, ABSENT, UNKNOWN))
    return joined(only(click, answer[0] >= 0), tags)


def gain(pool: PoolOutlook) -> Float[Array, "bag classes"]:
    """A discovery, or the mean gain of a label on the class's pixels.

    A first example may look unlike the rest of its class, and points then never meet it again.
    It hardly depends on the bag. The one that likely shows most of the class leads by a hair.
    """
    posteriors = pool.posteriors[..., :-1]
    areas = einsum("bp,bpk->bk", pool.open, posteriors)
    usual = einsum("bp,bpk->k", pool.gains, posteriors) / (areas.sum(axis=0) + 1e-9)
    lead = areas / (areas.max(axis=0) + 1e-9)
    sought = pool.prospects.discovery + pool.prospects.recovery
    return jnp.maximum(sought, usual) * (0.99 + 0.01 * lead)


def guess(bag: Expected, question: Question) -> Int[Array, "2"]:
    return jnp.stack([question.bag, jnp.argmax(bag.instances[:, question.region] + bag.unasked())])


def simulate(annotator: Annotator, annotations: Annotations, question: Question, _: Any) -> Array:
    """One of the pool's pixels of that class, drawn evenly; "can't tell" if none is sampled."""
    taken_for_it = jnp.asarray(annotator.said_tags)[question.bag, question.region]
    found = (annotator.truth.regions == taken_for_it) & (annotations.regions == UNLABELLED)
    pick = jnp.unravel_index(jnp.argmin(jnp.where(found, annotator.picks, jnp.inf)), found.shape)
    return jnp.where(found.any(), jnp.stack(pick), NO_ANSWER)


def draw(masks: Masks, question: Question, sampled: Int[np.ndarray, "2"]) -> Strokes | None:
    """A class that the sample has missed is sought in the masks. None if they lack it too."""
    (bag, pixel), counts = sampled.tolist(), masks.counts[:, question.region]
    if bag >= 0:
        mask, place = masks.read(bag), masks.places[bag, pixel]
    elif counts.any():
        mask = masks.read(bag := int(masks.random.choice(len(counts), p=counts / counts.sum())))
        place = masks.random.choice(np.argwhere(mask == question.region))
    else:
        return None
    return Strokes(bag, masks.shift(place[None], mask.shape), np.array([question.region]))


RULES = Rules(
    name="example",
    seconds=10.0,
    about=About.CLASS,
    form=Form.CLICK,
    sight=Sight.POOL,
    candidates=candidates,
    observe=observe,
    gain=gain,
    guess=guess,
    simulate=simulate,
    first=first,
    draw=draw,
    marking=Marking(most=4, weight=1.0),
    prompt="Dab the brush on any {}, or choose {none}.",
    none="not in this image",
)
