"""`collect`, for work whose rows are a pytree and not named arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from rocopt.compute.axes import Indices, PyTree, RowsFirst
from rocopt.runs.cluster import Client
from rocopt.runs.collect import Progress, Task, collect
from rocopt.runs.store import Arrays, Folder


def collect_tree(
    work: Callable[[Indices], RowsFirst],
    count: int,
    width: int,
    *,
    progress: Progress | None = None,
    like: PyTree = None,
    out: Folder | None = None,
    manifest: Mapping[str, Any] | None = None,
    executor: Client | None = None,
) -> RowsFirst:
    """`work(indices)` on every padded batch of `count` rows, gathered into one host pytree.

    With `out` or an `executor`, `work` may never run in this process. Its results' structure is
    then that of `like`.
    """
    seen = [] if like is None else [like]

    def named_leaves(indices: Indices) -> Arrays:
        tree = work(indices)
        if not seen:
            seen.append(jax.tree.map(len, tree))
        return {f"leaf_{number}": leaf for number, leaf in enumerate(jax.tree.leaves(tree))}

    tasks = {"rows": Task(named_leaves, count, width, order="C")}
    rows = collect(tasks, out=out, manifest=manifest, executor=executor, progress=progress)
    return jax.tree.unflatten(jax.tree.structure(seen[0]), rows["rows"].values())
