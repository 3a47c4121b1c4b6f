"""Catching a column of data set against a flat mean, which silently counts each value n times."""

from collections.abc import Callable

import jax
from jax.extend.core import ClosedJaxpr

from rocopt.compute.axes import PyTree
from rocopt.compute.programs import equations
from rocopt.models.axes import Dataset


def refuse_crossed_data(log_likelihood: Callable[[Dataset], PyTree], x: Dataset) -> None:
    """Raise if n values make an n × n table that goes away between a column and a flat array."""
    leaves, structure = jax.tree.flatten(x)
    for i, leaf in enumerate(leaves):
        if leaf.size == 1 or leaf.size not in leaf.shape:
            continue
        tables = _tables(jax.make_jaxpr(log_likelihood)(x), leaf.size)
        if not tables:
            continue
        other = leaf[:, None] if leaf.ndim == 1 else leaf.ravel()
        try:
            turned = jax.tree.unflatten(structure, [*leaves[:i], other, *leaves[i + 1 :]])
            program = jax.make_jaxpr(lambda x: log_likelihood(x))(turned)
        except Exception:  # the likelihood takes the data only as they are
            continue
        if _tables(program, leaf.size) < tables:
            raise ValueError(
                f"Data of shape {leaf.shape} broadcast to {leaf.size} × {leaf.size} inside the "
                f"likelihood, which counts each value {leaf.size} times. Give them shape "
                f"{other.shape}, or if the table is meant, reshape them inside the function."
            )


def _tables(traced: ClosedJaxpr, size: int) -> int:
    """How many arrays in a traced program have two axes of this size."""
    results = (variable.aval for step in equations(traced) for variable in step.outvars)
    return sum(getattr(result, "shape", ()).count(size) > 1 for result in results)
