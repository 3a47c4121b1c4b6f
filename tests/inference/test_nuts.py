"""NUTS against NumPyro's, its warnings, and the choice between the samplers."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer.hmc import hmc
from scipy import stats

import rocopt
from rocopt import Status
from rocopt.compute.kernels import to_host
from rocopt.compute.streams import dataset_streams
from rocopt.inference.chains.driver import Schedule
from rocopt.inference.chains.nuts import MAX_DEPTH, Tuning, nuts_run
from rocopt.inference.engines import choose_sampler as samplers
from rocopt.inference.engines.adaptive import AdaptiveEngine
from rocopt.inference.engines.interface import EFFORTS, Problem
from rocopt.inference.fit.pseudo_target import Fit
from rocopt.models.likelihoods import summarise

SIZE, LANES, DRAWS = 5, 16, 1000


def banana(x, eta):
    return -((eta[0] + eta[1] ** 2 - x) ** 2) / (2 * 0.4**2)


def test_one_transition_has_the_distribution_of_numpyros():
    count, start, root = 20_000, np.array([0.9, -0.5]), np.array([[1.0, 0.0], [0.3, 0.8]])
    model = rocopt.Model(banana, dist.Normal(np.zeros(2), 1.0), 0.0)

    def lanes(x):
        return np.repeat(np.asarray(x)[..., None], count, -1)

    @jax.jit
    @jax.vmap
    def theirs(key, step):
        init, move = hmc(lambda eta: jnp.sum(eta**2) / 2 - banana(1.0, eta))
        fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "dense_mass": True}
        mass = jnp.asarray(root @ root.T)
        state = init(start, 0, step, mass, max_tree_depth=MAX_DEPTH, rng_key=key, **fixed)
        state = move(state)
        return state.z, state.num_steps, state.diverging

    fit = Fit(lanes([0.1, 0.2]), lanes(root), lanes(np.linalg.inv(root)), lanes([0.0, 0.0]))
    common = model, lanes(1.0), fit, lanes(start), dataset_streams(0, 1, np.arange(count))
    for step in 0.06, 0.4:  # deep trees, and then unequal weights and divergences
        plan = lanes(True), Schedule(0, 0, 1000), Tuning(lanes(np.log(step)), 0, 0.8)
        ours = to_host(nuts_run(*common, *plan, h=1, draws=1))
        points, steps, diverged = theirs(jax.random.split(jax.random.key(0), count), lanes(step))
        for axis in 0, 1:  # rounded, so that the chance of staying put is one atom for both
            pair = ours.records[0, axis], np.asarray(points[:, axis], float)
            assert stats.ks_2samp(*np.round(pair, 4)).pvalue > 0.001
        assert stats.ks_2samp(ours.gradients, steps).pvalue > 0.001
        rate = np.mean(diverged)
        assert abs(ours.divergences.mean() - rate) <= 4 * np.sqrt(2 * (rate + 1 / count) / count)
    assert rate > 0.01


def switchable(x, eta):
    """A correlated normal, to which each entry of the data can add one hazard."""
    masked = jnp.where(eta[0] > x["edge"], jnp.sqrt(eta[0] - x["edge"]), 0.0)
    wall = jnp.where(eta[2] < x["wall"], -jnp.inf, 0.0)
    return -2 * (eta.sum() - x["sum"]) ** 2 + 1e-6 * masked + wall


@pytest.fixture(scope="module")
def model():
    return rocopt.Model(switchable, dist.Normal(np.zeros(SIZE), 1.0), 0.0)


def datasets(**hazards):
    """Harmless datasets, apart from the given {lane: value} of each hazard."""
    xs = {"edge": -100.0, "wall": -100.0, "sum": 1.0}
    xs = {name: np.full(LANES, value) for name, value in xs.items()}
    for name, values in hazards.items():
        xs[name][list(values)] = list(values.values())
    return xs


def prepared(model, xs, effort=EFFORTS[0], poor=(), seed=0):
    """A problem whose `poor` lanes have a fit that is off centre, too wide, and known to be bad."""
    keys = dataset_streams(seed, 1, np.arange(LANES))
    problem = Problem(model, summarise(model, xs), 1, keys, np.ones(LANES, bool), effort)
    warm, status = to_host(AdaptiveEngine().prepare(problem))
    poor = np.isin(np.arange(LANES), poor)
    stretch = np.where(poor, np.geomspace(1, 30, SIZE)[:, None], 1)
    loc, root, inverse, skew = warm.fit
    fit = Fit(loc + poor, root * stretch, inverse / stretch[:, None], skew)
    warm = warm._replace(fit=fit, quality=np.where(poor, np.float32(0), warm.quality))
    return problem.among(status == Status.OK), warm


def run(problem, warm, sampler):
    return to_host(samplers.run_chain(replace(problem, sampler=sampler), warm, DRAWS))


COVARIANCE = np.linalg.inv(np.eye(SIZE) + 4)
MEAN = 4 * COVARIANCE.sum(1)


def assert_exact_moments(records):
    z = (records[:, :-1].transpose(2, 0, 1) - MEAN) @ np.linalg.cholesky(np.eye(SIZE) + 4)
    for values, expected in (z, 0), (z**2, 1), (z**4, 3):
        per_chain = values.mean(1).ravel()
        assert abs(per_chain.mean() - expected) < 4 * stats.sem(per_chain)


@pytest.mark.parametrize("effort", EFFORTS[:2])
def test_a_bad_mass_matrix_is_adapted_and_the_fit_repaired(model, effort):
    problem, warm = prepared(model, datasets(), effort, poor=range(0, LANES, 2))
    chain = run(problem, warm, "nuts")
    assert not chain.status.any()
    assert not chain.divergences.any()
    assert_exact_moments(chain.records)
    fit = to_host(samplers.repaired_fit(problem, warm))
    root = fit.root.transpose(2, 0, 1)
    np.testing.assert_allclose(fit.loc.T, np.tile(MEAN, (LANES, 1)), atol=0.25)
    np.testing.assert_allclose(root @ root.mT, np.tile(COVARIANCE, (LANES, 1, 1)), atol=0.35)


def test_a_sound_chain_from_a_poor_fit_is_not_flagged(model):
    problems = (prepared(model, datasets(), poor=range(LANES), seed=seed) for seed in range(4))
    assert not np.any([run(*problem, "nuts").status for problem in problems])


def test_each_hazard_is_flagged_and_leaves_the_other_lanes_unchanged(model):
    problem, harmless = prepared(model, datasets(), poor=[0])
    clean = run(problem, harmless, "nuts").records
    xs = datasets(edge={3: 0.0}, wall={7: 0.0}, sum={9: np.nan})
    problem, warm = prepared(model, xs, poor=[0, 7])
    assert np.flatnonzero(~problem.active).tolist() == [9]
    chain = run(problem, warm, "nuts")
    flagged = {3: Status.NAN_GRADIENT, 7: Status.DIVERGENT}
    expected = np.array([flagged.get(lane, Status.OK) for lane in range(LANES)])
    np.testing.assert_array_equal(chain.status[problem.active], expected[problem.active])
    assert chain.divergences[7] > DRAWS / 10
    sound = problem.active & (expected == Status.OK)
    np.testing.assert_array_equal(chain.records[..., sound], clean[..., sound])


def test_a_chain_that_runs_out_of_gradients_is_flagged(model):
    problem, warm = prepared(model, datasets(), replace(EFFORTS[0], ticks_per_draw=0))
    assert (run(problem, warm, "nuts").status == Status.UNFINISHED).all()


def test_a_nan_gradient_names_its_dataset_and_the_default_sampler_copes(model):
    xs = datasets(edge={3: 100.0})
    with pytest.warns(rocopt.FailedDatasets, match="Dataset 3: the gradient is NaN"):
        chains = rocopt.sample(model, xs, DRAWS, "nuts", batch_size=LANES)
    assert np.flatnonzero(chains.failed).tolist() == [3]
    assert not rocopt.sample(model, xs, DRAWS, batch_size=LANES).failed.any()


def test_auto_gives_nuts_only_the_poor_fits_that_it_can_sample(model):
    problem = prepared(model, datasets(edge={3: 0.0}), poor=[2, 3])
    chains = {name: run(*problem, name) for name in samplers.SAMPLERS}
    expected = np.where(np.arange(LANES) == 2, chains["nuts"].records, chains["slice"].records)
    np.testing.assert_array_equal(chains["auto"].records, expected)
    assert chains["auto"].status[3] == chains["slice"].status[3]


def test_auto_does_not_touch_nuts_when_every_fit_is_good(model, monkeypatch):
    monkeypatch.delattr(samplers, "nuts_chain")
    assert_exact_moments(run(*prepared(model, datasets()), "auto").records)
