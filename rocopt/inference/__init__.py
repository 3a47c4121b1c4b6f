"""One batch of datasets to its posteriors, and the interface of the engines that compute them."""

from rocopt.inference.analysis import analyse
from rocopt.inference.chains.driver import Chain
from rocopt.inference.engines.interface import Effort, Engine, Integrals, Problem, Quadrature
from rocopt.inference.evidence import REPLICATES, Evidence, Samples
from rocopt.inference.options import Options, Stages
from rocopt.inference.results import Maximum, Posterior
from rocopt.inference.status import Status

__all__ = [
    "REPLICATES",
    "Chain",
    "Effort",
    "Engine",
    "Evidence",
    "Integrals",
    "Maximum",
    "Options",
    "Posterior",
    "Problem",
    "Quadrature",
    "Samples",
    "Stages",
    "Status",
    "analyse",
]
