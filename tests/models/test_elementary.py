import jax
import numpy as np
import pytest

from rocopt.kernels import precise
from rocopt.models.elementary import FUNCTIONS

SPECIAL = [0.0, -0.0, 1.0, -1.0, -2.0, 709.78, 709.79, -708.3, -800.0, 1.7e308, 2.3e-308]
SPECIAL += [np.inf, -np.inf, np.nan]


def arguments():
    rng = np.random.default_rng(0)
    sizes = np.exp(np.concatenate([rng.uniform(-700, 700, 20_000), rng.uniform(-40, 6.5, 20_000)]))
    return np.concatenate([sizes, -sizes, 1 + sizes, 1 - sizes, rng.uniform(-1, 3, 10**5), SPECIAL])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_are_numpys_to_four_units_in_the_last_place(name):
    x = arguments()
    with precise(), np.errstate(all="ignore"):
        found, expected = np.asarray(jax.jit(FUNCTIONS[name])(x)), getattr(np, name)(x)
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(float).eps, atol=2.3e-308)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives_are_jaxs(name):
    x = np.geomspace(1e-8, 300, 50)
    with precise():
        found, expected = (
            jax.jit(jax.vmap(jax.value_and_grad(jax.grad(function))))(x)
            for function in (FUNCTIONS[name], getattr(jax.lax, name))
        )
        np.testing.assert_allclose(found, expected, rtol=1e-14)
