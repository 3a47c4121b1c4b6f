import jax
import numpy as np
import pytest

from rocopt.compute.kernels import precise
from rocopt.compute.old_xla import FUNCTIONS

SPECIAL = [0.0, -0.0, 1.0, -1.0, -2.0, 709.78, 709.79, -708.3, -800.0, 1.7e308, 2.3e-308]
SPECIAL += [np.inf, -np.inf, np.nan]


def arguments():
    rng = np.random.default_rng(0)
    sizes = np.exp(np.concatenate([rng.uniform(-700, 700, 20_000), rng.uniform(-40, 6.5, 20_000)]))
    return np.concatenate([sizes, -sizes, 1 + sizes, 1 - sizes, rng.uniform(-1, 3, 10**5), SPECIAL])


REAL = {name: function for (name, dtype), function in FUNCTIONS.items() if dtype == "float64"}
EPS = np.finfo(float).eps


@pytest.mark.parametrize("name", REAL)
def test_values_are_numpys_to_four_units_in_the_last_place(name):
    x = arguments()
    with precise(), np.errstate(all="ignore"):
        found, expected = np.asarray(jax.jit(REAL[name])(x)), getattr(np, name)(x)
    far = np.isfinite(x) & (np.abs(x) > 1e8) & (name in ("sin", "cos"))
    np.testing.assert_allclose(found[~far], expected[~far], rtol=4 * EPS, atol=2.3e-308)
    assert (
        np.abs(found[far] - expected[far]) <= np.minimum(2 * EPS * np.abs(x[far]), 2 + EPS)
    ).all()


def test_the_complex_exponential():
    z = np.random.default_rng(0).normal(0, [10, 1000], (1000, 2)) @ [1, 1j]
    with precise():
        found = jax.jit(FUNCTIONS["exp", "complex128"])(z)
    np.testing.assert_allclose(found, np.exp(z), rtol=8 * EPS)


@pytest.mark.parametrize("name", REAL)
def test_first_and_second_derivatives_are_jaxs(name):
    x = np.geomspace(1e-8, 300, 50)
    with precise():
        found, expected = (
            jax.jit(jax.vmap(jax.value_and_grad(jax.grad(function))))(x)
            for function in (REAL[name], getattr(jax.lax, name))
        )
        np.testing.assert_allclose(found, expected, rtol=1e-14)
