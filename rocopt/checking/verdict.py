"""The tests that `check` makes on its simulated datasets, and its result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import log_expit, ndtri

from rocopt.base.display import Table, Tabular
from rocopt.models import BaseModel
from rocopt.models.space import Space, entries

#: The most often that a correct model fails. The tests share it, by Bonferroni's rule.
FALSE_ALARM = 0.002
_EXTREME_RANK = 1e-5
# A wide prior may overflow a correct likelihood now and then. Up to this share is only reported.
_MOST_NOT_FINITE = 0.005
_OFFSETS = np.geomspace(0.05, 1e6, 100)
_SLOPES = np.array([0.0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 1.1, 1.25, 1.5, 2.0, 3.0])

_NOISE = (
    "Look for a variance used as a standard deviation, real noise against complex, another noise "
    "distribution, or a density counted twice or averaged."
)
_OFFSET = (
    "Look for an offset or a factor in the simulator, or a missing term of the log likelihood that "
    "depends on this parameter."
)
_GAIN = (
    "Look for a factor, a sign or a square (a variance used as a standard deviation) that the "
    "simulator and the likelihood do not share."
)


class Ranks(NamedTuple):
    """Where one hypothesis's true parameters fall in their posteriors."""

    #: (datasets, size + 1): of each unconstrained parameter, and then of the log likelihood.
    rank: Any
    #: (datasets, size): how far the data moved each from its prior's mean, in posterior widths.
    pull: Any
    #: The weight of the points other than the truth. At 0 a rank is pure chance.
    information: Any


class Trials(NamedTuple):
    """For each dataset, its hypothesis and, as (datasets, 2), what either makes of it."""

    from_h1: np.ndarray
    log_likelihood: np.ndarray
    log_evidence: np.ndarray
    ranks: tuple[Ranks | None, ...]


class _Finding(NamedTuple):
    p_value: float
    #: The log likelihood ratio in favour of this fault. It orders p-values that underflow.
    strength: float
    cause: str


@dataclass(frozen=True, repr=False)
class Check(Tabular):
    """Whether a model's simulator agrees with its likelihood. It is true if the model passed.

    Attributes:
        p_values: Each test's p-value, corrected for the number of tests. One under 0.002 fails.
        cause: The likeliest cause of a failure, or "" if there is none.
        datasets: How many were simulated.
        not_finite: How many of them have no finite log likelihood at their true parameters.
        information: From 0 to 1, how much the ranks could tell. Near 0, a pass says little.
    """

    p_values: dict[str, float]
    cause: str
    datasets: int
    not_finite: int
    information: float

    @property
    def passed(self) -> bool:
        """Whether no test found the simulator and the likelihood to disagree."""
        return not self.cause

    def __bool__(self) -> bool:
        return self.passed

    def _table(self) -> Table:
        outcome = "Passed: no sign that" if self.passed else "Failed:"
        title = f"{outcome} the simulator and the likelihood disagree ({self.datasets:,} datasets)"
        rows = [
            (name, "ok" if p >= FALSE_ALARM else "FAILED", f"{p:.2g}" if p > 1e-12 else "< 1e-12")
            for name, p in self.p_values.items()
        ]
        notes = []
        if self.not_finite:
            notes.append(f"The log likelihood was not finite for {self.not_finite:,} of them.")
        if self.cause:
            notes.append(f"Likely cause: {self.cause}")
        elif self.information < 0.25:
            notes.append("The posteriors were hard to explore, so only a large slip would show.")
        header = "Test", "Result", "p-value, times the number of tests"
        return Table(title, header, rows, notes=notes)


def verdict(model: BaseModel, trials: Trials) -> Check:
    """Every test. Of those that fail, the one nearest the root of the trouble names the cause."""
    count, from_h1 = len(trials.from_h1), trials.from_h1
    impossible = ~np.isfinite(np.where(from_h1, *trials.log_likelihood.T[::-1]))
    counts = count, int(impossible.sum())
    if impossible.sum() > max(2, _MOST_NOT_FINITE * count):
        return Check({"finite likelihood": 0.0}, _impossible(from_h1[impossible]), *counts, 0.0)

    tests, information = {}, []
    for h in 1, 0:
        if (ranks := trials.ranks[h]) is not None:
            ranks = Ranks(*(part[from_h1 == h] for part in ranks))
            scores = ndtri(np.clip(ranks.rank, _EXTREME_RANK, 1 - _EXTREME_RANK))
            faults = _parameter_faults(model.spaces[h], scores[:, :-1], ranks.pull, h)
            tests[f"H{h} parameter ranks"] = _strongest(list(faults))
            tests[f"H{h} likelihood ranks"] = _likelihood_fault(scores[:, -1], h)
            information.append(ranks.information.mean())
    for name, logs in ("Bayes factor", trials.log_evidence), ("LR", trials.log_likelihood):
        tests[f"{name} odds"] = _odds_fault(logs[~impossible], from_h1[~impossible], name)

    p_values = {name: min(1.0, len(tests) * found.p_value) for name, found in tests.items()}
    causes = [tests[name].cause for name, p in p_values.items() if not p >= FALSE_ALARM]
    return Check(p_values, causes[0] if causes else "", *counts, float(min(information, default=1)))


def _impossible(from_h1: np.ndarray) -> str:
    sides = " and ".join(f"H{h}" for h in np.unique(from_h1).astype(int))
    return (
        f"for some datasets simulated under {sides}, the log likelihood is NaN or "
        "infinite at the very parameters that made them. Look for data outside the likelihood's "
        "support, log(0), or a prior so wide that the arithmetic overflows."
    )


def _strongest(findings: list[_Finding]) -> _Finding:
    best = max(findings, key=lambda found: found.strength)
    return best._replace(p_value=len(findings) * min(found.p_value for found in findings))


def _mean_fault(scores: np.ndarray, if_low: str, if_high: str) -> _Finding:
    """The test that standard normal `scores` have a mean of 0."""
    z = scores.sum() / math.sqrt(len(scores))
    return _Finding(2 * stats.norm.sf(abs(z)), z * z / 2, if_low if z < 0 else if_high)


def _spread_fault(scores: np.ndarray, if_low: str, if_high: str) -> _Finding:
    """The test that they have a variance of 1."""
    count, variance = len(scores), np.mean(scores**2)
    tails = stats.chi2.cdf(count * variance, count), stats.chi2.sf(count * variance, count)
    strength = count * (variance - 1 - np.log(variance)) / 2
    return _Finding(2 * min(tails), strength, if_low if variance < 1 else if_high)


def _parameter_faults(
    space: Space, scores: np.ndarray, pulls: np.ndarray, h: int
) -> Iterator[_Finding]:
    """Tests of each parameter for a posterior that is shifted, stretched, or of the wrong width."""
    names = [label for site in space.sites for label in entries(site.name, site.free_shape)]
    for name, score, pull in zip(names, scores.T, pulls.T, strict=True):
        start = f"under H{h}, the posterior of {name}"
        yield _mean_fault(score, *(f"{start} is too {w}. {_OFFSET}" for w in ("high", "low")))
        yield _mean_fault(
            score * _unit_weights(pull),
            *(f"{start} moves too {w} with the data. {_GAIN}" for w in ("far", "little")),
        )
        yield _spread_fault(score, *(f"{start} is too {w}. {_NOISE}" for w in ("wide", "narrow")))


def _unit_weights(values: np.ndarray) -> np.ndarray:
    """`values` with their extremes clipped, and a mean square of 1."""
    values = np.nan_to_num(values)
    values = np.clip(values, *np.quantile(values, [0.05, 0.95]))
    return values / np.sqrt(np.mean(values**2) + 1e-300)


def _likelihood_fault(scores: np.ndarray, h: int) -> _Finding:
    """The log likelihood's rank gathers slips that are small along each of many parameters."""
    causes = (
        f"under H{h}, the simulated data are {word} noisy than the likelihood expects. {_NOISE}"
        for word in ("more", "less")
    )
    return _mean_fault(scores, *causes)


def _odds_fault(log_densities: np.ndarray, from_h1: np.ndarray, what: str) -> _Finding:
    """The test that the ratio of two densities gives the odds of the true hypothesis.

    That is the identity behind both P(BF ≤ k | H0) ≤ k and E[1/LR | H0] = 1. Chernoff's bound gives
    the p-value, against a constant added to the log ratio or a factor on it, in either direction.
    """
    with np.errstate(invalid="ignore"):
        log_densities = np.where(log_densities < np.inf, log_densities, -np.inf)
        log_odds = np.clip(np.nan_to_num(log_densities[:, 1] - log_densities[:, 0]), -1e6, 1e6)
    sign = np.where(from_h1, 1, -1)

    def gain(changed: np.ndarray) -> float:
        return float((log_expit(sign * changed) - log_expit(sign * log_odds)).sum())

    by_offset, offset = max((gain(log_odds + c), c) for c in (*_OFFSETS, *-_OFFSETS))
    by_slope = max(gain(slope * log_odds) for slope in _SLOPES)
    cause = (
        f"the {what} favours H{int(offset < 0)} too much, by about {abs(offset):.2g} in logs. Look "
        "for a constant dropped from one hypothesis's log likelihood, or a simulator that is wrong "
        "at the null."
        if by_offset > by_slope
        else f"the {what} does not give the odds of the true hypothesis. Look for a simulator that "
        f"is wrong under one hypothesis. {_NOISE}"
    )
    strength = max(by_offset, by_slope, 0)
    return _Finding(4 * math.exp(-strength), strength, cause)
