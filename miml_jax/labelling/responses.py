"""From what a person sends to the answers that are stored for it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from miml_jax.labelling.given_objects import keeping_objects
from miml_jax.labelling.offers import Reply, answer_to, was_right
from miml_jax.labelling.run import Labelling
from miml_jax.questions import RULES, Form, Question
from miml_jax.questions.values import Objects
from miml_jax.store.answer import TOUCH_UP, Answer
from miml_jax.store.drawings import Drawing

BESIDE = "/beside-"  # in the keys of the answers that came along with another


class Response(NamedTuple):
    """A person's reply, in the bags and classes of some `Moment`."""

    question: Question
    reply: Reply
    seconds: float | None = None
    is_correction: bool = False  # of an image that they opened, and not to a question
    # The image's revision and the classes' ids as they saw them; by default, as they were dealt.
    revision: str | None = None
    class_ids: Collection[int] | None = None
    beside: Sequence[Question] = ()  # more points that have the same reply
    is_touch_up: bool = False  # strokes that the mask has not followed, and is not to
    followed: Drawing | None = None  # the part of a touch-up that it has followed all the same


def _source(question: Question, reply: Reply, is_correction: bool) -> str:
    if isinstance(reply, Drawing) and (
        is_correction or RULES[question.kind].form is not Form.STROKE
    ):
        return "strokes"
    if is_correction:
        return "strokes" if isinstance(reply, Objects) else "gallery"
    return "page"


def answers_of(
    current: Labelling, given: Response, key: str, person: str, guess: Reply
) -> list[Answer]:
    """The one with the `key` comes last, after those that came along with it."""
    question, reply, seconds, is_correction, *_ = given
    each = seconds and seconds / (1 + len(given.beside))
    *along, last = (
        answer_to(current, asked, reply, key, person)._replace(seconds=each)
        for asked in (*given.beside, question)
    )
    if is_correction and last.is_mask() and (counted := current.classes.counted):
        last = keeping_objects(last, current.answers.get(question.bag, ()), counted)
    last = last._replace(
        source=_source(question, reply, is_correction),
        guessed=was_right(guess, reply),
        absent=tuple(c for c in last.absent if current.class_ids[c] in (given.class_ids or ())),
    )
    if last.source == "strokes" and not is_correction:  # a mask that was given up
        along = [answer_to(current, question, None, key, person)._replace(seconds=each)]
        last = last._replace(seconds=None)
    if given.is_touch_up and isinstance(reply, Drawing):
        if given.followed:
            followed = answer_to(current, question, given.followed, key, person)
            along.append(followed._replace(source="strokes"))
        last = last._replace(source=TOUCH_UP)
    return [*(one._replace(key=f"{key}{BESIDE}{at}") for at, one in enumerate(along)), last]
