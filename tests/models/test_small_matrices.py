"""Linear algebra across lanes against NumPy, at sizes on both sides of each change of method."""

import jax
import numpy as np
import pytest

from rocopt.compute import lanes
from rocopt.compute.kernels import kernel, to_host
from rocopt.models.exoplanet.determinant import logdet_of_sum


@kernel
def logdet_and_slope(weights, terms):
    return jax.jvp(lambda w: logdet_of_sum(list(w), terms), (weights,), (weights,))


def positive_matrices(*shape):
    roots = np.random.default_rng(0).normal(size=(*shape, shape[-1] + 2))
    return roots @ roots.mT


@pytest.mark.parametrize(("size", "count"), [(1, 2), (8, 5), (3, 44), (11, 5), (21, 2), (101, 2)])
def test_log_determinants_and_their_slopes(size, count):
    terms = positive_matrices(3, count, size)
    weights = np.random.default_rng(1).uniform(size=(3, count))
    weights[2] *= -1  # not positive definite
    value, slope = to_host(logdet_and_slope(*lanes.lanes_last((weights, 10 * terms))))
    added = 10 * np.einsum("lk,lkij->lij", weights, terms)[:2]
    matrices = np.eye(size) + added
    np.testing.assert_allclose(value[:2], np.linalg.slogdet(matrices)[1], rtol=1e-12)
    traces = np.trace(np.linalg.solve(matrices, added), axis1=1, axis2=2)
    np.testing.assert_allclose(slope[:2], traces, rtol=1e-10)
    assert not np.isfinite(value[2])


@pytest.mark.parametrize("size", [1, 16, 17])
def test_cholesky_factors_and_their_inverses(size):
    matrices = positive_matrices(3, size)
    matrices[2] *= -1
    root, inverse = lanes.lanes_first(to_host(kernel(lanes.cholesky)(lanes.lanes_last(matrices))))
    expected = np.linalg.cholesky(matrices[:2])
    np.testing.assert_allclose(root[:2], expected, atol=1e-12)
    np.testing.assert_allclose(inverse[:2], np.linalg.inv(expected), atol=1e-12)
    assert np.isnan(np.diag(root[2])).all()
