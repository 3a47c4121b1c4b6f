"""Plots for composite tests: theory, risk, least favourable densities and power envelopes."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from rocopt.detectors import BayesRule, Clairvoyant, Costs
from rocopt.detectors.conditional import worded
from rocopt.optimal.envelope import PowerEnvelope
from rocopt.optimal.least_favourable import LeastFavourable
from rocopt.optimal.risks import conditional_risks, minimax
from rocopt.plot import curves, style
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep
from rocopt.studies.theory import closed_forms

_MARKS = "os^Dv"


def theory(
    result: Study | Sweep,
    detectors: Any = None,
    *,
    exact: Callable[[np.ndarray], Mapping[str, Any]] | None = None,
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
        pfa = options.get("pfa") or result.pfa
        x, points = result.values, [closed_forms(study, pfa) for study in result.studies]
        forms = {k: [p[k] for p in points] for k in points[0] if all(k in p for p in points)}
        ax = curves.sweep(result, detectors, ax=ax, **options)
    else:
        ax = curves.roc(result, detectors, ax=ax, **{"log": True, **options})
        spaced = np.geomspace if ax.get_xscale() == "log" else np.linspace
        x = spaced(*ax.get_xlim(), 19)[1:-1]
        forms = closed_forms(result, x) if exact is None else exact(x)  # type: ignore[assignment]
    if not isinstance(forms, Mapping) or any(np.shape(pd) != x.shape for pd in forms.values()):
        raise ValueError("exact must return a dict of arrays by name, with a PD for each PFA.")
    if not forms:
        raise ValueError(
            "There is no closed form for this model and signal, or the study was loaded without "
            "its model. Give exact=, or use plot.roc."
        )
    colours = {line.get_label(): line.get_color() for line in ax.lines}
    for (name, pd), mark in zip(forms.items(), itertools.cycle(_MARKS)):
        label = style.literal(str(name))
        colour = colours.get(label, "black")
        ax.plot(x, pd, mark, label=f"{label}, theory", color=colour, mfc="none", markersize=4.5)
    style.legend(ax)
    return ax


def risk(
    study: Study, costs: Costs | None = None, detectors: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Each detector's least risk against π0, with the Bayes rule's minimax point.

    The thresholds are chosen on all the datasets, so the curves are slightly too low.
    """
    rule = BayesRule(costs)
    singles = [d for d in study.detectors if len(d.members()) == 1]
    chosen = [
        rule,
        *style.listed(detectors, [d for d in singles if d not in (rule.scorer, Clairvoyant())]),
    ]
    pi0, ax = np.linspace(0, 1, 101), style.axes(ax)
    for detector, look in zip(chosen, style.line_styles(chosen), strict=True):
        risks = conditional_risks(study, detector, rule.costs)[1]
        least = [(np.array([share, 1 - share]) @ risks).min() for share in pi0]
        ax.plot(pi0, least, linewidth=1.4, label=style.literal(detector.name), **look)
    point = minimax(study, rule)
    ax.axhline(point.value, color="0.5", linewidth=0.8, zorder=1)
    ax.plot(point.pi0, point.value, "o", color="black", markersize=5, label="minimax")
    ax.axvline(rule.costs.pi0, color="0.5", linewidth=0.8, linestyle=":", zorder=1)
    ax.set(xlabel="Prior probability of H₀", ylabel="Risk", xlim=(0, 1))
    style.grid(ax)
    style.legend(ax)
    return ax


def least_favourable(
    found: LeastFavourable, hypothesis: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """One hypothesis's density as bars, and at each point the test's PD, or under H0 its PFA."""
    h = int(found.signals is not None) if hypothesis is None else hypothesis
    if h not in (0, 1) or (points := (found.null_signals, found.signals)[h]) is None:
        raise ValueError(f"hypothesis must be one that has a grid, got {hypothesis!r}.")
    weights, rates = ((found.null_weights, found.pfa), (found.weights, found.pd))[h]
    ax = style.axes(ax)
    x, line = _grid_axis(points, ax)
    width = 0.7 * min(np.diff(np.unique(x)), default=1.0)
    ax.bar(x, weights, width, color=style.SKY, label=f"Probability of each point of H{'₀₁'[h]}")
    order = x.argsort()
    name, bound, limit = (
        ("PFA", found.target_pfa, "Target"),
        ("PD", found.upper_bound, "Bound on any test's worst case"),
    )[h]
    ax.plot(
        x[order], rates[order], ".", linestyle=line, color=style.RED, label=f"{name} of the test"
    )
    ax.axhline(bound, color="0.3", linewidth=0.8, linestyle=":", label=limit)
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
    shown = [found.signals.index(point) for point in found.conflict or [found.signals[found.best]]]
    for i, colour in zip(shown, (style.BLUE, style.RED), strict=False):
        label = style.literal(
            "UMP test" if found.ump else f"Best test for {worded(found.signals[i])}"
        )
        ax.plot(x[order], found.power[i, order], ".", linestyle=line, color=colour, label=label)
    ax.set(ylabel=f"{curves.PD} at PFA {found.pfa:g}", ylim=(0, 1.3), yticks=np.linspace(0, 1, 6))
    style.grid(ax)
    style.legend(ax, "upper left")
    return ax


def _grid_axis(points: list[Any], ax: Axes) -> tuple[np.ndarray, str]:
    """Where each point lies, by the one number that varies or else in order; and a line style."""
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
