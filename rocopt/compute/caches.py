"""Computing a value once, in a program with several threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached(Generic[Value]):
    """Like `functools.cached_property`, which on Python 3.11 lets in one thread at a time."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: object, kind: type | None = None) -> Value:
        if owner is None:
            return self  # type: ignore[return-value]
        return vars(owner).setdefault(self.compute.__name__, self.compute(owner))


class BoundedCache:
    """Keeps the latest `size` values, and computes each once however many threads ask for it."""

    def __init__(self, size: int = 1024) -> None:
        self._size, self._lock = size, threading.Lock()
        self._futures: OrderedDict[Hashable, Future[Any]] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._futures

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """The value kept under `key`, or else that of `compute()`. Errors are not kept."""
        mine: Future[Value] = Future()
        with self._lock:
            future = self._futures.setdefault(key, mine)
            self._futures.move_to_end(key)
            if len(self._futures) > self._size:
                self._futures.popitem(last=False)
        if future is mine:
            try:
                mine.set_result(compute())
            except BaseException as error:
                with self._lock:
                    self._futures.pop(key, None)
                mine.set_exception(error)
        return future.result()
