import numpy as np
import pytest
from scipy.optimize import minimize

from miml_jax.svm.box import solve_box
from tests.svm.objectives import dual_objective, duality_gap
from tests.toy import two_classes

GRAM, SIGNS = two_classes()
QUADRATIC = GRAM * SIGNS * SIGNS[:, None]


@pytest.mark.parametrize("c", [0.1, 10.0])
def test_reaches_the_optimum_of_an_independent_solver(c):
    upper = np.float32(c * np.linspace(0.5, 1.5, 40))
    upper[:5] = 0
    peer = minimize(
        lambda a: (a @ QUADRATIC @ a / 2 - a.sum(), QUADRATIC @ a - 1),
        np.zeros(40),
        jac=True,
        method="SLSQP",
        bounds=[(0, bound) for bound in upper],
        options={"ftol": 1e-12, "maxiter": 500},
    )
    alpha, slopes, converged = solve_box(QUADRATIC, upper, tolerance=1e-4)
    assert converged and not alpha[:5].any()
    np.testing.assert_allclose(alpha, peer.x, atol=0.01 * c)
    assert dual_objective(alpha, slopes) == pytest.approx(-peer.fun, rel=1e-4)
    assert abs(duality_gap(alpha, slopes, upper)) < 1e-3 * -peer.fun


def test_says_when_it_runs_out_of_steps():
    solution = solve_box(QUADRATIC, np.full(40, 1e5, np.float32), tolerance=1e-4, sweeps=1)
    assert not solution.converged and np.isfinite(solution.alpha).all()
