"""Plots for composite tests: theory, risk, least favourable densities and power envelopes."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from rocopt.detectors import BayesRule, Costs, Detector
from rocopt.detectors.conditional import worded
from rocopt.models.axes import ParamsLike
from rocopt.optimal.envelope import PowerEnvelope
from rocopt.optimal.least_favourable import LeastFavourable
from rocopt.optimal.risks import conditional_risks, minimax
from rocopt.plot import curves, style
from rocopt.plot.style import Detectors
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep

#: A user's own closed forms: from an array of PFAs to each detector's PDs by name.
ExactPds = Callable[[np.ndarray], Mapping[str, ArrayLike]]

THEORY_MARKS = 17
_MARKERS = "os^Dv"
_PI0S = np.linspace(0, 1, 101)


def theory(
    result: Study | Sweep,
    detectors: Detectors = None,
    *,
    exact: ExactPds | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """A study's ROC or a sweep's PD, with the closed forms as open marks beside the simulation.

    `exact` takes PFAs to your own PDs by name, in place of the model's. The other `options` are
    those of `roc` or `sweep`.
    """
    if isinstance(result, Sweep):
        if exact is not None:
            raise ValueError("exact= is for a study's ROC, and not for a sweep.")
        x, pds = result.values, sweep_theory(result, options.get("pfa") or result.pfa)
        ax = curves.sweep(result, detectors, ax=ax, **options)
    else:
        ax = curves.roc(result, detectors, ax=ax, **{"log": True, **options})
        spaced = np.geomspace if ax.get_xscale() == "log" else np.linspace
        x = spaced(*ax.get_xlim(), THEORY_MARKS + 2)[1:-1]
        pds = study_theory(result, x) if exact is None else own_theory(exact, x)
    if not pds:
        raise ValueError(
            "There is no closed form for this model and signal, or the study was loaded without "
            "its model. Give exact=, or use plot.roc."
        )
    mark_theory(x, pds, ax)
    return ax


def study_theory(study: Study, pfa: np.ndarray | float) -> dict[str, np.ndarray]:
    """The model's exact PDs by name, if the data follow the model, with its null and one signal."""
    design = study.design
    if design is None or design.simulator is not design.model:
        return {}
    null, signal = design.truths
    if null.values or null.random.sites or signal.random.sites:
        return {}
    return design.model.closed_forms(pfa, signal.values)


def sweep_theory(sweep: Sweep, pfa: float) -> dict[str, np.ndarray]:
    """The exact PDs along a sweep, of the detectors that have one at every point."""
    points = [study_theory(study, pfa) for study in sweep.studies]
    names = [name for name in points[0] if all(name in point for point in points)]
    return {name: np.array([point[name] for point in points]) for name in names}


def own_theory(exact: ExactPds, pfas: np.ndarray) -> dict[str, np.ndarray]:
    """The result of a user's function at `pfas`, checked."""
    pds = exact(pfas)
    if not isinstance(pds, Mapping) or any(np.shape(pd) != pfas.shape for pd in pds.values()):
        raise ValueError("exact must return a dict of arrays by name, with a PD for each PFA.")
    return {str(name): np.asarray(pd) for name, pd in pds.items()}


def mark_theory(x: np.ndarray, pds: Mapping[str, np.ndarray], ax: Axes) -> None:
    """Draw exact PDs as open marks, each in the colour of the curve with the same name."""
    colours = {line.get_label(): line.get_color() for line in ax.lines}
    for (name, pd), marker in zip(pds.items(), itertools.cycle(_MARKERS)):
        label = style.literal(name)
        colour = colours.get(label, "black")
        ax.plot(x, pd, marker, label=f"{label}, theory", color=colour, mfc="none", markersize=4.5)
    style.legend(ax)


@dataclass(frozen=True, eq=False)
class RiskCurves:
    """The numbers that `risk` draws.

    Attributes:
        least: Each detector's least risk, as (detectors, 101) for π0 from 0 to 1.
        pi0: The prior probability of H0 that the costs state.
        minimax: The least favourable π0, and the Bayes rule's risk there.
    """

    detectors: Sequence[Detector]
    least: np.ndarray
    pi0: float
    minimax: tuple[float, float]

    @staticmethod
    def of(study: Study, costs: Costs | None, detectors: Detectors = None) -> "RiskCurves":
        """The curves of the Bayes rule and of `detectors`: by default, all with a single score."""
        rule = BayesRule(costs)
        rivals = [d for d in study.scorers if d != rule.scorer and not d.is_bound]
        singles = [detector for detector in rivals if len(detector.members()) == 1]
        chosen = [rule, *style.listed(detectors, singles)]
        least = []
        for detector in chosen:
            _, risks = conditional_risks(study, detector, rule.costs)
            least.append([(np.array([pi0, 1 - pi0]) @ risks).min() for pi0 in _PI0S])
        point = minimax(study, rule)
        return RiskCurves(chosen, np.array(least), rule.costs.pi0, (point.pi0, point.value))

    def draw(self, ax: Axes | None = None) -> Axes:
        ax = style.axes(ax)
        looks = style.line_styles(self.detectors)
        for detector, least, look in zip(self.detectors, self.least, looks, strict=True):
            ax.plot(_PI0S, least, linewidth=1.4, label=style.literal(detector.name), **look)
        ax.axhline(self.minimax[1], color="0.5", linewidth=0.8, zorder=1)
        ax.plot(*self.minimax, "o", color="black", markersize=5, label="minimax")
        ax.axvline(self.pi0, color="0.5", linewidth=0.8, linestyle=":", zorder=1)
        ax.set(xlabel="Prior probability of H₀", ylabel="Risk", xlim=(0, 1))
        style.grid(ax)
        style.legend(ax)
        return ax


def risk(
    study: Study, costs: Costs | None = None, detectors: Detectors = None, *, ax: Axes | None = None
) -> Axes:
    """Each detector's least risk against π0, with the Bayes rule's minimax point.

    The thresholds are chosen on all the datasets, so the curves are slightly too low.
    """
    return RiskCurves.of(study, costs, detectors).draw(ax)


def least_favourable(
    found: LeastFavourable, hypothesis: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """One hypothesis's density as bars, and at each point the test's PD, or under H0 its PFA."""
    if hypothesis is None:
        hypothesis = 0 if found.signals is None else 1
    points = {0: found.null_signals, 1: found.signals}.get(hypothesis)
    if points is None:
        raise ValueError(f"hypothesis must be one that has a grid, got {hypothesis!r}.")
    if hypothesis == 0:
        name, weights, rates, rate_name = "H₀", found.null_weights, found.pfa, "PFA"
        bound, bound_name = found.target_pfa, "Target"
    else:
        name, weights, rates, rate_name = "H₁", found.weights, found.pd, "PD"
        bound, bound_name = found.upper_bound, "Bound on any test's worst case"
    ax = style.axes(ax)
    x, line = _grid_axis(points, ax)
    width = 0.7 * min(np.diff(np.unique(x)), default=1.0)
    ax.bar(x, weights, width, color=style.SKY, label=f"Probability of each point of {name}")
    order, label = x.argsort(), f"{rate_name} of the test"
    ax.plot(x[order], rates[order], ".", linestyle=line, color=style.RED, label=label)
    ax.axhline(bound, color="0.3", linewidth=0.8, linestyle=":", label=bound_name)
    ax.set(ylabel="Probability", ylim=(0, 1.35 * max(rates.max(), weights.max(), bound)))
    ax.set_yticks([tick for tick in ax.get_yticks() if tick <= min(ax.get_ylim()[1], 1.001)])
    style.grid(ax)
    style.legend(ax, "upper right")
    return ax


def power_envelope(found: PowerEnvelope, *, ax: Axes | None = None) -> Axes:
    """The envelope, and the PD of the UMP test or of two tests that conflict."""
    ax = style.axes(ax)
    x, line = _grid_axis(found.signals, ax)
    order = x.argsort()
    look = {"color": "black", "markerfacecolor": "none", "linestyle": "none"}
    ax.plot(x[order], found.envelope[order], "o", label="Envelope", **look)  # type: ignore[arg-type]
    shown = [found.best] if found.conflict is None else map(found.signals.index, found.conflict)
    for i, colour in zip(shown, (style.BLUE, style.RED), strict=False):
        label = style.literal(
            "UMP test" if found.ump else f"Best test for {worded(found.signals[i])}"
        )
        ax.plot(x[order], found.power[i, order], ".", linestyle=line, color=colour, label=label)
    ax.set(ylabel=f"{curves.PD} at PFA {found.pfa:g}", ylim=(0, 1.3), yticks=np.linspace(0, 1, 6))
    style.grid(ax)
    style.legend(ax, "upper left")
    return ax


def _grid_axis(points: list[ParamsLike], ax: Axes) -> tuple[np.ndarray, str]:
    """Label the x axis for a grid, and return each point's position and the style to join them in.

    If just one number varies over the grid, that is the position, and a line joins the points.
    Otherwise they stand in their order, without a line.
    """
    paths = [path for path, _ in jax.tree.leaves_with_path(points[0])]
    rows = [jax.tree.leaves(point) for point in points]
    if len({len(row) for row in rows}) == 1:
        table: np.ndarray = np.array(rows)
        if len(varying := np.flatnonzero(np.ptp(table, axis=0))) == 1:
            name = jax.tree_util.keystr(paths[varying[0]], simple=True, separator=" ")
            ax.set_xlabel(
                style.literal(name) if isinstance(points[0], dict) else f"Parameter {name}"
            )
            return table[:, varying[0]], "-"
    ax.set_xlabel("Point of the grid, in order")
    return np.arange(len(points), dtype=float), "none"
