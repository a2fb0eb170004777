"""The solves equal JAX's own, in value and in both kinds of derivative, and never batch LAPACK."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import miml_jax as miml
from miml_jax.numerics import linalg
from tests.toy import blobs

RANDOM = np.random.default_rng(0)
MATRICES, RIGHT = RANDOM.normal(size=(3, 5, 5)) + 4 * np.eye(5), RANDOM.normal(size=(5, 2))


def through(cholesky, solve_triangular, solve):
    def total(matrix, right):
        factor = cholesky(matrix @ matrix.T)
        half = solve_triangular(factor, right, lower=True)
        both = solve_triangular(factor.T, half[:, 0], lower=False)
        return jnp.sum(jnp.sin(solve(matrix, half))) + jnp.sum(both**2)

    return total


@pytest.mark.parametrize("transform", [lambda f, _: f, jax.grad, jax.jacfwd, jax.hessian])
def test_values_and_derivatives_equal_those_of_jax(transform):
    ours = through(linalg.cholesky, linalg.solve_triangular, linalg.solve)
    theirs = through(jnp.linalg.cholesky, jax.scipy.linalg.solve_triangular, jnp.linalg.solve)
    found, expected = (
        jax.jit(jax.vmap(transform(f, (0, 1)), (0, None)))(MATRICES, RIGHT) for f in (ours, theirs)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU calls LAPACK")
def test_a_mapped_run_hands_lapack_one_matrix_at_a_time():
    bags, truth = blobs()

    def spent(gamma):
        settings = miml.ridge.Settings(miml.kernels.RBF(gamma))
        state = miml.start(bags, miml.starting_tags(truth, 0), settings, rank=16)
        annotator, key = miml.simulated_annotator(truth, 0), jax.random.key(0)
        return miml.run(state, key, annotator, miml.voi, steps=2)[0].weights.sum()

    program = jax.jit(jax.vmap(jax.grad(spent))).lower(np.float32([0.1, 0.2, 0.3])).as_text()
    shapes = re.findall(r"custom_call @lapack.*: \(tensor<([\dx]+)xf32>", program)
    assert shapes and {shape.count("x") for shape in shapes} == {1}


@pytest.mark.parametrize("size", [1, 5, 64, 150])
def test_the_inverse_and_its_gradient_equal_those_of_numpy(size):
    rows = np.random.default_rng(size).normal(size=(40, size))
    matrix = np.eye(size) + rows.T @ rows
    expected = np.linalg.inv(matrix)
    found, pull_back = jax.vjp(jax.jit(linalg.inverse), np.float32(matrix))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    (slope,) = pull_back(np.eye(size, dtype=np.float32))
    np.testing.assert_allclose((slope + slope.T) / 2, -expected @ expected, atol=1e-3)
