"""From a posterior to a score and a decision."""

from rocopt.detectors.analysed import Analysed
from rocopt.detectors.base import Detector, load_detector
from rocopt.detectors.bayes_rule import BayesRule, Costs
from rocopt.detectors.bayesian import FBF, PLR, BayesFactor
from rocopt.detectors.conditional import ConditionalLR
from rocopt.detectors.needs import Needs
from rocopt.detectors.ratios import GLRT, GLRT2, Clairvoyant, MaxRatio
from rocopt.detectors.score_detector import ScoreDetector
from rocopt.detectors.statistic import Statistic

__all__ = [
    "FBF",
    "GLRT",
    "GLRT2",
    "PLR",
    "Analysed",
    "BayesFactor",
    "BayesRule",
    "Clairvoyant",
    "ConditionalLR",
    "Costs",
    "Detector",
    "MaxRatio",
    "Needs",
    "ScoreDetector",
    "Statistic",
    "load_detector",
]
