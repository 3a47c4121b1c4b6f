"""What a function costs, counted from its trace, so that the answer is the same on any machine."""

import math

from jax.extend.core import ClosedJaxpr, Jaxpr, jaxprs_in_params

#: The turns that a `while` loop is taken to make, and the terms of a matrix product per operation.
_TURNS, _TERMS = 8, 8
_FREE = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type", "optimization_barrier"}


def operations(traced: ClosedJaxpr | Jaxpr) -> float:
    """About how many arithmetic operations it takes. A CPU core does some 4 in a nanosecond."""
    total = 0.0
    for equation in traced.eqns:
        name, settings = equation.primitive.name, equation.params
        if bodies := list(jaxprs_in_params(settings)):
            turns = settings.get("length", _TURNS if name == "while" else 1)
            total += turns * sum(map(operations, bodies))
        elif name not in _FREE:
            shapes = [getattr(v.aval, "shape", ()) for v in (*equation.invars, *equation.outvars)]
            work: float = max(map(math.prod, shapes), default=0)
            if name == "dot_general":
                summed = math.prod(shapes[0][i] for i in settings["dimension_numbers"][0][0])
                work = math.prod(shapes[-1]) * max(summed / _TERMS, 1)
            total += work
    return total
