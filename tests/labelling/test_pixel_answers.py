"""Clicks, strokes and masks teach at their own grain; and the simulated person gives them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from miml_jax.active import voi
from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNLABELLED, Annotations
from miml_jax.io.labelled import open_folder
from miml_jax.labelling.knowledge import ERASED, drawn, drawn_at, with_pixels, with_strokes
from miml_jax.labelling.preview import MaskPreview
from miml_jax.labelling.progress import progress
from miml_jax.labelling.simulated import read_truth, simulate_labelling, simulated_person
from miml_jax.questions import PIXEL_KINDS, Question, example, fix, segmentation
from miml_jax.questions.truth import Annotator, Masks
from miml_jax.questions.values import Strokes
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing
from tests.sessions import NAMES, bag_named, opened, read_png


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
        assert set(session.current.marked.marks.labels) == {NAMES.index("sheep")}
        unpainted = scribbles[tuple(session.pool.points(bag).T)] == 255
        assert np.array_equal(session.current.candidates().point[bag], unpainted)
        grass = np.argwhere(scribbles == 255)[::97]
        strokes = Strokes(bag, grass, truth[tuple(grass.T)])
        session.answer("ann", "a", Question("fix", bag), strokes)
        assert np.mean(session.current.mask(bag, truth.shape)[0] == truth) > 0.8


def test_later_answers_replace_the_marks_that_they_contradict(session):
    session.answer("ann", "a", Question("example", 0, 1), click(0, 5, 5, 1))
    session.answer("ann", "b", Question("fix", 0), click(0, 5, 5, 2))
    assert session.current.marked.marks.labels.tolist() == [2]
    session.undo("ann", "b")
    assert session.current.marked.marks.labels.tolist() == [1]


def test_new_kinds_resume_undo_and_close_as_they_should(scenes):
    with opened(scenes) as session:
        point = session.question("ann", ["point"])
        session.answer("ann", point.key, point.question, 0)
        session.ask_again(session.undo("ann", point.key))
        assert session.question("ann", PIXEL_KINDS).question == point.question
        session.answer("ann", "again", point.question, 0)
        session.answer("ann", "found", Question("example", 0, 1), click(3, 100, 20, 1))
        session.answer("ann", "not here", Question("example", 2, 4), NO_CLASS)
        session.answer("ann", "give up", Question("example", 2, 5), None)
        session.answer("ann", "right", Question("fix", 6), NO_CLASS)
        before, tags = session.question("ann", PIXEL_KINDS), session.current.annotations.tags
    with opened(scenes) as session:
        candidates = session.current.candidates()
        assert session.question("ann", PIXEL_KINDS).question == before.question
        assert (tags[3, 1], tags[2, 4], tags[:, 5].any()) == (PRESENT, ABSENT, False)
        assert candidates.example[:, 4].sum() == 7 and not candidates.example[:, 5].any()
        assert np.flatnonzero(~candidates.fix).tolist() == [6] and not candidates.at(point.question)
        endless = type(candidates)(*(1e9 * x for x in session.expected_seconds("ann", PIXEL_KINDS)))
        shown = progress(session.current, session.history(), endless, session.gains)
        assert shown["worth_asking"] and shown["unseen"] == NAMES[2:]


def test_the_simulation_asks_what_the_page_would_and_pays_the_protocols_seconds(scenes, session):
    source = open_folder(scenes / "images", scenes / "masks", None, scenes / "classes.csv")
    person = simulated_person(read_truth(source, session.pool), session.pool, 0)
    blank = session.current
    for step in simulate_labelling(blank, person, voi.unceasing, 200):
        if step.spent > 40 or step.question.kind == "example":
            break
        offered = session.question("ann", PIXEL_KINDS)
        assert offered.question == step.question
        session.answer(
            "ann", offered.key, offered.question, [*step.answer.present, NO_CLASS][0], 3.0
        )
    assert len(session.history()) >= 2
    step = next(simulate_labelling(blank, person, voi.unceasing, 200, kinds=["segmentation"]))
    mask = read_png(scenes / "masks" / session.pool.images[step.question.bag].names[0])
    pairs = sum(np.count_nonzero(np.diff(mask, axis=axis)) for axis in (0, 1))
    assert step.seconds == pytest.approx(5 + pairs / 40)


@given(st.integers(0, 2**31), st.floats(0, np.pi))
def test_a_simulated_stroke_is_short_unbroken_and_within_its_class(seed, angle):
    random = np.random.default_rng(seed)
    mask, place = (
        random.integers(2, size=(4, 4)).repeat(15, 0).repeat(15, 1),
        random.integers(60, size=2),
    )
    stroke = fix.stroke_through(mask, place, angle)
    apart = np.abs(stroke[:, None] - stroke).max(axis=-1)
    assert place.tolist() in stroke.tolist() and (mask[tuple(stroke.T)] == mask[tuple(place)]).all()
    assert np.linalg.norm(np.ptp(stroke, axis=0)) <= 40 and len(stroke) <= 40
    assert len(stroke) == 1 or (apart == 1).any(axis=1).all()


def person_with(masks, predicted=None, **faults):
    counts = np.array([np.bincount(mask[mask >= 0], minlength=3) for mask in masks])
    places = np.tile(np.argwhere(np.ones(masks[0].shape)), (len(masks), 1, 1))
    random = np.random.default_rng(0)
    seen = Masks(masks.__getitem__, counts, places, predicted, random, **faults)
    return Annotator(Annotations(None, None), None, None, None, seen)


def test_simulated_examples_are_even_over_the_pools_pixels():
    masks = [np.array([[1, 0, 0, 0]]), np.array([[1, 1, 1, -1]])]
    person = person_with(masks)
    clicks = [example.simulated(person, None, Question("example", 0, 1)) for _ in range(400)]
    assert np.mean([one.bag for one in clicks]) == pytest.approx(0.75, abs=0.06)
    assert all(masks[one.bag][tuple(one.places[0])] == 1 for one in clicks)
    assert example.simulated(person, None, Question("example", 0, 2)) is None
    careless = person_with(masks, wrong=0.05).masks
    assert np.mean([careless.slip(0) != 0 for _ in range(2000)]) == pytest.approx(0.05, abs=0.015)


def test_a_simulated_fix_lets_under_one_percent_pass():
    mask = np.zeros((20, 20), int)
    mask[0, :3], mask[19] = 1, -1
    person = person_with([mask], lambda bag: np.zeros(400))
    assert fix.simulated(person, None, Question("fix", 0)) == NO_CLASS
    mask[0, 3] = 1
    assert set(fix.simulated(person, None, Question("fix", 0)).labels) == {1}
    person = person._replace(said_regions=np.zeros((1, 1)))
    assert (
        segmentation.simulated(person, None, Question("segmentation", 0))[19] == NO_ANSWER
    ).all()


def test_erasing_the_only_pixels_of_a_class_takes_its_tag_away(session):
    session.answer("ann", "a", Question("example", 0, 1), click(0, 5, 5, 1))
    erasure = Drawing(np.full((3, 3), ERASED, np.int16), 4, 4, (120, 160))
    session.answer("ann", "b", Question("fix", 0), erasure)
    assert session.current.named(0) == [] and not session.current.has_model()


def test_a_thin_stroke_teaches_beside_a_wide_one(session):
    labels = np.full((120, 160), UNLABELLED, np.int16)
    labels[:50, :60] = labels[100, 100:150] = 1
    session.answer("ann", "a", Question("fix", 0), Drawing(labels, 0, 0, labels.shape))
    assert np.sum(session.current.samples["a"].places[:, 0] == 100) >= 8


def test_the_mask_that_follows_strokes_is_the_one_that_they_teach_once_stored(session):
    session.answer("ann", "a", Question("example", 0, 1), click(0, 110, 5, 1))
    labels = np.full((120, 160), UNLABELLED, np.int16)
    labels[3, 20:25], labels[60, 60:90] = 0, NO_CLASS
    strokes, follower = Drawing(labels, 0, 0, labels.shape), MaskPreview(session.pool)
    whole, tile = (follower.mask(session.current, 0, strokes, at) for at in (None, (0, 0)))
    assert np.mean(whole == tile) > 0.999 and set(np.unique(whole)) == {NO_CLASS, 0, 1}
    session.answer("ann", "b", Question("fix", 0), strokes)
    assert np.mean(session.current.mask(0, labels.shape)[0] == whole) > 0.9
