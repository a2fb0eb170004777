from collections import namedtuple

import numpy as np
import pytest

from miml_jax.cost import online
from miml_jax.questions import PerQuestion, Question

BASE = PerQuestion(np.full(2, 3.0), np.full((2, 4), 10.0), np.full(2, 50.0))
TAG = Question("tag", 0)
REGION = Question("region", 0, 1)
SEGMENTATION = Question("segmentation", 0)


Timed = namedtuple("Timed", "question seconds annotator", defaults=[None])


def learned_seconds(base, answers, annotator=None):
    names, pace = [annotator, *(answer.annotator for answer in answers)], online.init(4)
    rows = list(dict.fromkeys(names))
    for question, seconds, name in answers:
        pace = online.observe(pace, base, question, seconds, rows.index(name))
    return online.expected_seconds(pace, base)


def expected(answers, annotator=None, base=BASE):
    seconds = learned_seconds(base, answers, annotator)
    return np.array([seconds.at(question) for question in (TAG, REGION, SEGMENTATION)])


def test_it_starts_from_the_base_and_moves_with_every_answer():
    np.testing.assert_allclose(expected([]), [3, 10, 50])
    path = [expected([Timed(SEGMENTATION, 20.0)] * count)[2] for count in range(8)]
    assert (np.diff(path) < 0).all()
    assert 20 < path[-1] < 23


@pytest.mark.parametrize("seconds", [None, 0, 0.0, -4.0, np.nan, np.inf, 900.0, 3600.0, 1e300])
def test_nulls_zeros_and_breaks_are_never_learned(seconds):
    real = [Timed(SEGMENTATION, 30.0), Timed(TAG, 2.0)]
    junk = [Timed(SEGMENTATION, seconds), Timed(TAG, seconds)]
    np.testing.assert_array_equal(expected(junk + real + junk + real + junk), expected(real + real))


def test_someone_who_is_always_slow_is_not_always_on_a_break():
    assert expected([Timed(SEGMENTATION, 700.0)] * 30)[2] == pytest.approx(700, rel=0.15)
    assert expected([Timed(SEGMENTATION, 3600.0)] * 30)[2] == 50


def test_annotators_keep_their_own_pace_and_a_newcomer_starts_between_them():
    answers = [Timed(SEGMENTATION, 15.0, "quick"), Timed(SEGMENTATION, 90.0, "slow")] * 20
    quick, new, slow = (expected(answers, name) for name in ("quick", "new", "slow"))
    assert quick[2] == pytest.approx(15, rel=0.15)
    assert slow[2] == pytest.approx(90, rel=0.15)
    assert (quick < new).all() and (new < slow).all()


def test_it_learns_the_mean_of_skewed_times():
    times = np.random.default_rng(0).lognormal(np.log(6), 0.7, (8, 100))
    learned = [expected([Timed(REGION, time) for time in row])[1] for row in times]
    assert np.mean(learned) == pytest.approx(times.mean(), rel=0.08)


def test_a_predicted_base_keeps_its_differences():
    base = BASE._replace(segmentation=np.array([20.0, 80.0]))
    seconds = learned_seconds(base, [Timed(SEGMENTATION, 10.0)] * 30)
    np.testing.assert_allclose(seconds.segmentation, [10, 40], rtol=0.05)


def test_factors_equal_the_dense_gaussian_posterior():
    rng = np.random.default_rng(1)
    count, mean = rng.integers(1, 6, (16, 3)).astype(float), rng.normal(size=(16, 3))
    pace = online.Pace(*map(np.float32, (count, count * mean, count * mean**2, 0 * count)))
    prior = (
        online._KIND * np.kron(np.ones((16, 16)), np.eye(3))
        + online._ANNOTATOR * np.kron(np.eye(16), np.ones((3, 3)))
        + online._BOTH * np.eye(48)
    )
    dense = prior @ np.linalg.solve(prior + np.diag(online._NOISE / count.ravel()), mean.ravel())
    np.testing.assert_allclose(np.log(online.factors(pace)).ravel(), dense, atol=1e-4)
