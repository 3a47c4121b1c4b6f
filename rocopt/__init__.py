"""Which detector should I use, with what threshold, and how well will it do?

Names load on first use, so importing rocopt neither imports JAX nor changes its settings.
"""

import importlib
from typing import Any

_HOMES = {
    "models": "Composite Hypothesis Model Phase",
    "roc": "TooFewDatasets roc_curve",
    "inference.status": "FailedDatasets Status",
    "detection.sampling": "Chains sample",
    "detectors": "BayesFactor Clairvoyant Detector FBF GLRT GLRT2 PLR Statistic load_detector",
    "detectors.ratios": "MaxRatio",
    "detection.detecting": "detect detect_many",
    "detection.result": "Detection",
    "checking.trials": "check",
    "checking.verdict": "Check",
    "studies.loading": "load",
    "studies.saved": "merge",
    "runs.store": "IncompleteRun",
    "studies.run": "run_study",
    "studies.simulation": "simulate",
    "studies.planning": "plan_study",
    "studies.sweep": "sweep",
    "studies.sweep_result": "Sweep",
    "studies.study": "Study",
    "inference.maxima.unbounded": "UnboundedMaximum",
    "detectors.bayes_rule": "BayesRule Costs",
    "detectors.conditional": "ConditionalLR",
    "detection.receiver": "glrt",
    "optimal.risks": "compare_risks minimax risk",
    "optimal.least_favourable": "least_favourable",
    "optimal.envelope": "power_envelope",
}
_MODULES = {name: home for home, names in _HOMES.items() for name in names.split()}
_PACKAGES = ("imaging", "models", "plot", "report", "roc")
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"rocopt.{name}")
    if name in _MODULES:
        return getattr(importlib.import_module(f"rocopt.{_MODULES[name]}"), name)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("rocopt")
    raise AttributeError(f"module 'rocopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
