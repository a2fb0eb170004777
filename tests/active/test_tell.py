"""What `tell` makes of answers that are wrong, repeated or partial."""

import jax
import numpy as np
import pytest

import miml_jax as miml
from miml_jax import Question, Status
from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNKNOWN, UNLABELLED
from tests.toy import blobs

BAGS, TRUTH = blobs()
BAGS = BAGS._replace(mask=BAGS.mask & (np.arange(24) != 1)[:, None] | (np.arange(4) < 2))
TRACED_TELL = jax.jit(miml.tell)


@pytest.fixture(scope="module")
def state():
    return miml.start(BAGS, miml.unannotated(BAGS, 3))


def told(state, *answers, bag=0):
    for kind, *region, answer in answers:
        state = miml.tell(state, Question(kind, bag, *region), answer)
    return [row.tolist() for row in miml.take(state.annotations, bag)]


@pytest.mark.parametrize(
    ("kind", "bag", "region", "answer", "status"),
    [
        (1, 0, 0, 99, Status.INVALID_ANSWER),
        (1, 0, 0, 1.7, Status.INVALID_ANSWER),
        (1, 0, 0, np.nan, Status.INVALID_ANSWER),
        (0, 0, -1, -1, Status.INVALID_ANSWER),
        (2, 0, -1, [0, 1, 3, 0], Status.INVALID_ANSWER),
        (0, 24, -1, 0, Status.UNKNOWN_BAG),
        (0, -1, -1, 0, Status.UNKNOWN_BAG),
        (1, 5, -1, 0, Status.UNKNOWN_REGION),
        (1, 5, 4, 0, Status.UNKNOWN_REGION),
        (1, 1, 2, 0, Status.UNKNOWN_REGION),  # the padding
        (3, 0, 0, 0, Status.UNKNOWN_KIND),
    ],
)
def test_a_fault_raises_on_the_host_and_is_a_status_under_a_trace(
    state, kind, bag, region, answer, status
):
    with pytest.raises(miml.InputError, match=status.message[:12]):
        miml.tell(state, Question((*state.kinds, "box")[kind], bag, region), answer)
    labels = np.broadcast_to(np.float32(answer), 4)
    after = TRACED_TELL(state, Question(kind, bag, region), labels)
    assert after.status == status
    np.testing.assert_equal(*jax.device_get([after.annotations, state.annotations]))
    later = TRACED_TELL(after, Question(0, 0, -1), np.zeros(4, np.float32))
    assert later.status == status and later.annotations.tags[0, 0] == PRESENT


@pytest.mark.parametrize(
    ("kind", "answer"),
    [("tag", "cow"), ("tag", None), ("tag", [0, 1]), ("segmentation", [0, 1, 1])],
)
def test_an_answer_of_the_wrong_form_is_refused(state, kind, answer):
    with pytest.raises(miml.InputError, match="takes"):
        miml.tell(state, Question(kind, 0), answer)


def test_a_tag_from_a_region_lasts_as_long_as_the_label(state):
    first, again = ("region", 0, 0), ("region", 0, 1)
    assert told(state, first, again)[0] == [UNKNOWN, PRESENT, UNKNOWN]
    assert told(state, first, ("tag", NO_CLASS), again)[0] == [UNKNOWN, PRESENT, ABSENT]
    assert told(state, first, ("segmentation", [1] * 4))[0] == [ABSENT, PRESENT, ABSENT]
    for support in (("tag", 0), ("region", 1, 0)):
        for answers in ((support, first, again), (first, support, again)):
            assert told(state, *answers)[0] == [PRESENT, PRESENT, UNKNOWN]
    assert told(state, first, ("region", 0, NO_ANSWER))[1][0] == 0


def test_a_segmentation_keeps_what_it_leaves_out(state):
    tags, regions = told(state, ("region", 0, 2), ("segmentation", [-1, 1, 1, -1]))
    assert (tags, regions) == ([UNKNOWN, PRESENT, PRESENT], [2, 1, 1, UNLABELLED])
    assert told(state, ("region", 0, 2), ("segmentation", [-1, 1, 1, 1]))[0][0] == ABSENT
    for labels in ([0, 1], [0, 1, -1, -1], [0, 1, 2, 2]):  # the last two regions are padding
        assert told(state, ("segmentation", labels), bag=1)[0] == [PRESENT, PRESENT, ABSENT]
