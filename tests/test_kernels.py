import jax
import numpy as np
import pytest
from sklearn.metrics import pairwise

from miml_jax import kernels
from miml_jax.bags import pack
from miml_jax.numerics import nystrom
from tests.toy import blobs

X, Y = np.random.default_rng(0).random((2, 7, 5)).astype(np.float32)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (kernels.Linear(), X @ Y.T),
        (kernels.Polynomial(0.3), pairwise.polynomial_kernel(X, Y, 2, 0.3)),
        (kernels.RBF(0.7), pairwise.rbf_kernel(X, Y, 0.7)),
        (kernels.ChiSquared(0.7), pairwise.chi2_kernel(X, Y, 0.7)),
        (
            kernels.Mixture(
                np.array([0.25, 0.75]), (kernels.Linear(), kernels.Columns(kernels.RBF(2.0), 1, 3))
            ),
            0.25 * X @ Y.T + 0.75 * pairwise.rbf_kernel(X[:, 1:3], Y[:, 1:3], 2.0),
        ),
    ],
)
def test_base_kernels_match_scikit_learn(kernel, expected):
    np.testing.assert_allclose(jax.jit(lambda k: k(X, Y))(kernel), expected, atol=1e-5)


def test_set_kernels_match_their_sums():
    bags, gram = pack([X[:3], X[3:]]), pairwise.rbf_kernel(X, X, 1.0)
    nsk = kernels.normalised_set_kernel(kernels.RBF(1.0), bags, bags)
    assert nsk[0, 1] == pytest.approx(gram[:3, 3:].mean(), abs=1e-5)
    p = np.array([[0.1, 0.5, 0.2, 0.9], [0.3, 0.3, 0.8, 0.1]], np.float32)
    printed = p[0, :3] @ gram[:3, 3:] @ p[1]
    for normalised, expected in [(False, printed), (True, printed / 0.8 / 1.5)]:
        got = kernels.multi_label_set_kernel(kernels.RBF(1.0), bags, p, bags, p, normalised)
        assert got[0, 1] == pytest.approx(expected, abs=1e-5)


def test_default_kernel_ignores_units_offsets_and_an_outlier():
    bags, _ = blobs()

    def gram(features):
        return kernels.default_kernel(bags._replace(features=features))(features[0], features[1])

    units = np.float32([1e4, 1e-3, 1, 1, 50, 1])
    np.testing.assert_allclose(
        gram(bags.features * units + 10 * units), gram(bags.features), atol=1e-3
    )
    spoilt = bags.features.copy()
    spoilt[-1, -1] = 1e12
    np.testing.assert_allclose(gram(spoilt), gram(bags.features), atol=0.02)


def test_feature_map_reproduces_the_kernel():
    bags, _ = blobs()
    kernel, flat = kernels.default_kernel(bags), bags.features.reshape(-1, 6)
    mapped = nystrom.embed(nystrom.fit_feature_map(kernel, bags.features, bags.mask, 30, 60), flat)
    assert np.abs(mapped @ mapped.T - kernel(flat, flat)).mean() < 0.005
