"""The loop where the instances are pixels, on made-up features."""

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from miml_jax.active import loop, pixel_kernel, pixel_pool, voi
from miml_jax.active.batch import choose_batch
from miml_jax.active.strategies import PIXEL_STRATEGIES
from miml_jax.bags import NO_ANSWER, pack, tagged, unannotated
from miml_jax.pixels import Pixels
from miml_jax.questions import KINDS, PIXEL_KINDS, PerQuestion, Question, flat_seconds

RANDOM = np.random.default_rng(0)
KEY = jax.random.key(0)
IS_FILTER = np.arange(6) >= 4
# Each image shows two of three common classes. The fourth class has 2% of the pixels.
TRUTH = (np.arange(12)[:, None] + np.arange(64) // 32) % 3
TRUTH[RANDOM.random(TRUTH.shape) < 0.02] = 3
FEATURES = (np.eye(4, 6)[TRUTH] + 0.12 * RANDOM.normal(size=(12, 64, 6))).astype(np.float32)
REGIONS = np.tile(np.arange(64, dtype=np.int32) // 16, (12, 1))
BAGS = pack(FEATURES.reshape(12, 4, 16, 6).mean(axis=2))
PIXELS = Pixels(FEATURES, REGIONS, FEATURES[:, 1:9], np.full(12, 1e4, np.float32), IS_FILTER)
SETTINGS = pixel_pool.PixelSettings(rank=160)


def start(known=None):
    return loop.start_on_pixels(BAGS, PIXELS, known or unannotated(BAGS, 4), settings=SETTINGS)


def clicked(state, places):
    for bag, pixel in places:
        state = loop.tell(state, Question("point", bag, pixel), TRUTH[bag, pixel])
    return state


def accuracy(state, where=...):
    return np.mean((np.asarray(state.model().posteriors(FEATURES)).argmax(axis=-1) == TRUTH)[where])


def test_clicks_give_the_gaussian_process_of_scikit_learn():
    places = [tuple(np.argwhere(label == TRUTH)[turn]) for label in range(4) for turn in (0, 5, 9)]
    state, rows = clicked(start(), places), tuple(np.transpose(places))
    share, gamma = pixel_kernel.PRIOR
    scales = (2 * gamma * np.where(IS_FILTER, share, 1 - share)) ** -0.5
    exact = GaussianProcessRegressor(RBF(scales), alpha=SETTINGS.noise, optimizer=None)
    expected = exact.fit(FEATURES[rows], np.eye(4)[TRUTH[rows]]).predict(FEATURES[0])
    outputs = state.images.space.regions[0] @ state.belief.weights
    np.testing.assert_allclose(outputs[:, :4], expected, atol=5e-3)


def test_a_region_observes_only_the_mean_of_its_pixels():
    state = loop.tell(start(), Question("region", 0, 1), 0)
    mean, noise = np.mean(state.images.space.regions[0, 16:32], axis=0), SETTINGS.noise / 2
    np.testing.assert_allclose(state.belief.weights[:, 0], mean / (mean @ mean + noise), atol=2e-3)
    assert not state.images.marked.covered.any()


def test_the_evidence_is_the_normal_density_at_its_best_scale():
    labels, x = np.array([0, 1, 1, 0, 1, -1, -1]), RANDOM.normal(size=(7, 2))
    targets, found, expected = labels[:5] - 0.5, [], []
    for gamma in (0.1, 2.0):
        gram = np.exp(-gamma * np.sum((x[:, None] - x) ** 2, axis=-1))
        found.append(pixel_kernel.log_evidence(gram, labels, np.full(7, 0.3)))
        own = gram[:5, :5] + 0.3 * np.eye(5)
        scale = targets @ np.linalg.solve(own, targets) / 5
        expected.append(multivariate_normal(cov=scale * own).logpdf(targets))
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=1e-3)


@pytest.mark.parametrize(("telling", "least", "most"), [(0, 0.0, 0.1), (5, 0.6, 1.0)])
def test_the_mix_goes_to_the_part_that_tells_the_classes_apart(telling, least, most):
    x = RANDOM.normal(size=(128, 6)).astype(np.float32) / 2
    labels = 1 * (np.abs(x[:, telling]) > 0.35)
    assert least < pixel_kernel.learn_mix(x, labels, np.full(128, 0.2), IS_FILTER).share < most


def test_the_state_is_a_function_of_the_answers():
    stepwise = clicked(start(), [(bag, pixel) for pixel in range(0, 64, 11) for bag in range(12)])
    at_once = loop.revise(start(), stepwise.annotations, stepwise.images.marked)
    assert len(stepwise.images.teachers.labels) == 64
    np.testing.assert_array_equal(stepwise.belief.weights, at_once.belief.weights)


@pytest.mark.parametrize("count", [12, 3])  # many tags and few take different routes
def test_tags_alone_teach_pixels(count):
    known = tagged(BAGS, [set(row) - {3} for row in TRUTH], 4)
    known.tags[count:] = 0
    state = start(known)
    assert accuracy(state, TRUTH < 3) > 0.95
    roomy = pixel_pool.infer(state.images, known.tags, state.settings, (256, 128))
    np.testing.assert_allclose(roomy.weights, state.belief.weights, atol=5e-3)


def test_voi_finds_the_rare_class_and_does_not_stop_before():
    state = clicked(start(), [tuple(place) for place in np.argwhere(TRUTH < 3)[::25]])
    dear = jax.tree.map(
        lambda price: 1e9 * price, loop.flat_prices(loop.candidates(state, PIXEL_KINDS))
    )
    question = loop.ask(state, voi.voi, KEY, dear, PIXEL_KINDS)
    assert question is not None
    assert loop.ask(state, voi.voi, KEY, kinds=["example"]).region == 3
    for _ in range(3):
        state = clicked(state, [loop.ask(state, voi.unceasing, KEY, kinds=["point"])[1:]])
    assert accuracy(state, TRUTH == 3) > 0.9
    assert loop.ask(state, voi.voi, KEY, dear, PIXEL_KINDS) is None


def test_void_points_are_not_asked_again_and_teach_no_class():
    state = clicked(start(), [(0, 0), (0, 40)])
    question = loop.ask(state, voi.unceasing, KEY, kinds=["point"])
    after = loop.tell(state, question, NO_ANSWER)
    np.testing.assert_allclose(after.belief.weights, state.belief.weights, atol=1e-6)
    assert not loop.candidates(after, ["point"]).at(question)


def test_a_released_strategy_or_cost_model_meets_three_kinds():
    state, seen = start(), []

    def strategy(state, seconds, allowed, key):
        seen.append((type(seconds), type(allowed)))
        return jax.tree.map(lambda gain, price: 1 + gain / price, voi.gains(state), seconds)

    assert loop.ask(state, strategy, KEY).kind in KINDS
    assert loop.ask(state, strategy, KEY, flat_seconds(BAGS), PIXEL_KINDS).kind in KINDS
    assert seen == [(PerQuestion, PerQuestion)] * 2


@pytest.mark.parametrize("name", PIXEL_STRATEGIES)
def test_every_strategy_fills_a_batch_of_every_kind_without_repeats(name):
    state = clicked(start(), [(0, 0), (0, 40)])
    for kind in PIXEL_KINDS:
        seconds = float(getattr(loop.flat_prices(loop.candidates(state, PIXEL_KINDS)), kind).max())
        batch = choose_batch(state, PIXEL_STRATEGIES[name], KEY, 3 * seconds, kinds=[kind])
        assert [question.kind for question in set(batch)] == [kind] * 3


def test_whole_masks_take_away_the_tilt_towards_rare_classes():
    state = clicked(start(), [(0, 0), (1, 40)])
    assert pixel_pool.final_settings(state.images).rarity == 0.25
    masked = state.images.marked._replace(covered=np.arange(12)[:, None] + 0 * TRUTH == 0)
    half = pixel_pool.final_settings(state.images._replace(marked=masked))
    assert half.rarity == pytest.approx(0.25 - 0.75 / 2)
