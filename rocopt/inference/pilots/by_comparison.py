"""Choosing an engine without the truth, by holding unlike engines against each other.

An importance sampler that misses mass reports too little evidence, and seldom too much. So of two
engines that disagree, the higher is believed.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from rocopt.inference.engines.choice import ADAPTIVE, SCAN, SMC, Choice
from rocopt.inference.engines.scanning import MOST_PARAMETERS, Covered
from rocopt.inference.pilots.by_simulation import BREADTHS
from rocopt.inference.pilots.trials import Batch, Pilot, Trial, clearly_above
from rocopt.inference.search.cover import Cover
from rocopt.inference.search.finder import NEGLIGIBLE

#: A search's breadth times the likelihood's cost, times the root of the number of datasets.
_SEARCH_BUDGET = 1e5
#: The likelihood's cost up to which SMC gives a second opinion of the scan.
_TEMPERING_BUDGET = 5e3
#: The draws that the scan makes to reach a precision of the PLR, times that cost.
_CHAIN_BUDGET = 5e9


class _Verdict(NamedTuple):
    posterior: str = ADAPTIVE
    maximum: str = ADAPTIVE
    breadth: int = 1
    words: str = ""


def compared_choice(pilot: Pilot, batches: Sequence[Batch], distinct: int, whole: bool) -> Choice:
    """The engines for a pilot of so many `distinct` datasets, which may be the `whole` job."""
    if not Choice().only(SCAN)[0].suits(pilot.model, None, 1.0):
        skipped = f"The search for other modes was skipped: it takes {MOST_PARAMETERS} parameters."
        return Choice(maximum=Choice.posterior, checks=skipped)
    affordable = np.clip(_SEARCH_BUDGET / pilot.cost / math.sqrt(distinct), 1, BREADTHS[-1])
    breadth = 2 ** int(math.log2(affordable))
    under0 = under1 = _Verdict()
    if pilot.model.spaces[1].size:
        under1 = _compare(pilot, 1, batches, breadth, whole, distinct == 1)
    if whole and under1.posterior == SCAN:  # the adaptive engine would not repay its compiling
        under0 = _Verdict(SCAN, SCAN, breadth)
    elif pilot.model.spaces[0].size:
        under0 = _compare(pilot, 0, batches, breadth, whole, distinct == 1)
    words = [f"H{h}: {found.words}." for h, found in enumerate((under0, under1)) if found.words]
    posterior, maximum = (under0.posterior, under1.posterior), (under0.maximum, under1.maximum)
    draws = 0 if SMC in posterior else _CHAIN_BUDGET / pilot.cost if SCAN in posterior else math.inf
    breadth = max(under0.breadth, under1.breadth)
    return Choice(posterior, maximum, breadth, None, " ".join(words), draws)


def _compare(
    pilot: Pilot, h: int, batches: Sequence[Batch], breadth: int, whole: bool, single: bool
) -> _Verdict:
    def trials(name: str, breadth: int = 1) -> list[Trial]:
        return [pilot.trial(Choice(breadth=breadth).only(name)[0], h, batch) for batch in batches]

    # One dataset fills a few lanes, since the adaptive engine must do well in each of them.
    alone = batches[0]._replace(active=np.arange(pilot.width) == 0)
    scan = Choice(breadth=breadth).only(SCAN)[0]
    scans = (
        [_in_every_lane(pilot.trial(scan, h, alone), batches[0])]
        if single
        else trials(SCAN, breadth)
    )
    covers = [cover for trial in scans for cover in cast(Covered, trial.state).covers.values()]
    modes = max(int(np.sum(cover.peaks.shares > NEGLIGIBLE)) for cover in covers)
    found = f"the scan found {modes} {'mode' if modes == 1 else 'modes'}"
    if modes <= 1 and not any(cover.rough.any() for cover in covers):
        pairs = list(zip(scans, trials(ADAPTIVE), strict=True))
        if not any(_does_better(scan, adaptive) for scan, adaptive in pairs):
            maximum = SCAN if any(map(_likelier_elsewhere, covers)) else ADAPTIVE
            words = f"{found}, and {_agreement(*pairs[0], 'the adaptive engine')}"
            return _Verdict(ADAPTIVE, maximum, breadth if maximum == SCAN else 1, words)
        found += ", which the adaptive engine did not cover"

    if not whole:  # the rest of the job gets the narrowest search that loses nothing here
        for narrower in (b for b in BREADTHS if b < breadth):
            if not any(map(_does_better, scans, trials(SCAN, narrower))):
                return _Verdict(SCAN, SCAN, narrower, found)
    (tempering,) = Choice().only(SMC)
    if not single or pilot.cost > _TEMPERING_BUDGET or not tempering.suits(pilot.model, None, 1.0):
        return _Verdict(SCAN, SCAN, breadth, f"{found}; a second opinion from SMC was skipped")
    second = pilot.trial(tempering, h, alone)
    name = SMC if clearly_above(second, scans[0]).any() else SCAN
    return _Verdict(name, SCAN, breadth, f"{found}, and {_agreement(scans[0], second, 'SMC')}")


def _in_every_lane(trial: Trial, batch: Batch) -> Trial:
    """The first lane's results, for a batch whose lanes all hold one dataset."""
    status, log_z, error = (
        np.full(len(x), x[0]) for x in (trial.integrals.status, trial.log_z, trial.error)
    )
    problem, integrals = (
        replace(trial.problem, active=batch.active),
        trial.integrals._replace(status=status),
    )
    return Trial(problem, trial.state, integrals, log_z, error)


def _does_better(scan: Trial, other: Trial) -> bool:
    """Whether the scan succeeds where the other fails, or finds more mass."""
    (engine,) = Choice().only(SCAN)
    failed = ~other.sound & engine.may_mend(other.problem.model, other.integrals.status)
    return bool(((scan.sound & failed) | clearly_above(scan, other)).any())


def _likelier_elsewhere(cover: Cover) -> bool:
    """Whether a peak of little mass could hold the likelihood's maximum."""
    values = cover.peaks.log_likelihood
    return bool((values[1:] > values[:1] - 2).any())


def _agreement(scan: Trial, other: Trial, name: str) -> str:
    """How the first dataset's two log evidences compare."""
    if not (scan.sound[0] and other.sound[0]):
        return f"{name if scan.sound[0] else 'it'} did not settle"
    gap, error = other.log_z[0] - scan.log_z[0], math.hypot(other.error[0], scan.error[0])
    return f"{name}'s log evidence differs by {gap:+.3f} ± {error:.2g}"
