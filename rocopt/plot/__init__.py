"""Figures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from rocopt.plot import imaging
from rocopt.plot.composite import least_favourable, power_envelope, risk, theory
from rocopt.plot.curves import comparison, evidence_rates, roc, sweep
from rocopt.plot.dataset import lr_cdf, lr_histogram, posterior
from rocopt.plot.surfaces import surface

__all__ = [
    "comparison",
    "evidence_rates",
    "imaging",
    "least_favourable",
    "lr_cdf",
    "lr_histogram",
    "posterior",
    "power_envelope",
    "risk",
    "roc",
    "surface",
    "sweep",
    "theory",
]
