"""A user's own kind of question, which is written in terms of annotations."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.bags import NO_ANSWER, Annotations
from miml_jax.numerics.arrays import Array
from miml_jax.pixels import AnyBags
from miml_jax.questions import segmentation, tag
from miml_jax.questions.kind import About, Rules
from miml_jax.questions.observations import (
    Known,
    Observations,
    instance_rows,
    joined,
    only,
    tag_rows,
)
from miml_jax.questions.outlook import BagOutlook, Sight
from miml_jax.questions.values import Question


class Kind(NamedTuple):
    """A kind of question, with one candidate for each bag, or a row of them.

    Attributes:
        name: its field in every `PerQuestion` of the run.
        seconds: its flat price.
        candidates: `(bags, annotations)` to the questions that are still open.
        observe: `(annotations, question, answer)` to the annotations with that answer, or to
            its `Observations`.
        gain: the `BagOutlook` of one bag to what its questions should bring, for `voi`.
        simulated: `(annotator, annotations, question)` to the answer from `annotator.truth`.
        labels_every_region: whether an answer has a label for each instance, rather than one.
    """

    name: str
    seconds: float
    candidates: Callable[[Any, Annotations], Bool[Array, "bag ..."]]
    observe: Callable[[Annotations, Question, Any], Annotations | Observations]
    gain: Callable[[BagOutlook], Float[Array, "..."]]
    simulated: Callable[[Any, Annotations, Question], Any]
    labels_every_region: bool = False


def _observe(
    kind: Kind, bags: AnyBags, known: Known, question: Question, answer: Any
) -> Observations:
    """The rows by which the kind's annotations differ from those before."""
    if kind.labels_every_region:
        answer = jnp.where(bags.mask[question.bag], answer, NO_ANSWER)
    before = Annotations(known.named, known.annotations.regions)
    if isinstance(after := kind.observe(before, question, answer), Observations):
        return after
    tags = tag_rows(bags, jnp.arange(len(bags.mask)), jnp.ones_like(before.tags))
    tags = tags._replace(weights=after.tags.ravel().astype(jnp.float32))
    bag, instances = jnp.indices(bags.mask.shape).reshape(2, -1)
    rows = joined(tags, instance_rows(bags, bag, instances, after.regions.ravel()))
    return only(rows, jnp.append(after.tags != before.tags, after.regions != before.regions))


@functools.cache
def rules_of(kind: Kind) -> Rules:
    """Its answer is guessed as that of the built-in kind of the same form."""
    alike = segmentation.RULES if kind.labels_every_region else tag.RULES
    return Rules(
        *(kind.name, kind.seconds, About.BAG, alike.form, Sight.INSTANCES),
        candidates=lambda bags, known: kind.candidates(bags, known.annotations),
        observe=functools.partial(_observe, kind),
        gain=kind.gain,
        guess=alike.guess,
        simulate=lambda annotator, annotations, q, _: kind.simulated(annotator, annotations, q),
        is_own=True,
    )
