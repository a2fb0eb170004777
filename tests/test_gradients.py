"""Every gradient against central finite differences, along a random direction for each leaf."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from miml_jax import kernels, ridge
from miml_jax.active import gibbs, learn, paper_voi, voi
from miml_jax.active.risk import bag_risks
from miml_jax.bags import UNLABELLED, Annotations
from miml_jax.cost import mkl, online
from miml_jax.cost.kernel_model import KernelCosts
from miml_jax.cost.models import Flat, Parts
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import capacity_for
from miml_jax.questions import open_questions
from miml_jax.svm import dual, incremental
from miml_jax.svm.coupling import couple
from miml_jax.svm.platt import fit_sigmoids
from tests.toy import blobs

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
SIGNS = np.where(np.arange(24) % 2, 1, -1).astype(np.float32)
POINTS = (RANDOM.normal(size=(24, 6)) + 0.4 * SIGNS[:, None]).astype(np.float32)
KERNEL = {"weights": [0.6, 0.4], "widths": [0.1, 0.25]}


def slopes(function, parameters, step):
    """For each parameter and each array that `function` gives: the gradient's slope, the measured
    slope, and the size of the terms that make it up, along a random direction."""
    parameters = {name: np.float32(value) for name, value in parameters.items()}
    random = np.random.default_rng(1)

    def flat(parameters):
        return jax.tree.leaves(function(parameters))

    @jax.jit
    def both(parameters, weights):
        values, pull_back = jax.vjp(flat, parameters)
        return values, pull_back(weights)[0]

    zeros = [np.zeros(x.shape, np.float32) for x in jax.eval_shape(flat, parameters)]
    for name, value in parameters.items():
        signs = np.where(np.arange(value.size) % 2, -1, 1).reshape(value.shape)
        change = np.float32(value * signs * random.uniform(0.5, 1.5, value.shape))
        up, down = (both(parameters | {name: value + h * change}, zeros)[0] for h in (step, -step))
        for index, zero in enumerate(zeros):
            weights = np.float32(random.normal(size=zero.shape))
            gradient = both(parameters, [*zeros[:index], weights, *zeros[index + 1 :]])[1][name]
            terms = weights * np.asarray(up[index] - down[index]) / (2 * step)
            slope = np.sum(np.asarray(gradient) * change)
            yield name, index, *map(float, (slope, terms.sum(), np.linalg.norm(terms)))


def check(function, parameters, step=3e-3, tolerance=0.02):
    moved = set()
    for name, index, slope, measured, size in slopes(function, parameters, step):
        assert slope == pytest.approx(measured, abs=tolerance * size + 1e-4), (name, index)
        moved |= {name} if size > 1e-3 else set()
    assert moved == set(parameters), "a parameter without effect proves nothing"


def mixture(parameters):
    parts = (
        kernels.Columns(kernels.RBF(parameters["widths"][i]), 3 * i, 3 * i + 3) for i in (0, 1)
    )
    return kernels.Mixture(parameters["weights"], tuple(parts))


@pytest.mark.parametrize("c", [0.05, 2.0], ids=["all at their bounds", "some on the margin"])
def test_svm(c):
    def solved(p):
        gram = mixture(p)(POINTS, POINTS)
        return dual.solve(dual.classification(gram, SIGNS, p["c"]), tolerance=1e-7)[:2]

    check(solved, KERNEL | {"c": c}, step=1e-2 if c < 1 else 3e-3)


def test_svr():
    def solved(p):
        gram, bounds = mixture(p)(POINTS, POINTS), p["c"] * (np.arange(24) > 2)
        return dual.solve_regression(gram, p["values"], bounds, p["epsilon"], 1e-7)[:2]

    check(solved, KERNEL | {"c": 1.0, "epsilon": 0.2, "values": np.sin(POINTS[:, 0]) + SIGNS / 3})


def test_incremental_svm():
    def grown(p):
        gram = mixture(p)(POINTS, POINTS)
        problem = dual.classification(gram[:-1, :-1], SIGNS[:-1], p["c"])
        table = incremental.tableau(problem, *dual.solve(problem, tolerance=1e-7)[:2])
        return incremental.add(problem, table, gram[-1], -SIGNS[-1], p["c"])[:2]

    check(grown, KERNEL | {"c": 2.0})


def test_platt_and_coupling():
    def probabilities(p):
        sigmoid = fit_sigmoids(p["held_out"], np.tile(SIGNS, (3, 1)))
        wins = jnp.zeros((3, 3, 4)).at[np.triu_indices(3, 1)].set(sigmoid(p["decisions"]).T)
        return couple(wins + np.tri(3)[..., None] * (1 - wins.swapaxes(0, 1)), np.ones(3, bool))

    check(probabilities, {"held_out": POINTS.T[:3], "decisions": POINTS[:4, 3:]}, step=1e-2)


def test_the_loss_that_kernel_weights_are_learned_on():
    distances = ((POINTS[:, None] - POINTS) ** 2).T[:2]
    task = mkl.REGRESSION._replace(
        solve=lambda *problem: dual.solve_regression(*problem, 0.1, 1e-7)
    )

    def loss(p):
        return mkl.held_out_loss(mkl.Parameters(**p), distances, POINTS[:, 0], np.ones(24), task)

    check(loss, {"logits": [0.5, 0.7], "log_gammas": [-0.5, 0.5], "log_c": -0.5}, step=1e-2)


@pytest.fixture(scope="module")
def pool():
    """Overlapping classes, with some tags and some region labels known."""
    bags, truth = blobs(count=12, regions=2, noise=1.5)
    order = np.arange(12)[:, None]
    regions = np.where(order < 5, truth.regions, UNLABELLED).astype(np.int32)
    return bags, Annotations(truth.tags * (order < 9), regions)


@pytest.mark.slow
def test_risk_and_vgs_value_of_information(pool, monkeypatch):
    # The Gibbs chain solves loosely, and finite differences would measure that noise.
    monkeypatch.setattr(gibbs, "_TOLERANCE", 1e-6)
    bags, known = pool
    room, allowed = capacity_for(bags, known), open_questions(bags, known)
    options = paper_voi.Options(shortlist=0, answers=0, risk_bags=0, samples=1)

    def values(p):
        settings = msk.Settings(mixture(p), p["c"], rounds=1, tolerance=1e-6)
        fit = msk.fit_in_full(bags, known, settings, capacity=room)
        posteriors = jnp.pad(fit.model.posteriors(bags.features), ((0, 0), (0, 0), (0, 1)))
        drops = paper_voi.risk_drops(fit, bags, known, allowed, KEY, p["risk"], options)
        net = jax.tree.map(jnp.subtract, drops, Flat(*p["prices"])(bags))
        asked = [value[may] for value, may in zip(net, allowed, strict=True)]
        return bag_risks(posteriors, bags.mask, known, p["risk"]), asked

    check(values, KERNEL | {"c": 2.0, "risk": [30, 50, 90], "prices": [3, 10, 50]}, 1e-3, 0.03)


@pytest.mark.slow
def test_the_default_value_of_information(pool):
    bags, known = jax.device_put(pool)

    def values(p):
        state = learn.start(bags, known, ridge.Settings(mixture(p), p["noise"]))
        return voi.voi(state, Flat(*p["prices"])(bags), None, KEY, risk=p["risk"])

    check(values, KERNEL | {"noise": 0.3, "risk": [30, 50, 90], "prices": [3, 10, 50]}, step=1e-2)


def test_cost_parameters_through_a_learned_pace(pool):
    bags, _ = pool

    def prices(p):
        model = KernelCosts(mixture(p), POINTS, p["coefficients"], p["bias"], Parts(*p["parts"]))
        base = model(bags, POINTS[:12])
        return online.expected_seconds(
            online.update(online.init(), 2, p["taken"], base.segmentation[0]), base
        )

    costs = {"coefficients": POINTS[:, 0] / 4, "bias": 3.5, "parts": [3, 0.2, 0.5], "taken": 25}
    check(prices, KERNEL | costs, step=1e-2)
