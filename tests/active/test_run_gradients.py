"""Gradients through whole runs against finite differences, where the kernel's map truncates."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import miml_jax as miml
from miml_jax import Question, strategies
from miml_jax.cost.models import Flat
from tests.test_gradients import check
from tests.toy import blobs

BAGS, TRUTH = blobs(count=60, noise=1.5)
TEST, TEST_TRUTH = blobs(seed=1, noise=1.5)
RANK = 12  # of 48 landmarks
PARAMETERS = {
    "gamma": 0.05,
    "noise": 0.4,
    "prices": [3, 4, 9],
    "constants": [*strategies.VoiConstants()],
}


def run(p, key, allowed=None, steps=4, temperature=0.5):
    settings = miml.ridge.Settings(miml.kernels.RBF(p["gamma"]), p["noise"], sharpness=6.0)
    state = miml.start(BAGS, miml.starting_tags(TRUTH, 0, 1), settings, rank=RANK)
    constants = strategies.VoiConstants(*p["constants"])
    return miml.run(
        state,
        key,
        miml.simulated_annotator(TRUTH, 0),
        jax.tree_util.Partial(strategies.unceasing_voi, constants=constants, shortlist=None),
        steps=steps,
        seconds=Flat(*p["prices"]),
        allowed=allowed,
        score=miml.held_out_score(state, TEST, TEST_TRUTH, miml.scores.soft_accuracy),
        temperature=temperature,
    )[1]


def test_the_map_truncates_and_its_gradient_follows_the_subspace():
    def gram(p):
        space = miml.ridge.embed(BAGS, miml.kernels.RBF(p["gamma"]), RANK)
        flat = space.instances.reshape(-1, RANK)
        return flat @ flat.T

    assert np.diagonal(gram(PARAMETERS)).mean() < 0.7  # it is 1 where nothing is lost
    check(gram, {"gamma": 0.05}, tolerance=0.01)


@pytest.mark.slow
def test_scores_and_log_probabilities_along_a_run():
    def along(p):
        steps = run(p, jax.random.key(0))
        return steps.score, steps.log_probability

    check(along, PARAMETERS)


@pytest.mark.slow
def test_the_estimate_is_the_gradient_of_the_expected_score():
    """With three questions and two steps there are six runs, so the expectation is exact."""
    allowed = jax.tree.map(lambda price: price < 0, miml.flat_seconds(BAGS))
    for question in (Question("tag", 3), Question("region", 4, 0), Question("region", 5, 0)):
        allowed = allowed.updated(question, True)
    keys = jax.random.split(jax.random.key(0), 4000)

    @jax.jit
    def estimate(price):
        def total(price):
            p = PARAMETERS | {"prices": [price, 4.0, 9.0]}
            steps = jax.vmap(partial(run, p, allowed=allowed, steps=2, temperature=2.0))(keys)
            rewards = steps.score - steps.score_before
            return miml.expected_total(rewards, steps.log_probability), steps

        return jax.grad(total, has_aux=True)(price)

    def exact(price):
        steps = jax.device_get(estimate(price)[1])
        orders = np.unique(steps.question.bag, axis=0, return_index=True)
        assert {*itertools.permutations((3, 4, 5), 2)} <= set(map(tuple, orders[0]))
        chances = np.exp(steps.log_probability.sum(axis=1))[orders[1]]
        assert chances.sum() == pytest.approx(1, abs=1e-3)
        return chances @ steps.score[orders[1], -1]

    measured = (exact(jnp.float32(1.02)) - exact(jnp.float32(0.98))) / 0.04
    assert abs(measured) > 5e-4
    assert estimate(jnp.float32(1.0))[0] == pytest.approx(measured, rel=0.15)
