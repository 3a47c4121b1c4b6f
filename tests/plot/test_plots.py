import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.special import logit, ndtr, ndtri

import rocopt
from rocopt import plot
from tests.report import synthetic


@pytest.fixture(scope="module")
def study():
    return synthetic.study()


@pytest.fixture(scope="module")
def gaussian():
    model, x = rocopt.models.GaussianMean(samples=4), np.array([0.5, 1.5, 1.0, 1.4])
    return model, x, rocopt.detect(model, x, draws=20_000)


@pytest.fixture
def ax():
    """Axes that must draw, and leave Matplotlib's global state as it was."""
    settings, figures = dict.copy(matplotlib.rcParams), pyplot.get_fignums()
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()
    assert (dict.copy(matplotlib.rcParams), pyplot.get_fignums()) == (settings, figures)


def line(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_data()


@pytest.mark.parametrize("log", [False, True])
def test_roc_follows_the_closed_form(study, ax, log):
    assert plot.roc(study, log=log, ax=ax) is ax
    pfa, pd = line(ax, "BF")
    np.testing.assert_allclose(pd[pfa > 0.05], synthetic.exact_pd(2.0, pfa[pfa > 0.05]), atol=0.04)
    assert (ax.get_xscale() == "log") == log
    assert len(ax.collections) == len(study.detectors)


def test_roc_of_plain_scores_makes_its_own_figure():
    ax = plot.roc(rocopt.roc_curve(np.arange(100), np.arange(100) + 200))
    pyplot.close(ax.figure)
    assert (ax.lines[0].get_ydata() == 1).all()


@pytest.mark.parametrize(
    ("detector", "peak"), [(rocopt.PLR(), logit(0.9)), (rocopt.FBF(), 0.5**0.5)]
)
def test_the_ridge_lies_at_the_known_optimum(study, ax, detector, peak):
    pfas = np.array([0.1, 0.3])
    x, y = line(plot.surface(study, detector, pfas, ax=ax), "ridge")
    np.testing.assert_allclose(y, peak)
    np.testing.assert_allclose(x, ndtri(pfas) / np.log(10), atol=0.05)


def test_a_fixed_detector_has_no_surface(study):
    with pytest.raises(ValueError, match="no surface"):
        plot.surface(study, rocopt.GLRT())


def test_comparison_says_what_is_not_resolved(study, ax):
    plot.comparison(study, rocopt.GLRT2(), rocopt.GLRT(), [1e-9, 0.1], ax=ax)
    pfa, gap = line(ax, "GLRT₂, not resolved at 1 of 2 points")
    assert [*pfa] == [1e-9, 0.1]
    exact = synthetic.exact_pd(0.5, 0.1) - synthetic.exact_pd(2.0, 0.1)
    assert gap == pytest.approx([np.nan, exact], abs=0.035, nan_ok=True)


def test_sweep_is_drawn_in_order(ax):
    x, pd = line(plot.sweep(synthetic.sweep((1.0, 0.5, 1.5), "$ a^^b $"), pd=0.9, ax=ax), "BF")
    assert [*x] == [0.5, 1.0, 1.5]
    np.testing.assert_allclose(pd, synthetic.exact_pd(2 * x, 0.1), atol=0.045)


def test_evidence_bars_follow_the_closed_form(study, ax):
    heights = [bar.get_height() for bar in plot.evidence_rates(study, np.exp(-1), ax=ax).patches]
    exact = np.diff(ndtr([-np.inf, -1, 1, np.inf])), np.diff(ndtr([-np.inf, 1, 3, np.inf]))
    np.testing.assert_allclose(heights, np.ravel(exact), atol=0.03)


@pytest.mark.parametrize("name", [r"$\nonsense{$", "_hidden"])
def test_names_stay_text(ax, name):
    (text,) = plot.roc(synthetic.named(name), ax=ax).get_legend().get_texts()
    assert text.get_text().replace(r"\$", "$").strip() == name


def test_posterior_follows_the_closed_form(gaussian, ax):
    density, edges, _ = plot.posterior(gaussian[2], ax=ax).patches[0].get_data()
    exact = ndtr((edges[1:] - 0.88) * 5**0.5)
    np.testing.assert_allclose((density * np.diff(edges)).cumsum(), exact, atol=0.02)


def test_histogram_marks_the_bayes_factor_and_the_glrt(gaussian, ax):
    model, x, found = gaussian
    plot.lr_histogram(found, ax=ax)
    marks = [line(ax, label)[0][0] * np.log(10) for label in ("BF", "GLRT")]
    assert marks == pytest.approx([model.exact_log_bf01(x), model.exact_log_glrt01(x)], abs=0.02)


def test_cdf_is_the_plr(gaussian, ax):
    model, x, found = gaussian
    decades, shares = plot.lr_cdf(found, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(shares, model.exact_plr(x, 10**decades), atol=0.02)


def test_wrong_arguments_are_named(study, gaussian):
    with pytest.raises(TypeError, match=r"rocopt\.detect"):
        plot.lr_cdf(study)
    with pytest.raises(ValueError, match="eta"):
        plot.posterior(gaussian[2], "mu")
    with pytest.raises(TypeError, match="one Matplotlib Axes"):
        plot.roc(study, ax=Figure().subplots(1, 2))
