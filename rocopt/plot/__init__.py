"""Figures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from rocopt.plot.curves import comparison, evidence_rates, roc, sweep
from rocopt.plot.dataset import lr_cdf, lr_histogram, posterior
from rocopt.plot.surfaces import surface

__all__ = [
    "comparison",
    "evidence_rates",
    "lr_cdf",
    "lr_histogram",
    "posterior",
    "roc",
    "surface",
    "sweep",
]
