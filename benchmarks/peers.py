"""NumPyro's and BlackJAX's samplers, and the search for the setting at which each is fastest."""

from collections.abc import Callable
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.base import get_filter_adapt_info_fn
from blackjax.mcmc.slice import fixed_order, stepping_out
from numpyro.infer.hmc import hmc

from benchmarks.sizes import sized
from benchmarks.timing import timed
from rocopt.compute.compiler import compiler_options
from rocopt.compute.platform import current_device, on_cpu
from rocopt.inference.chains.diagnostics import effective_size

DRAWS = sized(1000, 100)
SLICE_BURN_IN = 20
#: Every search starts at this width of `vmap`. A wider batch waits longer for its slowest chain.
NARROW = 16
#: Narrow batches are run one after another until this many datasets are done.
LEAST_DATASETS = sized(48, 32)


class Setting(NamedTuple):
    """The choices that need a compilation of their own."""

    lanes: int = NARROW  # datasets under `vmap`, or 0 for `lax.map`
    dense: bool = False  # the mass matrix
    forward: bool = False  # the mode of differentiation
    expansions: int = 2  # of a slice
    tuned_xla: bool = True  # rocopt's compiler options, or XLA's defaults


class Peer(NamedTuple):
    """`run(density, key, start, value, setting)` gives one chain's positions and log densities.

    `value` is the tuning argument, called `knob`. It is traced, so other values cost no compiling.
    """

    name: str
    knob: str
    run: Callable
    has_gradient: bool = True


class Workload(NamedTuple):
    """Posteriors to sample. `data` and `starts` have the datasets first.

    `density(data, u)` is one dataset's log posterior, and `effective(data, positions, densities)`
    gives the total effective draws of a batch's chains, for one quantity or several.
    """

    data: Any
    starts: np.ndarray
    density: Callable
    effective: Callable


class Trial(NamedTuple):
    """`speeds` are effective draws per second of a core or a GPU, one per quantity counted."""

    peer: Peer
    setting: Setting
    value: float
    speeds: np.ndarray

    def __str__(self):
        setting, parts = self.setting, [f"{self.peer.knob} {self.value:g}"]
        if self.peer.has_gradient:
            parts.append("dense mass" if setting.dense else "diagonal mass")
            parts.append("forward mode" if setting.forward else "reverse mode")
        else:
            parts.append(f"expansions {setting.expansions}")
        parts.append(f"`vmap` of {setting.lanes}" if setting.lanes else "`lax.map`")
        return ", ".join([*parts, "rocopt's options" if setting.tuned_xla else "default options"])


def _warm_up(start):
    return 150 if start.size <= 4 else 300


def _numpyro_nuts(density, key, start, acceptance, setting):
    init, step = hmc(lambda u: -density(u))

    def one(state, _):
        state = step(state)
        return state, (state.z, -state.potential_energy)

    burn = _warm_up(start)
    first = init(start, burn, dense_mass=setting.dense, target_accept_prob=acceptance, rng_key=key)
    return jax.lax.scan(one, first, length=burn + DRAWS)[1]


def _blackjax_chain(sampler, first, key, length):
    def one(state, key):
        state = sampler.step(key, state)[0]
        return state, (state.position, state.logdensity)

    return jax.lax.scan(one, first, jax.random.split(key, length))[1]


def _blackjax_hmc(density, key, start, steps, setting):
    keys = jax.random.split(key)
    adaptation = blackjax.window_adaptation(
        blackjax.hmc,
        density,
        is_mass_matrix_diagonal=not setting.dense,
        adaptation_info_fn=get_filter_adapt_info_fn(),
        num_integration_steps=steps,
    )
    (state, tuned), _ = adaptation.run(keys[0], start, _warm_up(start))
    return _blackjax_chain(blackjax.hmc(density, **tuned), state, keys[1], DRAWS)


def _blackjax_slice(density, key, start, width, setting):
    sampler = blackjax.coordinate_slice(
        density,
        interval=stepping_out,
        coordinate_order=fixed_order,
        initial_widths=width,
        max_expansions=setting.expansions,
    )
    return _blackjax_chain(sampler, sampler.init(start), key, SLICE_BURN_IN + DRAWS)


HMC = Peer("BlackJAX HMC", "steps", _blackjax_hmc)
NUTS = Peer("NumPyro NUTS", "acceptance", _numpyro_nuts)
SLICE = Peer("BlackJAX slice", "width", _blackjax_slice, has_gradient=False)


def _in_forward_mode(density):
    """The same function, whose gradient any caller gets from one tangent per parameter."""
    wrapped = jax.custom_jvp(density)

    @wrapped.defjvp
    def _(primals, tangents):
        gradient, value = jax.jacfwd(lambda u: (density(u),) * 2, has_aux=True)(*primals)
        return value, jnp.sum(gradient * tangents[0])

    return wrapped


def _chains(workload, peer, setting, jobs, value):
    def chain(job):
        data, key, start = job
        density = partial(workload.density, data)
        density = _in_forward_mode(density) if setting.forward else density
        return [part[-DRAWS:] for part in peer.run(density, key, start, value, setting)]

    return jax.vmap(chain)(jobs) if setting.lanes else jax.lax.map(chain, jobs)


def _batches(workload, lanes):
    """Each batch's data, keys and starting points."""
    width = lanes or LEAST_DATASETS
    for first in range(0, LEAST_DATASETS, width):
        rows = np.arange(first, first + width) % len(workload.starts)
        data, starts = jax.tree.map(itemgetter(rows), (workload.data, workload.starts))
        yield data, jax.random.split(jax.random.key(first), width), starts


def search(workload, peer, values, start, changes):
    """Every trial of a coordinate search, the fastest first.

    Each of `values` is tried at the setting `start`. Then each of `changes`, a dict of a setting's
    fields, is tried on the best so far. XLA's default options are tried last.
    """

    @cache
    def lowered(setting):
        jobs = next(_batches(workload, setting.lanes))
        return jax.jit(partial(_chains, workload, peer, setting)).lower(jobs, values[0])

    @cache
    def compiled(setting):
        program = lowered(setting._replace(tuned_xla=True))
        options = compiler_options(current_device().platform, program.as_text())
        return program.compile(options if setting.tuned_xla else {})

    def trial(setting, value):
        run, effective, spent = compiled(setting), 0, 0
        for jobs in _batches(workload, setting.lanes):
            jobs = jobs if on_cpu() else jax.block_until_ready(jax.device_put(jobs))
            batch = timed(lambda jobs=jobs: jax.block_until_ready(run(jobs, value)))
            effective += workload.effective(jobs[0], *batch.result)
            spent += batch.cpu if on_cpu() else batch.wall
        return Trial(peer, setting, value, np.atleast_1d(effective) / spent)

    trials = [trial(start, value) for value in values]
    # The empty change times the winner once more.
    for change in sized([*changes, {"tuned_xla": False}, {}], []):
        best = max(trials, key=lambda found: found.speeds[0])
        trials.append(trial(best.setting._replace(**change), best.value))
    return sorted(trials, key=lambda found: -found.speeds[0])


_effective_size = jax.jit(effective_size)


def effective_sizes(series):
    """The effective size of each row of (chains, draws), by rocopt's estimator for everyone."""
    return np.nan_to_num(np.asarray(_effective_size(np.asarray(series).T)))
