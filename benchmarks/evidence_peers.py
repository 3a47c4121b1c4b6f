"""Other packages' estimators of an evidence.

Each takes a `Problem` and its settings, compiles what it needs, and returns a function from one
dataset and a seed to log Z under H1.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import blackjax
import dynesty
import jax
import jax.numpy as jnp
import nautilus
import numpy as np
import scipy.special
from blackjax.adaptation.base import get_filter_adapt_info_fn
from blackjax.smc.resampling import systematic
from jax.scipy.special import logsumexp, ndtr

from rocopt.compute.compiler import compiler_options


class Problem(NamedTuple):
    """An integral over `size` parameters, whose prior is standard normal, or uniform on a cube.

    `log_likelihood(x, parameters, xp)` takes the parameters on a last axis, in NumPy or in JAX.
    `example` is a dataset, and `periodic` lists the axes of the cube that wrap round.
    """

    log_likelihood: Callable
    size: int
    example: Any
    on_cube: bool = False
    periodic: tuple[int, ...] = ()

    def from_cube(self, v):
        return v if self.on_cube else scipy.special.ndtri(v)

    def at_normal(self, x, z):
        return self.log_likelihood(x, ndtr(z) if self.on_cube else z, jnp)


def _log_prior(z):
    return -(z @ z + len(z) * np.log(2 * np.pi)) / 2


def _compiled(log_evidence, problem):
    def seeded(x, seed):
        return log_evidence(partial(problem.at_normal, x), jax.random.key(seed))

    lowered = jax.jit(seeded).lower(problem.example, 0)
    program = lowered.compile(compiler_options("cpu", lowered.as_text()))
    return lambda x, seed: float(program(x, seed))


def with_dynesty(problem, **settings):
    def run(x, seed):
        sampler = dynesty.NestedSampler(
            partial(problem.log_likelihood, x, xp=np),
            problem.from_cube,
            problem.size,
            periodic=list(problem.periodic) or None,
            rstate=np.random.default_rng(seed),
            **settings,
        )
        sampler.run_nested(dlogz=0.5, print_progress=False, save_bounds=False)
        return sampler.results.logz[-1]

    return run


def with_nautilus(problem, n_eff, n_like_max=np.inf, **settings):
    def run(x, seed):
        sampler = nautilus.Sampler(
            problem.from_cube,
            partial(problem.log_likelihood, x, xp=np),
            problem.size,
            periodic=np.array(problem.periodic) if problem.periodic else None,
            vectorized=True,
            seed=seed,
            **settings,
        )
        sampler.run(f_live=0.05, n_eff=n_eff, n_like_max=n_like_max)
        return sampler.log_z

    return run


def with_nested_slices(problem, live, deleted, steps):
    """BlackJAX's nested sampler, until the live points hold under a quarter of the evidence."""

    def log_evidence(log_likelihood, key):
        sampler = blackjax.nss(_log_prior, log_likelihood, steps, deleted)

        def unfinished(carried):
            sums = carried[0].integrator
            return sums.logZ_live - sums.logZ > -np.log(3)

        def step(carried):
            key, used = jax.random.split(carried[1])
            return sampler.step(used, carried[0])[0], key

        key, used = jax.random.split(key)
        first = sampler.init(jax.random.normal(used, (live, problem.size)))
        sums = jax.lax.while_loop(unfinished, step, (first, key))[0].integrator
        return jnp.logaddexp(sums.logZ, sums.logZ_live)

    return _compiled(log_evidence, problem)


def with_smc(problem, particles, steps, ess, leapfrogs=0, scaled=True):
    """BlackJAX's adaptive tempered SMC, with HMC moves, or without `leapfrogs` a random walk.

    The step size follows the acceptance rate. If `scaled`, each axis follows the particles' sd.
    """
    mover, wanted = (blackjax.hmc, 0.7) if leapfrogs else (blackjax.additive_step_random_walk, 0.3)

    def move(key, state, density, scales):
        if leapfrogs:
            return mover.build_kernel()(key, state, density, 1.0, scales**2, leapfrogs)
        return mover.build_kernel()(key, state, density, blackjax.mcmc.random_walk.normal(scales))

    def log_evidence(log_likelihood, key):
        smc = blackjax.adaptive_tempered_smc
        kernel = smc.build_kernel(_log_prior, log_likelihood, move, mover.init, systematic, ess)

        def step(carried):
            state, key, size, total = carried
            key, used = jax.random.split(key)
            shape = state.particles.std(0) if scaled else jnp.ones(problem.size)
            state, info = kernel(used, state, steps, {"scales": size * shape[None]})
            size *= jnp.exp(1.5 * (info.update_info.acceptance_rate.mean() - wanted))
            return state, key, size, total + info.log_likelihood_increment

        key, used = jax.random.split(key)
        state = smc.init(jax.random.normal(used, (particles, problem.size)))
        first = state, key, problem.size ** (-0.25 if leapfrogs else -0.5), 0.0
        return jax.lax.while_loop(lambda carried: carried[0].tempering_param < 1, step, first)[3]

    return _compiled(log_evidence, problem)


def _bridge(density, key, draws, proposals):
    """Meng and Wong's iteration. Half of the draws fit a normal proposal, and half are used."""
    fitted, kept = jnp.split(draws, 2)
    mean, covariance = fitted.mean(0), jnp.cov(fitted.T)

    def log_ratios(z):
        log_proposal = jax.scipy.stats.multivariate_normal.logpdf(z, mean, covariance)
        return jax.vmap(density)(z) - log_proposal

    own = log_ratios(kept)
    proposed = log_ratios(jax.random.multivariate_normal(key, mean, covariance, (proposals,)))

    def improved(_, log_z):
        def mixed(ratios):
            return jnp.logaddexp(np.log(len(kept)) + ratios, np.log(proposals) + log_z)

        above, below = logsumexp(proposed - mixed(proposed)), logsumexp(-mixed(own))
        return above - below + np.log(len(kept) / proposals)

    return jax.lax.fori_loop(0, 12, improved, jnp.median(own))


def with_bridge(problem, draws, proposals, dense=False, warm_up=300):
    """One chain of BlackJAX's NUTS, and then bridge sampling."""

    def log_evidence(log_likelihood, key):
        def density(z):
            return _log_prior(z) + log_likelihood(z)

        keys = jax.random.split(key, 3)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts,
            density,
            is_mass_matrix_diagonal=not dense,
            adaptation_info_fn=get_filter_adapt_info_fn(),
        )
        (first, tuned), _ = adaptation.run(keys[0], jnp.zeros(problem.size), warm_up)

        def step(state, key):
            state = blackjax.nuts(density, **tuned).step(key, state)[0]
            return state, state.position

        chain = jax.lax.scan(step, first, jax.random.split(keys[1], draws))[1]
        return _bridge(density, keys[2], chain, proposals)

    return _compiled(log_evidence, problem)


PEERS = {
    "dynesty": with_dynesty,
    "nautilus": with_nautilus,
    "BlackJAX nested": with_nested_slices,
    "BlackJAX SMC": with_smc,
    "NUTS and bridge": with_bridge,
}
