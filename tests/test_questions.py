import numpy as np
import pytest

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNKNOWN, pack, unannotated
from miml_jax.errors import InputError
from miml_jax.questions import Question, flat_seconds, open_questions, with_answer
from miml_jax.questions.choice import choose
from miml_jax.questions.values import named

BAGS = pack([np.zeros((3, 1)), np.zeros((2, 1))])
NOTHING = unannotated(BAGS, 3)


def test_tags_accumulate_until_nothing_more():
    known = with_answer(NOTHING, Question("tag", 0), 2)
    assert known.tags[0].tolist() == [UNKNOWN, UNKNOWN, PRESENT]
    known = with_answer(known, Question("tag", 0), NO_CLASS)
    assert known.tags[0].tolist() == [ABSENT, ABSENT, PRESENT]
    assert open_questions(BAGS, known).tag.tolist() == [False, True]
    assert not NOTHING.tags.any()


def test_a_region_label_is_also_a_tag_but_void_and_no_class_are_not():
    known = NOTHING
    for region, label in enumerate([1, NO_ANSWER, NO_CLASS]):
        known = with_answer(known, Question("region", 0, region), label)
    assert known.tags[0].tolist() == [UNKNOWN, PRESENT, UNKNOWN]
    assert open_questions(BAGS, known).region.tolist() == [[False] * 3, [True, True, False]]


def test_a_segmentation_completes_the_tags_and_keeps_earlier_ones():
    known = with_answer(NOTHING, Question("tag", 0), 2)
    known = with_answer(known, Question("segmentation", 0), [0, 0, NO_ANSWER])
    assert known.tags[0].tolist() == [PRESENT, ABSENT, PRESENT]
    assert not any(mask[0].any() for mask in open_questions(BAGS, known))


def best(scores, allowed):
    return named(choose(scores._asdict(), allowed, {}).question, allowed._fields)


def test_best_is_allowed_and_worth_asking():
    scores = flat_seconds(BAGS, [1.0, 2.0, np.nan]).updated(Question("region", 1, 2), 9.0)
    assert best(scores, open_questions(BAGS, NOTHING)) == Question("region", 0, 0)
    assert best(scores, open_questions(BAGS, NOTHING, ["tag"])) == Question("tag", 0)
    assert best(flat_seconds(BAGS, [0.0, -1.0, -1.0]), open_questions(BAGS, NOTHING)) is None
    with pytest.raises(InputError, match="'box'"):
        open_questions(BAGS, NOTHING, ["box"])
