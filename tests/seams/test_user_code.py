"""Functions that share a name, change behind rocopt's back, or cannot be traced."""

import inspect
import math
import random
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import rocopt
from rocopt import Clairvoyant, Statistic

DATASETS = 2000
SUM = Statistic(jnp.sum, "sum")


def normal_likelihood(x, eta):
    return -jnp.sum((x - eta) ** 2) / 2


def normal_noise(key, eta):
    return eta + jax.random.normal(key, (4,))


def normal_model(log_likelihood=normal_likelihood, simulate=normal_noise):
    return rocopt.Model(log_likelihood, dist.Normal(0.0, 1.0), 0.0, simulate)


def assert_z_test(study, detector, shift):
    """Its PD at a PFA of 0.1 is that of a standard normal score, moved by `shift`."""
    point = study.operating_point(detector, 0.1, level=0.9999)
    assert point.pd_interval[0] < stats.norm.cdf(shift - stats.norm.isf(0.1)) < point.pd_interval[1]


def first(x, k):
    return x[:k].sum()


def test_statistics_of_one_name_never_share_their_scores(tmp_path):
    model = rocopt.models.GaussianMean(16)
    one, sixteen = Statistic(partial(first, k=1)), Statistic(partial(first, k=16))
    with pytest.raises(ValueError, match="name"):
        rocopt.run_study(model, 0.5, DATASETS, detectors=[one, sixteen])

    study = rocopt.run_study(model, 0.5, DATASETS, detectors=[one], out=tmp_path)
    for opened in study, rocopt.load(tmp_path, model=model):
        assert_z_test(opened, sixteen, 2.0)
        assert_z_test(opened, one, 0.5)
    without_model = rocopt.load(tmp_path)
    assert_z_test(without_model, Statistic(partial(first, k=1)), 0.5)
    with pytest.raises(ValueError, match="another function"):
        without_model.scores(sixteen)


def test_a_new_lambda_on_a_loaded_study_is_not_taken_for_the_saved_one(tmp_path):
    model = rocopt.models.GaussianMean(16)
    rocopt.run_study(model, 0.5, DATASETS, detectors=Statistic(lambda x: x[0]), out=tmp_path)
    with pytest.raises(ValueError, match="model=model"):
        rocopt.load(tmp_path).scores(Statistic(lambda x: x.sum()))
    assert_z_test(rocopt.load(tmp_path, model=model), Statistic(lambda x: x.sum()), 2.0)


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("simulate", "cause"),
    [
        (lambda key, eta: eta + RNG.normal(size=4), "outside JAX"),
        (lambda key, eta: normal_noise(key, eta) + RNG.normal(), "outside JAX"),
        (lambda key, eta: normal_noise(key, eta) + stats.norm.rvs(size=4), "outside JAX"),
        (lambda key, eta: normal_noise(key, eta) + (random.random() < 1e-3), "outside JAX"),
        (lambda key, eta: normal_noise(key, eta) + np.random.default_rng().normal(), "outside JAX"),
        (lambda key, eta: eta + jnp.ones(4), "ignores its key"),
        (lambda key, eta: normal_noise(jax.random.key(3), eta), "ignores its key"),
        (lambda key, eta: normal_noise(key, normal_noise(jax.random.key(3), eta)), "without its"),
    ],
)
def test_noise_that_tracing_would_freeze_is_refused(simulate, cause):
    with pytest.raises(ValueError, match=cause):
        rocopt.run_study(normal_model(simulate=simulate), 0.5, 100, detectors=SUM)


def test_a_draw_with_a_key_of_ones_own_is_shown_by_its_line():
    def simulate(key, eta):
        noise = jax.random.normal(jax.random.key(0), (4,))
        return eta + noise

    line = simulate.__code__.co_firstlineno + 1
    with pytest.raises(ValueError, match=rf"test_user_code.py\D*{line}"):
        rocopt.run_study(normal_model(simulate=simulate), 0.5, 100, detectors=SUM)


def test_a_statistic_with_outside_noise_is_refused():
    dithered = Statistic(lambda x: x.sum() + RNG.normal())
    with pytest.raises(ValueError, match="outside JAX"):
        rocopt.run_study(normal_model(), 0.5, 100, detectors=dithered)


@pytest.mark.parametrize("compiled", [lambda f: f, jax.jit, partial(jax.jit, inline=True)])
def test_a_variable_that_changes_between_studies_is_read_afresh(compiled):
    settings = {"sd": 1.0}
    model = normal_model(
        compiled(lambda x, eta: normal_likelihood(x, eta) / settings["sd"] ** 2),
        compiled(lambda key, eta: eta + settings["sd"] * jax.random.normal(key, (4,))),
    )
    before = rocopt.run_study(model, 1.0, DATASETS, detectors=Clairvoyant())
    settings["sd"] = 3.0
    assert_z_test(rocopt.run_study(model, 1.0, DATASETS, detectors=SUM), SUM, 2 / 3)
    assert_z_test(before, Clairvoyant(), 2.0)
    for later in partial(before.scores, SUM), partial(before.replay, 1, 0):
        with pytest.raises(ValueError, match="model has changed"):
            later()
    settings["sd"] = 1.0
    assert_z_test(before, SUM, 2.0)


def test_a_numpyro_prior_that_changes_is_read_afresh():
    settings = {"sd": 1.0}

    def function(y=None):
        mu = numpyro.sample("mu", dist.Normal(0.0, settings["sd"]))
        numpyro.sample("y", dist.Normal(mu, 1.0), obs=y)

    model = rocopt.Model.from_numpyro(function, {"mu": 0.0})
    for settings["sd"] in 1.0, 30.0:
        found = rocopt.detect(model, 2.0, draws=256)
        exact = stats.norm.logpdf(2) - stats.norm.logpdf(2, 0, math.hypot(1, settings["sd"]))
        assert found.log_bf01 == pytest.approx(exact, abs=0.01)


def test_a_sweep_through_a_shared_variable_is_refused():
    settings = {}

    def build(sd):
        settings["sd"] = sd
        return normal_model(simulate=lambda key, eta: settings["sd"] * normal_noise(key, eta))

    with pytest.raises(ValueError, match="closure"):
        rocopt.sweep(build, values=[1.0, 2.0], signal=1.0, datasets=100, detectors=SUM)


WEIGHTS = pd.Series([1.0, 2.0, 3.0, 4.0])


@pytest.mark.parametrize(
    ("step", "remedy"),
    [
        (lambda v: v if v > 0 else -v, "jnp.where"),
        (lambda v: special.gammaln(v), "jax.scipy"),
        (lambda v: np.exp(v), "jax.numpy"),
        (lambda v: math.exp(v), "jax.numpy"),
        (lambda v: (WEIGHTS * v).sum(), "to_numpy"),
    ],
    ids=["if", "scipy", "numpy", "math", "pandas"],
)
@pytest.mark.parametrize("place", ["likelihood", "simulator", "statistic"])
def test_code_that_jax_cannot_trace_is_shown_by_its_line_with_a_remedy(step, remedy, place):
    model, detector = {
        "likelihood": (normal_model(lambda x, eta: normal_likelihood(x, step(eta))), SUM),
        "simulator": (normal_model(simulate=lambda key, eta: normal_noise(key, step(eta))), SUM),
        "statistic": (normal_model(), Statistic(lambda x: step(x[0]))),
    }[place]
    with pytest.raises((TypeError, ValueError)) as raised:
        rocopt.run_study(model, 0.5, 100, detectors=detector)
    message = str(raised.value)
    assert isinstance(raised.value, rocopt.UnsuitableCode)
    assert f"test_user_code.py, line {inspect.getsourcelines(step)[1]}" in message
    assert remedy in message


def test_resuming_notices_a_change_far_out_in_a_tail(tmp_path):
    def huber(slope, offset):
        def log_likelihood(x, eta):
            r = jnp.abs(x - eta)
            return -jnp.sum(jnp.where(r < 80, r**2 / 2, slope * r + offset))

        return normal_model(log_likelihood)

    rocopt.run_study(huber(2.0, 3.0), 0.5, 100, detectors=SUM, out=tmp_path)
    with pytest.raises(ValueError, match="likelihood"):
        rocopt.run_study(huber(3.0, 2.0), 0.5, 200, detectors=SUM, out=tmp_path)
    resumed = rocopt.run_study(huber(2.0, 3.0), 0.5, 200, detectors=SUM, out=tmp_path)
    assert resumed.datasets == (200, 200)
