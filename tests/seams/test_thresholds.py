"""A threshold holds for the model it was tuned on, and one that is given is kept."""

import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats

import rocopt
from rocopt import BayesFactor
from rocopt.models import Exoplanet, GaussianMean, spot_profiles
from tests.studies.long_runs import output_of, python

X = np.array([0.3, 1.2, 0.8, 1.9])


def users_model(prior_sd=10.0, noise_sd=1.0, simulate=True):
    return rocopt.Model(
        lambda x, eta: -jnp.sum((x - eta) ** 2) / (2 * noise_sd**2),
        dist.Normal(0.0, prior_sd),
        0.0,
        (lambda key, eta: eta + noise_sd * jax.random.normal(key, (4,))) if simulate else None,
    )


def decide(model, detector, x=X):
    return rocopt.detect(model, x, detector=detector, draws=1000, chains=4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    study = rocopt.run_study(users_model(), 1.0, 1000, detectors=BayesFactor())
    path = tmp_path_factory.mktemp("tuned") / "detector.json"
    study.operating_point(BayesFactor(), 0.01).detector.save(path)
    return path


@pytest.mark.parametrize(
    ("change", "part"), [({"prior_sd": 1.0}, "the prior"), ({"noise_sd": 1.01}, "the likelihood")]
)
def test_a_tuned_detector_refuses_another_model(saved, change, part):
    with pytest.raises(ValueError, match=f"another model.*{part}"):
        decide(users_model(**change), rocopt.load_detector(saved))


def test_a_tuned_detector_refuses_data_of_another_size(saved):
    with pytest.raises(ValueError, match="shape"):
        decide(users_model(), rocopt.load_detector(saved), np.zeros(9))


def test_an_exoplanet_detector_refuses_another_prior(imaging_model):
    study = rocopt.run_study(imaging_model, 0.3, 200, detectors=BayesFactor())
    detector = study.operating_point(BayesFactor(), 0.1).detector
    x = rocopt.simulate(imaging_model, 0.3, 1)[0]
    with pytest.raises(ValueError, match="another model"):
        decide(Exoplanet(spot_profiles(), dist.LogNormal(0.0, 1.0)), detector, x)


def test_the_same_model_is_accepted_when_rebuilt_here_or_in_another_process(saved):
    p_value = decide(users_model(), rocopt.load_detector(saved)).p_value
    assert decide(users_model(simulate=False), rocopt.load_detector(saved)).p_value == p_value
    script = """
import sys, rocopt
from tests.seams.test_thresholds import decide, users_model
print(decide(users_model(), rocopt.load_detector(sys.argv[1])).p_value)
"""
    assert float(output_of(python(script, saved))) == p_value


def test_under_another_jax_the_values_alone_decide(saved, tmp_path):
    content = json.loads(saved.read_text())
    identity = content["calibration"]["identity"]
    identity["environment"]["jax"] = "99"
    for program in identity["programs"].values():
        program["operations"] = "others"
    (tmp_path / "other.json").write_text(json.dumps(content))
    detector = rocopt.load_detector(tmp_path / "other.json")
    assert 0 < decide(users_model(), detector).p_value < 1
    with pytest.raises(ValueError, match="the prior"):
        decide(users_model(prior_sd=9.9), detector)


PRIOR_SD, RULE = math.sqrt(0.5), BayesFactor(zeta=1 / 6)


def exact_rate(n, effect):
    """Pr(BF01 < 1/6) in a z test of n samples."""
    gain = 1 + n * PRIOR_SD**2
    limit = math.sqrt((math.log(gain) + 2 * math.log(6)) * gain / (gain - 1))
    return stats.norm.sf([limit - effect * math.sqrt(n), limit + effect * math.sqrt(n)]).sum()


@pytest.fixture(scope="module")
def sample_sizes(tmp_path_factory):
    def of_size(n):  # by its sufficient statistic, so that every point has one shape
        return GaussianMean(1, prior_sd=PRIOR_SD * math.sqrt(n))

    sizes, folder = [20, 40, 60], tmp_path_factory.mktemp("sweep")
    signals = [0.5 * math.sqrt(n) for n in sizes]
    rocopt.sweep(of_size, signals, values=sizes, datasets=4000, detectors=RULE, out=folder)
    return rocopt.load(folder)


def test_a_sweep_keeps_a_given_threshold(sample_sizes):
    curve = sample_sizes.curve(RULE, level=0.9999)
    exact = [exact_rate(n, 0.5) for n in curve.values]
    assert (curve.low < exact).all()
    assert (exact < curve.high).all()
    needed = optimize.brentq(lambda n: exact_rate(n, 0.5) - 0.8, 20, 60)
    assert needed == pytest.approx(49.2, abs=0.1)
    low, high = sample_sizes.required_signal(RULE, pd=0.8, level=0.9999).interval
    assert low < needed < high < low + 8


def test_tables_and_plots_keep_a_given_threshold(sample_sizes):
    study = sample_sizes.studies[0]
    rates = study.rates(RULE)
    (row,) = (line for line in str(rocopt.report.table(study)).splitlines() if "BF" in line[:20])
    assert f"{rates.pd.value:.3f}" in row
    line = rocopt.plot.sweep(sample_sizes).lines[0]
    assert line.get_ydata()[0] == rates.pd.value
    (marker,) = rocopt.plot.roc(study).containers
    assert tuple(np.ravel(marker[0].get_xydata())) == (rates.pfa.value, rates.pd.value)
