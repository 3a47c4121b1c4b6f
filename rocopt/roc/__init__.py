"""From scores to curves, surfaces, optima and intervals, with NumPy and SciPy alone.

A score is larger under H1, and a detection is a score strictly above the threshold.
"""

from rocopt.roc.checks import TooFewDatasets
from rocopt.roc.curve import Curve, p_value, roc_curve
from rocopt.roc.family import Family
from rocopt.roc.rates import datasets_for_guarantee, datasets_for_precision, rate_interval
from rocopt.roc.results import Comparison, Difference, OperatingPoint, Roc, Surface

__all__ = [
    "Comparison",
    "Curve",
    "Difference",
    "Family",
    "OperatingPoint",
    "Roc",
    "Surface",
    "TooFewDatasets",
    "datasets_for_guarantee",
    "datasets_for_precision",
    "p_value",
    "rate_interval",
    "roc_curve",
]
