"""What the loop needs to know of a kind of question."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Bool, Float

from miml_jax.bags import Annotations, Bags
from miml_jax.numerics.arrays import Array
from miml_jax.questions.outlook import BagOutlook
from miml_jax.questions.values import Question


class Kind(NamedTuple):
    """A kind of question, with one candidate for each bag, or a row of them.

    Attributes:
        name: its field in every `PerQuestion` of the run.
        seconds: its flat price.
        candidates: `(bags, annotations)` to the questions that are still open.
        observe: `(annotations, question, answer)` to the annotations with that answer.
        gain: the `BagOutlook` of one bag to what its questions should bring, for `voi`.
        simulated: `(annotator, annotations, question)` to the answer from `annotator.truth`.
        labels_every_region: whether an answer has a label for each region, rather than one.
    """

    name: str
    seconds: float
    candidates: Callable[[Bags, Annotations], Bool[Array, "bag ..."]]
    observe: Callable[[Annotations, Question, Any], Annotations]
    gain: Callable[[BagOutlook], Float[Array, "..."]]
    simulated: Callable[[Any, Annotations, Question], Any]
    labels_every_region: bool = False
