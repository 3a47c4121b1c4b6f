"""Compiled functions that run in 64-bit mode without touching the caller's JAX settings."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from rocopt.compute.axes import PyTree
from rocopt.compute.caches import BoundedCache
from rocopt.compute.compiler import calls_batched_lapack, compiler_options, is_whole_program
from rocopt.compute.nodes import Node
from rocopt.compute.platform import current_device
from rocopt.compute.user_code import explaining_errors

_tracing = threading.RLock()
# Two threads inside batched LAPACK calls can each wait for the other's half of XLA's thread pool.
_lapack = threading.Lock()
_by_signature, _by_text = BoundedCache(), BoundedCache()


@contextmanager
def precise() -> Iterator[None]:
    """Float64 and full-precision matrix products, in this thread, until the block ends."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


@contextmanager
def tracing(user_code: bool = True) -> Iterator[None]:
    """The scope in which to trace a model.

    JAX remembers a closed-over NumPy array at the precision of its first use, for as long as any
    cached trace holds it, and it remembers what a jitted function's globals were. So around
    `user_code` its caches are cleared, on both sides. Compiled kernels survive that.
    """
    forget = jax.clear_caches if user_code else lambda: None
    with _tracing, precise(), explaining_errors():
        forget()
        try:
            yield
        finally:
            forget()


@dataclass(frozen=True)
class _Executable:
    call: jax.stages.Compiled
    guard: AbstractContextManager[Any]


class kernel:
    """Like `jax.jit`, in float64. Positional arguments are traced, and keyword ones are static.

    Results are JAX arrays to hand to other kernels. Anywhere else, take them through `to_host`:
    outside 64-bit mode JAX would round them. Called while JAX is tracing, a kernel becomes part of
    the traced program.
    """

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self.function = function
        update_wrapper(self, function)

    def __call__(self, *args: PyTree, **static: Hashable) -> PyTree:
        leaves, structure = jax.tree.flatten(args)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self.function(*args, **static)
        leaves = [x if isinstance(x, jax.Array) else np.asarray(x) for x in leaves]
        shapes = tuple((x.shape, x.dtype) for x in leaves)
        device = current_device()
        signature = (self, structure, shapes, tuple(static.items()), device)
        compiled = _by_signature.get(signature, partial(self._build, args, shapes, static, device))
        with precise(), compiled.guard:
            return jax.block_until_ready(compiled.call(*leaves))

    def shapes(self, *args: PyTree, **static: Hashable) -> PyTree:
        """The shapes and types of the result, without computing it."""
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple((np.shape(x), x.dtype) for x in leaves)

        def trace() -> PyTree:
            with tracing(_runs_user_code(args)):
                return jax.eval_shape(partial(self.function, **static), *args)

        return _by_signature.get((self, structure, shapes, *static.items()), trace)

    def _build(
        self,
        args: tuple[PyTree, ...],
        shapes: tuple[tuple[tuple[int, ...], np.dtype], ...],
        static: dict[str, Hashable],
        device: jax.Device,
    ) -> _Executable:
        structure = jax.tree.structure(args)

        def flat(*leaves: jax.Array) -> PyTree:
            return self.function(*jax.tree.unflatten(structure, leaves), **static)

        flat.__name__ = self.function.__name__
        place = jax.sharding.make_single_device_sharding(device)
        with tracing(_runs_user_code(args)):
            inputs = [jax.ShapeDtypeStruct(*shape, sharding=place) for shape in shapes]
            lowered = jax.jit(flat, keep_unused=True).lower(*inputs)
            text = lowered.as_text()

        def compile_it() -> _Executable:
            with precise():
                call = lowered.compile(compiler_options(device.platform, text))
            return _Executable(call, _lapack if calls_batched_lapack(text) else nullcontext())

        # A model rebuilt from the same code is traced again, but not compiled again.
        if not is_whole_program(text, len(shapes)):
            return compile_it()
        digest = hashlib.blake2b(text.encode()).digest()
        return _by_text.get((digest, lowered.out_tree, device), compile_it)


def _runs_user_code(args: tuple[PyTree, ...]) -> bool:
    return any(isinstance(arg, Node) and arg.runs_user_code for arg in args)


def to_host(tree: PyTree) -> PyTree:
    """The same pytree, as NumPy arrays."""
    return jax.tree.map(np.asarray, tree)


def cast(tree: PyTree, dtype: DTypeLike) -> PyTree:
    """The same pytree, with its real floating-point arrays in `dtype`."""
    return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, tree)
