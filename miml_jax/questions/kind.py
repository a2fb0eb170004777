"""All that the loop, the page and the reports know of a kind of question."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.numerics.arrays import Array
from miml_jax.pixels import AnyBags
from miml_jax.questions.observations import Known, Observations
from miml_jax.questions.outlook import Expected, Sight
from miml_jax.questions.truth import Annotator, Masks
from miml_jax.questions.values import Question, is_at


class About(enum.Enum):
    """What a question's `region` counts, and so how many questions a bag has."""

    BAG = enum.auto()  # nothing: there is one
    REGION = enum.auto()
    INSTANCE = enum.auto()
    WINDOW = enum.auto()  # the instance at its centre
    CLASS = enum.auto()  # the bag is only where the search begins, so they are one question


class Form(enum.Enum):
    """What an answer is in the loop, and what a person gives on an image."""

    LABEL = enum.auto()
    MASK = enum.auto()  # a label for each instance; for each pixel
    CLICK = enum.auto()  # a bag and an instance; a dab in any image
    STROKE = enum.auto()  # an instance and its label; strokes on the model's mask


class Marking(NamedTuple):
    """How the pixels that a person has drawn become rows."""

    most: int = 0  # pixels of one answer that the learner takes
    weight: float = 0.0  # of each observation, where a click has 1: neighbours say much the same


class Rules(NamedTuple):
    """One kind of question. Each module of this package defines its own as `RULES`.

    Attributes:
        name: its key in all `Values`, and in stored answers.
        seconds: its flat price.
        candidates: the questions that are still open.
        observe: the rows that an answer adds.
        gain: what its questions should bring, for `voi`, from an outlook of the given `sight`.
        guess: the answer that the model expects.
        simulate: the true answer, given the labels that the model shows for the bag's instances.
        first: the questions that go before all others.
        draw: the simulated answer on the full images, given that on the sampled pixels.
        prompt: what a person is asked. `{}` stands for the class, or for the tags so far.
        none: what NO_CLASS means as its answer.
    """

    name: str
    seconds: float
    about: About
    form: Form
    sight: Sight
    candidates: Callable[[AnyBags, Known], Bool[Array, "bag ..."]]
    observe: Callable[[Any, Known, Question, Int[Array, "..."]], Observations]
    gain: Callable[[Any], Float[Array, "..."]]
    guess: Callable[[Expected, Question], Int[Array, "..."]]
    simulate: Callable[[Annotator, Any, Question, Int[Array, "instance"]], Int[Array, "..."]]
    first: Callable[[Known], Bool[Array, "..."]] | None = None
    draw: Callable[[Masks, Question, Any], Any] | None = None
    marking: Marking = Marking()
    prompt: str = ""
    none: str = "no class"
    of_objects: bool = False  # on the images, its answer is objects, and not the label of the loop
    window_parts: int = 0  # the side of its window is this part of the image's
    is_own: bool = False  # a user's, which the baselines leave alone

    @property
    def covers_bag(self) -> bool:
        """Whether its answer may fall anywhere in its bag, over that of any other question."""
        return self.form in (Form.MASK, Form.STROKE) and not self.is_own

    @property
    def is_point(self) -> bool:
        """Whether it asks for no more than one pixel's class."""
        return self.about is About.INSTANCE and not self.of_objects

    def answer_shape(self, instances: int) -> tuple[int, ...]:
        return {Form.LABEL: (), Form.MASK: (instances,)}.get(self.form, (2,))

    def answer_in(self, labels: Array) -> Array:
        """Its answer from a step's, which repeats it until there is a number for each instance."""
        shape = self.answer_shape(len(labels))
        return labels[: shape[0]] if shape else labels[0]

    def same_as(self, rows: Array, question: Question) -> Bool[Array, "bag ..."]:
        """Which of its questions, in the shape of `rows`, are this one."""
        if self.about is About.CLASS:
            return jnp.broadcast_to(jnp.arange(rows.shape[1]) == question.region, rows.shape)
        return is_at(rows, question)
