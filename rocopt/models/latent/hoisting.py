"""Splitting a function in two, so that a loop repeats only the part that changes in it.

XLA's CPU compiler leaves invariant work inside a loop, such as the log factorials of counts.
"""

from collections.abc import Callable, Sequence

import jax
from jax import Array
from jax.extend.core import JaxprEqn, Literal, Var

from rocopt.compute.axes import PyTree

#: These are repeated in the loop, where they fuse, so that their large results are never stored.
_FREE = {"broadcast_in_dim", "iota"}


def hoisted(
    function: Callable[[PyTree, PyTree], Array], fixed: PyTree, varying: PyTree
) -> tuple[list[Array], Callable[[Sequence[Array], PyTree], Array]]:
    """All that follows from `fixed` alone, and a function of that and of arrays like `varying`.

    Together they compute `function(fixed, varying)`, which is traced just once.
    """
    traced = jax.make_jaxpr(function)(fixed, varying)
    body, leaves = traced.jaxpr, jax.tree.leaves(fixed)
    arguments = body.invars[len(leaves) :]
    changing, before = set(arguments), []
    for equation in body.eqns:
        if changing.isdisjoint(_variables(equation.invars)):
            before.append(equation)
        else:
            changing.update(equation.outvars)

    needed, inside = dict.fromkeys(_variables(body.outvars)), []
    for equation in reversed(body.eqns):
        repeats = equation.primitive.name in _FREE or not changing.isdisjoint(equation.outvars)
        if repeats and any(result in needed for result in equation.outvars):
            inside.append(equation)
            needed |= dict.fromkeys(_variables(equation.invars))
    constants = dict(zip(body.constvars, traced.consts, strict=True))
    made = {*arguments, *constants, *(result for step in inside for result in step.outvars)}
    passed = [variable for variable in needed if variable not in made]
    known = evaluate(before, constants | dict(zip(body.invars, leaves, strict=False)))

    def rest(values: Sequence[Array], varying: PyTree) -> Array:
        given = zip([*passed, *arguments], [*values, *jax.tree.leaves(varying)], strict=True)
        return evaluate(inside[::-1], constants | dict(given))[body.outvars[0]]  # type: ignore[index]

    return [known[variable] for variable in passed], rest


def _variables(atoms: Sequence[Var | Literal]) -> list[Var]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def evaluate(equations: Sequence[JaxprEqn], known: dict[Var, Array]) -> dict[Var, Array]:
    """Run some equations of a jaxpr, and add their results to `known`."""
    for equation in equations:
        primitive = equation.primitive
        inputs = [x.val if isinstance(x, Literal) else known[x] for x in equation.invars]
        with equation.ctx.manager:
            result = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
        results = result if primitive.multiple_results else [result]
        known.update(zip(equation.outvars, results, strict=True))
    return known
