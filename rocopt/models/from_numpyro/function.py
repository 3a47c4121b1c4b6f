"""Running a user's NumPyro function under NumPyro's own handlers.

Values reach the sites through `handlers.substitute`, which NumPyro carries into the bodies of
`scan` and `cond`. Densities come from `compute_log_probs`, the terms of NumPyro's `log_density`.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.infer.util import compute_log_probs
from numpyro.primitives import Messenger

from rocopt.compute.axes import PyTree
from rocopt.models.axes import Dataset
from rocopt.models.far_tails import with_exact_tail
from rocopt.models.priors import Visit, Visitor

#: NumPyro's record of one site, which handlers read and change.
Message = dict[str, Any]
#: A dataset by the names in `observed`. None asks the function to draw that part.
Data = Mapping[str, Dataset | None]
#: Latent sites by name, each with the length of the `scan` that it is in, or None outside one.
Latents = Mapping[str, int | None]


class Unreadable(ValueError):
    """A fault in the function that no other data or form of its arguments would cure."""


class _Stamp(NamedTuple):
    """What a visit leaves in a site's message, for `scan` to stack and `cond` to choose from."""

    step: Array | None
    value: Array
    note: PyTree


@dataclass(frozen=True)
class Run:
    """The sites of one run of the function, and the log densities of those that were scored."""

    sites: Mapping[str, Message]
    log_probs: Mapping[str, Array]

    def was_visited(self, name: str) -> bool:
        return isinstance(self.sites[name].get("args"), _Stamp)

    def visited(self, name: str) -> tuple[Array, PyTree]:
        """The value and the note that the visitor returned for a latent site."""
        _, value, note = self.sites[name]["args"]
        return self.in_step_order(name, (value, note))

    def in_step_order(self, name: str, stacked: PyTree) -> PyTree:
        """Arrays of a latent site, with a scan's steps in the order in which they ran.

        NumPyro substitutes a series in that order, but a reverse scan stacks it in the other.
        """
        steps = self.sites[name]["args"].step
        if steps is None:
            return stacked
        return jax.tree.map(lambda x: jnp.where(steps[0] == 0, x, x[::-1]), stacked)


@dataclass(frozen=True, eq=False)
class Function:
    """A NumPyro function, its constant arguments, and the names under which it takes the data."""

    fn: Callable[..., object]
    kwargs: Mapping[str, object]
    observed: tuple[str, ...]

    def run(
        self,
        data: Data,
        key: Array,
        visit: Visitor,
        latents: Latents | None,
        scored: Collection[str] = (),
        redrawn: Collection[str] = (),
    ) -> Run:
        """Call the function once.

        Args:
            data: The dataset.
            key: For the sites that are drawn: those in `redrawn`, and any left without a value.
            visit: Chooses the values of `latents`.
            latents: None stands for every site that has no value, visited without its step.
            scored: The sites whose log densities are wanted.
            redrawn: Observed sites to draw afresh, in place of their values in `data`.
        """
        given = {name: data[name] for name in self.observed if self.takes(name)}
        conditions = {name: data[name] for name in self.observed if not self.takes(name)}
        recorder = handlers.trace()
        # A site meets these in the order of the list, after any handlers of the user's own.
        stack = [
            handlers.condition(condition_fn=partial(_condition, conditions)),
            handlers.substitute(substitute_fn=_expand),
            handlers.substitute(substitute_fn=partial(_redraw, redrawn)),
            handlers.substitute(substitute_fn=partial(_step_numbers, latents or {})),
            handlers.substitute(substitute_fn=partial(_visit, visit, latents)),
            _TopLevel(),
            handlers.seed(rng_seed=key),
            recorder,
            handlers.block(hide_fn=lambda site: _is_sample(site) and site["name"] not in scored),
        ]

        def model() -> None:
            with ExitStack() as entered:
                for handler in reversed(stack):
                    entered.enter_context(handler)
                self._call({**self.kwargs, **given})

        log_probs, _ = compute_log_probs(model, (), {}, {}, sum_log_prob=False)
        return Run(recorder.trace, log_probs)

    def takes(self, name: str) -> bool:
        """Whether the function has this argument. If not, the site of that name is conditioned."""
        return any(p.name == name or p.kind is p.VAR_KEYWORD for p in self._parameters())

    def missing_arguments(self) -> list[str]:
        """The function's arguments that have no default, and are not given."""
        return [
            p.name
            for p in self._parameters()
            if p.default is p.empty
            and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            and p.name not in (*self.kwargs, *self.observed)
        ]

    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.fn).parameters.values())

    def _call(self, arguments: dict[str, object]) -> None:
        positional = [
            arguments.pop(p.name) if p.default is p.empty else arguments.pop(p.name, p.default)
            for p in self._parameters()
            if p.kind is p.POSITIONAL_ONLY
        ]
        self.fn(*positional, **arguments)


def at_values(values: Mapping[str, ArrayLike]) -> Visitor:
    """The visitor that gives each latent site its value in `values`."""
    return lambda at: (at.part(values[at.name]), None)


class _TopLevel(Messenger):
    """Handles the messages that reach the function's top level, where `scan` sends its own too."""

    def __enter__(self) -> None:
        self.level = get_opaque_trace_state()
        super().__enter__()

    def process_message(self, message: Message) -> None:
        if _is_sample(message) and get_opaque_trace_state() != self.level:
            raise Unreadable(
                f"The site {message['name']!r} is inside a JAX transformation, such as "
                "jax.lax.scan, jax.lax.cond, jax.vmap or jax.jit, where NumPyro cannot follow it. "
                "Use scan or cond from numpyro.contrib.control_flow, or numpyro.plate in place of "
                "vmap, and leave out jit."
            )
        if message["type"] in ("sample", "control_flow"):
            # A key of the function's own would give every simulated dataset the same noise.
            message["kwargs"]["rng_key"] = None
        if message["type"] == "plate" and message["value"] is None:
            # A random subsample only estimates the density of the whole plate.
            size = message["args"][0]
            message["args"], message["value"] = (size, None), jnp.arange(size)


def _is_sample(site: Message) -> bool:
    return site["type"] == "sample"


def _condition(conditions: Data, site: Message) -> Dataset | None:
    if not _is_sample(site) or site["name"] not in conditions:
        return None
    if site["is_observed"]:
        raise Unreadable(
            f"observed names {site['name']!r}, but that site already has its values, from kwargs "
            "or from inside fn. Name the argument that takes them, and leave it out of kwargs."
        )
    return jax.tree.map(jnp.asarray, conditions[site["name"]])


def _expand(site: Message) -> None:
    """Widen a site's distribution to its `sample_shape` and its observed value, as a plate does."""
    if not _is_sample(site):
        return
    distribution = with_exact_tail(site["fn"])
    shape = site["kwargs"]["sample_shape"] + tuple(distribution.batch_shape)
    if site["value"] is not None:
        value_shape = jnp.shape(site["value"])
        batch_dims = max(len(value_shape) - distribution.event_dim, 0)
        try:
            shape = jnp.broadcast_shapes(shape, value_shape[:batch_dims])
        except ValueError:
            raise ValueError(
                f"The site {site['name']!r} has shape {shape + distribution.event_shape}, but its "
                f"observed values have shape {value_shape}."
            ) from None
    site["fn"], site["kwargs"]["sample_shape"] = distribution.expand(shape), ()


def _redraw(names: Collection[str], site: Message) -> None:
    if _is_sample(site) and site["name"] in names:
        site["value"], site["kwargs"]["rng_key"] = None, numpyro.prng_key()


def _step_numbers(latents: Latents, site: Message) -> Array | None:
    """The series 0, 1, 2, …, of which `scan` picks this step's entry for `_visit` to read."""
    steps = latents.get(site["name"]) if _is_sample(site) and not site["is_observed"] else None
    if steps is None:
        return None
    return jnp.arange(steps).reshape(steps, *[1] * len(site["fn"].shape()))


def _visit(visit: Visitor, latents: Latents | None, site: Message) -> Array | None:
    if not _is_sample(site) or site["is_observed"]:
        return None
    name = site["name"]
    is_latent = site["value"] is None if latents is None else name in latents
    if not is_latent:
        return None
    in_scan = latents is not None and latents[name] is not None
    step = site["value"].reshape(()) if in_scan else None
    value, note = visit(Visit(name, site["fn"], step))
    # A site that has a value never uses its arguments, and control flow passes them on as arrays.
    site["args"] = _Stamp(step, value, note)
    return value
