"""The last resort: tempered sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006).

Particles from the prior are reweighted, resampled and moved by the slice sampler, through a ladder
of powers that keeps most of their weights effective. It assumes nothing of the posterior's shape.
Several populations run side by side without mixing, and their spread gives the standard error.
"""

import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax

from rocopt.compute.axes import Mask, PerRow, Points, Streams
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import repeated
from rocopt.compute.streams import Use, branch, generator
from rocopt.inference.chains.driver import Chain, Schedule
from rocopt.inference.chains.slice import slice_chain
from rocopt.inference.engines.interface import Effort, Engine, Integrals, Problem, Quadrature
from rocopt.inference.engines.rounds import Round, until_precise
from rocopt.inference.evidence import REPLICATES, Evidence, Samples
from rocopt.inference.fit.pseudo_target import Fit, fit_to_draws, prior_fit
from rocopt.inference.maxima.final_climb import final_climb
from rocopt.inference.maxima.unbounded import HostVectors
from rocopt.inference.results import Maximum
from rocopt.inference.search.landscape import Landscape
from rocopt.inference.search.peaks import offsets
from rocopt.inference.status import Status, Statuses, failing
from rocopt.inference.target import Target
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.models.space import survey

#: The particles of one population, the share that a step leaves effective, and the most steps.
_PARTICLES, _EFFECTIVE_SHARE, _MOST_RUNGS = 256, 0.7, 400
_TICKS_PER_MOVE = 64

#: Each particle's u, and then its log likelihood.
Particles = Annotated[np.ndarray, "replicates size+1 particles"]


class _Rung(NamedTuple):
    """Each population at one power: its estimate of log Z there, and its log likelihoods."""

    power: float
    log_z: Annotated[np.ndarray, "replicates"]
    log_likelihood: Annotated[np.ndarray, "replicates particles"]


class _Run(NamedTuple):
    """One dataset's ladder, its last particles, and the pseudo-target that was fitted to them."""

    rungs: list[_Rung]
    particles: Particles
    fit: Fit

    def evidence(self, powers: list[float]) -> Evidence:
        """Z(b) at each power, by reweighting the rung below it."""
        estimates = []
        for b in powers:
            rung = [rung for rung in self.rungs if rung.power <= max(b, 0)][-1]
            log_ratio = np.broadcast_to(rung.log_z[:, None], rung.log_likelihood.shape)
            estimates.append(Evidence.of_samples(log_ratio, rung.log_likelihood, [b - rung.power]))
        return Evidence(np.hstack([e.log_z for e in estimates]), estimates[-1].mean_log_likelihood)


class TemperingEngine(Engine[dict[int, _Run]]):
    """It takes one dataset at a time, with its particles in the lanes. It needs proper priors."""

    efforts = (Effort(evidence_rounds=4, climb_length=8, float64=True),)

    def suits(self, model: BaseModel, summaries: Summaries, power: float) -> bool:
        return power > 0 and not model.guided and not any(s.improper for s in model.spaces)

    def may_mend(self, model: BaseModel, status: Statuses) -> Mask:
        return ~np.isin(status, [Status.IMPRECISE, Status.NO_DENSITY, Status.NO_MAXIMUM])

    def prepare(self, problem: Problem) -> tuple[dict[int, _Run], Statuses]:
        keys, status = branch(problem.keys, Use.WARM_UP), np.zeros(problem.width, np.int8)
        runs = {i: _anneal(problem, i, keys[:, i]) for i in problem.lanes}
        for lane, run in runs.items():
            if run.rungs[-1].power < problem.power:
                status[lane] = Status.UNFINISHED if len(run.rungs) > 1 else Status.NO_DENSITY
        return runs, status

    def typical_point(self, problem: Problem, state: dict[int, _Run]) -> HostVectors:
        u = np.zeros((problem.space.size, problem.width))
        for lane, run in state.items():
            u[:, lane] = run.particles[0, :-1, 0]
        return u

    def evidence(self, problem: Problem, state: dict[int, _Run], asked: Quadrature) -> Integrals:
        powers, count = [*asked.powers, problem.power], asked.evaluations // REPLICATES

        def of_runs(runs: dict[int, _Run]) -> Round:
            found = Round.empty(problem.width, len(powers), 0)
            for lane, run in runs.items():
                found.put(lane, run.evidence(powers))
            return found

        def another_round(keys: Streams, lanes: Mask) -> Round:
            return of_runs({i: _anneal(problem, i, keys[:, i]) for i in problem.among(lanes).lanes})

        evidence, status, _ = until_precise(problem, asked, of_runs(state), another_round)
        records = np.zeros((REPLICATES, problem.space.size + 1, count, problem.width))
        log_weight = np.zeros((REPLICATES, count, problem.width))
        for lane, run in state.items():
            records[..., lane] = run.particles[..., np.arange(count) % _PARTICLES]
            log_weight[..., lane] = run.rungs[-1].log_z[:, None]
        return Integrals(evidence, Samples(records[:, :-1], records[:, -1], log_weight), status)

    def chain(self, problem: Problem, state: dict[int, _Run], draws: int) -> Chain:
        """Each draw is a particle, picked by weight and then moved."""
        keys = branch(problem.keys, Use.CHAIN)
        records = np.full((draws, problem.space.size + 1, problem.width), np.nan)
        for lane in problem.lanes:
            run, rng, groups = state[lane], generator(keys[:, lane]), math.ceil(draws / _PARTICLES)
            owners = rng.choice(REPLICATES, (groups, _PARTICLES), p=softmax(run.rungs[-1].log_z))
            picked = run.particles[owners, :, rng.integers(_PARTICLES, size=owners.shape)].mT
            moved = _moved(problem, lane, picked, run.fit, problem.power, rng)
            records[..., lane] = np.concatenate(moved.mT)[:draws]
        status = failing(np.isnan(records[-1, -1]), Status.UNFINISHED)
        return Chain(records, np.zeros(problem.width, np.int32), status)

    def maximum(
        self, problem: Problem, state: dict[int, _Run], samples: Samples | None
    ) -> tuple[Maximum, Statuses]:
        """A climb from the likeliest particle."""
        start = np.zeros((problem.space.size, problem.width))
        root = repeated(np.eye(problem.space.size), problem.width)
        for lane, run in state.items():
            records = np.concatenate(run.particles, 1)
            start[:, lane], root[..., lane] = (
                records[:-1, records[-1].argmax()],
                run.fit.root[..., 0],
            )
        return final_climb(problem, start, root / 10)


def _anneal(problem: Problem, lane: int, key: np.ndarray) -> _Run:
    rng, landscape = generator(key), Landscape(problem.among(np.zeros(problem.width, bool)))
    u = survey(problem.space, int(rng.integers(2**31)))[: REPLICATES * _PARTICLES].T
    records = np.vstack([u, landscape.at(lane, u).log_likelihood])
    particles = records.reshape(len(records), REPLICATES, -1).swapaxes(0, 1)
    rungs, fit = [_Rung(0.0, np.zeros(REPLICATES), particles[:, -1])], None
    while rungs[-1].power < problem.power and len(rungs) < _MOST_RUNGS:
        power, log_z, log_likelihood = rungs[-1]
        if not np.isfinite(log_likelihood).any(1).all():
            break
        following = _next_power(log_likelihood, power, problem.power)
        log_weights = (following - power) * log_likelihood
        # Systematic resampling (Kitagawa, 1996), within each population.
        combs = (np.arange(_PARTICLES) + rng.random((REPLICATES, 1))) / _PARTICLES
        running = softmax(log_weights, 1).cumsum(1)
        picks = [row.searchsorted(comb * row[-1]) for row, comb in zip(running, combs, strict=True)]
        particles = np.take_along_axis(particles, np.array(picks)[:, None], 2)
        fit = to_host(
            _fit(problem.model, np.concatenate(particles[:, :-1], 1)[..., None], h=problem.h)
        )
        particles = _moved(problem, lane, particles, fit, following, rng)
        log_z = log_z + logsumexp(log_weights, 1) - math.log(_PARTICLES)
        rungs.append(_Rung(following, log_z, particles[:, -1]))
    fit = fit or to_host(_fit(problem.model, u[..., None], h=problem.h))
    return _Run(rungs, particles, fit)


def _next_power(log_likelihood: np.ndarray, power: float, last: float) -> float:
    """The highest, on a fine geometric grid, that leaves enough of the particles effective."""
    gaps = log_likelihood[np.isfinite(log_likelihood)] - log_likelihood.max()

    def enough(step: float) -> bool:
        weights: PerRow = np.exp(step * gaps)
        return weights.sum() ** 2 > _EFFECTIVE_SHARE * len(gaps) * (weights @ weights)

    step = min(last - power, 100 / max(-np.quantile(gaps, 0.3), 1e-300))
    while not enough(step):
        step *= 0.8
    return last if step == last - power else power + step


def _moved(
    problem: Problem, lane: int, groups: Particles, fit: Fit, power: float, rng: np.random.Generator
) -> Particles:
    """The particles after some transitions each. One that does not finish them stays put."""
    own = jax.tree.map(lambda x: x[..., lane], to_host(problem.summaries))
    summaries, fits = repeated((own, jax.tree.map(lambda x: x[..., 0], fit)), _PARTICLES)
    moves, everywhere = 4 + 2 * problem.space.size, np.ones(_PARTICLES, bool)
    schedule, moved = Schedule(moves, 0, moves * _TICKS_PER_MOVE), []
    for group in groups:
        start = fit.loc + offsets(np.asarray(fit.loc), group[:-1], problem.space.mask("circular"))
        keys = rng.integers(2**32, size=(2, _PARTICLES), dtype=np.uint32)
        state = fits, start, keys, everywhere, schedule, power
        records = to_host(slice_chain(problem.model, summaries, *state, h=problem.h, draws=1))[0][0]
        moved.append(np.where(np.isfinite(records[-1]), records, group))
    return np.stack(moved)


@kernel
def _fit(model: BaseModel, u: Points, *, h: int) -> Fit:
    target = Target(model, None, h, jnp.float64)
    return fit_to_draws(target, prior_fit(target.space, 1, jnp.float64), u)
