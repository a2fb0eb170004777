import json

import numpy as np
import pytest

from miml_jax.labelling.offers import answer_to
from miml_jax.labelling.prices import Prices
from miml_jax.questions import KINDS, PIXEL_KINDS, Question
from miml_jax.questions.segmentation import differing_pairs, outline_seconds
from miml_jax.sources.scenes import write_scenes
from miml_jax.store.costs import load_costs
from miml_jax.store.drawings import Drawing
from tests.sessions import (
    NAMES,
    candidates,
    give,
    opened,
    seconds_of,
    true_reply,
)


def outlines(scenes, session):
    questions = [Question("segmentation", bag) for bag in range(len(session.pool.images))]
    masks = [true_reply(scenes, session, question) for question in questions]
    return questions, masks, np.array([outline_seconds(differing_pairs(mask)) for mask in masks])


@pytest.mark.slow
def test_a_masks_price_follows_its_outlines_and_the_persons_times(scenes, session):
    questions, masks, true = outlines(scenes, session)
    for bag in range(6):
        give(session, "ann", str(bag), questions[bag], masks[bag], 3 * true[bag])
    for kinds in (KINDS, PIXEL_KINDS):
        prices = Prices(session.history()).seconds(session.current, "ann", kinds)["segmentation"]
        assert np.corrcoef(prices, true)[0, 1] > 0.6
        assert prices.mean() == pytest.approx(3 * true.mean(), rel=0.3)


@pytest.mark.parametrize("power", [-1, 0, 1])
def test_how_a_small_question_depends_on_its_image_is_learned(scenes, session, power):
    questions, masks, _ = outlines(scenes, session)
    give(session, "ann", "mask", questions[0], masks[0])
    current, prices = session.current, Prices()
    assert np.ptp(prices.seconds(current, "ann", KINDS)["tag"]) == 0
    effort = prices.outlines(current)["segmentation"].seconds
    true = 5 * (effort / effort.mean()) ** power
    for turn in range(160):
        tag = answer_to(current, Question("tag", turn % 8), 0, str(turn), "ann")
        prices.note(tag._replace(seconds=float(true[turn % 8])))
    found = prices.seconds(current, "ann", KINDS)["tag"]
    slope = np.polyfit(np.log(effort), np.log(found), 1)[0]
    assert np.sign(round(slope, 1)) == power
    assert found.mean() == pytest.approx(true.mean(), rel=0.1)


@pytest.mark.slow
def test_a_runs_timings_give_a_cost_model_that_prices_its_questions(tmp_path, miml):
    write_scenes(tmp_path, count=12)
    learn = "cost", "--run", tmp_path / "run", "--features=paper", "--folds=2", "--json"
    with opened(tmp_path, features="filters") as session:
        status, _, err = miml(*learn)
        assert status == 2 and "the masks of 0 images" in err
        for question, mask, seconds in list(zip(*outlines(tmp_path, session), strict=True))[:10]:
            give(session, "ann", str(question.bag), question, mask, 4 * seconds)
    status, out, err = miml(*learn, "--out", tmp_path / "cost")
    assert status == 0 and json.loads(out)["images"] == 10, err

    ask = "ask", "--images", tmp_path / "images", "--classes", ",".join(NAMES), "--budget=600"
    ask += "--run", tmp_path / "next", "--out", tmp_path / "tasks.json", "--features=filters"
    assert "holds no cost model" in miml(*ask, "--cost_model", tmp_path)[2]
    status, out, _ = miml(*ask, "--kinds=segmentation", "--cost_model", tmp_path / "cost")
    usual = np.exp(load_costs(tmp_path / "cost").model.bias)
    count = len(json.loads((tmp_path / "tasks.json").read_text()))
    assert status == 0 and usual > 65 and 1 <= count <= 10


def test_before_any_answer_a_cluttered_image_is_the_dearer_one(scenes, session):
    true = outlines(scenes, session)[2]
    prices = Prices().seconds(session.current, "ann", PIXEL_KINDS)["segmentation"]
    assert prices.max() > 1.2 * prices.min() and np.corrcoef(prices, true)[0, 1] > 0.3


@pytest.mark.slow
def test_a_mask_is_not_asked_for_until_its_price_is_known_to_be_small(scenes, session):
    questions, masks, true = outlines(scenes, session)
    unseen = seconds_of(session, "ann", PIXEL_KINDS)
    assert np.isinf(unseen.segmentation).all() and (unseen.window < 60).all()
    give(session, "ann", "slow", Question("point", 7, 0), 0, 400.0)
    assert np.isinf(seconds_of(session, "ann", PIXEL_KINDS).segmentation).all()
    assert np.isfinite(seconds_of(session, "ann", ["segmentation"]).segmentation).all()
    for bag in range(3):
        give(session, "ann", str(bag), questions[bag], masks[bag], true[bag])
    assert np.isfinite(seconds_of(session, "ann", PIXEL_KINDS).segmentation).any()


def test_slow_windows_make_masks_dear(scenes, session):
    before = seconds_of(session, "ann", ["segmentation"]).segmentation
    prices = Prices()
    for turn in range(4):
        flat = answer_to(
            session.current, Question("window", turn, 0), np.zeros((24, 24), int), "", "ann"
        )
        prices.note(flat._replace(seconds=20.0))
    after = prices.seconds(session.current, "ann", ["segmentation"])["segmentation"]
    np.testing.assert_allclose(after / before, 4, rtol=0.15)


def test_a_mask_that_was_given_up_teaches_its_strokes_and_its_price(session):
    before = seconds_of(session, "ann", ["segmentation"]).segmentation[0]
    strokes = Drawing(np.zeros((3, 30), np.int16), 5, 5, (120, 160))
    give(session, "ann", "half", Question("segmentation", 0), strokes, 4.0 * float(before))
    assert session.current.has_model() and not candidates(session).segmentation[0]
    assert seconds_of(session, "ann", ["segmentation"]).segmentation.mean() > 1.5 * before
    session.undo("ann", "half")
    assert not session.current.has_model() and candidates(session).segmentation[0]


def test_which_points_take_long_is_learned(scenes, session):
    masks, pool, prices = outlines(scenes, session)[1], session.pool, Prices()
    labels = np.array([mask[*pool.points(bag).T] for bag, mask in enumerate(masks)])
    is_slow = labels == NAMES.index("sky")
    points = [Question("point", turn % 8, turn) for turn in range(64)]
    answers = [
        answer_to(session.current, point, int(labels[point[1:]]), str(point), "ann")._replace(
            seconds=2 + 3.0 * is_slow[point[1:]]
        )
        for point in points
    ]
    for answer in answers:
        prices.note(answer)
    found = prices.seconds(session.current.with_answers(answers).learned(), "ann", ["point"])[
        "point"
    ]
    assert found[is_slow].mean() > 1.5 * found[~is_slow].mean()
