"""Clicks, strokes and masks teach at their own grain; and the simulated person gives them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from miml_jax.active import voi
from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNLABELLED
from miml_jax.io.labelled import open_folder
from miml_jax.labelling.knowledge import ERASED, with_pixels, with_strokes
from miml_jax.labelling.layers import drawn, drawn_at
from miml_jax.labelling.preview import MaskPreview
from miml_jax.labelling.progress import progress
from miml_jax.labelling.simulated import Protocol, SimulatedPerson
from miml_jax.questions import PIXEL_KINDS, Question, example, fix, segmentation
from miml_jax.questions.strokes import straight
from miml_jax.questions.truth import Masks
from miml_jax.questions.values import Strokes
from miml_jax.sources.truth import read_truth
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing
from tests.sessions import (
    NAMES,
    bag_named,
    candidates,
    dealt,
    give,
    opened,
    read_png,
)


def click(bag, row, column, label):
    return Strokes(bag, np.array([[row, column]]), np.array([label]))


def test_a_click_keeps_its_place_in_a_huge_image_and_stays_small():
    answer = with_strokes(Answer("", "", "example", "page"), click(0, 5001, 7003, 4), (6000, 8000))
    places = np.array([[5001, 7003], [5001, 7004], [0, 0]])
    assert drawn_at([answer], places, (6000, 8000)).tolist() == [4, UNLABELLED, UNLABELLED]
    assert np.argwhere(drawn([answer], (60, 80)) == 4).tolist() == [[50, 70]]
    assert len(answer.pixels) < 200


def test_a_click_outlasts_a_region_but_not_a_mask():
    point = with_strokes(Answer("", "", "point", "page"), click(0, 0, 1, 2), (1, 3))
    for kind, expected in (("region", [0, 2, 0]), ("segmentation", [0, 0, 0])):
        later = with_pixels(Answer("", "", kind, "page"), np.zeros((1, 3), int))
        assert drawn([point, later], (1, 3)).tolist() == [expected]


def test_a_partly_painted_mask_says_nothing_of_the_rest(scenes):
    truth, folder = read_png(scenes / "masks" / "scene_000.png"), scenes / "scribbles"
    scribbles = np.full(truth.shape, 255, np.uint8)
    scribbles[truth == NAMES.index("sheep")] = NAMES.index("sheep")
    folder.mkdir()
    Image.fromarray(scribbles).save(folder / "scene_000.png")
    with opened(scenes, masks=folder) as session:
        bag = bag_named(session, "scene_000.png")
        assert not (session.current.annotations.tags == ABSENT).any()
        assert set(session.current.answer_rows().labels) == {NAMES.index("sheep")}
        unpainted = scribbles[tuple(session.pool.points(bag).T)] == 255
        assert np.array_equal(
            candidates(session).point[bag], unpainted & session.pool.bags.mask[bag]
        )
        grass = np.argwhere(scribbles == 255)[::97]
        strokes = Strokes(bag, grass, truth[tuple(grass.T)])
        give(session, "ann", "a", Question("fix", bag), strokes)
        assert np.mean(session.current.mask(bag, truth.shape)[0] == truth) > 0.8


def test_later_answers_replace_the_rows_that_they_contradict(session):
    give(session, "ann", "a", Question("example", 0, 1), click(0, 5, 5, 1))
    give(session, "ann", "b", Question("fix", 0), click(0, 5, 5, 2))
    assert session.current.answer_rows().labels.tolist() == [2]
    session.undo("ann", "b")
    assert session.current.answer_rows().labels.tolist() == [1]


def test_new_kinds_resume_undo_and_close_as_they_should(scenes):
    with opened(scenes) as session:
        point = dealt(session, "ann", ["point"])
        give(session, "ann", point.key, point.question, 0)
        session.ask_again(session.undo("ann", point.key))
        assert dealt(session, "ann", PIXEL_KINDS).question == point.question
        give(session, "ann", "again", point.question, 0)
        give(session, "ann", "found", Question("example", 0, 1), click(3, 100, 20, 1))
        give(session, "ann", "not here", Question("example", 2, 4), NO_CLASS)
        give(session, "ann", "give up", Question("example", 2, 5), None)
        give(session, "ann", "right", Question("fix", 6), NO_CLASS)
        before, tags = dealt(session, "ann", PIXEL_KINDS), session.current.annotations.tags
    with opened(scenes) as session:
        left = candidates(session)
        assert dealt(session, "ann", PIXEL_KINDS).question == before.question
        assert (tags[3, 1], tags[2, 4], tags[:, 5].any()) == (PRESENT, ABSENT, False)
        assert left.example[:, 4].sum() == 7 and not left.example[:, 5].any()
        assert np.flatnonzero(~left.fix).tolist() == [6] and not left.at(point.question)
        endless = dict.fromkeys(PIXEL_KINDS, np.float32(1e10))
        shown = progress(
            session.current, session.history(), endless, session.now.gains, PIXEL_KINDS
        )
        assert shown["worth_asking"] and shown["unseen"] == [*NAMES[2:5], *NAMES[6:]]
        assert shown["absent"] == [NAMES[5]]


def test_the_simulation_pays_the_protocols_seconds_or_the_given_ones(scenes, session):
    source = open_folder(scenes / "images", scenes / "masks", None, scenes / "classes.csv")
    given = session.current, source, read_truth(source, session.pool)

    def first(**flags):
        protocol = Protocol(200, kinds=["segmentation"], **flags)
        return next(SimulatedPerson(*given, protocol).steps(voi.unceasing))

    mask = read_png(scenes / "masks" / session.pool.images[(step := first()).question.bag].names[0])
    pairs = sum(np.count_nonzero(np.diff(mask, axis=axis)) for axis in (0, 1))
    assert step.seconds == pytest.approx(5 + pairs / 40)
    assert np.array_equal(drawn([step.answer], mask.shape), mask)
    assert first(prices={"segmentation": 7.0}).seconds == 7


@given(st.integers(0, 2**31), st.floats(0, np.pi))
def test_a_simulated_stroke_is_short_unbroken_and_within_its_class(seed, angle):
    random = np.random.default_rng(seed)
    mask = random.integers(2, size=(4, 4)).repeat(15, 0).repeat(15, 1)
    place = random.integers(60, size=2)
    stroke = straight(mask, place, angle)
    apart = np.abs(stroke[:, None] - stroke).max(axis=-1)
    assert place.tolist() in stroke.tolist() and (mask[tuple(stroke.T)] == mask[tuple(place)]).all()
    assert np.linalg.norm(np.ptp(stroke, axis=0)) <= 40 and len(stroke) <= 40
    assert len(stroke) == 1 or (apart == 1).any(axis=1).all()


def person_with(masks, predicted=None, **faults):
    counts = np.array([np.bincount(mask[mask >= 0], minlength=3) for mask in masks])
    places = np.tile(np.argwhere(np.ones(masks[0].shape)), (len(masks), 1, 1))
    random = np.random.default_rng(0)
    return Masks(masks.__getitem__, counts, places, predicted, None, random, **faults)


def test_an_example_that_no_sampled_pixel_shows_is_drawn_evenly_from_the_masks():
    masks = [np.array([[1, 0, 0, 0]]), np.array([[1, 1, 1, -1]])]
    person, missed = person_with(masks), np.full(2, NO_ANSWER)
    clicks = [example.draw(person, Question("example", 0, 1), missed) for _ in range(400)]
    assert np.mean([one.bag for one in clicks]) == pytest.approx(0.75, abs=0.06)
    assert all(masks[one.bag][tuple(one.places[0])] == 1 for one in clicks)
    assert example.draw(person, Question("example", 0, 2), missed) is None
    careless = person_with(masks, wrong=0.05)
    assert np.mean([careless.slip(0) != 0 for _ in range(2000)]) == pytest.approx(0.05, abs=0.015)


def test_a_simulated_fix_lets_under_one_percent_pass():
    mask = np.zeros((20, 20), int)
    mask[0, :3], mask[19] = 1, -1
    person = person_with([mask], lambda bag: np.zeros(400))
    assert fix.draw(person, Question("fix", 0), None) == NO_CLASS
    mask[0, 3] = 1
    assert set(fix.draw(person, Question("fix", 0), None).labels) == {1}
    assert (segmentation.draw(person, Question("segmentation", 0), None)[19] == NO_ANSWER).all()


def test_erasing_the_only_pixels_of_a_class_takes_its_tag_away(session):
    give(session, "ann", "a", Question("example", 0, 1), click(0, 5, 5, 1))
    erasure = Drawing(np.full((3, 3), ERASED, np.int16), 4, 4, (120, 160))
    give(session, "ann", "b", Question("fix", 0), erasure)
    assert session.current.named(0) == [] and not session.current.has_model()


def test_a_thin_stroke_teaches_beside_a_wide_one(session):
    labels = np.full((120, 160), UNLABELLED, np.int16)
    labels[:50, :60] = labels[100, 100:150] = 1
    give(session, "ann", "a", Question("fix", 0), Drawing(labels, 0, 0, labels.shape))
    assert np.sum(session.current.samples["a"].places[:, 0] == 100) >= 8


def test_the_mask_that_follows_strokes_is_the_one_that_they_teach_once_stored(session):
    give(session, "ann", "a", Question("example", 0, 1), click(0, 110, 5, 1))
    labels = np.full((120, 160), UNLABELLED, np.int16)
    labels[3, 20:50], labels[60, 60:90] = 0, NO_CLASS
    strokes, preview = Drawing(labels, 0, 0, labels.shape), MaskPreview(session.pool)
    whole, tile = (preview.mask(session.now, 0, strokes, at) for at in (None, (0, 0)))
    assert np.mean(whole == tile) > 0.999 and set(np.unique(whole)) == {NO_CLASS, 0, 1}
    give(session, "ann", "b", Question("fix", 0), strokes)
    assert np.mean(session.current.mask(0, labels.shape)[0] == whole) > 0.9
