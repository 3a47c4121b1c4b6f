"""Rates that failures, weights, ties or rounding could falsify."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import rocopt
from rocopt import FBF, GLRT, PLR, BayesFactor, Statistic


def test_one_detectors_failures_leave_the_others_alone():
    model = rocopt.Model(
        lambda x, eta: jnp.where((x[0] > 0.5) & (eta != 0), jnp.nan, -jnp.sum((x - eta) ** 2) / 2),
        dist.Normal(0.0, 1.0),
        0.0,
        lambda key, eta: eta + jax.random.normal(key, (4,)),
    )
    total = Statistic(jnp.sum, "sum")
    alone = rocopt.run_study(model, 1.0, 300, detectors=total)
    with pytest.warns(rocopt.FailedDatasets):
        both = rocopt.run_study(model, 1.0, 300, detectors=[BayesFactor(), total])
    np.testing.assert_array_equal(both.scores(total), alone.scores(total))
    assert both.operating_point(total, 0.1).pd == alone.operating_point(total, 0.1).pd
    assert np.isnan(both.scores(BayesFactor())[1]).mean() > 0.5


@pytest.mark.filterwarnings("ignore::rocopt.FailedDatasets")
def test_a_bayes_factor_is_the_same_whatever_runs_beside_it():
    def funnel(x, eta):
        return dist.Normal(0.0, jnp.exp(eta[0])).log_prob(eta[1:] - x).sum()

    model = rocopt.Model(
        funnel, dist.Normal(np.zeros(5), 1.5), 0.0, lambda key, eta: jax.random.normal(key, (4,))
    )
    others = [PLR(zeta0=1.0, estimator="chain"), GLRT(), FBF(b=0.3)]
    alone, beside = (
        rocopt.run_study(
            model, 1.0, 16, detectors=[BayesFactor(), *more], draws=128, engine="adaptive"
        )
        for more in ([], others)
    )
    assert beside.h1["attempts"].max() > 1
    np.testing.assert_allclose(beside.scores(BayesFactor()), alone.scores(BayesFactor()), atol=1e-9)


CHANNELS, SNAPSHOTS = 8, 16


def kelly(x):
    cell, secondary, steering = x[0], x[1:], jnp.ones(CHANNELS)
    inverse = jnp.linalg.inv(secondary.T @ secondary.conj())
    energy = (steering @ inverse @ steering).real * (1 + (cell.conj() @ inverse @ cell).real)
    return jnp.abs(steering @ inverse @ cell) ** 2 / energy


@pytest.mark.parametrize("seed", range(3))
def test_a_rate_from_weights_is_right_or_refused(seed):
    def simulate(key, eta):
        return jax.random.normal(key, (1 + SNAPSHOTS, CHANNELS), complex).at[0].add(eta)

    model = rocopt.Model(
        lambda x, eta: -jnp.sum(jnp.abs(x[0] - eta) ** 2), dist.Normal(0.0, 1.0), 0.0, simulate
    )
    statistic = Statistic(kelly)
    study = rocopt.run_study(model, 1.0, 4000, detectors=statistic, min_pfa=1e-8, seed=seed)
    answered = []
    for pfa in 1e-1, 1e-2, 1e-4, 1e-6, 1e-8:
        rule = statistic.at(1 - pfa ** (1 / (SNAPSHOTS - CHANNELS + 1)))
        try:
            low, high = study.rates(rule, level=0.9999).pfa.interval
        except rocopt.TooFewDatasets:
            continue
        assert low < pfa < high
        answered.append(pfa)
    assert 0.1 in answered


@pytest.fixture(scope="module")
def counts():
    model = rocopt.Model(
        lambda x, s: dist.Poisson(0.5 + s).log_prob(x),
        dist.HalfNormal(3.0),
        0.0,
        lambda key, s: jax.random.poisson(key, 0.5 + s),
    )
    detectors = [BayesFactor(), GLRT(), PLR(), FBF(), Statistic(lambda x: x, "count")]
    return model, rocopt.run_study(model, 2.0, 4000, detectors=detectors)


def test_noise_does_not_split_datasets_that_tie(counts):
    _, study = counts
    plain = stats.poisson.sf(2, [0.5, 2.5])
    points = [study.operating_point(d, 0.05, level=0.9999) for d in study.detectors]
    assert len({(point.pd, round(point.pfa, 12)) for point in points}) == 1
    assert points[0].pd_interval[0] < plain[1] < points[0].pd_interval[1]
    assert points[0].pfa == pytest.approx(plain[0], abs=4 * np.sqrt(plain[0] / 4000))
    assert study.compare(BayesFactor(), GLRT(), 0.05).pd.difference == 0


def test_the_table_shows_what_ties_hold_back(counts):
    table = str(rocopt.report.table(counts[1], 0.05))
    assert "lower" not in table
    assert "ties split at random" in " ".join(table.split())
    randomised = counts[1].operating_point(GLRT(), 0.05).randomised_pd
    assert randomised == pytest.approx(0.577, abs=0.04)


def test_a_detector_tuned_on_ties_decides_alike_for_equal_data(counts):
    model, study = counts
    tuned = study.operating_point(BayesFactor(), 0.05).detector
    found = rocopt.detect_many(model, np.repeat([2, 3], 50), detector=tuned, draws=0, glrt=False)
    assert found.detected.tolist() == [False] * 50 + [True] * 50


def test_a_plot_names_the_detectors_that_it_cannot_draw():
    detectors = [Statistic(lambda x: x.sum() ** 2, "sum"), Statistic(lambda x: x[0] - x[1], "gap")]
    options = {"datasets": 4000, "detectors": detectors, "min_pfa": 1e-9}
    sweep = rocopt.sweep(rocopt.models.GaussianMean(4), [2.0, 3.0], 1e-9, **options)
    with pytest.warns(UserWarning, match="The plot lacks gap.*cannot support"):
        legend = rocopt.plot.sweep(sweep).get_legend()
    drawn, missing = (text.get_text() for text in legend.get_texts())
    assert drawn == "sum"
    assert "not resolved" in missing


@pytest.mark.skipif(np.finfo(np.longdouble).eps >= 2.0**-52, reason="longdouble is float64 here")
def test_scores_that_only_longdouble_tells_apart_are_refused():
    steps = np.arange(50, dtype=np.longdouble) * 2.0**-62
    with pytest.raises(ValueError, match="float64"):
        rocopt.roc_curve(1 + steps, 1 + steps + 50 * 2.0**-62)


def hierarchy(y=None):
    mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
    theta = numpyro.sample("theta", dist.Normal(mu, 1.0))
    numpyro.sample("y", dist.Normal(theta, 1.0), obs=y)


def test_a_null_on_a_hyperparameter_of_a_sampled_site_has_a_bf_and_no_likelihood_ratio():
    model = rocopt.Model.from_numpyro(hierarchy, {"mu": 0.0}, latent=())
    found = rocopt.detect(model, 8.0)
    exact = stats.norm.logpdf(8, 0, np.sqrt(2)) - stats.norm.logpdf(8, 0, np.sqrt(27))
    assert found.log_bf01 == pytest.approx(exact, abs=0.02)
    questions = [
        lambda: found.plr(0.1),
        lambda: found.log_fbf01(0.5),
        lambda: found.log_glrt01,
        lambda: rocopt.glrt(model, [8.0]),
        lambda: rocopt.plot.lr_cdf(found),
        *(lambda d=d: rocopt.run_study(model, detectors=d) for d in (PLR(), FBF(), GLRT())),
    ]
    for question in questions:
        with pytest.raises(ValueError, match="integrated out"):
            question()
    assert "BF" in str(found)
    assert "BF" in found._repr_html_()
    assert rocopt.run_study(model, datasets=32).detectors == (BayesFactor(),)


def test_the_installed_arviz_summarises_a_detection():
    arviz = pytest.importorskip("arviz")
    summary = arviz.summary(rocopt.detect(rocopt.models.GaussianMean(), 2.0).to_arviz())
    assert float(summary["mean"]["eta"]) == pytest.approx(1.0, abs=0.05)
