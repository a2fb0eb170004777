import numpy as np
import pytest

from miml_jax.counting import Decoder
from miml_jax.counts import draw_windows, estimate_count
from miml_jax.reports.object_scores import object_scores, tally
from miml_jax.vision.relief import best_overlaps, decode, heights_of


@pytest.mark.parametrize("missed", [0.02, 0.3])
def test_the_count_is_unbiased_and_its_interval_holds_however_many_are_missed(missed):
    random = np.random.default_rng(0)
    true = random.poisson(random.gamma(2, 3, 300))
    found = random.binomial(true, 1 - missed) + random.poisson(0.1, 300)
    draws = (draw_windows(found, seed, np.arange(30)) for seed in range(300))
    counts = np.array([estimate_count(found.sum(), (true - found)[at], p) for at, p in draws])
    assert counts[:, 0].mean() == pytest.approx(true.sum(), rel=0.01)
    assert 0.85 < np.mean((counts[:, 1] <= true.sum()) & (true.sum() <= counts[:, 2])) < 0.995


def test_true_heights_give_back_objects_that_touch_and_keep_a_ragged_one_whole():
    true = np.zeros((60, 90), int)
    true[5:25, 5:25], true[5:25, 25:40], true[35:55, 5:30], true[35:55, 50:85] = 1, 2, 3, 3
    true[41:48, 30:50] = 3
    heights = sum(heights_of(true == number) for number in (1, 2, 3))
    found = decode(np.dstack([1.0 * (true > 0), heights]), Decoder(valley=0.5, necks=0.0))
    assert found.max() == 3 and best_overlaps(true, found).min() > 0.9


def test_scores_of_a_worked_example():
    true, found = np.array([[1, 1, 1, 1, 2, 2, 0, 3]]), np.array([[7, 7, 7, 0, 4, 5, 5, 9]])
    scores = object_scores([tally(true, found)])
    assert scores == pytest.approx(
        {"object_f1": 4 / 7, "count_error": 1 / 3, "median_size_error": 0.25}
    )
