"""exp, log, sin and cos in float64, as plain arithmetic that a CPU's vector units can run.

Before JAX 0.11, XLA calls the C library for each value, which takes most of the time of a typical
likelihood. Its later sin and cos are still half as fast as these. They are within 4 units in the
last place, and like XLA they take subnormals for zero.
Past 1e8 radians, sin and cos err by as much as their argument's own rounding.

Each function is arranged so that its last operation is a division, and it has no other. XLA counts
a division as expensive, and so computes the result once. It counts the other operations as cheap,
and would repeat them in every consumer of the result.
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
# log 2 and π as sums of parts, for `_reduced`. All parts but the last have few enough bits for
# their whole multiples to be exact.
_LOG2 = 2977044472 / 2**32, -4.2009150726810846e-11
_PI = 52707179 / 2**24, -7830109 / 2**48, 1.2246467991473532e-16
# The Taylor coefficients of sin(x)/x in x², and those of exp's [6/6] Padé numerator in x.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
_PADE = [math.comb(6, k) / math.perm(12, k) for k in range(7)]
# The positive half of the 8-point Gauss–Legendre rule, which is symmetric.
_NODES, _WEIGHTS = (part[4:].tolist() for part in np.polynomial.legendre.leggauss(8))


def _reduced(x: Array, times: Array, parts: Sequence[float]) -> Array:
    """x − times · Σ parts, a part at a time: the range reduction of Cody and Waite (1980)."""
    return reduce(lambda rest, part: rest - times * part, parts, x)


def series(x: Array, coefficients: Sequence[float]) -> Array:
    """A polynomial at `x` by Horner's rule. The `coefficients` start with the constant term."""
    *lower, next_highest, highest = coefficients
    return reduce(lambda total, term: total * x + term, lower[::-1], highest * x + next_highest)


def _power_of_two(exponent: Array) -> Array:
    """2^exponent for whole exponents, made by writing the exponent bits of a float64."""
    bits = (exponent + _EXPONENT_BIAS).astype(jnp.int64) << _FRACTION_BITS
    return bitcast_convert_type(bits, jnp.float64)


@jax.custom_jvp
def _exp(x: Array) -> Array:
    """exp(x) = 2^k exp(r), where k is whole and exp(r) is the Padé approximant P(r)/P(−r).

    2^k itself may overflow or underflow, so the numerator and the denominator each take half of k.
    """
    x = jnp.clip(x, -746.0, 710.0)
    exponent = jnp.floor(x * (1 / math.log(2)) + 0.5)
    r, k = _reduced(x, exponent, _LOG2), exponent.astype(jnp.int32)
    even, odd = series(r**2, _PADE[::2]), series(r**2, _PADE[1::2])
    numerator, denominator = even + r * odd, even - r * odd
    return numerator * _power_of_two(k >> 1) / (denominator * _power_of_two((k >> 1) - k))


def _logarithm(x: Array, x_minus_one: Array | None = None) -> Array:
    """log x = k log 2 + log m, where x = 2^k m and m lies between √½ and √2.

    log m is the integral of 1/t from 1 to m, by Gauss–Legendre quadrature with the terms brought
    over one denominator. For log1p, `x_minus_one` gives x − 1 without the rounding error of x.
    """
    bits = bitcast_convert_type(x, jnp.int64)
    k = (bits - _ROOT_HALF_BITS) >> _FRACTION_BITS
    m_minus_one = bitcast_convert_type(bits - (k << _FRACTION_BITS), jnp.float64) - 1
    if x_minus_one is not None:
        m_minus_one = jnp.where(k == 0, x_minus_one, m_minus_one)
    m_plus_one = m_minus_one + 2
    numerator, denominator = jnp.zeros(()), jnp.ones(())
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        divisor = m_plus_one**2 - node**2 * m_minus_one**2
        numerator = numerator * divisor + 2 * weight * denominator
        denominator = denominator * divisor
    numerator = numerator * m_plus_one * m_minus_one
    numerator += k.astype(jnp.int32).astype(jnp.float64) * math.log(2) * denominator
    # The logs of infinity, of zero, and of negative numbers or NaN.
    special = jnp.where(x > 0, x, jnp.where(x == 0, -jnp.inf, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), numerator, special) / denominator


def _sine(x: Array, lead: float) -> Array:
    """sin(x + lead · π), by the Taylor series about the nearest zero."""
    half_turns = jnp.floor(x * (1 / math.pi) + (0.5 + lead))
    rest = jnp.clip(_reduced(x, half_turns - lead, _PI), -1.6, 1.6)
    sign = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2))
    return rest * series(rest**2, _SINE) / sign


_log = jax.custom_jvp(lambda x: _logarithm(x))
_log1p = jax.custom_jvp(lambda x: _logarithm(1 + x, x))
_sin = jax.custom_jvp(lambda x: _sine(x, 0.0))
_cos = jax.custom_jvp(lambda x: _sine(x, 0.5))
_exp.defjvps(lambda tangent, value, x: tangent * value)
_log.defjvps(lambda tangent, value, x: tangent / x)
_log1p.defjvps(lambda tangent, value, x: tangent / (1 + x))
_sin.defjvps(lambda tangent, value, x: tangent * _cos(x))
_cos.defjvps(lambda tangent, value, x: -tangent * _sin(x))


def _complex_exp(z: Array) -> Array:
    modulus = _exp(z.real)
    return jax.lax.complex(modulus * _cos(z.imag), modulus * _sin(z.imag))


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
    """The replacement for a JAX primitive on `x`, or None where XLA's own is as fast."""
    wanted = (OLD_XLA or primitive in ("sin", "cos")) and on_cpu()
    return FUNCTIONS.get((primitive, str(x.dtype))) if wanted else None
