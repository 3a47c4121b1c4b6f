"""`vmap` that keeps the lanes last in every intermediate array.

`jax.vmap` moves them to the front whenever an operation broadcasts. XLA then fuses those transposes
into the exponentials and logarithms around them, which lose their vector units and run up to three
times slower. Mapping one operation at a time gives the same numbers without that.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Literal

from rocopt.compute import old_xla as elementary
from rocopt.compute.lanes import fusion_barrier

_BROADCASTING = {
    *("add", "sub", "mul", "div", "rem", "pow", "max", "min", "atan2", "complex", "clamp"),
    *("and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge", "select_n"),
}


class _Value(NamedTuple):
    array: Any
    by_lane: bool


def lanewise(function: Callable[..., Any], *args: Any) -> Any:
    """`jax.vmap(function, in_axes=-1, out_axes=-1)(*args)`."""
    leaves = jax.tree.leaves(args)
    width = leaves[0].shape[-1]
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), args)
    program, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*one)
    results = _run(program, [_Value(leaf, True) for leaf in leaves], width)
    arrays = [_spread(result, width) for result in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), arrays)


def _spread(value: _Value, width: int) -> Any:
    if value.by_lane:
        return value.array
    return jnp.broadcast_to(jnp.expand_dims(value.array, -1), (*jnp.shape(value.array), width))


def _run(program: Any, inputs: Sequence[_Value], width: int) -> list[_Value]:
    body, constants = program.jaxpr, [_Value(constant, False) for constant in program.consts]
    known = dict(zip([*body.constvars, *body.invars], [*constants, *inputs], strict=True))

    def read(names: Any) -> list[_Value]:
        return [_Value(n.val, False) if isinstance(n, Literal) else known[n] for n in names]

    for step in body.eqns:
        known.update(zip(step.outvars, _apply(step, read(step.invars), width), strict=True))
    return read(body.outvars)


def _apply(step: Any, inputs: list[_Value], width: int) -> list[_Value]:
    primitive, by_lane = step.primitive, any(value.by_lane for value in inputs)
    if primitive.name == "jit":
        return _run(step.params["jaxpr"], inputs, width)

    def bind(*arrays: Any) -> Any:
        with step.ctx.manager:
            result = primitive.bind(*arrays, **primitive.get_bind_params(step.params))
        return result if primitive.multiple_results else [result]

    if not by_lane:
        return [_Value(array, False) for array in bind(*(value.array for value in inputs))]
    if len(inputs) == 1 and (faster := elementary.faster(primitive.name, inputs[0].array)):
        return [_Value(fusion_barrier(faster(inputs[0].array)), True)]
    if primitive.name in _BROADCASTING or primitive.name == "custom_jvp_call":
        shape = step.outvars[0].aval.shape
        inputs = [
            _widened(value, shape, width, primitive.name in _BROADCASTING) for value in inputs
        ]
    axes = [-1 if value.by_lane else None for value in inputs]
    mapped = jax.vmap(bind, axes, -1)
    if primitive.name == "custom_jvp_call":  # such as xlogy or softplus
        mapped = _opened(mapped, step.params["call_jaxpr"], inputs, width)
    arrays = mapped(*(value.array for value in inputs))
    return [
        _Value(fusion_barrier(x) if primitive.name == "dot_general" else x, True) for x in arrays
    ]


def _opened(mapped: Callable[..., Any], program: Any, inputs: list[_Value], width: int) -> Any:
    """A function with the values of `program`, run a step at a time, and the slopes of `mapped`."""
    by_lane = [value.by_lane for value in inputs]

    @jax.custom_jvp
    def function(*arrays: Any) -> list[Any]:
        results = _run(program, list(map(_Value, arrays, by_lane)), width)
        return [_spread(result, width) for result in results]

    @partial(function.defjvp, symbolic_zeros=True)
    def slopes(arrays: Any, changes: Any) -> tuple[list[Any], Any]:
        # A constant argument must stay one, or 0 · inf in its slope would give NaN.
        moving = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]

        def of_moving(*values: Any) -> Any:
            moved = dict(zip(moving, values, strict=True))
            return mapped(*(moved.get(i, array) for i, array in enumerate(arrays)))

        at, along = ([parts[i] for i in moving] for parts in (arrays, changes))
        return function(*arrays), list(jax.jvp(of_moving, at, along)[1])

    return function


def _widened(value: _Value, shape: tuple[int, ...], width: int, fully: bool) -> _Value:
    """An operand in the shape of the result, which `vmap` then has no reason to transpose."""
    own = jnp.shape(value.array)[: -1 if value.by_lane else None]
    if not (fully or own == shape) or not (own or value.by_lane):
        return value
    return _Value(jnp.broadcast_to(_spread(value, width), (*shape, width)), True)
