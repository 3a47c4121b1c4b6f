"""Which latent sites of a NumPyro function are integrated out."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample

from rocopt.models.from_numpyro.hierarchy import choose_locals
from rocopt.models.from_numpyro.reading import read, source_of

SUBJECT, ITEM = np.indices((6, 4)).reshape(2, -1)
X = np.random.default_rng(0).normal(size=(24, 2))


def chosen(fn, named=None):
    return choose_locals(read(source_of(fn, "y", None, (), None)), {"tau"}, named)


def scale(name):
    return sample(name, dist.HalfNormal())


def vector(name, *shape, sd=1.0):
    return sample(name, dist.Normal(0.0, sd).expand(shape).to_event(len(shape)))


def fixed_effects(y=None):
    mean = sample("mean", dist.Normal()) + X @ vector("slopes", 2) + vector("u", 6)[SUBJECT]
    sample("y", dist.Normal(mean, 1 + scale("tau")), obs=y)


def crossed_with_slopes(y=None):
    """Both factors are non-centred, and the larger has correlated intercepts and slopes."""
    root = sample("tau", dist.HalfNormal().expand([2]))[:, None] * sample("L", dist.LKJCholesky(2))
    subjects, items = vector("z", 6, 2) @ root.T, scale("sd") * vector("w", 4)
    logits = ((vector("slopes", 2) + subjects[SUBJECT]) * X).sum(1) + items[ITEM]
    sample("y", dist.Bernoulli(logits=logits).to_event(1), obs=y)


def crossed(y=None):
    """The smaller factor is the one whose prior the null changes."""
    tau = scale("tau")
    mean = vector("u", 6, sd=scale("sd"))[SUBJECT] + vector("v", 4, sd=tau)[ITEM]
    sample("new item", dist.Normal(0.0, tau))
    sample("y", dist.Normal(mean), obs=y)


def nested(y=None):
    tau, sd = scale("tau"), scale("sd")
    with plate("schools", 3, dim=-2):
        school = sample("u", dist.Normal(0.0, tau))
        with plate("classes", 5):
            sample("y", dist.Normal(sample("v", dist.Normal(school, sd))), obs=y)


def mixture(y=None):
    """The components' means have a hyperparameter, but every label may choose each of them."""
    means = vector("means", 3, sd=scale("sd")) + scale("tau")
    with plate("points", 5):
        sample("y", dist.Normal(means[sample("label", dist.Categorical(jnp.ones(3) / 3))]), obs=y)


@pytest.mark.parametrize(
    ("fn", "names", "idle"),
    [
        (crossed_with_slopes, ("z",), ()),
        (crossed, ("v",), ("new item",)),
        (nested, ("u", "v"), ()),
        (mixture, ("label",), ()),
    ],
)
def test_the_structure_decides(fn, names, idle):
    found = chosen(fn)
    assert (found.names, found.idle) == (names, idle)


def test_fixed_effects_stay_parameters():
    assert chosen(fixed_effects) is None


def test_a_function_without_candidates_compiles_nothing_more(compilations):
    with compilations() as names:
        assert (
            chosen(lambda y=None: sample("y", dist.Normal(scale("tau"), scale("sd")), obs=y))
            is None
        )
    assert not names


def test_names_override_the_structure():
    assert chosen(fixed_effects, ("u",)).names == ("u",)
    assert chosen(crossed, ()) is None
    for fn, names, message in (
        (crossed, ("u", "v"), "10 continuous entries are tied together"),
        (crossed, ("tau",), "untested latent sites"),
        (nested, ("u",), "must also name v"),
    ):
        with pytest.raises(ValueError, match=message):
            chosen(fn, names)
