"""Running chunks on Dask workers. Results come back to the calling process, which alone writes.

The scheduler imports this module to read our tasks, so JAX is imported only where it is used.
"""

import math
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any

#: Dask is optional, so its types cannot be named here.
Client = Annotated[Any, "a distributed.Client"]

CONNECT_SECONDS = 10
_TASK_SECONDS = 0.5
_SAME_EVERYWHERE = "rocopt", "jax", "numpyro"
_unpacking = threading.Lock()


def connect(address: str) -> Client:
    """A client of the Dask scheduler at `address`, to use in a `with` block."""
    if not isinstance(address, str) or not address.strip():
        raise ValueError(f"A scheduler's address is like tcp://10.0.0.1:8786, got {address!r}.")
    client = _distributed().Client
    try:
        return client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answered at {address!r}: {error}. Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from None


def check_client(executor: Client) -> None:
    """Refuse anything but an open, synchronous Dask client."""
    if not isinstance(executor, _distributed().Client) or executor.asynchronous:
        raise TypeError(
            f"executor must be a Dask client, as from distributed.Client(); got {executor!r}."
        )
    if executor.status != "running":
        raise ValueError("executor is a Dask client that is closed. Connect a new one.")


def on_workers(
    client: Client, work: Callable[[Any], Any], jobs: Iterable[Any]
) -> Generator[Any, None, None]:
    """`work(job)` for every job, as each finishes. Dask runs a lost worker's jobs again.

    `work` travels as a worker plugin: once to each worker, also to those that join later.
    """
    from rocopt.runs.shipping import pack

    check_client(client)
    distributed, name = _distributed(), f"rocopt-{uuid.uuid4().hex}"

    class Parcel(distributed.WorkerPlugin):  # type: ignore[name-defined]
        def __init__(self, content: bytes, versions: dict[str, str]) -> None:
            self.content, self.versions, self.work = content, versions, None

    parcel = Parcel(pack(work), _versions())
    try:
        client.register_plugin(parcel, name=name)
        yield from _stream(client, name, jobs)
    except (CancelledError, distributed.KilledWorker, distributed.comm.CommClosedError) as error:
        raise ConnectionError(
            f"The cluster stopped working on this run ({type(error).__name__}: {error}). Chunks "
            "that were saved are kept, and running again resumes."
        ) from error
    finally:
        if client.status == "running":
            with suppress(OSError):  # the scheduler may be gone
                client.unregister_worker_plugin(name)


def _stream(client: Client, name: str, jobs: Iterable[Any]) -> Generator[Any, None, None]:
    """Keep a few tasks submitted for each thread of the cluster, as its workers come and go.

    A task costs Dask several milliseconds, so quick jobs go in bundles, which shrink near the end.
    """
    waiting, running = deque(jobs), set[Any]()
    finished = _distributed().as_completed(loop=client.loop)
    counted, most = -math.inf, 1
    try:
        while waiting or running:
            if time.monotonic() - counted > 2:
                backlog, counted = 3 * max(sum(client.nthreads().values()), 1), time.monotonic()
            while waiting and len(running) < backlog:
                size = min(most, math.ceil(len(waiting) / (2 * backlog)))
                bundle = [waiting.popleft() for _ in range(size)]
                running.add(future := client.submit(_run_jobs, bundle, name, pure=False))
                finished.add(future)
            batch = finished.next_batch()
            for results, seconds in client.gather(batch):
                most = min(2 * most, math.ceil(_TASK_SECONDS * len(results) / (seconds + 1e-3)))
                yield from results
            running.difference_update(batch)
    finally:
        for future in running:
            future.release()


def _run_jobs(jobs: list[Any], name: str) -> tuple[list[Any], float]:
    from rocopt.compute.devices import on_devices
    from rocopt.runs.shipping import unpack

    parcel = _distributed().get_worker().plugins[name]
    with _unpacking:  # a second copy of the model would be traced again
        if parcel.work is None:
            if parcel.versions != _versions():
                raise ValueError(
                    f"A worker has {_versions()}, but the run was started with {parcel.versions}. "
                    "Install the same versions on every machine."
                )
            parcel.work = on_devices(unpack(parcel.content))
    start = time.perf_counter()
    return list(map(parcel.work, jobs)), time.perf_counter() - start


def _versions() -> dict[str, str]:
    return {package: version(package) for package in _SAME_EVERYWHERE}


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise ValueError("A cluster needs Dask: pip install 'dask[distributed]'.") from None
    return distributed
