"""`vmap` that keeps the lanes last in every intermediate array.

`jax.vmap` moves them to the front whenever an operation broadcasts. XLA then fuses those transposes
into the exponentials and logarithms around them, which lose their vector units and run up to three
times slower. This module interprets a function's jaxpr and maps one equation at a time, which gives
the same numbers without the transposes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from rocopt.compute import old_xla
from rocopt.compute.axes import LanesLast, PyTree
from rocopt.compute.lanes import fusion_barrier

#: The elementwise primitives whose operands may differ in shape.
_BROADCASTING = {
    *("add", "sub", "mul", "div", "rem", "pow", "max", "min", "atan2", "complex", "clamp"),
    *("and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge", "select_n"),
}


class _Value(NamedTuple):
    """A variable of the jaxpr. If it `has_lanes` they are last; otherwise all lanes share it."""

    array: Array
    has_lanes: bool


def lanewise(function: Callable[..., PyTree], *args: LanesLast) -> LanesLast:
    """Apply `function` in each lane, like `jax.vmap(function, in_axes=-1, out_axes=-1)(*args)`."""
    leaves = jax.tree.leaves(args)
    width = leaves[0].shape[-1]
    one_lane = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), args)
    jaxpr, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*one_lane)
    results = _interpret(jaxpr, [_Value(leaf, True) for leaf in leaves], width)
    arrays = [_with_lanes(result, width) for result in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), arrays)


def _with_lanes(value: _Value, width: int) -> Array:
    """The value's array as (..., lanes). A shared value is repeated in each lane."""
    if value.has_lanes:
        return value.array
    return jnp.broadcast_to(jnp.expand_dims(value.array, -1), (*jnp.shape(value.array), width))


def _interpret(jaxpr: ClosedJaxpr, inputs: Sequence[_Value], width: int) -> list[_Value]:
    """Evaluate a jaxpr that was traced for one lane, in all `width` lanes."""
    body, constants = jaxpr.jaxpr, [_Value(constant, False) for constant in jaxpr.consts]
    environment = dict(zip([*body.constvars, *body.invars], [*constants, *inputs], strict=True))

    def read(names: Sequence[Var | Literal]) -> list[_Value]:
        return [_Value(n.val, False) if isinstance(n, Literal) else environment[n] for n in names]

    for equation in body.eqns:
        results = _map_equation(equation, read(equation.invars), width)
        environment.update(zip(equation.outvars, results, strict=True))
    return read(body.outvars)


def _map_equation(equation: JaxprEqn, inputs: list[_Value], width: int) -> list[_Value]:
    """Evaluate one equation of a jaxpr in all lanes, and leave the lanes last in its results."""
    primitive, has_lanes = equation.primitive, any(value.has_lanes for value in inputs)
    if primitive.name == "jit":
        return _interpret(equation.params["jaxpr"], inputs, width)

    def bind(*arrays: Array) -> list[Array]:
        with equation.ctx.manager:
            result = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
        return result if primitive.multiple_results else [result]

    if not has_lanes:
        return [_Value(array, False) for array in bind(*(value.array for value in inputs))]
    if len(inputs) == 1 and (faster := old_xla.faster(primitive.name, inputs[0].array)):
        # The replacement is long, so it is computed once, in a loop of its own.
        return [_Value(fusion_barrier(faster(inputs[0].array)), True)]
    if primitive.name in _BROADCASTING or primitive.name == "custom_jvp_call":
        shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
        fully = primitive.name in _BROADCASTING
        inputs = [_broadcast_operand(value, shape, width, fully) for value in inputs]
    axes = [-1 if value.has_lanes else None for value in inputs]
    mapped = jax.vmap(bind, axes, -1)
    if primitive.name == "custom_jvp_call":  # such as xlogy or softplus
        mapped = _inlined_custom_jvp(mapped, equation.params["call_jaxpr"], inputs, width)
    arrays = mapped(*(value.array for value in inputs))
    # Without the barrier, XLA would write the next operation's result over a matrix product, in
    # place and without vector instructions.
    return [
        _Value(fusion_barrier(x) if primitive.name == "dot_general" else x, True) for x in arrays
    ]


def _inlined_custom_jvp(
    mapped: Callable[..., list[Array]], jaxpr: ClosedJaxpr, inputs: list[_Value], width: int
) -> Callable[..., list[Array]]:
    """A `custom_jvp` call whose body is interpreted here too, and which keeps its derivative rule.

    The values come from interpreting `jaxpr`, the call's body. The derivatives come from `mapped`,
    which is the original call under `vmap`.
    """
    has_lanes = [value.has_lanes for value in inputs]

    @jax.custom_jvp
    def function(*arrays: Array) -> list[Array]:
        results = _interpret(jaxpr, list(map(_Value, arrays, has_lanes)), width)
        return [_with_lanes(result, width) for result in results]

    @partial(function.defjvp, symbolic_zeros=True)
    def jvp_rule(
        arrays: Sequence[Array], tangents: Sequence[Array | SymbolicZero]
    ) -> tuple[list[Array], list[Array]]:
        # Differentiate only by the arguments that vary. The derivative by a constant one may be
        # infinite, and its zero tangent would then give 0 · inf = NaN.
        perturbed = [
            i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)
        ]

        def of_perturbed(*values: Array) -> list[Array]:
            moved = dict(zip(perturbed, values, strict=True))
            return mapped(*(moved.get(i, array) for i, array in enumerate(arrays)))

        primals, directions = [arrays[i] for i in perturbed], [tangents[i] for i in perturbed]
        return function(*arrays), list(jax.jvp(of_perturbed, primals, directions)[1])

    return function


def _broadcast_operand(value: _Value, shape: tuple[int, ...], width: int, fully: bool) -> _Value:
    """An operand broadcast to (*shape, lanes), so that `vmap` has no reason to transpose it.

    A scalar that all lanes share is left alone. Unless `fully` is set, so is an operand whose shape
    in one lane differs from `shape`.
    """
    lane_shape = jnp.shape(value.array)[: -1 if value.has_lanes else None]
    if not (fully or lane_shape == shape) or not (lane_shape or value.has_lanes):
        return value
    return _Value(jnp.broadcast_to(_with_lanes(value, width), (*shape, width)), True)
