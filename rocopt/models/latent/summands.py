"""The terms of a log likelihood that has already been summed, read back from its trace."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal, Var

from rocopt.models.latent.hoisting import evaluate


def summands(function: Callable[[], list[Array]]) -> list[Array]:
    """Arrays with the same grand total as the function's, in which its last sums are undone.

    They are followed through additions, and through products with one number, as in
    `-0.5 * (r**2).sum() / variance - n * log_sd`.
    """
    traced = jax.make_jaxpr(function)()
    body = traced.jaxpr
    known = evaluate(body.eqns, dict(zip(body.constvars, traced.consts, strict=True)))
    makers = {result: equation for equation in body.eqns for result in equation.outvars}

    def value(atom: Var | Literal) -> Array:
        return jnp.asarray(atom.val if isinstance(atom, Literal) else known[atom], float)

    def opened(atom: Var | Literal) -> list[Array] | None:
        """The terms of a number that comes from a sum, or else None."""
        if isinstance(atom, Literal) or atom not in makers or value(atom).ndim:
            return None
        name, operands = makers[atom].primitive.name, makers[atom].invars
        if not all(jnp.issubdtype(x.aval.dtype, jnp.floating) for x in operands):  # type: ignore[union-attr]
            return None
        if name == "reduce_sum":
            return opened(operands[0]) or [value(operands[0])]
        if name == "dot_general" and value(operands[0]).ndim == 1:
            return [value(operands[0]) * value(operands[1])]
        if name not in ("add", "sub", "neg", "mul", "div", "convert_element_type"):
            return None
        parts = list(map(opened, operands))
        if name in ("mul", "div"):
            combine = jnp.multiply if name == "mul" else jnp.divide
            if parts[0]:
                return [combine(term, value(operands[1])) for term in parts[0]]
            if parts[1] and name == "mul":
                return [value(operands[0]) * term for term in parts[1]]
            return None
        if not any(parts):
            return None
        *first, last = (part or [value(x)] for part, x in zip(parts, operands, strict=True))
        signed = [-term for term in last] if name in ("sub", "neg") else last
        return first[0] + signed if first else signed

    return [term for result in body.outvars for term in opened(result) or [value(result)]]
