"""Keeping NumPy's BLAS to one thread. On small matrices threads cost far more than they save."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

# The limit holds for the whole process, so the last thread to leave is the one that lifts it.
_lock, _limit, _inside = threading.Lock(), ExitStack(), 0
_controller = functools.cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Until the block ends. It is also a decorator."""
    global _inside
    with _lock:
        if not _inside:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _inside += 1
    try:
        yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _limit.close()
