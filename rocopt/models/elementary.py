"""exp and log in float64, as plain arithmetic that a CPU's vector units can run.

Before JAX 0.11, XLA calls the C library for each value, which takes most of the time of a typical
likelihood. These are within 4 units in the last place, and like XLA they take subnormals for zero.

Each ends in its one division. XLA takes all else for cheap, and would repeat it in every consumer.
"""

import math
from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import bitcast_convert_type

from rocopt.kernels import OLD_XLA

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# log 2 in two parts. The first is short enough for its multiples to be exact.
_LOG2_HEAD, _LOG2_TAIL = 2977044472 / 2**32, -4.2009150726810846e-11
_PADE = [math.comb(6, k) / math.perm(12, k) for k in range(7)]
_NODES, _WEIGHTS = (part[4:].tolist() for part in np.polynomial.legendre.leggauss(8))


def _power_of_two(exponent: Array) -> Array:
    bits = (exponent + _EXPONENT_BIAS).astype(jnp.int64) << _FRACTION_BITS
    return bitcast_convert_type(bits, jnp.float64)


@jax.custom_jvp
def _exp(x: Array) -> Array:
    """2^k exp(r), by Padé's ratio P(r)/P(−r). Each side takes half of k, which may pass 1023."""
    x = jnp.clip(x, -746.0, 710.0)
    twos = jnp.floor(x * (1 / math.log(2)) + 0.5)
    rest, whole = x - twos * _LOG2_HEAD - twos * _LOG2_TAIL, twos.astype(jnp.int32)
    even, odd = (
        reduce(lambda total, term: total * rest**2 + term, _PADE[first::-2]) for first in (6, 5)
    )
    top, bottom = even + rest * odd, even - rest * odd
    return top * _power_of_two(whole >> 1) / (bottom * _power_of_two((whole >> 1) - whole))


def _logarithm(x: Array, less_one: Array | None = None) -> Array:
    """k log 2 + log m, where m is near 1, by Gauss and Legendre's rule for the integral of 1/t."""
    bits = bitcast_convert_type(x, jnp.int64)
    twos = (bits - _ROOT_HALF_BITS) >> _FRACTION_BITS
    below = bitcast_convert_type(bits - (twos << _FRACTION_BITS), jnp.float64) - 1
    if less_one is not None:
        below = jnp.where(twos == 0, less_one, below)
    above = below + 2
    top, bottom = jnp.zeros(()), jnp.ones(())
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        gap = above**2 - node**2 * below**2
        top, bottom = top * gap + 2 * weight * bottom, bottom * gap
    top = top * above * below + twos.astype(jnp.int32).astype(jnp.float64) * math.log(2) * bottom
    special = jnp.where(x > 0, x, jnp.where(x == 0, -jnp.inf, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), top, special) / bottom


_log = jax.custom_jvp(lambda x: _logarithm(x))
_log1p = jax.custom_jvp(lambda x: _logarithm(1 + x, x))
_exp.defjvps(lambda change, value, x: change * value)
_log.defjvps(lambda change, value, x: change / x)
_log1p.defjvps(lambda change, value, x: change / (1 + x))

#: By the names of JAX's primitives.
FUNCTIONS: dict[str, Callable[[Array], Array]] = {"exp": _exp, "log": _log, "log1p": _log1p}


def are_faster(dtype: np.dtype) -> bool:
    """Whether `FUNCTIONS` beat XLA's own on values of this type."""
    return OLD_XLA and dtype == np.float64 and jax.default_backend() == "cpu"
