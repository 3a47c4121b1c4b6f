"""A search for planets in a star's radial velocities: `python examples/radial_velocity.py`.

The priors are those of the EPRV3 evidence challenge (Nelson et al., arXiv:1806.04683). Times are in
days, and velocities in m/s.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import rocopt

ANY_PERIOD = 1.25, 1e4
MOST_OFFSET, MOST_JITTER, MOST_AMPLITUDE = 1000.0, 99.0, 999.0


def eccentric_anomaly(mean, e):
    """The cosine and sine of the E that solves Kepler's equation, E − e sin E = mean.

    The first guess is the cubic of Markley (1995). One step of Halley's method leaves under 1e-10.
    """
    mean = mean - 2 * np.pi * jnp.round(mean / (2 * np.pi))
    alpha = (3 * np.pi**2 + 1.6 * np.pi * (np.pi - abs(mean)) / (1 + e)) / (np.pi**2 - 6)
    d = 3 * (1 - e) + alpha * e
    q, r = 2 * alpha * d * (1 - e) - mean**2, 3 * alpha * d * (d - 1 + e) * mean + mean**3
    w = jnp.exp(2 / 3 * jnp.log(abs(r) + jnp.sqrt(q**3 + r**2)))
    guess = jax.lax.stop_gradient((2 * r * w / (w**2 + w * q + q**2) + mean) / d)
    cos, sin = jnp.cos(guess), jnp.sin(guess)
    miss, slope = guess - e * sin - mean, 1 - e * cos
    step = -miss * slope / (slope**2 - miss * e * sin / 2)
    return cos - step * (sin + step * cos / 2), sin + step * (cos - step * sin / 2)


def velocity(times, theta):
    """The star's velocity. Each of the planets' parameters has one entry per planet."""
    total = theta["offset"]
    for i, e in enumerate(jnp.minimum(theta["eccentricity"], 1 - 1e-9)):
        mean = 2 * np.pi * times * jnp.exp(-theta["log_period"][i]) + theta["anomaly"][i]
        cos, sin = eccentric_anomaly(mean, e)
        root, omega = jnp.sqrt(1 - e**2), theta["periastron"][i]
        # This is cos(ν + ω) + e cos ω, with ν the true anomaly.
        curve = root * (root * cos * jnp.cos(omega) - sin * jnp.sin(omega)) / (1 - e * cos)
        total += jnp.expm1(theta["log1p_amplitude"][i]) * curve
    return total


def model(times, errors, covariance=None, planets=1, periods=ANY_PERIOD):
    """So many planets against none, with an unknown offset and an unknown white jitter.

    Args:
        times: When each velocity was measured.
        errors: The sd of each measurement.
        covariance: That of any further noise, such as the star's activity.
        planets: How many there are under H1. They are not ordered.
        periods: The shortest and longest period: one pair for all planets, or a pair for each.
    """
    times, variances, axes = np.asarray(times), np.square(errors), None
    if covariance is not None:  # the jitter adds to the eigenvalues, and leaves the axes alone
        variances, axes = np.linalg.eigh(covariance + np.diag(variances))

    def noise(theta):
        return dist.Normal(0.0, jnp.sqrt(variances + jnp.expm1(theta["log1p_jitter"]) ** 2))

    def log_likelihood(x, theta):
        residuals = x - velocity(times, theta)
        value = noise(theta).log_prob(residuals if axes is None else residuals @ axes).sum()
        return jnp.where(jnp.all(theta["eccentricity"] < 1), value, -jnp.inf)

    def simulate(key, theta):
        drawn = noise(theta).sample(key)
        return velocity(times, theta) + (drawn if axes is None else axes @ drawn)

    prior = {
        "offset": dist.Uniform(-MOST_OFFSET, MOST_OFFSET),
        "log1p_jitter": dist.Uniform(0.0, np.log1p(MOST_JITTER)),
        "log1p_amplitude": dist.Uniform(0.0, np.log1p(MOST_AMPLITUDE)).expand([planets]),
        "log_period": dist.Uniform(*np.log(np.broadcast_to(periods, (planets, 2))).T),
        "eccentricity": dist.Weibull(0.2 * np.sqrt(2), 2.0).expand([planets]),  # Rayleigh(0.2)
        "periastron": rocopt.Phase((planets,)),
        "anomaly": rocopt.Phase((planets,)),  # the mean anomaly at time 0
    }
    return rocopt.Model(log_likelihood, prior, {"log1p_amplitude": 0.0}, simulate)


def main():
    rng = np.random.default_rng(0)
    times, errors = np.sort(rng.uniform(0, 400, 60)), rng.uniform(0.8, 1.5, 60)
    search = model(times, errors)
    planet = {"log1p_amplitude": np.log1p(3.0), "log_period": np.log(23.4), "eccentricity": 0.2}
    planet |= {"periastron": 1.0, "anomaly": -2.0}
    star = {"offset": 12.0, "log1p_jitter": np.log1p(0.8)}
    x = rocopt.simulate(search, star | planet)[0]
    found = rocopt.detect(search, x)
    print(f"log BF01 = {found.log_bf01:.2f} ± {found.log_bf01_error:.2f}")
    low, median, high = np.exp(np.quantile(found.params["log_period"], [0.05, 0.5, 0.95]))
    print(f"The period is {median:.2f} days ({low:.2f} to {high:.2f}). The true one is 23.4.")


if __name__ == "__main__":
    main()
