"""Choosing the cheapest engine that misses nothing on simulated data."""

import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np

from rocopt.compute.kernels import to_host
from rocopt.inference.engines.choice import ADAPTIVE, SCAN, SMC, Choice, Names
from rocopt.inference.engines.interface import Engine
from rocopt.inference.fit.warmup import WarmupResult
from rocopt.inference.maxima.final_climb import climb_ticks
from rocopt.inference.maxima.lbfgs import maximise
from rocopt.inference.pilots.audit import MISS, Audit, Group, audit
from rocopt.inference.pilots.trials import Batch, Pilot
from rocopt.inference.status import FailedDatasets
from rocopt.models.simulation import Truths
from rocopt.models.space import survey

#: The datasets of each group: the most, the least, and their cost in operations per evaluation.
_MOST, _LEAST, _GROUP_BUDGET = 240, 32, 5e6
#: The scans to try, while their breadth times the likelihood's cost is within the budget.
BREADTHS, _BREADTH_BUDGET = (1, 4, 16), 5e4
#: The missed mass past which a job is refused, and that past which it is warned of.
_REFUSED, _WARNED = 0.05, 0.01
_RESTARTS = 4


class Unsettled(ValueError):
    """No engine finds the whole posterior of this model within its budget."""


def audited_choice(pilot: Pilot, truths: Sequence[Truths], forced: Engine | str | None) -> Choice:
    """The engine for each hypothesis, with its missed mass. One that is `forced` is only measured.

    Datasets are drawn at each of the `truths`, of which the first must be the priors.
    """
    names, breadth, audits = [ADAPTIVE, ADAPTIVE], 1, []
    for h in (h for h in (0, 1) if pilot.model.spaces[h].size):
        given = [t for i, t in enumerate(truths) if i == 0 or t[h].values or t[h].random.sites]

        def groups(count: int, h: int = h, given: list[Truths] = given) -> list[Group]:
            return [partial(pilot.simulated, pilot.model, each, h, count) for each in given]

        if isinstance(forced, Engine):
            found = audit(pilot, forced, h, groups(_count(pilot)))
        elif forced == SMC:
            names[h], found = SMC, None
        else:
            names[h], needed, found = _cheapest(
                pilot, h, groups(_count(pilot)), groups(_LEAST), forced
            )
            breadth = max(breadth, needed)
        audits.append(found)
    missed = None if None in audits else max((a.missed_mass for a in audits), default=(0.0,) * 3)  # type: ignore[union-attr]
    return Choice((names[0], names[1]), None, breadth, missed)


def warn_of_missed_mass(choice: Choice) -> None:
    """Tell the user if the audit saw enough missed mass to matter."""
    if choice.missed_mass is not None and choice.missed_mass[0] > _WARNED:
        share = f"{choice.missed_mass[0]:.0%}"
        message = f"On simulated datasets, the engine missed {share} of the evidence on average."
        warnings.warn(message, FailedDatasets, stacklevel=2)


def _count(pilot: Pilot) -> int:
    return int(np.clip(_GROUP_BUDGET / pilot.cost, _LEAST, _MOST))


def _cheapest(
    pilot: Pilot, h: int, groups: list[Group], few: list[Group], forced: str | None
) -> tuple[str, int, Audit | None]:
    """A name, a breadth, and the audit of that engine."""
    breadths = [b for b in BREADTHS if b == 1 or b * pilot.cost < _BREADTH_BUDGET]
    tried: list[tuple[str, int, Audit]] = []
    for name, breadth in [(ADAPTIVE, 1), *((SCAN, b) for b in breadths)]:
        (engine,) = Choice(breadth=breadth).only(name)
        if forced not in (None, name) or not engine.suits(pilot.model, None, 1.0):
            continue
        # A few datasets are enough to rule out a costly engine that is far from clean.
        found = audit(pilot, engine, h, few) if breadth > 1 else None
        if found is None or np.sum(found.shares > MISS) < 3:
            found = audit(pilot, engine, h, groups)
        assert found is not None
        if found.clean:
            return name, breadth, found
        tried.append((name, breadth, found))

    # A later engine has to do better by a tenth, since it costs more.
    def badness(i: int) -> float:
        return (tried[i][2].shares.mean() + tried[i][2].failed.mean() / 10) * 1.1**i

    name, breadth, best = tried[min(range(len(tried)), key=badness)]
    if forced or best.missed_mass[0] <= _REFUSED:
        return name, breadth, best
    if _tempering_finds_it(pilot, h, few, Choice(breadth=breadth).only(name)[0]):
        return SMC, 1, None
    share, suspect = best.missed_mass[0], best.suspect(pilot.model, h)
    raise Unsettled(
        f"No engine finds the whole posterior under H{h}. The best, {name!r}, missed {share:.0%} "
        f"of the evidence on simulated datasets, and the trouble seems to be {suspect!r}. Narrow "
        "or split its prior, or integrate it out of the likelihood. To run in any case, pass "
        f"engine={name!r}."
    )


def _tempering_finds_it(pilot: Pilot, h: int, groups: list[Group], rival: Engine) -> bool:
    """Whether SMC finds more mass than the `rival` wherever that missed most of it."""
    (tempering,), compared = Choice().only(SMC), 0
    for batch in (batch for group in groups for batch in group()):
        found = audit(pilot, rival, h, [lambda batch=batch: [batch]])  # type: ignore[misc]
        assert found is not None
        for lane in np.flatnonzero(found.shares > 0.5):
            alone = batch._replace(active=np.arange(pilot.width) == lane)
            trial = pilot.trial(tempering, h, alone)
            if not (
                trial.sound[lane] and trial.log_z[lane] > found.log_z[lane] + 3 * trial.error[lane]
            ):
                return False
            if (compared := compared + 1) == 8:
                return True
    return compared > 0


def maximum_engines(pilot: Pilot, batches: Sequence[Batch], choice: Choice) -> Names:
    """The scan, where a climb from a point of the prior ever beats the adaptive engine's own."""
    names = list(choice.posterior)
    can_scan = choice.only(SCAN)[0].suits(pilot.model, None, 1.0)
    for h, space in enumerate(pilot.model.spaces):
        doubtful = can_scan and space.size and names[h] == ADAPTIVE
        if doubtful and any(_beaten(pilot, h, batch) for batch in batches):
            names[h] = SCAN
    return names[0], names[1]


def _beaten(pilot: Pilot, h: int, batch: Batch) -> bool:
    trial = pilot.trial(Choice().only(ADAPTIVE)[0], h, batch)
    problem, samples = trial.problem, trial.integrals.samples
    assert isinstance(trial.state, WarmupResult)
    assert samples is not None
    fit, ticks = trial.state.fit, climb_ticks(problem)
    draws = survey(problem.space).astype(fit.loc.dtype)
    others = np.resize(draws, (_RESTARTS, problem.width, problem.space.size)).mT
    own, *restarted = (
        to_host(maximise(problem.model, batch.summaries, fit.root, start, ticks, h=h))
        for start in (samples.best, *others)
    )
    highest = np.max([peak.value for peak in restarted], 0)
    return bool((trial.sound & own.converged & (highest > own.value + 0.01)).any())
