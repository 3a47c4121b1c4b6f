"""A continuous site as a function of coordinates that are about standard normal under its prior.

A location-scale family becomes loc + scale · ε, where the density of ε does not involve the scale.
So the centred and non-centred forms of a model have one integrand, which is exact at a scale of 0.
Other families go through NumPyro's bijection, shifted and scaled to their mean and variance.
"""

import math
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln, log_ndtr
from numpyro.distributions.transforms import biject_to

from rocopt.models.priors import interior, unwrapped

#: Past this, rounding would spoil a gamma or beta density. Its sd is then 1e-4 of its mean.
_MOST_CONCENTRATION = 1e8
_TRANSFORMED = dist.LogNormal, dist.InverseGamma, dist.TransformedDistribution
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


def unit_shape(site: dist.Distribution) -> tuple[int, ...]:
    """The shape of the array of a site's independent units, whatever `to_event` has grouped."""
    shape = site.shape()
    return shape[: len(shape) - unwrapped(site).event_dim]


def coordinate_shape(site: dist.Distribution) -> tuple[int, ...]:
    """That of its coordinates: `unit_shape`, and then those of one unit."""
    return biject_to(unwrapped(site).support).inverse_shape(site.shape())


def placeholder(site: dist.Distribution) -> Array:
    """A value for a site on which nothing that is wanted depends."""
    return jnp.zeros(site.shape(), int) if site.support.is_discrete else interior(site)


def standardised(site: dist.Distribution, eps: Array) -> tuple[Array, Array]:
    """The site's value at the coordinates `eps`, and the log density of each unit's coordinates."""
    site = unwrapped(site)
    kind = type(site)
    if kind is dist.Normal:
        return site.loc + site.scale * eps, log_normal(eps)
    if kind is dist.MultivariateNormal:
        return site.loc + (site.scale_tril * eps[..., None, :]).sum(-1), log_normal(eps).sum(-1)
    if kind in (dist.StudentT, dist.Cauchy):
        value, log_density = _student(jnp.asarray(getattr(site, "df", 1), float), eps)
        return site.loc + site.scale * value, log_density
    if kind is dist.Laplace:  # its quantile at Φ(ε), which smooths the kink away
        size = -log_ndtr(-jnp.abs(eps)) - math.log(2)
        return site.loc + site.scale * jnp.sign(eps) * size, log_normal(eps)
    if kind in (dist.Logistic, dist.Gumbel):
        return site.loc + site.scale * eps, kind(0.0, 1.0).log_prob(eps)
    if kind in (dist.HalfNormal, dist.HalfCauchy):
        return site.scale * jnp.exp(eps), kind(1.0).log_prob(jnp.exp(eps)) + eps
    if kind in (dist.Gamma, dist.Chi2):
        return _gamma(jnp.asarray(site.concentration, float), site.rate, eps)
    if kind in (dist.Beta, dist.BetaProportion):
        return _beta(jnp.asarray(site.concentration1, float), site.concentration0, eps)
    if kind in _TRANSFORMED and not site.event_dim:
        value, log_density = standardised(site.base_dist, eps)
        for transform in site.transforms:
            value = transform(value)
        return value, log_density
    return _through_bijection(site, eps)


def log_normal(eps: Array) -> Array:
    """The standard normal's log density."""
    return -0.5 * eps * eps - _LOG_ROOT_2PI


def _student(dof: Array, eps: Array) -> tuple[Array, Array]:
    """t = √ν sinh(ε/√ν), so that ε has the log-concave density cosh(ε/√ν)^−ν."""
    dof = jnp.minimum(dof, _MOST_CONCENTRATION)
    growth = jnp.exp(eps * dof**-0.5)
    decay = 1 / growth
    constant = gammaln((dof + 1) / 2) - gammaln(dof / 2) - jnp.log(dof * math.pi) / 2
    return dof**0.5 / 2 * (growth - decay), constant - dof * jnp.log((growth + decay) / 2)


def _gamma(shape: Array, rate: Array, eps: Array) -> tuple[Array, Array]:
    """The value is its mean times exp(ε/√shape)."""
    mean, shape = shape / rate, jnp.minimum(shape, _MOST_CONCENTRATION)
    log_ratio = eps * shape**-0.5
    ratio = jnp.exp(log_ratio)
    constant = (shape - 0.5) * jnp.log(shape) - gammaln(shape)
    return jnp.maximum(mean * ratio, 1e-300), constant + shape * (log_ratio - ratio)


def _beta(a: Array, b: Array, eps: Array) -> tuple[Array, Array]:
    """The density is taken from the logit, which can tell values closer to 1 than a float can."""
    cut = jnp.minimum(_MOST_CONCENTRATION / (a + b), 1)
    a, b = a * cut, b * cut
    width = jnp.sqrt(1 / a + 1 / b)
    logit = jnp.log(a / b) + width * eps
    constant = jnp.log(width) + gammaln(a + b) - gammaln(a) - gammaln(b)
    value = jnp.clip(jax.nn.sigmoid(logit), 1e-300, 1 - 2**-53)
    return value, constant + a * logit - (a + b) * jax.nn.softplus(logit)


def _through_bijection(site: dist.Distribution, eps: Array) -> tuple[Array, Array]:
    transform = biject_to(site.support)
    centre, log_width = jnp.zeros(()), jnp.zeros(())
    if not site.event_dim:
        with suppress(Exception):  # it may have no formula for its moments, or none that traces
            mean = jnp.asarray(site.mean, float)
            at = transform.inv(mean)
            log_sd = jnp.log(site.variance) / 2 - transform.log_abs_det_jacobian(at, mean)
            known = jnp.isfinite(at + log_sd)
            centre, log_width = jnp.where(known, at, 0), jnp.where(known, log_sd, 0)
    # The integral is the same for any centre and width, so its derivatives need not follow them.
    centre, log_width = jax.lax.stop_gradient((centre, log_width))
    free = centre + jnp.exp(log_width) * eps
    value = transform(free)
    return value, site.log_prob(value) + transform.log_abs_det_jacobian(free, value) + log_width
