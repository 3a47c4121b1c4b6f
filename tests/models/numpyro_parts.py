"""Pieces from which the tests build small NumPyro functions."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from numpyro.contrib.control_flow import scan

import rocopt

Y = np.array([0.8, 1.9, 0.2, 1.1])
T = np.linspace(-1, 1, 4)


def mu():
    return sample("mu", dist.Normal())


def observe(mean, y, name="y"):
    with numpyro.plate("N", 4):
        return sample(name, dist.Normal(mean), obs=y)


def build(fn, **arguments):
    return rocopt.Model.from_numpyro(fn, {"mu": 0.0}, **arguments)


def hierarchy(y=None):
    observe(sample("theta", dist.Normal(mu(), 2.0)), y)


def random_walk(start, name="z"):
    return scan(lambda z, _: (sample(name, dist.Normal(z)), None), start, None, length=2)[0]
