"""What `detect` and `detect_many` find."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy.special import expit

from rocopt.base.arguments import evidence_bounds, positive, probability, real_number
from rocopt.base.display import html_table
from rocopt.detection.any_power import log_evidence
from rocopt.detection.estimates import Estimates
from rocopt.detection.replicates import Copies
from rocopt.detection.views import arviz_tree, first_rows, summary_rows
from rocopt.detectors.base import Analysed, Detector, log_of
from rocopt.detectors.bayesian import MAX_POWER, require_proper
from rocopt.inference.engines.guided import BeyondReach
from rocopt.inference.status import Status, explain

_GOOD_ERROR = 0.005


@dataclass(frozen=True, eq=False, repr=False)
class Detection:
    """The evidence in one dataset, or with a first axis, in each of many.

    A name ending in 01 is H0 over H1, so a negative log favours H1. Logs are natural.

    Attributes:
        chains: How many chains each dataset's draws come from.
        detector: The detector behind `detected` and `p_value`, if one was given.
    """

    _seen: Analysed
    _copies: Copies
    chains: int
    detector: Detector | None
    _single: bool

    def _out(self, tree: Any) -> Any:
        """Results without the dataset axis for one, and with NaN where one of many failed."""

        def convert(array: np.ndarray) -> Any:
            if self._single:
                return array[0].item() if array.ndim == 1 else array[0]
            failed = self._seen.posterior.status != Status.OK
            if array.dtype.kind != "f" or not failed.any():
                return array
            return np.where(failed.reshape(-1, *[1] * (array.ndim - 1)), np.nan, array)

        return jax.tree.map(convert, tree)

    @property
    def log_bf01(self) -> Any:
        """log BF."""
        return self.log_fbf01(0.0)

    @property
    def log_bf01_error(self) -> Any:
        """The standard error of `log_bf01`."""
        return self.log_fbf01_error(0.0)

    @property
    def bf01(self) -> Any:
        """The Bayes factor p(x|H0) / p(x|H1)."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_bf01)

    def log_fbf01(self, b: float) -> Any:
        """log FBF(b), at any b. It is infinite where the integral behind it diverges."""
        return self._out(self._fbf(b)[0])

    def log_fbf01_error(self, b: float) -> Any:
        """The standard error of `log_fbf01(b)`."""
        return self._out(self._fbf(b)[1])

    @cached_property
    def _known_fbf(self) -> dict[float, tuple[np.ndarray, np.ndarray]]:
        """The values that the posterior's own importance samples gave well enough."""
        values, errors = self._seen.scaled_log_fbf01
        fine = self._seen.posterior.status == Status.OK
        known = {}
        for b, value, error in zip(self._seen.plan.powers, values.T, errors.T, strict=True):
            error = error * abs(1 - b)
            sharp = (error[fine] < _GOOD_ERROR).all() and not any(
                space.improper for space in self._seen.model.spaces
            )
            if sharp or b in (0, 1):
                known[b] = np.zeros_like(value) if b == 1 else value * (1 - b), error
        return known

    def _fbf(self, b: float) -> tuple[np.ndarray, np.ndarray]:
        b, seen = real_number("b", b, -MAX_POWER, MAX_POWER), self._seen
        if b == 0:
            require_proper(seen.model)
        if b not in self._known_fbf:
            (log_m0, error0), (log_m1, error1) = (
                log_evidence(self._copies, seen.plan, h, b)
                if h or seen.model.spaces[h].size
                else (b * seen.posterior.null, 0.0)
                for h in (0, 1)
            )
            log_bf, error = self._known_fbf[0.0]  # any improper constants in it cancel here
            with np.errstate(invalid="ignore"):
                value = log_bf + log_m1 - log_m0
            if self._single and np.isnan(value[0]):
                raise ValueError(f"FBF({b:g}) is undefined: both its integrals diverge. Raise b.")
            self._known_fbf[b] = value, np.sqrt(error**2 + error0**2 + error1**2)
        return self._known_fbf[b]

    @property
    def lr_sd(self) -> Any:
        """The paper's σ̂: the posterior sd of LR, often infinite. NaN without a point null."""
        model, (log_bf, _) = self._seen.model, self._known_fbf[0.0]
        if model.spaces[0].size or model.improper:
            return self._out(np.full_like(log_bf, np.nan if model.spaces[0].size else np.inf))
        try:
            second = self._fbf(-1.0)[0]
        except BeyondReach:
            return self._out(np.full_like(log_bf, np.nan))
        with np.errstate(over="ignore"):
            share = -np.expm1(np.minimum(2 * log_bf - second, 0))
            return self._out(np.exp(second / 2) * np.sqrt(share))

    @property
    def log_glrt01(self) -> Any:
        """log GLRT: the ratio of the two likelihoods' maxima."""
        return self._out(self._maxima.log_glrt01)

    @property
    def mle(self) -> Any:
        """The parameters that maximise H1's likelihood, over the prior's support."""
        return self._out(self._maxima.params[1])

    @property
    def null_mle(self) -> Any:
        """The same under H0."""
        return self._out(self._maxima.params[0])

    @property
    def _maxima(self) -> Any:
        if self._seen.posterior.maxima is None:
            raise ValueError("There is no maximum, because glrt=False was passed.")
        return self._seen.posterior.maxima

    def plr(self, zeta: float | None = None, *, log_zeta: float | None = None) -> Any:
        """PLR(ζ): the posterior probability that LR ≤ ζ. By default ζ = 1."""
        return self._out(1 - self._above(zeta, log_zeta))

    def plr_error(self, zeta: float | None = None, *, log_zeta: float | None = None) -> Any:
        """About the standard error of `plr`. In the far upper tail, the true error is smaller."""
        above, size = self._above(zeta, log_zeta), self._estimates.effective_size
        return self._out(np.sqrt((above * (1 - above) + 1 / size) / size))

    def plr_saturated(self, zeta: float | None = None, *, log_zeta: float | None = None) -> Any:
        """Whether `plr` is exactly 1, which says only that no sample had LR above ζ."""
        return self._out(1 - self._above(zeta, log_zeta) == 1)

    def _above(self, zeta: float | None, log_zeta: float | None) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self._seen.lr.above(log_of("zeta", zeta, log_zeta) or 0.0)

    def log_lr01_interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The central posterior interval of log LR."""
        tail = (1 - probability("level", level)) / 2
        return self._out(tuple(self._seen.lr.quantiles(np.array([tail, 1 - tail])).T))

    def probabilities(self, prior_odds01: float = 1.0) -> tuple[Any, Any]:
        """Pr(H0|x) and Pr(H1|x), for the prior odds Pr(H0) / Pr(H1)."""
        log_odds = self._fbf(0.0)[0] + math.log(positive("prior_odds01", prior_odds01))
        return self._out((expit(log_odds), expit(-log_odds)))

    def decision(self, low: float = 1.0, high: float | None = None) -> Any:
        """The word "H1" if BF01 < `low`; "H0" if BF01 ≥ `high`; else "no decision".

        By default `high` is `low`.
        """
        low, high = evidence_bounds(low, low if high is None else high)
        log_bf = np.atleast_1d(self.log_bf01)
        tests = [log_bf < math.log(low), log_bf >= math.log(high)]
        return self._out(np.select(tests, ["H1", "H0"], "no decision"))

    @cached_property
    def score(self) -> Any:
        """The score of `detector`."""
        if self.detector is None:
            raise ValueError("Pass detector= to detect, for its score, decision and p-value.")
        with np.errstate(all="ignore"):
            return self._out(self.detector.scores_as_tuned(self._seen).astype(float))

    @property
    def detected(self) -> Any:
        """Whether `detector` decides for H1. None without one."""
        return None if self.detector is None else self.score > self.detector.threshold

    @property
    def p_value(self) -> Any:
        """The H0 probability of as high a score. None unless a study tuned `detector`."""
        if self.detector is None or self.detector.calibration is None:
            return None
        return self._out(self.detector.calibration.p_value(np.atleast_1d(self.score)))

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self._seen.model.spaces[1], self._seen.posterior)

    @property
    def mean(self) -> Any:
        """The posterior mean of H1's parameters. An angle's is its circular mean."""
        return self._out(self._estimates.mean)

    @property
    def sd(self) -> Any:
        """Their posterior standard deviation."""
        return self._out(self._estimates.sd)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The two ends of their central posterior interval. An angle's may pass ±π."""
        tail = (1 - probability("level", level)) / 2
        return self._out((self._estimates.quantile(tail), self._estimates.quantile(1 - tail)))

    @property
    def log_lr01(self) -> Any:
        """The draws of log LR, one chain after another."""
        return self._out(self._chain.log_lr01)

    @property
    def params(self) -> Any:
        """The draws of H1's parameters, in the same order."""
        return self._out(self._chain.params)

    @property
    def ess(self) -> Any:
        """The effective number of draws of log LR."""
        return self._out(self._chain.ess)

    @property
    def rhat(self) -> Any:
        """Split R-hat: the largest over log LR and the parameters."""
        return self._out(self._chain.rhat)

    @property
    def _chain(self) -> Any:
        if self._seen.posterior.chain is None:
            raise ValueError("There is no chain, because draws=0 was passed.")
        return self._seen.posterior.chain

    @property
    def divergences(self) -> Any:
        """The number of divergent NUTS transitions."""
        return self._out(self._seen.posterior.divergences)

    @property
    def status(self) -> Any:
        """0, or the `rocopt.Status` that says why the results cannot be trusted."""
        return self._out(self._seen.posterior.status)

    @property
    def failed(self) -> Any:
        return self.status != Status.OK

    def to_arviz(self) -> Any:
        """The draws as an `xarray.DataTree` in ArviZ's layout, with log LR as "log_lr01"."""
        named = self._seen.model.spaces[1].prior.unpack(self._chain.params)
        return arviz_tree(named | {"log_lr01": self._chain.log_lr01}, self.chains, self._single)

    def __repr__(self) -> str:
        status = self._seen.posterior.status
        if not self._single:
            counts = f"{len(status):,} datasets, {np.count_nonzero(status):,} failed"
            return f"Detection({counts}) {explain(status)}".strip()
        return "\n".join(f"{label:<22}{text}" for label, text in self.summary().items())

    def _repr_html_(self) -> str:
        if not self._single:
            return html_table(repr(self), *first_rows(self, not self._seen.model.improper))
        return html_table("A negative log favours H1", (), self.summary().items())

    def summary(self) -> dict[str, str]:
        """The main results for one dataset, as text by label."""
        if not self._single:
            raise ValueError(
                "summary() is for one dataset. Read the arrays of detect_many instead."
            )
        return summary_rows(self, not self._seen.model.improper, self._estimates.summary())
