import json
import math

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import rocopt
from rocopt import FBF, GLRT, PLR, BayesFactor, Statistic
from rocopt.detectors.lr_distribution import LrDistribution
from rocopt.inference.chains.lr_chain import WeightedLr
from rocopt.models import GaussianMean

MODEL = GaussianMean()


@pytest.fixture(scope="module")
def found():
    return rocopt.detect(MODEL, 2.0)


def test_default_draws_reach_the_wanted_plr_error(found):
    median = np.median(found.log_lr01)
    assert found.plr_error(log_zeta=median) == approx(0.001, abs=0.00015)
    assert found.plr(log_zeta=median) == approx(MODEL.exact_plr(2.0, np.exp(median)), abs=0.004)
    assert found.rhat < 1.01


def test_estimates_and_intervals(found):
    assert (found.mean, found.sd) == approx((1, 0.5**0.5), abs=0.006)
    assert found.interval(0.9) == approx(stats.norm.interval(0.9, 1, 0.5**0.5), abs=0.015)
    levels = [MODEL.exact_plr(2.0, np.exp(end)) for end in found.log_lr01_interval(0.9)]
    assert levels == approx([0.05, 0.95], abs=0.002)
    assert found.mle == approx(2, abs=0.01)


def test_probabilities_and_decisions(found):
    assert found.probabilities(prior_odds01=3.0) == approx((0.6095, 0.3905), abs=0.001)
    assert [found.decision(), found.decision(0.1, 10), found.decision(0.1)] == [
        "H1",
        "no decision",
        "H0",
    ]
    assert found.detected is None
    with pytest.raises(ValueError, match="low must not exceed high"):
        found.decision(10, 0.1)


@pytest.mark.parametrize("b", [-0.5, 0.01, 0.37, 7.0])
def test_fbf_at_any_power(found, b):
    assert found.log_fbf01(b) == approx(MODEL.exact_log_fbf01(2.0, b), abs=0.005)


def test_draws_from_elsewhere_and_the_arviz_layout(found):
    draws = np.random.default_rng(0).normal(1, 0.5**0.5, (4, 5000))
    given = rocopt.detect(MODEL, 2.0, posterior=draws)
    np.testing.assert_array_equal(given.params, draws.ravel())
    assert given.plr() == approx(0.9213, abs=0.008)
    assert given.log_bf01 == approx(found.log_bf01, abs=0.001)
    exported = given.to_arviz()
    assert exported.posterior["eta"].dims == ("chain", "draw")
    np.testing.assert_array_equal(exported.posterior["eta"], draws)
    assert rocopt.detect(MODEL, 2.0, posterior=exported).plr() == given.plr()
    with pytest.warns(rocopt.FailedDatasets, match="mixes"):
        rocopt.detect(MODEL, 2.0, posterior=draws + np.arange(4)[:, None])
    with pytest.raises(ValueError, match="NaN"):
        rocopt.detect(MODEL, 2.0, posterior=np.where(draws > 3, np.nan, draws))


@pytest.mark.parametrize("draws", [0, 1000])
def test_many_datasets_with_a_failure_among_them(draws):
    ys = np.append(np.linspace(-4, 4, 199), np.nan)
    with pytest.warns(rocopt.FailedDatasets, match="Dataset 199"):
        many = rocopt.detect_many(MODEL, ys, draws=draws, detector=GLRT(zeta=math.exp(-2.1)))
    z = ((many.log_bf01 - MODEL.exact_log_bf01(ys[:, None])) / many.log_bf01_error)[:-1]
    # Student's t with 7 degrees of freedom has sd 1.18.
    assert abs(z.mean()) < 4 * 1.2 / np.sqrt(199)
    assert 0.9 < z.std() < 1.6
    np.testing.assert_allclose(many.mean, ys / 2, atol=0.12 if draws else 0.01)
    np.testing.assert_allclose(many.interval()[1], ys / 2 + 1.386, atol=0.3 if draws else 0.1)
    np.testing.assert_array_equal(many.detected, ys**2 > 4.2)
    page = many._repr_html_()
    assert f">{many.log_bf01[3]:.4g}<" in page
    assert ">190 more<" in page
    assert many.decision()[-1] == "no decision"


def test_quantiles_and_probabilities_of_lr_make_the_same_test():
    rng = np.random.default_rng(0)
    samples = rng.normal(0, 2, (50, 500))
    weighted = WeightedLr(samples, np.exp(-3 * samples**2 / 8), None)
    chain, levels = (
        rng.normal(size=(50, 200)).round(1),
        np.array([0.01, 0.29, 0.5, 0.9, 0.97, 0.9999]),
    )
    for parts in (chain, None), (None, weighted), (chain, weighted):
        lr = LrDistribution(*parts)
        for limit in rng.normal(1, 2, 30):
            exceeds = 1 - lr.above(limit)[:, None] > levels + 1e-12
            seam = (levels == 0.9) & (parts[0] is not None) & (parts[1] is not None)
            np.testing.assert_array_equal(
                (lr.quantiles(levels) <= limit)[:, ~seam], exceeds[:, ~seam]
            )


@pytest.mark.parametrize(
    ("detector", "detected"),
    [
        (PLR(zeta0=1.0, p0=0.9), True),
        (PLR(zeta0=1.0, p0=0.94), False),
        (BayesFactor(zeta=0.53), True),
        (BayesFactor(zeta=0.51), False),
        (FBF(b=2, zeta=4.0), True),  # FBF(2) is 4.33, and past b = 1 large values favour H1
        (FBF(b=2, zeta=4.6), False),
        (FBF(b=1, log_zeta=-1.2), True),  # E[log LR] is −1.25
        (FBF(b=1, log_zeta=-1.3), False),
        (Statistic(abs, threshold=1.9), True),
    ],
    ids=repr,
)
def test_decisions_follow_the_papers_scale_and_survive_a_file(detector, detected, tmp_path):
    detector.save(tmp_path / "detector.json")
    json.loads((tmp_path / "detector.json").read_text(), parse_constant=pytest.fail)
    loaded = rocopt.load_detector(
        tmp_path / "detector.json", abs if isinstance(detector, Statistic) else None
    )
    assert loaded == detector
    assert rocopt.detect(MODEL, 2.0, detector=loaded, draws=131_072).detected is detected


def test_saving_never_replaces_another_detector_and_loading_names_a_bad_file(tmp_path):
    path = tmp_path / "detector.json"
    GLRT(0.1).save(path)
    GLRT(0.1).save(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        GLRT(0.2).save(path)
    path.write_text('{"format": 1}')
    with pytest.raises(ValueError, match="not a detector"):
        rocopt.load_detector(path)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PLR(p0=1.0), "p0"),
        (lambda: PLR(zeta0=0.0), "zeta0"),
        (lambda: PLR(zeta0=1.0, log_zeta0=0.0), "not both"),
        (lambda: FBF(b=-1), "b must"),
        (lambda: FBF(zeta=1.0), "give b"),
        (lambda: BayesFactor(estimator="harmonic"), "estimator"),
        (lambda: rocopt.detect(MODEL, 1.0, detector=PLR()), "left open"),
        (lambda: rocopt.detect(MODEL, 1.0, detector=rocopt.GLRT2(0.1)), "no statistic"),
        (lambda: rocopt.detect(MODEL, 1.0, evaluations=1000), "power of 2"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
