"""What a function computes, read from its trace and freed of names, line numbers and order.

A jaxpr becomes a graph of operations, which is then written out depth first from its outputs. So
dead code, `jax.jit` and the order of independent statements make no difference, and every
operation, constant and connection does.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from numpy.typing import ArrayLike

from rocopt.compute.axes import PerRow, PyTree
from rocopt.compute.caches import BoundedCache
from rocopt.compute.user_code import is_library, user_line

GOLDEN = (5**0.5 - 1) / 2
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint"}
_DRAWS = "random_bits", "random_gamma"
_ADDRESS = re.compile(" at 0x[0-9a-fA-F]+")
_SUMS = 8
_sketches = BoundedCache(4096)


@dataclass(eq=False, slots=True)
class _Value:
    """A node of the graph. It holds no array, since JAX would then keep that array's precision."""

    label: str
    inputs: Sequence["_Value"] = ()
    #: Whether it depends on a random key among the program's arguments.
    keyed: bool = False
    #: For a constant, a hash of its bits and its `sketch`.
    constant: tuple[bytes, float] | None = None
    #: The Python stack at which it was computed, as XLA keeps it.
    stack: object = None

    @property
    def place(self) -> str | None:
        frames = getattr(self.stack, "frames", ())
        return user_line((frame.file_name, frame.line_num) for frame in frames)


class Digest(NamedTuple):
    """What a program computes, in a few numbers.

    Attributes:
        operations: A hash of all but the values of its constants.
        constants: A few sums over those values, which rounding moves only a little.
        exact: A hash of everything, to the last bit.
        calls_host: Whether it calls back into Python, where the trace cannot follow.
    """

    operations: str
    constants: tuple[float, ...]
    exact: str
    calls_host: bool


@dataclass(frozen=True, eq=False)
class Program:
    """A traced function.

    Attributes:
        output: The shapes and types of its result.
        uses_key: For each item of a list that it returns, whether that depends on a random key
            among its arguments.
        cacheable: Whether it holds a jitted function, or a loop's body, of the user's own. JAX may
            have taken that from its cache, without reading the function's globals again.
    """

    output: PyTree
    digest: Digest
    uses_key: tuple[bool, ...]
    cacheable: bool
    _values: Sequence[_Value] = field(repr=False)

    @staticmethod
    def of(traced: ClosedJaxpr, output: PyTree) -> "Program":
        """From the results of `jax.make_jaxpr` with `return_shape=True`."""
        arguments = [
            _Value(f"argument {i} {aval.str_short()}", keyed=_is_key(aval))
            for i, aval in enumerate(traced.in_avals)
        ]
        results = _graph(traced, arguments)
        paths = [path for path, _ in jax.tree.leaves_with_path(output, is_leaf=lambda x: x is None)]
        values = _depth_first(_operation(str(paths), results))
        numbers = {value: number for number, value in enumerate(values)}
        lines = (f"{value.label}{[numbers[part] for part in value.inputs]}" for value in values)
        operations = hashlib.sha256("\n".join(lines).encode())
        constants = [value.constant for value in values if value.constant]
        exact = hashlib.sha256(b"".join([operations.digest(), *(bits for bits, _ in constants)]))
        # A weight for each place, so that exchanging two constants changes the sums.
        weighted = [size * (1 + i * GOLDEN % 1) for i, (_, size) in enumerate(constants)]
        digest = Digest(
            operations=operations.hexdigest()[:32],
            constants=tuple(sum(weighted[i::_SUMS], 0.0) for i in range(_SUMS)),
            exact=exact.hexdigest()[:32],
            calls_host=any("callback" in value.label.partition(" ")[0] for value in values),
        )
        keyed = jax.tree.unflatten(jax.tree.structure(output), [value.keyed for value in results])
        items = keyed if isinstance(keyed, list) else [keyed]
        return Program(
            output,
            digest,
            uses_key=tuple(any(jax.tree.leaves(item)) for item in items),
            cacheable=any(map(_is_users, _inner_programs(traced))),
            _values=values,
        )

    @property
    def last_line(self) -> str | None:
        """The user's line that computes the last of its results."""
        return next(filter(None, (value.place for value in reversed(self._values))), None)

    def unkeyed_draw(self) -> str | None:
        """Where it draws JAX random numbers that owe nothing to its key, if it does."""
        draws = (v for v in self._values if v.label.startswith(_DRAWS) and not v.keyed)
        return next((value.place or "a library's code" for value in draws), None)

    def first_difference(self, other: "Program") -> str | None:
        """The user's line at which this trace and another part ways."""
        for ours, theirs in zip(self._values, other._values, strict=False):
            if (ours.label, ours.constant) != (theirs.label, theirs.constant):
                readers = (value for value in self._values if ours in value.inputs)
                return next(filter(None, (value.place for value in (ours, *readers))), None)
        return None


def equations(traced: ClosedJaxpr | Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation of a jaxpr, at any depth."""
    for equation in traced.eqns:
        yield equation
        for inner in _bodies(equation):
            yield from equations(inner)


def finite(values: ArrayLike) -> np.ndarray:
    """Real, finite numbers that differ wherever `values` do."""
    array = np.asarray(values)
    array = array.real + GOLDEN * array.imag if array.dtype.kind == "c" else array
    return np.nan_to_num(array.astype(float), nan=0.123, posinf=4.567, neginf=-8.901)


def sketch(rows: np.ndarray) -> PerRow:
    """One number per row that moves with each of the row's values, whatever their units."""
    rows = finite(rows).reshape(len(rows), -1)
    scale = np.abs(rows).max(1, initial=0.0)
    scale[scale == 0] = 1.0
    weights = 1 + (np.arange(1, rows.shape[1] + 1) * GOLDEN) % 1
    return (rows / scale[:, None] * weights).sum(1) + np.log(scale)


def _graph(
    traced: ClosedJaxpr | Jaxpr, arguments: Sequence[_Value], caller: object = None
) -> list[_Value]:
    """The outputs of a jaxpr, as nodes that lead back to its `arguments`.

    A library's function has none of the user's lines, so its nodes get the stack of its `caller`.
    """
    if caller is not None and _is_users(traced):
        caller = None
    jaxpr = getattr(traced, "jaxpr", traced)
    constants = map(_constant, getattr(traced, "consts", ()))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(names: Sequence[Var | Literal]) -> list[_Value]:
        return [_constant(name.val) if isinstance(name, Literal) else known[name] for name in names]

    for equation in jaxpr.eqns:
        stack = equation.source_info.traceback if caller is None else caller
        results = _results(equation, read(equation.invars), stack)
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _results(equation: JaxprEqn, inputs: list[_Value], stack: object) -> list[_Value]:
    name, bodies = equation.primitive.name, _bodies(equation)
    if name in _CALLS:
        return _graph(bodies[0], inputs, stack)
    # NumPyro orders a distribution's arrays differently in each process. The results of a branch
    # or a scan are therefore tied to what they compute, and not to their positions.
    if name == "cond":
        branches = zip(*(_graph(body, inputs[1:], stack) for body in bodies), strict=True)
        return [_operation(name, [inputs[0], *results], stack) for results in branches]
    if name == "scan":
        steps = [_operation("step", [value], stack) for value in inputs]
        results = _graph(bodies[0], steps, stack)
        pairs = zip(results, bodies[0].out_avals, equation.outvars, strict=True)
        carry = [result for result, inner, outer in pairs if _same_shape(inner, outer.aval)]
        label = f"scan {equation.params['length']} {equation.params['reverse']}"
        return [_operation(label, [result, *carry], stack) for result in results]
    for body in list(bodies):
        count = len(getattr(body, "jaxpr", body).invars)
        inner = [_operation(f"inner {i}", inputs) for i in range(count)]
        inputs = inputs + _graph(body, inner, stack)
    outputs = [variable.aval.str_short() for variable in equation.outvars]
    whole = _operation(f"{name} {_settings(equation)} {outputs}", inputs, stack)
    if len(outputs) == 1:
        return [whole]
    return [_operation(f"result {i}", [whole], stack) for i in range(len(outputs))]


def _operation(label: str, inputs: Sequence[_Value], stack: object = None) -> _Value:
    return _Value(label, inputs, any(value.keyed for value in inputs), stack=stack)


def _settings(equation: JaxprEqn) -> str:
    """An operation's parameters as text, without its bodies or where it runs."""
    kept = [
        (name, value)
        for name, value in sorted(equation.params.items())
        if "sharding" not in name and not callable(value) and not _programs_in(value)
    ]
    return _ADDRESS.sub("", repr(kept))


def _constant(value: ArrayLike) -> _Value:
    array = np.asarray(jax.random.key_data(value) if _is_key(value) else value)  # type: ignore[arg-type]
    bits = hashlib.sha1(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
    size = _sketches.get((bits, array.dtype), lambda: float(sketch(array[None])[0]))
    return _Value(f"constant {array.dtype}{array.shape}", constant=(bits, size))


def _is_key(value: object) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _programs_in(value: object) -> list[ClosedJaxpr | Jaxpr]:
    if isinstance(value, tuple | list):
        return [program for part in value for program in _programs_in(part)]
    return [value] if isinstance(value, ClosedJaxpr | Jaxpr) else []


def _bodies(equation: JaxprEqn) -> list[ClosedJaxpr | Jaxpr]:
    return _programs_in(list(equation.params.values()))


def _inner_programs(traced: ClosedJaxpr) -> Iterator[ClosedJaxpr | Jaxpr]:
    return (body for equation in equations(traced) for body in _bodies(equation))


def _is_users(body: ClosedJaxpr | Jaxpr) -> bool:
    """Whether a jaxpr was traced from a user's function. JAX describes it as "f at file:line"."""
    file = getattr(body, "jaxpr", body).debug_info.func_src_info.partition(" at ")[2]
    return bool(file) and not is_library(file)


def _depth_first(root: _Value) -> list[_Value]:
    """The nodes that `root` depends on, each after its inputs. Graphs are too deep to recurse."""
    order, seen, path = [], {root}, [(root, iter(root.inputs))]
    while path:
        value, inputs = path[-1]
        following = next((part for part in inputs if part not in seen), None)
        if following is None:
            order.append(value)
            path.pop()
        else:
            seen.add(following)
            path.append((following, iter(following.inputs)))
    return order


def _same_shape(first: object, second: object) -> bool:
    return getattr(first, "shape", None) == getattr(second, "shape", None)
