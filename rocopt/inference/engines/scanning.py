"""The engine for many modes: it searches each posterior, and covers every peak with a mixture.

See `inference.search`. The evidence is importance sampling from that mixture, the chain proposes
from it and so jumps between the modes, and the maximum is the highest of climbs from the peaks.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from rocopt.compute.axes import Mask, PerRow, PyTree, Streams
from rocopt.compute.blas import one_blas_thread
from rocopt.compute.caches import BoundedCache
from rocopt.compute.kernels import to_host
from rocopt.compute.streams import Use, branch, generator
from rocopt.inference.chains.driver import Chain
from rocopt.inference.chains.independence import Offers, independence_chain, offers_of
from rocopt.inference.engines.interface import Effort, Engine, Integrals, Problem, Quadrature
from rocopt.inference.engines.rounds import Round, round_keys, until_precise
from rocopt.inference.evidence import REPLICATES, Evidence, Samples
from rocopt.inference.fit.sobol import sobol_sets
from rocopt.inference.maxima.final_climb import final_climb
from rocopt.inference.maxima.unbounded import HostVectors
from rocopt.inference.results import Maximum
from rocopt.inference.search.cover import Cover, covers
from rocopt.inference.search.landscape import Landscape, Values
from rocopt.inference.search.mixture import BLOCK, Words
from rocopt.inference.search.peaks import Starts, climb_all
from rocopt.inference.status import Status, Statuses, failing, first_failure
from rocopt.models import BaseModel
from rocopt.models.axes import Summaries
from rocopt.runs.matching import digest

#: A climb's cost grows as the cube of the number of parameters, and past this it is not tried.
MOST_PARAMETERS = 24
#: The standard error of log BF to aim for, and the fewest samples in a round.
_WANTED_ERROR, _LEAST_SAMPLES = 0.015, BLOCK
_MOST_TRIES, _BURN_IN, _CANDIDATES = 32, 16, 8

# `detect` asks for one dataset's cover in many batches.
_latest = BoundedCache(8)


class Covered(NamedTuple):
    """The posteriors, and the cover of each active lane."""

    landscape: Landscape
    covers: dict[int, Cover]


@dataclass(frozen=True, repr=False)
class ScanningEngine(Engine[Covered]):
    """It needs nothing of a model but its likelihood. `breadth` multiplies the search's work."""

    breadth: int = 1

    efforts = (
        Effort(evidence_rounds=64, float64=True),
        Effort(evidence_rounds=64, log2_thinning=2, climb_length=4, float64=True),
        Effort(evidence_rounds=256, population=4, log2_thinning=3, climb_length=8, float64=True),
    )

    def suits(self, model: BaseModel, summaries: Summaries, power: float) -> bool:
        small = max(space.size for space in model.spaces) <= MOST_PARAMETERS
        return small and power > 0 and not model.guided

    def may_mend(self, model: BaseModel, status: Statuses) -> Mask:
        improper = any(space.improper for space in model.spaces)
        return ~np.isin(status, [Status.IMPRECISE, *([Status.IMPROPER] if improper else [])])

    def prepare(self, problem: Problem) -> tuple[Covered, Statuses]:
        landscape, breadth = Landscape(problem), self.breadth * problem.effort.population
        summaries = jax.tree.leaves(to_host(problem.summaries))
        firsts: dict[str, int] = {}
        names = {i: digest(*(x[..., i] for x in summaries)) for i in problem.lanes}
        for lane, name in names.items():
            firsts.setdefault(name, lane)

        def search() -> dict[str, Cover]:
            found = covers(landscape, list(firsts.values()), breadth)
            return {name: found[lane] for name, lane in firsts.items()}

        key = model_key(problem.model), problem.h, problem.power, breadth, *firsts
        by_name = _latest.get(key, search) if len(firsts) == 1 else search()
        found = {lane: by_name[name] for lane, name in names.items()}
        status = np.zeros(problem.width, np.int8)
        for lane, cover in found.items():
            status[lane] = cover.status
        return Covered(landscape, found), status

    def typical_point(self, problem: Problem, state: Covered) -> HostVectors:
        u = np.zeros((problem.space.size, problem.width))
        for lane in problem.lanes:
            u[:, lane] = state.landscape.at(lane, state.covers[lane].peaks.loc[:1].T).u[:, 0]
        return u

    @one_blas_thread()
    def evidence(self, problem: Problem, state: Covered, asked: Quadrature) -> Integrals:
        size, width, powers = problem.space.size, problem.width, [*asked.powers, problem.power]
        points, kept = max(asked.evaluations, _LEAST_SAMPLES), asked.evaluations // REPLICATES
        sets = np.asarray(sobol_sets(size + 4, REPLICATES, points // REPLICATES)).swapaxes(0, 1)
        samples = np.zeros((size + 2, REPLICATES, kept if asked.keep_samples else 0, width))

        def one_round(keys: Streams, lanes: Mask, keep: bool = False) -> Round:
            found = Round.empty(width, len(powers), points)
            for lane in problem.among(lanes).lanes:
                shifts = _words(generator(keys[:, lane]), size, REPLICATES)[..., None]
                values, log_ratio = _draw(state, lane, (sets ^ shifts).reshape(size + 4, -1))
                log_weight = log_ratio + problem.power * values.log_likelihood
                ratio, value = np.reshape([log_ratio, values.log_likelihood], (2, REPLICATES, -1))
                found.put(lane, Evidence.of_samples(ratio, value, powers), log_weight)
                if keep:
                    rows = np.vstack([values.u, values.log_likelihood, log_weight])
                    samples[..., lane] = rows.reshape(size + 2, REPLICATES, -1)[..., :kept]
            return found

        def log_density(u: HostVectors) -> PerRow:
            found = np.full(width, np.nan)
            for lane in problem.lanes:
                y, log_jacobian = state.landscape.from_u(lane, u[:, lane, None])
                found[lane] = (state.covers[lane].mixture.log_density(y) + log_jacobian)[0]  # type: ignore[union-attr]
            return found

        first = one_round(round_keys(problem, 0), problem.active, asked.keep_samples)
        evidence, status, rounds = until_precise(problem, asked, first, one_round, _WANTED_ERROR)
        weighted = Samples(samples[:-2].swapaxes(0, 1), samples[-2], samples[-1])
        return Integrals(
            evidence, weighted, status, lambda u: log_density(u) + np.log(rounds * points)
        )

    @one_blas_thread()
    def chain(self, problem: Problem, state: Covered, draws: int) -> Chain:
        size, steps = problem.space.size, draws + _BURN_IN
        keys, offers = branch(problem.keys, Use.CHAIN), Offers.empty(steps, size, problem.width)
        for lane in problem.lanes:
            rng, wanted = generator(keys[:, lane]), 0.8 / max(state.covers[lane].efficiency, 1e-3)
            tries = math.ceil(min(wanted, _MOST_TRIES)) << problem.effort.log2_thinning
            for first in range(0, steps, 2 * BLOCK):
                count = min(steps - first, 2 * BLOCK)
                words = _words(rng, size, BLOCK * math.ceil(count * tries / BLOCK))
                values, log_ratio = _draw(state, lane, words)
                records = np.vstack([values.u, values.log_likelihood])
                fresh = offers_of(records, log_ratio + values.log_likelihood, count, rng)
                for whole, part in zip(offers, fresh, strict=True):
                    whole[first : first + count, ..., lane] = part
        records = independence_chain(offers, burn_in=_BURN_IN, draws=draws)
        status = failing(~np.isfinite(np.asarray(records)[0, -1]), Status.UNFINISHED)
        return Chain(records, np.zeros(problem.width, np.int32), status)

    def maximum(
        self, problem: Problem, state: Covered, samples: Samples | None
    ) -> tuple[Maximum, Statuses]:
        """Climbs of the likelihood from the likeliest peaks, and a last one from the best."""
        size, wanted = problem.space.size, {}
        for lane in problem.lanes:
            peaks, runners_up = state.covers[lane].peaks, state.covers[lane].runners_up
            likeliest = peaks.take(np.argsort(-peaks.log_likelihood)[:_CANDIDATES])
            # Where no peak stands out, the highest may be one that the scan only grazed.
            others = runners_up if peaks.shares[0] < 0.99 else runners_up[:, :0]
            wanted[lane] = Starts(np.hstack([likeliest.loc.T, others]), likeliest.root[0] / 2)
        start = np.zeros((size, problem.width))
        root = np.repeat(np.eye(size)[..., None], problem.width, -1)
        lost = problem.active.copy()
        for lane, ends in climb_all(state.landscape, wanted, likelihood_only=True).items():
            if len(ends.hits):
                best = ends.loc[ends.height.argmax(), :, None]
                start[:, lane], lost[lane] = state.landscape.at(lane, best).u[:, 0], False
                root[..., lane] = wanted[lane].root
        found, status = final_climb(replace(problem, active=problem.active & ~lost), start, root)
        return found, first_failure(failing(lost, Status.NO_MAXIMUM), status)


def model_key(model: PyTree) -> Hashable:
    """Equal for pinned models that compute the same thing."""
    leaves, structure = jax.tree.flatten(model)
    return structure, digest(*leaves)


def _words(rng: np.random.Generator, size: int, count: int) -> Words:
    return rng.integers(2**32, size=(size + 4, count), dtype=np.uint32)


def _draw(state: Covered, lane: int, words: Words) -> tuple[Values, PerRow]:
    """Points from a lane's mixture, and the log of the prior's density over the mixture's."""
    mixture = state.covers[lane].mixture
    assert mixture is not None
    drawn = mixture.draw(words)
    values = state.landscape.at(lane, drawn.y)
    log_ratio = values.log_prior - drawn.log_density
    return values, np.where(log_ratio < np.inf, log_ratio, -np.inf)
