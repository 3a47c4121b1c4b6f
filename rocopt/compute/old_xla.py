"""exp, log, sin and cos in float64, as plain arithmetic that a CPU's vector units can run.

Before JAX 0.11, XLA calls the C library for each value, which takes most of the time of a typical
likelihood. These are within 4 units in the last place, and like XLA they take subnormals for zero.
Past 1e8 radians, sin and cos err by as much as their argument's own rounding.

Each ends in its one division. XLA takes all else for cheap, and would repeat it in every consumer.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import bitcast_convert_type

from rocopt.compute.compiler import OLD_XLA
from rocopt.compute.platform import on_cpu

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Constants in parts, of which all but the last are short enough for their multiples to be exact.
_LOG2 = 2977044472 / 2**32, -4.2009150726810846e-11
_PI = 52707179 / 2**24, -7830109 / 2**48, 1.2246467991473532e-16
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
_PADE = [math.comb(6, k) / math.perm(12, k) for k in range(7)]
_NODES, _WEIGHTS = (part[4:].tolist() for part in np.polynomial.legendre.leggauss(8))


def _less(x: Array, times: Array, parts: Sequence[float]) -> Array:
    return reduce(lambda rest, part: rest - times * part, parts, x)


def series(x: Array, coefficients: Sequence[float]) -> Array:
    """A polynomial by Horner's rule, from its constant term up."""
    *lower, next_highest, highest = coefficients
    return reduce(lambda total, term: total * x + term, lower[::-1], highest * x + next_highest)


def _power_of_two(exponent: Array) -> Array:
    bits = (exponent + _EXPONENT_BIAS).astype(jnp.int64) << _FRACTION_BITS
    return bitcast_convert_type(bits, jnp.float64)


@jax.custom_jvp
def _exp(x: Array) -> Array:
    """2^k exp(r), by Padé's ratio P(r)/P(−r). Each side takes half of k, which may pass 1023."""
    x = jnp.clip(x, -746.0, 710.0)
    twos = jnp.floor(x * (1 / math.log(2)) + 0.5)
    rest, whole = _less(x, twos, _LOG2), twos.astype(jnp.int32)
    even, odd = series(rest**2, _PADE[::2]), series(rest**2, _PADE[1::2])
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


def _sine(x: Array, lead: float) -> Array:
    """sin(x + lead · π), from the series about the nearest zero."""
    half_turns = jnp.floor(x * (1 / math.pi) + (0.5 + lead))
    rest = jnp.clip(_less(x, half_turns - lead, _PI), -1.6, 1.6)
    sign = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2))
    return rest * series(rest**2, _SINE) / sign


_log = jax.custom_jvp(lambda x: _logarithm(x))
_log1p = jax.custom_jvp(lambda x: _logarithm(1 + x, x))
_sin = jax.custom_jvp(lambda x: _sine(x, 0.0))
_cos = jax.custom_jvp(lambda x: _sine(x, 0.5))
_exp.defjvps(lambda change, value, x: change * value)
_log.defjvps(lambda change, value, x: change / x)
_log1p.defjvps(lambda change, value, x: change / (1 + x))
_sin.defjvps(lambda change, value, x: change * _cos(x))
_cos.defjvps(lambda change, value, x: -change * _sin(x))


def _complex_exp(z: Array) -> Array:
    size = _exp(z.real)
    return jax.lax.complex(size * _cos(z.imag), size * _sin(z.imag))


#: By the name of JAX's primitive, and the type of its argument.
FUNCTIONS: dict[tuple[str, str], Callable[[Array], Array]] = {
    ("exp", "float64"): _exp,
    ("exp", "complex128"): _complex_exp,
    ("log", "float64"): _log,
    ("log1p", "float64"): _log1p,
    ("sin", "float64"): _sin,
    ("cos", "float64"): _cos,
}


def faster(primitive: str, x: Array) -> Callable[[Array], Array] | None:
    """The function that beats XLA's own on `x`, if there is one."""
    wanted = OLD_XLA and on_cpu()
    return FUNCTIONS.get((primitive, str(x.dtype))) if wanted else None
