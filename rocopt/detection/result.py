"""What `detect` and `detect_many` find."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import jax
import numpy as np
from scipy.special import expit

from rocopt.base.arguments import evidence_bounds, log_of, positive, probability, real_number
from rocopt.base.display import html_table, printable
from rocopt.compute.axes import PerRow, PyTree, RowsFirst
from rocopt.detection import views
from rocopt.detection.estimates import AllEstimates, Estimates
from rocopt.detection.fractions import Fractions
from rocopt.detection.local_draws import with_locals
from rocopt.detection.replicates import ReplicatedDatasets
from rocopt.detectors import Analysed, Detector
from rocopt.detectors.bayesian import MAX_POWER
from rocopt.detectors.lr_distribution import LrDistribution
from rocopt.detectors.needs import require_likelihood_ratio, require_proper
from rocopt.detectors.scoring import scored_as_tuned
from rocopt.inference.chains.lr_chain import LrChain
from rocopt.inference.engines.choice import Choice
from rocopt.inference.reruns import BeyondReach
from rocopt.inference.results import CHAIN, EVIDENCE, MAXIMUM, Maxima
from rocopt.inference.status import Status, Statuses, explain, first_failure

#: A number for one dataset, or an array with one for each of many.
Result = Annotated[Any, "a value, or (datasets, ...)"]


@dataclass(frozen=True, eq=False, repr=False)
class Detection:
    """The evidence in one dataset, or with a first axis, in each of many.

    A name ending in 01 is H0 over H1, so a negative log favours H1. Logs are natural.

    Attributes:
        chains: How many chains each dataset's draws come from.
        detector: The detector behind `detected` and `p_value`, if one was given.
    """

    _analysed: Analysed
    _lanes: ReplicatedDatasets
    chains: int
    detector: Detector | None
    _single: bool

    def _out(self, tree: RowsFirst, stages: Iterable[str] = ()) -> PyTree:
        """Results for the user: NaN where the `stages` failed, and no dataset axis for just one."""
        failed = self._analysed.posterior.status(stages) != Status.OK

        def convert(array: np.ndarray) -> Result:
            if self._single:
                return array[0].item() if array.ndim == 1 else array[0]
            if array.dtype.kind != "f" or not failed.any():
                return array
            return np.where(failed.reshape(-1, *[1] * (array.ndim - 1)), np.nan, array)

        return jax.tree.map(convert, tree)

    @property
    def log_bf01(self) -> Result:
        """log BF."""
        return self.log_fbf01(0.0)

    @property
    def log_bf01_error(self) -> Result:
        """The standard error of `log_bf01`."""
        return self.log_fbf01_error(0.0)

    @property
    def bf01(self) -> Result:
        """The Bayes factor p(x|H0) / p(x|H1)."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_bf01)

    def log_fbf01(self, b: float) -> Result:
        """log FBF(b), at any b. It is infinite where the integral behind it diverges."""
        return self._out(self._fbf(b)[0], [EVIDENCE])

    def log_fbf01_error(self, b: float) -> Result:
        """The standard error of `log_fbf01(b)`."""
        return self._out(self._fbf(b)[1], [EVIDENCE])

    @cached_property
    def _fractions(self) -> Fractions:
        return Fractions(self._analysed, self._lanes)

    def _fbf(self, b: float) -> tuple[PerRow, PerRow]:
        b = real_number("b", b, -MAX_POWER, MAX_POWER)
        if b == 0:
            require_proper(self._analysed.model)
        else:
            require_likelihood_ratio(self._analysed.model, "The FBF")
        value, error = self._fractions(b)
        if self._single and b != 0 and np.isnan(value[0]):
            raise ValueError(f"FBF({b:g}) is undefined: both its integrals diverge. Raise b.")
        return value, error

    @property
    def lr_sd(self) -> Result:
        """The paper's σ̂: the posterior sd of LR, often infinite. NaN without a point null."""
        model, (log_bf, _) = self._analysed.model, self._fractions(0.0)
        if model.spaces[0].size or model.improper:
            return self._out(np.full_like(log_bf, np.nan if model.spaces[0].size else np.inf))
        try:
            log_mean_square = self._fbf(-1.0)[0]
        except BeyondReach:
            return self._out(np.full_like(log_bf, np.nan))
        with np.errstate(over="ignore"):
            variance_share = -np.expm1(np.minimum(2 * log_bf - log_mean_square, 0))
            return self._out(np.exp(log_mean_square / 2) * np.sqrt(variance_share), [EVIDENCE])

    @property
    def log_glrt01(self) -> Result:
        """log GLRT: the ratio of the two likelihoods' maxima."""
        return self._out(self._maxima.log_glrt01, [MAXIMUM])

    @property
    def mle(self) -> Result:
        """The parameters that maximise H1's likelihood, over the prior's support."""
        return self._out(self._maxima.params[1], [MAXIMUM])

    @property
    def null_mle(self) -> Result:
        """The same under H0."""
        return self._out(self._maxima.params[0], [MAXIMUM])

    @property
    def _maxima(self) -> Maxima:
        require_likelihood_ratio(self._analysed.model, "The GLRT")
        if self._analysed.posterior.maxima is None:
            raise ValueError("There is no maximum, because glrt=False was passed.")
        return self._analysed.posterior.maxima

    @cached_property
    def _lr(self) -> LrDistribution:
        """From everything that was drawn."""
        require_likelihood_ratio(self._analysed.model, "The PLR")
        chain, weighted = self._analysed.posterior.chain, self._analysed.posterior.weighted
        return LrDistribution(None if chain is None else chain.log_lr01, weighted)

    @property
    def _lr_stages(self) -> list[str]:
        return [CHAIN] if self._analysed.posterior.weighted is None else [CHAIN, EVIDENCE]

    @property
    def _estimate_stages(self) -> list[str]:
        return [EVIDENCE] if self._analysed.posterior.chain is None else [CHAIN]

    def plr(self, zeta: float | None = None, *, log_zeta: float | None = None) -> Result:
        """PLR(ζ): the posterior probability that LR ≤ ζ. By default ζ = 1."""
        return self._out(1 - self._above(zeta, log_zeta), self._lr_stages)

    def plr_error(self, zeta: float | None = None, *, log_zeta: float | None = None) -> Result:
        """About the standard error of `plr`. In the far upper tail, the true error is smaller."""
        above, size = self._above(zeta, log_zeta), self._estimates.effective_size
        return self._out(np.sqrt((above * (1 - above) + 1 / size) / size), self._lr_stages)

    def plr_saturated(self, zeta: float | None = None, *, log_zeta: float | None = None) -> Result:
        """Whether `plr` is exactly 1, which says only that no sample had LR above ζ."""
        return self._out(1 - self._above(zeta, log_zeta) == 1)

    def _above(self, zeta: float | None, log_zeta: float | None) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self._lr.above(log_of("zeta", zeta, log_zeta) or 0.0)

    def log_lr01_interval(self, level: float = 0.95) -> tuple[Result, Result]:
        """The central posterior interval of log LR."""
        tail = (1 - probability("level", level)) / 2
        return self._out(tuple(self._lr.quantiles(np.array([tail, 1 - tail])).T), self._lr_stages)

    def probabilities(self, prior_odds01: float = 1.0) -> tuple[Result, Result]:
        """Pr(H0|x) and Pr(H1|x), for the prior odds Pr(H0) / Pr(H1)."""
        log_odds = self._fbf(0.0)[0] + math.log(positive("prior_odds01", prior_odds01))
        return self._out((expit(log_odds), expit(-log_odds)), [EVIDENCE])

    def decision(self, low: float = 1.0, high: float | None = None) -> Result:
        """The word "H1" if BF01 < `low`; "H0" if BF01 ≥ `high`; else "no decision".

        By default `high` is `low`.
        """
        low, high = evidence_bounds(low, low if high is None else high)
        log_bf = np.atleast_1d(self.log_bf01)
        tests = [log_bf < math.log(low), log_bf >= math.log(high)]
        return self._out(np.select(tests, ["H1", "H0"], "no decision"))

    @cached_property
    def _scored(self) -> tuple[PerRow, Statuses]:
        """The score of `detector`, and whether it can be trusted."""
        if self.detector is None:
            raise ValueError("Pass detector= to detect, for its score, decision and p-value.")
        return scored_as_tuned(self.detector, self._analysed)

    @property
    def score(self) -> Result:
        """The score of `detector`."""
        scores, status = self._scored
        return self._out(scores if self._single else np.where(status == Status.OK, scores, np.nan))

    @property
    def detected(self) -> Result:
        """Whether `detector` decides for H1. None without one."""
        return None if self.detector is None else self.score > self.detector.threshold

    @property
    def p_value(self) -> Result:
        """The H0 probability of as high a score. None unless a study tuned `detector`."""
        if self.detector is None or self.detector.calibration is None:
            return None
        return self._out(self.detector.calibration.p_value(np.atleast_1d(self.score)))

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self._analysed.model.spaces[1], self._analysed.posterior)

    @cached_property
    def _all_estimates(self) -> AllEstimates:
        return AllEstimates(self._estimates, self._lanes)

    @cached_property
    def _all_params(self) -> RowsFirst:
        return with_locals(self._lanes, self._chain.params)

    @property
    def mean(self) -> Result:
        """The posterior mean of H1's parameters. An angle's is its circular mean."""
        return self._out(self._all_estimates.mean, self._estimate_stages)

    @property
    def sd(self) -> Result:
        """Their posterior standard deviation."""
        return self._out(self._all_estimates.sd, self._estimate_stages)

    def interval(self, level: float = 0.95) -> tuple[Result, Result]:
        """The two ends of their central posterior interval. An angle's may pass ±π."""
        tail = (1 - probability("level", level)) / 2
        ends = self._all_estimates.quantile(tail), self._all_estimates.quantile(1 - tail)
        return self._out(ends, self._estimate_stages)

    @property
    def log_lr01(self) -> Result:
        """The draws of log LR, one chain after another."""
        require_likelihood_ratio(self._analysed.model, "LR")
        return self._out(self._chain.log_lr01, [CHAIN])

    @property
    def params(self) -> Result:
        """The draws of H1's parameters, in the same order. Local ones are drawn on first use."""
        return self._out(self._all_params, [CHAIN])

    @property
    def ess(self) -> Result:
        """The effective number of draws of log LR."""
        return self._out(self._chain.ess, [CHAIN])

    @property
    def rhat(self) -> Result:
        """Split R-hat: the largest over log LR and the parameters."""
        return self._out(self._chain.rhat, [CHAIN])

    @property
    def _chain(self) -> LrChain:
        if self._analysed.posterior.chain is None:
            raise ValueError("There is no chain, because draws=0 was passed.")
        return self._analysed.posterior.chain

    @property
    def divergences(self) -> Result:
        """The number of divergent NUTS transitions."""
        divergences = self._analysed.posterior.divergences
        return self._out(np.zeros(self._lanes.count, int) if divergences is None else divergences)

    @property
    def engines(self) -> tuple[str, str]:
        """The engines that were chosen for H0 and H1. A dataset that failed went on to others."""
        return self._lanes.options.engine_names(self._analysed.model)

    @property
    def checks(self) -> str:
        """Which engines were held against each other on these data, and what was skipped."""
        return (self._lanes.options.choice or Choice()).checks

    @property
    def status(self) -> Result:
        """0, or the `rocopt.Status` that says why some of the results cannot be trusted."""
        status = self._analysed.posterior.status()
        return self._out(
            status if self.detector is None else first_failure(status, self._scored[1])
        )

    @property
    def failed(self) -> Result:
        """Whether `status` is a failure."""
        return self.status != Status.OK

    def to_arviz(self) -> Any:
        """The draws in ArviZ's layout, with log LR as "log_lr01".

        It is an `xarray.DataTree`, or with ArviZ before 1.0 installed, an `InferenceData`.
        """
        named = self._analysed.model.spaces[1].prior.unpack(self._all_params)
        if not self._analysed.model.tested_hyperparameters:
            named["log_lr01"] = self._chain.log_lr01
        return views.arviz_data(named, self.chains, self._single)

    def __repr__(self) -> str:
        if not self._single:
            counts = f"{len(self.status):,} datasets, {np.count_nonzero(self.status):,} failed"
            return f"Detection({counts}) {explain(self.status)}".strip()
        return "\n".join(printable(f"{label:<22}{text}") for label, text in self.summary().items())

    def _repr_html_(self) -> str:
        if not self._single:
            return html_table(repr(self), *views.first_rows(self))
        return html_table("A negative log favours H1", (), self.summary().items())

    def summary(self) -> dict[str, str]:
        """The main results for one dataset, as text by label."""
        if not self._single:
            raise ValueError(
                "summary() is for one dataset. Read the arrays of detect_many instead."
            )
        estimates = self._estimates.summary()
        if integrated := self._analysed.model.integrated:
            estimates["Integrated out"] = ", ".join(integrated)
        return views.summary_rows(self, estimates, self._chain.log_lr01.shape[1])
