import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from rocopt.compute.lanewise import lanewise

TABLE = np.random.default_rng(0).normal(size=(5, 3)).round(2).tolist()
FUNCTIONS = {
    "logistic": lambda x, b: dist.Bernoulli(logits=jnp.array(TABLE) @ b).log_prob(x > 0).sum(),
    "outer": lambda x, b: jnp.logaddexp(x[:, None] * b, jnp.array(TABLE)).max(0) @ jnp.sort(b),
    "complex": lambda x, b: jnp.abs(jnp.fft.fft(x) - jnp.exp(1j * b[0])).sum(),
    "loop": lambda x, b: jax.lax.scan(lambda s, v: (jnp.tanh(s * b[1] + v), s), b[0], x)[1].sum(),
    "branch": lambda x, b: jax.lax.cond(x[0] > 0, jnp.sum, jnp.prod, b) + x[jnp.argmax(b)],
    "matrix": lambda x, b: dist.MultivariateNormal(b, jnp.eye(3) + b[0] ** 2).log_prob(x[:3]),
    "clip": lambda x, b: jax.nn.softplus(jnp.clip(x, b[0] - 9, 0.5)).at[1].set(b[2]).sum(),
    "counts": lambda x, b: dist.Poisson(jnp.exp(b[0] * x)).log_prob(jnp.round(x**2)).sum(),
    "zero weight": lambda x, b: jax.scipy.special.xlogy(jnp.zeros(5), jnp.exp(b[0] * x)).sum(),
    "constant": lambda x, b: jnp.float32(2.0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("width", [3, 5])  # as long as an axis of the data, to expose mix-ups
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_and_gradients_are_those_of_vmap(name, width, dtype):
    rng = np.random.default_rng(1)
    x, b = (rng.normal(size=(size, width)).astype(dtype) for size in (5, 3))

    def both(mapped):
        return mapped(x, b), jax.grad(lambda b: mapped(x, b).sum())(b)

    with jax.enable_x64(dtype == "f8"):
        ours = jax.jit(lambda: both(lambda *args: lanewise(FUNCTIONS[name], *args)))()
        theirs = jax.jit(lambda: both(jax.vmap(FUNCTIONS[name], -1, -1)))()
    error = 100 * np.finfo(dtype).eps
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, rtol=10 * error, atol=error)
