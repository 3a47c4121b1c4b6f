"""Gaussian linear models, whose evidence has a closed form."""

import functools

import numpy as np
import numpyro.distributions as dist

import rocopt

KINDS = ("correlated", "narrow", "far")


@functools.cache
def _model(size):
    def log_likelihood(x, beta):
        return -((x["y"] - x["design"] @ beta) ** 2).sum() / 2

    return rocopt.Model(log_likelihood, dist.Normal(0.0, 1.0).expand([size]), 0.0)


def linear_case(size, kind):
    """A model, a dataset, and a function from b to log FBF(b), or from "glrt" to log GLRT."""
    rng = np.random.default_rng(size)
    correlation = 0.9 ** np.abs(np.subtract.outer(*[np.arange(size)] * 2))
    design = rng.normal(size=(size + 10, size)) @ np.linalg.cholesky(correlation).T
    design *= {"correlated": 1, "narrow": 1e4, "far": 3}[kind]
    beta = rng.normal(size=size)
    if kind == "far":
        beta[0] = 8.5
    y = design @ beta + rng.normal(size=len(design))

    def log_m(b):
        """Relative to the largest likelihood, where nothing cancels."""
        fit, gram = np.linalg.lstsq(design, y)[0], b * design.T @ design
        spread = np.eye(size) + np.linalg.inv(gram)
        return -(np.linalg.slogdet(np.eye(size) + gram)[1] + fit @ np.linalg.solve(spread, fit)) / 2

    def exact(b):
        glrt = -np.sum((design @ np.linalg.lstsq(design, y)[0]) ** 2) / 2
        return glrt if b == "glrt" else (1 - b) * glrt - log_m(1) + (log_m(b) if b else 0)

    return _model(size), {"design": design, "y": y}, exact
