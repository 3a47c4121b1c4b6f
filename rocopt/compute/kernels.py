"""Compiled functions that run in 64-bit mode without touching the caller's JAX settings."""

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any, ClassVar, Generic, TypeVar

import jax
import numpy as np

Value = TypeVar("Value")

OLD_XLA = jax.__version_info__ < (0, 11)
_KEPT = 256
_tracing = threading.RLock()
# Two threads inside batched LAPACK calls can each wait for the other's half of XLA's thread pool.
_lapack = threading.Lock()
_BATCHED_LAPACK = re.compile(r'@lapack_(?!.*num_batch_dims = "0")')
_SCATTER_INDICES = re.compile(r"stablehlo\.scatter.*?}\) : \(tensor<\S+>, tensor<(\w+)>", re.S)


class Node:
    """A base class whose instances are pytrees: their arrays reach a kernel as arguments.

    Attributes named in `static` must be hashable, and select the compiled code. Two objects that
    differ only in the values of their other attributes share it.
    """

    static: ClassVar[tuple[str, ...]] = ()
    runs_user_code = False

    def __init_subclass__(cls) -> None:
        def flatten(node: Node) -> tuple[list[Any], Hashable]:
            fields = vars(node)
            names = tuple(name for name in sorted(fields) if name not in cls.static)
            fixed = tuple((name, fields[name]) for name in cls.static if name in fields)
            return [fields[name] for name in names], (names, fixed)

        def unflatten(layout: Any, values: Any) -> Node:
            node = object.__new__(cls)
            vars(node).update(zip(layout[0], values, strict=True), **dict(layout[1]))
            return node

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


@contextmanager
def precise() -> Iterator[None]:
    """Float64 and full-precision matrix products, in this thread, until the block ends."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


@contextmanager
def tracing(user_code: bool = True) -> Iterator[None]:
    """The scope in which to trace a model.

    JAX remembers a closed-over NumPy array at the precision of its first use, for as long as any
    cached trace holds it. Clearing the caches on both sides keeps the user's 32-bit traces and
    our 64-bit ones apart. Compiled kernels survive it.
    """
    forget = jax.clear_caches if user_code else lambda: None
    with _tracing, precise():
        forget()
        try:
            yield
        finally:
            forget()


class once(Generic[Value]):
    """Like `functools.cached_property`, which on Python 3.11 lets in one thread at a time."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: Any, kind: Any = None) -> Value:
        if owner is None:
            return self  # type: ignore[return-value]
        return vars(owner).setdefault(self.compute.__name__, self.compute(owner))


class _Once:
    """A bounded cache that computes each value once, however many threads ask for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._futures: OrderedDict[Hashable, Future[Any]] = OrderedDict()

    def get(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        mine: Future[Any] = Future()
        with self._lock:
            future = self._futures.setdefault(key, mine)
            self._futures.move_to_end(key)
            if len(self._futures) > _KEPT:
                self._futures.popitem(last=False)
        if future is mine:
            try:
                mine.set_result(compute())
            except BaseException as error:
                with self._lock:
                    self._futures.pop(key, None)
                mine.set_exception(error)
        return future.result()


@dataclass(frozen=True)
class _Program:
    executable: Any
    guard: AbstractContextManager[Any]


_by_signature, _by_text = _Once(), _Once()


def current_device() -> Any:
    """The device that this thread's kernels run on. `jax.default_device` chooses it."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


class kernel:
    """Like `jax.jit`, in float64. Positional arguments are traced, and keyword ones are static.

    Results are JAX arrays to hand to other kernels. Anywhere else, take them through `to_host`:
    outside 64-bit mode JAX would round them.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        update_wrapper(self, function)

    def __call__(self, *args: Any, **static: Hashable) -> Any:
        leaves, structure = jax.tree.flatten(args)
        leaves = [x if isinstance(x, jax.Array) else np.asarray(x) for x in leaves]
        shapes = tuple((x.shape, x.dtype) for x in leaves)
        device = current_device()
        signature = (self, structure, shapes, tuple(static.items()), device)
        program = _by_signature.get(signature, partial(self._build, args, shapes, static, device))
        with precise(), program.guard:
            return jax.block_until_ready(program.executable(*leaves))

    def shapes(self, *args: Any, **static: Hashable) -> Any:
        """The shapes and types of the result, without computing it."""
        leaves, structure = jax.tree.flatten(args)
        signature = (
            self,
            structure,
            tuple((np.shape(x), x.dtype) for x in leaves),
            *static.items(),
        )

        def trace() -> Any:
            with tracing(_runs_user_code(args)):
                return jax.eval_shape(partial(self.function, **static), *args)

        return _by_signature.get(signature, trace)

    def _build(self, args: Any, shapes: Any, static: dict[str, Hashable], device: Any) -> _Program:
        structure = jax.tree.structure(args)

        def flat(*leaves: Any) -> Any:
            return self.function(*jax.tree.unflatten(structure, leaves), **static)

        flat.__name__ = self.function.__name__
        place = jax.sharding.make_single_device_sharding(device)
        with tracing(_runs_user_code(args)):
            inputs = [jax.ShapeDtypeStruct(*shape, sharding=place) for shape in shapes]
            lowered = jax.jit(flat, keep_unused=True).lower(*inputs)
            text = lowered.as_text()

        def compiled() -> _Program:
            with precise():
                executable = lowered.compile(compiler_options(device.platform, text))
            return _Program(executable, _lapack if _BATCHED_LAPACK.search(text) else nullcontext())

        # A model rebuilt from the same code is traced again, but not compiled again.
        digest = hashlib.blake2b(text.encode()).digest()
        return _by_text.get((digest, lowered.out_tree, device), compiled)


def _runs_user_code(args: tuple[Any, ...]) -> bool:
    return any(isinstance(arg, Node) and arg.runs_user_code for arg in args)


def compiler_options(platform: str, program: str) -> dict[str, Any]:
    """XLA's settings for a kernel, given as StableHLO text."""
    if platform != "cpu":
        return {}
    skipped = ["cpu-parallel-task-assigner"]  # each core has a batch of its own
    options: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        # These two take a third off the time to compile, and cost nothing at run time.
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": 4,
    }
    if OLD_XLA:
        # The newer emitters leave many broadcasts scalar, but only they have a fast scatter.
        indices = _SCATTER_INDICES.findall(program)
        options["xla_cpu_use_fusion_emitters"] = any(shape.count("x") > 1 for shape in indices)
    if OLD_XLA and "optimization_barrier" in program:
        # The first drops barriers before they can stop a fusion. Without it, the second aborts the
        # process on a small loop that holds one.
        skipped += ["cse_barrier_expander", "small-while-loop-hoisting"]
    return options | {"xla_disable_hlo_passes": ",".join(skipped)}


def to_host(tree: Any) -> Any:
    """The same pytree, as NumPy arrays."""
    return jax.tree.map(np.asarray, tree)


def cast(tree: Any, dtype: Any) -> Any:
    """The same pytree, with its real floating-point arrays in `dtype`."""
    return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, tree)
