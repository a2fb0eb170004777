"""The check's estimator, on a pool whose truth is known."""

import jax
import numpy as np
import pytest
from sklearn.metrics import jaccard_score, precision_score, recall_score

from miml_jax import quality, take
from miml_jax.labelling.check.outlook import Outlook
from miml_jax.quality import Guesses, Interval

RANDOM = np.random.default_rng(0)
CLASSES = RANDOM.choice(3, 20_000, p=[0.85, 0.12, 0.03])
LOGITS = 4 * np.eye(3)[CLASSES] + 1.2 * RANDOM.normal(size=(20_000, 3)) + [0, 0, 0.8]
TRUTH = np.where(RANDOM.random(20_000) < 0.1, -2, CLASSES)
NAMED = TRUTH >= 0


def guesses(logits):
    """Twice as sure as they should be."""
    probabilities = np.asarray(jax.nn.softmax(2 * 4 / 1.2**2 * logits))
    return Guesses(probabilities, logits.argmax(axis=1), np.ones(len(logits)))


POOL = guesses(LOGITS)


def checks(count, repeats, judged=POOL):
    def one(key):
        chosen, weights = quality.draw(key, POOL, np.arange(count))
        pool, truth = jax.device_put((judged, TRUTH))
        return quality.estimate(
            key, pool, take(pool, chosen)._replace(weights=weights), truth[chosen]
        )

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), repeats)))


@pytest.mark.slow
@pytest.mark.parametrize("judged", [POOL, guesses(LOGITS - [0, 1, 1])], ids=["own", "another"])
def test_intervals_hold_what_scikit_learn_counts_on_all_pixels(judged):
    pair, found = (TRUTH[NAMED], judged.labels[NAMED]), checks(200, 60, judged)
    scores = [
        score(*pair, average=None) for score in (jaccard_score, precision_score, recall_score)
    ]
    true = [scores[0].mean(), *scores, np.bincount(pair[0]) / NAMED.sum()]
    for interval, value in zip(found, true, strict=True):
        assert ((interval.low <= value) & (value <= interval.high)).mean(axis=0).min() >= 0.85
        np.testing.assert_allclose(interval.estimate.mean(axis=0), value, atol=0.04)
    assert np.mean(found.mean_iou.high - found.mean_iou.low) < 0.3


def test_weights_undo_the_odds_and_later_points_leave_the_first_as_they_are():
    chosen, weights = quality.draw(jax.random.key(1), POOL, np.arange(4000))
    assert np.mean(CLASSES[chosen] == 2) > 0.045
    assert np.mean(weights * (CLASSES[chosen] == 2)) == pytest.approx(0.03, abs=0.006)
    assert (quality.draw(jax.random.key(1), POOL, np.arange(9))[0] == chosen[:9]).all()


def test_padding_says_nothing_and_one_point_says_little():
    points = take(POOL, np.arange(8))._replace(weights=np.eye(8)[0])
    one, other = (
        quality.estimate(jax.random.key(0), POOL, points, np.int32([0] + [x] * 7)) for x in (0, 2)
    )
    jax.tree.map(np.testing.assert_array_equal, one, other)
    assert one.mean_iou.high - one.mean_iou.low > 0.3


def test_calibration_finds_the_scale_and_keeps_the_likeliest_class():
    logits = 2 * RANDOM.normal(size=(3000, 3))
    answers = (logits + RANDOM.gumbel(size=logits.shape)).argmax(axis=1)
    points = Guesses(np.asarray(jax.nn.softmax(2.5 * logits)), logits.argmax(axis=1), np.ones(3000))
    scale, error = quality.calibration(points, answers)
    assert scale == pytest.approx(0.4, rel=0.1) and error < 0.03
    assert (quality.calibrated(points.probabilities, scale).argmax(axis=1) == points.labels).all()


def test_a_target_is_met_only_by_the_bound_that_holds_at_any_time():
    ahead = Outlook(Interval(0.7, 0.65, 0.75), 0.02, 0.03)
    verdicts = [ahead.verdict(target, 600, 0.62) for target in (0.6, 0.64, 0.8, 0.9)]
    assert verdicts == ["met", "probably met", "not yet", "out of reach"]
    assert ahead.verdict(0.9, 150, 0.62) == "not yet"
    assert ahead.next_minute(60) == pytest.approx(0.02) and ahead.next_minute(600) < 0.003


def test_rare_classes_that_are_all_missed_where_the_model_is_sure_meet_no_target():
    random = np.random.default_rng(2)
    truth = random.choice(10, 5000, p=[0.82] + [0.02] * 9)
    labels = np.where(random.random(5000) < 0.3, truth, 0)
    pool = jax.device_put(Guesses(0.999 * np.eye(10)[labels] + 1e-4, labels, np.ones(5000)))

    def bound(key):
        chosen, weights = quality.draw(key, pool, np.arange(100))
        points, answers = (
            take(pool, chosen)._replace(weights=weights),
            jax.device_put(truth)[chosen],
        )
        return quality.estimate(key, pool, points, answers, quality.AT_ANY_TIME).mean_iou.low

    bounds = jax.lax.map(bound, jax.random.split(jax.random.key(0), 60))
    assert np.mean(bounds >= jaccard_score(truth, labels, average="macro")) < 0.04


def test_a_few_points_asked_again_undo_one_slip_in_twenty():
    random, held, plain = np.random.default_rng(1), [], []
    true = jaccard_score(TRUTH[NAMED], POOL.labels[NAMED], average="macro")
    for key in jax.random.split(jax.random.key(0), 12):
        chosen, weights = quality.draw(key, POOL, np.arange(200))
        points, truth = (
            take(POOL, np.asarray(chosen))._replace(weights=weights),
            TRUTH[chosen, None],
        )
        slips = (random.random((200, 4)) < 0.05) & (truth >= 0)
        said, looks = (
            np.where(slips, (truth + random.integers(1, 3, (200, 4))) % 3, truth),
            np.ones(200),
        )
        for _ in range(40):
            answers = np.where(np.arange(4) < looks[:, None], said, -1)
            looks[np.argmax(quality.sway(POOL, points, answers) * (looks < 4))] += 1
        for found, given in ((held, answers), (plain, said[:, 0])):
            _, low, high = quality.estimate(key, POOL, points, given).mean_iou
            found.append(low <= true <= high)
    assert sum(held) >= 10 and sum(plain) <= 4


def test_a_blank_border_is_in_no_area():
    key, truth = jax.random.key(0), np.where(np.arange(20_000) < 7000, -2, CLASSES)
    chosen, weights = quality.draw(key, POOL, np.arange(2000))
    points = take(POOL, np.asarray(chosen))._replace(weights=weights)
    for void_counts, among in ((False, truth[truth >= 0]), (True, truth)):
        found = quality.estimate(key, POOL, points, truth[chosen], void_counts=void_counts)
        assert found.share.estimate[1] == pytest.approx(np.mean(among == 1), rel=0.12)


def test_a_class_that_is_in_no_image_is_left_out_of_the_mean_and_its_bounds():
    pool = POOL._replace(probabilities=np.pad(POOL.probabilities, ((0, 0), (0, 1))))
    chosen, weights = quality.draw(key := jax.random.key(0), pool, np.arange(400))
    given = key, pool, take(pool, chosen)._replace(weights=weights), pool.labels[chosen]
    unsure, sure = (quality.estimate(*given, absent=np.arange(4) == k).mean_iou for k in (0, 3))
    assert unsure.estimate == sure.estimate > 0.95 and unsure.low < 0.75 < 0.9 < sure.low
