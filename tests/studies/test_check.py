"""`check` passes correct models, and names the slip in wrong ones."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.stats import norm
from scipy import stats

import rocopt
from rocopt.checking import trials as checking
from rocopt.checking.trials import check
from rocopt.compute.streams import dataset_streams

CORRECT = {"shift": 0.0, "gain": 1.0, "power": 1.0, "term": 1.0, "wall": -np.inf, "leak": 0.0}


class Tone(rocopt.Model):
    """An offset beside a tone of unknown phase, in noise of unknown power, with optional slips.

    The slips are arrays, so all these models share their compiled code.
    """

    def __init__(self, **slips):
        self.slips = {name: np.float64(value) for name, value in (CORRECT | slips).items()}
        prior = {"mu": dist.Normal(0.0, 1.0), "sd": dist.LogNormal(0.0, 0.5)}
        self._set_parameters(prior | {"phase": rocopt.Phase()}, {"mu": 0.0})

    def log_likelihood(self, x, p):
        sd, residual = p["sd"] ** self.slips["power"], x - p["mu"] - self._tone(p)
        value = jnp.sum(-((residual / sd) ** 2) / 2 - self.slips["term"] * jnp.log(sd))
        return jnp.where(x[0] < self.slips["wall"], -jnp.inf, value)

    def simulate(self, key, p):
        mean = self.slips["shift"] + self.slips["gain"] * p["mu"]
        mean += jnp.where(p["mu"] == 0, self.slips["leak"], 0)
        return mean + self._tone(p) + p["sd"] * jax.random.normal(key, (8,))

    def _tone(self, p):
        return jnp.cos(np.pi / 4 * np.arange(8) + p["phase"])


def test_a_correct_model_passes_and_says_so():
    found = check(Tone())
    assert found
    assert found.cause == ""
    assert found.information > 0.8
    assert repr(found).startswith("Passed")
    assert check(Tone()).p_values == found.p_values


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ({"shift": 0.15}, "mu is too high. Look for an offset"),
        ({"shift": -30.0}, "is too (low|high). Look for an offset"),
        ({"gain": 1.25}, "mu moves too far with the data. Look for a factor"),
        ({"gain": 0.8}, "mu moves too little"),
        ({"power": 2.0}, "a variance used as a standard deviation"),
        ({"power": 0.5}, "a variance used as a standard deviation"),
        ({"term": 0.0}, "sd is too high.*a missing term"),
        ({"wall": -1.0}, "NaN or infinite at the very parameters"),
        ({"leak": 0.5}, "under H0|wrong at the null|under one hypothesis"),
    ],
)
def test_a_slip_is_caught_and_named(slip, cause):
    found = check(Tone(**slip))
    assert not found
    assert "FAILED" in repr(found)
    assert re.search(cause, found.cause)


@pytest.mark.parametrize("usable_quality", [0.0, 2.0], ids=["the fit's samples", "neighbours"])
def test_ranks_are_exactly_uniform_and_informative(usable_quality, monkeypatch):
    monkeypatch.setattr(checking, "_USABLE_QUALITY", usable_quality)
    model = Tone()
    batches = (dataset_streams(1, 0, np.arange(256) + 256 * i) for i in range(16))
    trials = [checking._trials(model, keys) for keys in batches]
    for h in 0, 1:
        ranks = np.concatenate([t.ranks[h].rank[t.from_h1 == h] for t in trials])
        assert stats.kstest(ranks, "uniform").pvalue.min() > 0.001
    assert not check(Tone(gain=1.5))


def test_false_alarms_are_rare_and_p_values_are_honest():
    model = Tone()
    results = [check(model, 512, seed) for seed in range(20)]
    assert sum(not found for found in results) <= 1
    smallest = np.array([min(found.p_values.values()) for found in results])
    assert stats.binomtest(int((smallest < 0.2).sum()), 20, 0.2, "greater").pvalue > 0.001


def scale_or_nothing(keep_constant):
    """Unit Laplace noise, against normal noise of unknown scale."""

    def normal(x, sd):
        return jnp.sum(norm.logpdf(x, 0, sd) + (not keep_constant) * np.log(2 * np.pi) / 2)

    return rocopt.Composite(
        h0=rocopt.Hypothesis(
            lambda x, _: jnp.sum(-jnp.abs(x) - np.log(2)),
            simulate=lambda key, _: jax.random.laplace(key, (3,)),
        ),
        h1=rocopt.Hypothesis(
            normal, dist.LogNormal(0.0, 0.5), lambda key, sd: sd * jax.random.normal(key, (3,))
        ),
    )


def test_a_constant_dropped_from_one_hypothesis_is_caught_and_measured():
    assert check(scale_or_nothing(keep_constant=True))
    found = check(scale_or_nothing(keep_constant=False))
    assert found.p_values["H1 parameter ranks"] > 0.002
    assert "favours H1 too much" in found.cause
    size = float(found.cause.split("by about ")[1].split()[0])
    assert size == pytest.approx(3 * np.log(2 * np.pi) / 2, rel=0.15)


def test_what_cannot_be_checked_is_refused():
    def log_likelihood(x, eta):
        return norm.logpdf(x, eta).sum()

    def simulate(key, eta):
        return eta + jax.random.normal(key)

    flat, proper = dist.ImproperUniform(dist.constraints.real, (), ()), dist.Normal(0.0, 1.0)
    with pytest.raises(ValueError, match="prior of eta is improper"):
        check(rocopt.Model(log_likelihood, flat, 0.0, simulate))
    with pytest.raises(ValueError, match="cannot simulate"):
        check(rocopt.Model(log_likelihood, proper, 0.0))
    h0 = rocopt.Hypothesis(lambda x, _: 0.0, simulate=lambda key, _: jnp.zeros(2))
    with pytest.raises(ValueError, match=r"h0's simulator ignores its key.*jnp.zeros\(2\)"):
        check(rocopt.Composite(h0, rocopt.Hypothesis(log_likelihood, proper, simulate)))
    h0 = rocopt.Hypothesis(lambda x, _: 0.0, simulate=lambda key, _: jax.random.normal(key, (2,)))
    with pytest.raises(ValueError, match="one shape"):
        check(rocopt.Composite(h0, rocopt.Hypothesis(log_likelihood, proper, simulate)))
    with pytest.raises(TypeError, match="model must be"):
        check(log_likelihood)
    with pytest.raises(ValueError, match="datasets"):
        check(Tone(), datasets=3)
