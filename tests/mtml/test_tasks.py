import jax
import numpy as np
import pytest
from scipy.optimize import minimize

from miml_jax.kernels import Linear
from miml_jax.mtml.network import cooccurrence, lending, object_network
from miml_jax.mtml.pool import gather, run_here
from miml_jax.mtml.tasks import joint_kernel, neighbourhood_problem, solver
from miml_jax.svm.box import solve_box
from tests.svm.objectives import dual_objective, duality_gap
from tests.toy import blobs

BAGS, TRUTH = blobs(count=8, regions=2, classes=4, noise=2.0, width=3)
POOL = gather(BAGS, TRUTH)
POINTS = BAGS.features[BAGS.mask].astype(float)
SHARING, C = 0.6, 0.5


@pytest.fixture(scope="module")
def network():
    return object_network(Linear(), POOL, POOL.given_labels, neighbours=2, visual_share=0.6)


def test_network_follows_equations_3_to_5(network):
    means = np.stack([POINTS[POOL.given_labels == label].mean(axis=0) for label in range(4)])
    apart = ~np.eye(4, dtype=bool)

    def unit(values):
        return (values[apart] - values[apart].min()) / np.ptp(values[apart])

    expected = 0.6 * unit(means @ means.T) + 0.4 * unit(cooccurrence(POOL.tags))
    np.testing.assert_allclose(network.correlation[apart], expected, atol=1e-5)
    for row, linked in zip(
        expected.reshape(4, 3), network.neighbours[apart].reshape(4, 3), strict=True
    ):
        assert linked.tolist() == (row > row.min()).tolist()
    tags = np.array([[1, 1, -1], [1, -1, -1], [-1, 1, 1], [1, 1, -1]])
    np.testing.assert_allclose(cooccurrence(tags)[0, 1:], [-0.5 * np.log(0.5 / 1.5), 0])


def test_a_class_borrows_less_the_more_tags_it_has(network):
    tags = np.where(np.arange(18)[:, None] < [2, 18, 2, 2], 1, -1)
    np.testing.assert_allclose(lending(network, tags, 2).sum(axis=0), [1.5, 1.1, 1.5, 1.5], 1e-5)
    np.testing.assert_array_equal(lending(network, tags, 0), np.eye(4))


def test_dual_and_classifier_match_the_primal_solved_by_scipy(network):
    """With a linear kernel, Eq. 7 can be solved as it stands, for `W0` and each `V_t`."""
    problem = neighbourhood_problem(POOL, POOL.given_labels, network, C, SHARING, 0)
    count, x = len(problem.rows), POINTS[problem.rows]
    assert count == 3 * np.sum(POOL.given_labels == 0) + np.sum(POOL.given_labels != 0)
    semantic = np.linalg.cholesky(problem.coupling - (1 - SHARING - 1e-9) * np.eye(3))
    lam = 1 / (1 - SHARING)

    def machines(z):  # [task, feature]
        return semantic @ z[:9].reshape(3, 3) + z[9:18].reshape(3, 3)

    def margins(z):
        return problem.signs * np.sum(machines(z)[problem.tasks] * x, axis=1) - 1 + z[18:]

    primal = minimize(
        lambda z: (z[:9] @ z[:9] + lam * z[9:18] @ z[9:18]) / 2 + C * z[18:].sum(),
        np.append(np.zeros(18), np.ones(count)),
        method="SLSQP",
        bounds=[(None, None)] * 18 + [(0, None)] * count,
        constraints={"type": "ineq", "fun": margins},
        options={"ftol": 1e-10, "maxiter": 500},
    )
    rows = np.arange(count)
    matrix = jax.jit(lambda p: joint_kernel(Linear(), POOL.features, p)(rows, rows))(problem)
    alpha, slopes, _ = solve_box(matrix, problem.upper, tolerance=1e-4)
    assert dual_objective(alpha, slopes) == pytest.approx(primal.fun, rel=1e-3)
    assert abs(duality_gap(alpha, slopes, problem.upper)) < 1e-3 * primal.fun

    def problem_of(label):
        return neighbourhood_problem(POOL, POOL.given_labels, network, C, SHARING, label)

    support, weights = run_here("", solver(Linear(), POOL, problem_of, 64, 1), 1)[0]
    np.testing.assert_allclose(
        weights @ POINTS[support], problem.votes @ machines(primal.x), atol=0.02
    )
