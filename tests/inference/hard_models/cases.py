"""A model with its exact answers, and the quadrature that the answers share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp, softmax


class Case(NamedTuple):
    """A model, one dataset `x`, and references, which are None where there is none.

    A reference takes datasets stacked on a first axis, and gives one number for each.
    `log_fbf01` is at b = ½, and `plr` is at ζ = 1.
    """

    model: Any
    x: Any
    log_bf01: Callable
    log_fbf01: Callable | None = None
    log_glrt01: Callable | None = None
    plr: Callable | None = None

    def copies(self, count):
        """`x`, stacked so many times."""
        return jax.tree.map(lambda a: np.repeat(np.asarray(a)[None], count, 0), self.x)

    def exact(self, name="log_bf01"):
        """The value at `x` of the reference of that name."""
        return float(getattr(self, name)(self.copies(1))[0])


def each(reference):
    """A function of stacked datasets, from a function of one."""

    def stacked(xs):
        xs = xs if isinstance(xs, dict) else np.asarray(xs)
        count = len(jax.tree.leaves(xs)[0])
        return np.array([reference(jax.tree.map(lambda a, i=i: a[i], xs)) for i in range(count)])

    return stacked


def from_powers(log_ratio):
    """The BF and the FBF, from `log_ratio(xs, b)`, which is log Z₀(b) − log Z₁(b)."""
    return {
        "log_bf01": lambda xs: log_ratio(xs, 1.0),
        "log_fbf01": lambda xs: log_ratio(xs, 1.0) - log_ratio(xs, 0.5),
    }


def from_grid(grid):
    """All four references for a point null.

    `grid(x)` gives each node's log prior mass, and its log likelihood less the null's.
    """

    def log_ratio(x, b):
        log_mass, gain = grid(x)
        return -logsumexp(log_mass + b * gain)

    def plr(x):
        log_mass, gain = grid(x)
        return softmax(log_mass + gain)[gain >= 0].sum()

    powers = from_powers(lambda xs, b: each(lambda x: log_ratio(x, b))(xs))
    return powers | {"log_glrt01": each(lambda x: -grid(x)[1].max()), "plr": each(plr)}


def even_nodes(low, high, step):
    """Evenly spaced nodes and their weights: the trapezoid rule, with Gregory's end corrections."""
    nodes = np.linspace(low, high, int(np.ceil((high - low) / step)) + 1)
    weights = np.ones(len(nodes))
    weights[:3] = weights[:-4:-1] = 3 / 8, 7 / 6, 23 / 24
    return nodes, weights * (nodes[1] - nodes[0])


def gauss_nodes(low, high, count):
    """Gauss–Legendre nodes and their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2
