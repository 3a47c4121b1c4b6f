"""Many modes, vague priors, edges and odd shapes, with default settings, against exact answers."""

from functools import partial

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import rocopt
from tests.inference import hard_models

pytestmark = pytest.mark.slow

#: Each case, and the error of log BF that every run must be within.
CASES = {
    "two modes in six dimensions": (hard_models.two_modes, 0.05),
    "swapped labels, 5 apart": (hard_models.swapped_labels, 0.1),
    "swapped labels, 9 apart": (partial(hard_models.swapped_labels, 9.0), 0.1),
    "a plateau under a prior of sd 1e7": (partial(hard_models.outliers, 1e7), 0.05),
    "Dirichlet(0.005)": (hard_models.sparse_dirichlet, 0.05),
    "Dirichlet(0.05)": (partial(hard_models.sparse_dirichlet, 0.05), 0.05),
    "Dirichlet(0.1)": (partial(hard_models.sparse_dirichlet, 0.1), 0.05),
    "Gamma(0.001, 0.001)": (hard_models.vague_gamma, 0.05),
    "a small region of support": (hard_models.cut_error, 0.05),
    "a prior in a far tail": (hard_models.far_tail, 0.05),
    "two thin rings": (hard_models.rings, 0.1),
    "a disc above a plateau": (hard_models.disc, 0.1),
    "a spike on a slab": (hard_models.spike_on_slab, 0.1),
    "tiny units": (hard_models.t_test, 0.05),
    "a vague offset beside a frequency": (hard_models.offset_sinusoid, 0.05),
    "a spectral line": (hard_models.spectral_line, 0.05),
}


@pytest.mark.parametrize("name", CASES)
def test_the_bayes_factor_is_right_and_nothing_is_flagged(name):

    build, tolerance = CASES[name]
    case = build()
    draws = 256 * case.model.has_own_null_parameters  # their LR needs a chain
    found = rocopt.detect_many(case.model, case.copies(1), draws=draws, chains=8, glrt=False)
    assert not found.failed.any()
    errors = found.log_bf01 - case.exact()
    assert (np.abs(errors) < np.minimum(tolerance, 0.01 + 5 * found.log_bf01_error)).all()


def test_detect_gives_every_answer_among_tens_of_modes_and_says_what_it_compared():
    case = hard_models.regular_sinusoid()
    found = rocopt.detect(case.model, case.x)
    assert not found.failed
    assert found.log_bf01 == approx(case.exact(), abs=0.01)
    assert found.log_fbf01(0.5) == approx(case.exact("log_fbf01"), abs=0.02)
    assert found.log_glrt01 == approx(case.exact("log_glrt01"), abs=0.001)
    assert found.engines == ("scan", "scan")
    assert "SMC" in found.checks
    assert found.checks in repr(found)


@pytest.mark.parametrize("engine", ["scan", "smc"])
def test_each_engine_by_name_gives_every_answer_on_two_rings(engine):
    case = hard_models.rings()
    found = rocopt.detect_many(case.model, case.copies(8), draws=2000, engine=engine)
    assert not found.failed.any()
    errors = found.log_bf01 - case.exact()
    assert abs(errors.mean()) < 4 * found.log_bf01_error.mean() / np.sqrt(8)
    assert np.sqrt(np.mean((errors / found.log_bf01_error) ** 2)) < 2.5
    np.testing.assert_allclose(found.log_fbf01(0.5), case.exact("log_fbf01"), atol=0.12)
    np.testing.assert_allclose(found.log_glrt01, case.exact("log_glrt01"), atol=0.001)
    assert found.plr().mean() == approx(case.exact("plr"), abs=0.025)
    assert np.mean(found.params[..., 0] > 0) == approx(0.5, abs=0.04)  # by symmetry


@pytest.mark.parametrize("size", [1, 3, 8])
def test_random_mixtures_of_narrow_normals(size):
    case, xs = hard_models.gaussian_mixture(size), hard_models.mixtures(size, 48, seed=1)
    found = rocopt.detect_many(case.model, xs, draws=0, glrt=False)
    assert not found.failed.any()
    errors = np.abs(found.log_bf01 - case.log_bf01(xs))
    assert (errors < np.maximum(0.1, 5 * found.log_bf01_error)).all()


def test_a_search_that_is_too_large_is_skipped_and_said_to_be():
    case = hard_models.two_modes(size=25)
    with pytest.raises(ValueError, match="at most 24 parameters"):
        rocopt.detect(case.model, case.x, engine="scan")
    with pytest.raises(ValueError, match=r"engine.*'smc'"):
        rocopt.detect(case.model, case.x, engine="nested")
