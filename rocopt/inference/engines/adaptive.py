"""The stages of inference under one hypothesis, run from the host on one batch."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rocopt.compute.gathering import in_groups
from rocopt.compute.kernels import cast, once, to_host
from rocopt.compute.lanes import lanes_first, where_lanes
from rocopt.compute.streams import Use, branch
from rocopt.inference.evidence import SCRAMBLES, Evidence, Samples, integrate, point_evidence
from rocopt.inference.fit.pseudo_target import Fit, sobol
from rocopt.inference.fit.warmup import FEW_PARAMETERS, ROUNDS, Warm, laplace, warm_up
from rocopt.inference.maxima.lbfgs import Peak, maximise
from rocopt.inference.maxima.restarts import maximise_widely, start_nets
from rocopt.inference.maxima.unbounded import unbounded, warn_unbounded
from rocopt.inference.status import Status, flag
from rocopt.inference.target import exact_log_likelihood, parameters
from rocopt.models import BaseModel

_WANTED_ERROR = 0.03
_WORST_EVIDENCE_ERROR = 0.2
_WORST_ROUNDING = 0.01
_SELDOM_NOISY = 2  # parameters, up to which a second, narrow kernel is not worth compiling
_ONE_MODE = 0.7  # the quality of a fit above which the posterior has one mode
_IMPOSSIBLE = -1e300  # a log likelihood of −inf, in a form that can be raised to a power of 0


@dataclass(frozen=True)
class Effort:
    """How hard one attempt tries. Only the last needs more compiling than the first."""

    thinning: int
    ticks_per_draw: int
    evidence_rounds: int
    population: int
    float64: bool


EFFORTS = (
    Effort(0, 12, 16, 1, False),
    Effort(2, 48, 64, 1, False),
    Effort(4, 48, 64, 1, False),
    Effort(4, 48, 128, 8, True),
)


def point_likelihood(model: BaseModel, summaries: Any, width: int, h: int) -> np.ndarray:
    """The log likelihood under a hypothesis without parameters."""
    return to_host(exact_log_likelihood(model, summaries, model.spaces[h].point(width), h=h))


class Side:
    """Hypothesis `h` on one batch, with its likelihood raised to `power`.

    The stages share the warm-up, and leave their failures in `status`.
    """

    def __init__(
        self,
        model: BaseModel,
        summaries: Any,
        keys: np.ndarray,
        active: np.ndarray,
        h: int,
        effort: Effort,
        power: float = 1.0,
    ) -> None:
        self.model, self.summaries, self.h, self.space = model, summaries, h, model.spaces[h]
        self.keys, self.active = branch(keys, Use.HYPOTHESIS, h), active
        self.effort, self.power = effort, np.float64(power)
        self.dtype = "float64" if effort.float64 else model.precision
        self.status = np.zeros(len(active), np.int8)
        self.divergences = np.zeros(len(active), np.int32)
        self.keep_samples = True

    @property
    def alive(self) -> np.ndarray:
        return self.active & (self.status == Status.OK)

    def _fail(self, faulty: Any, code: Status) -> None:
        self.status = flag(self.status, np.asarray(faulty), code)

    @once
    def warm(self) -> Warm:
        size, keys = self.space.size, branch(self.keys, Use.WARM_UP)
        points = 2 ** math.ceil(math.log2(48 * math.sqrt(size))) * self.effort.population
        common: dict[str, Any] = {"h": self.h, "dtype": self.dtype}
        modes, rounds = None, ROUNDS << self.effort.thinning // 2
        # The last attempt starts from the prior, in case the mode is no guide, as in a funnel.
        if self.space.improper or (size > FEW_PARAMETERS and self.effort.population == 1):
            net = sobol(size, 1, 32)[0]
            modes = laplace(
                self.model, self.summaries, keys, net, self.power, self._climb_ticks, **common
            )
            rounds = rounds if size <= FEW_PARAMETERS else 6 << self.effort.thinning
        net = sobol(size, 1, points)[0]
        warm = warm_up(
            self.model, self.summaries, modes, keys, self.active, net, rounds, self.power, **common
        )
        value = np.asarray(warm.start_log_likelihood)
        self._fail(value == -np.inf, Status.NO_DENSITY)
        self._fail(~(np.asarray(warm.resolution) > 1000), Status.IMPRECISE)
        self._fail(warm.drifting, Status.IMPROPER)
        if self.dtype != "float64":
            exact = exact_log_likelihood(self.model, self.summaries, warm.start_params, h=self.h)
            self._fail(~(np.abs(np.asarray(exact) - value) < _WORST_ROUNDING), Status.IMPRECISE)
        return warm

    @property
    def fit(self) -> Fit:
        return self.warm.fit

    @property
    def _climb_ticks(self) -> int:
        return (80 + 20 * self.space.size) << self.effort.thinning

    @property
    def is_point_null(self) -> bool:
        return self.h == 0 and not self.space.size

    @once
    def at_point(self) -> np.ndarray:
        """The log likelihood of a hypothesis without parameters."""
        value = point_likelihood(self.model, self.summaries, len(self.active), self.h)
        self._fail(~(value < np.inf), Status.NO_DENSITY)
        return np.maximum(value, _IMPOSSIBLE)

    @property
    def _net_size(self) -> int:
        return self.space.size

    def _round(self, keys: Any, nets: Any, powers: Any, lanes: np.ndarray) -> tuple[Any, Any]:
        """One round of importance sampling, which only `lanes` need."""
        return integrate(self.model, self.summaries, self.fit, keys, nets, powers, h=self.h)

    def _further_round(self, keys: Any, nets: Any, powers: Any, lanes: np.ndarray) -> Evidence:
        """Another round. With many parameters a few lanes need many, so those run apart."""
        if self.space.size <= _SELDOM_NOISY:
            return self._round(keys, nets, powers, lanes)[0]

        def work(summaries: Any, fit: Fit, keys: Any, _: np.ndarray) -> Evidence:
            return integrate(self.model, summaries, fit, keys, nets, powers, h=self.h)[0]

        return in_groups(work, (self.summaries, self.fit, keys), lanes, parts=5)

    def integrate(
        self, evaluations: int, powers: tuple[float, ...], pooled: int = 1
    ) -> tuple[Any, Any]:
        """The `Evidence` and the first round's `Samples`. Rounds are added while it is noisy.

        Stopping on its own error biases an estimate by a fraction of that error, which an average
        over `pooled` lanes would keep. Such lanes are allowed more noise, and so seldom stop early.
        """
        if self.is_point_null:
            return None, None
        if not self.space.size:
            return point_evidence(self.at_point, np.append(powers, self.power))
        nets = sobol(self._net_size, SCRAMBLES, evaluations // SCRAMBLES)
        b = np.array(powers, float)
        watched = (b == 0) | (b == 0.5)
        alone = _WANTED_ERROR * math.sqrt(max(1, self.space.size / FEW_PARAMETERS))
        allowed = min(alone * math.sqrt(pooled) / 4, _WORST_EVIDENCE_ERROR / 2)
        wanted = max(alone, allowed)

        def arguments(number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            return branch(self.keys, Use.EVIDENCE, number), nets, np.append(b, self.power)

        def errors(evidence: Evidence) -> np.ndarray:
            chosen = evidence._replace(log_m=evidence.log_m[..., np.append(watched, True)])
            return chosen.scaled(b[watched])[1] * np.abs(1 - b[watched])

        evidence, samples = self._round(*arguments(0), lanes=self.active)
        evidence = cast(to_host(evidence), float)
        for number in range(1, self.effort.evidence_rounds):
            noisy = self.alive & (errors(evidence).max(1) > wanted)
            if not noisy.any():
                break
            more = cast(to_host(self._further_round(*arguments(number), lanes=noisy)), float)
            evidence = where_lanes(noisy, evidence.averaged(more, 1 / (number + 1)), evidence)
        self._fail(~(errors(evidence)[:, 0] < _WORST_EVIDENCE_ERROR), Status.NOISY_EVIDENCE)
        return evidence, samples

    def _best_of_restarts(self, start: Any, peak: Peak) -> list[np.ndarray]:
        """A frequency or a position can have more modes than one fit spans, so look further."""
        first = [np.asarray(x, float) for x in (start, peak.u, peak.value)] + [to_host(peak[2])]
        doubtful = self.alive & (np.asarray(self.warm.quality) < _ONE_MODE)
        small = self.space.size <= 2 * FEW_PARAMETERS
        if not (small and self.space.mask("enclosed").any() and doubtful.any()):
            return first
        nets = start_nets(self.space.size)
        start, peak = to_host(maximise_widely(self.model, self.summaries, nets, doubtful, h=self.h))
        better = doubtful & (peak.value > first[2] + 1e-4)
        return [np.where(better, *pair) for pair in zip((start, *peak), first, strict=True)]

    def maximum(self, samples: Samples | None) -> tuple[np.ndarray, Any]:
        """The largest log likelihood and its parameters. A point null has 0 and its values."""
        width = len(self.active)
        if not self.space.size:
            value = self.at_point if self.h else np.zeros(width)
            return value, lanes_first(self.space.point(width))
        assert samples is not None
        peak = maximise(
            self.model, self.summaries, self.fit, samples.best, self._climb_ticks, h=self.h
        )
        start, end, value, converged = self._best_of_restarts(samples.best, peak)

        def params_at(u: np.ndarray) -> Any:
            return to_host(parameters(self.model, u, h=self.h))

        def height(u: np.ndarray) -> np.ndarray:
            return to_host(exact_log_likelihood(self.model, self.summaries, params_at(u), h=self.h))

        endless = self.alive & unbounded([self.space], start, end, value, height)
        warn_unbounded(endless, f"The likelihood under H{self.h}")
        self._fail(~converged & ~endless, Status.NO_MAXIMUM)
        params = lanes_first(params_at(np.where(endless, np.nan, end)))
        return np.where(endless, np.inf, value), params
