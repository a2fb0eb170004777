import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import _sigmoid_calibration

from miml_jax.svm.coupling import couple, coupled, recouple
from miml_jax.svm.platt import fit_sigmoid, fit_sigmoids, platt_targets

couple, fit_sigmoid = jax.jit(couple), jax.jit(fit_sigmoid)


@given(st.integers(0, 10**6), st.sampled_from([0.2, 1.0, 4.0]))
def test_platt_matches_scikit_learn(seed, separation):
    signs = np.where(np.arange(50) < 15, 1.0, -1.0)
    decisions = separation * signs + np.random.default_rng(seed).normal(size=50)
    sigmoid = fit_sigmoid(decisions, platt_targets(signs), np.ones(50))
    np.testing.assert_allclose(
        -np.array(sigmoid), _sigmoid_calibration(decisions, signs), atol=5e-3
    )


def test_two_examples_a_class_give_a_rising_sigmoid():
    good, inverted = [0.4, 0.6, -0.5, -0.3], [-0.2, -0.1, 0.1, 0.3]
    decisions = np.array([good] * 8 + [inverted, [0] * 4], np.float32)
    signs = np.array([[1, 1, -1, -1]] * 9 + [[0] * 4], np.float32)
    sigmoid = jax.jit(fit_sigmoids)(decisions, signs)
    assert (sigmoid(1.0) > 0.8).all() and (sigmoid(-1.0) < 0.2).all() and (sigmoid(1.0) < 1).all()


@given(st.integers(0, 10**6), st.sampled_from([0.0, 1.0, 3.0]))
def test_coupling_solves_the_linear_system_of_wu_lin_and_weng(seed, disagreement):
    random = np.random.default_rng(seed)
    strength, noise = 3 * random.normal(size=22), disagreement * random.normal(size=(22, 22))
    wins = 1 / (1 + np.exp(strength - strength[:, None] + (noise - noise.T) / 2))
    seen = np.arange(22) != 4
    r = wins[seen][:, seen] * (1 - np.eye(21))
    q = np.diag((r**2).sum(axis=0)) - r * r.T
    system = np.block([[q, np.ones((21, 1))], [np.ones(21), 0]])
    expected = np.linalg.solve(system, np.eye(22)[-1])[:-1]
    got = couple(wins[..., None].astype(np.float32), seen)[:, 0]
    np.testing.assert_allclose(got[seen], expected, atol=2e-3)
    assert got[4] == 0


@pytest.mark.parametrize(("was_seen", "joins"), [(True, True), (False, True), (False, False)])
def test_recoupling_one_class_is_coupling_anew(was_seen, joins):
    random, label, seen = np.random.default_rng(0), 3, np.arange(22) != 7
    strengths, noise = random.normal(size=(22, 50)), 0.4 * random.normal(size=(22, 22, 50))
    logits = np.float32(strengths[:, None] - strengths + noise - noise.swapaxes(0, 1))
    wins, seen[label] = jax.nn.sigmoid(logits), was_seen
    changes = jax.nn.sigmoid(logits[label].T[..., None] + np.float32([-1, 0.3, 3]))
    found = jax.jit(recouple)(jax.jit(coupled)(wins, seen), seen, label, changes, np.full(3, joins))
    seen = seen | (joins & (np.arange(22) == label))  # a copy, as JAX may still be reading it
    for own, row in zip(found.T, changes.T, strict=True):
        anew = couple(wins.at[label].set(row).at[:, label].set(1 - row), seen)
        assert np.abs(own - anew).sum(axis=0).mean() < 2e-3
