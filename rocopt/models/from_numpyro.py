"""A `Model` read from a NumPyro function."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.primitives import Messenger

from rocopt.compute.kernels import kernel, to_host
from rocopt.models.base import own
from rocopt.models.model import Model
from rocopt.models.priors import Prior, Visit, Visited, Visitor, sum_all


class _Latents(Messenger):
    """Gives every latent site the value that `visit` returns."""

    def __init__(self, visit: Visitor, observed: str) -> None:
        self.visit, self.observed = visit, observed
        self.values: dict[str, Any] = {}
        super().__init__()

    def process_message(self, message: dict[str, Any]) -> None:
        name = message["name"]
        if message["type"] == "sample" and not message["is_observed"] and name != self.observed:
            if message["scale"] is not None:
                raise ValueError(f"The latent site {name!r} is scaled or subsampled. Remove that.")
            self.values[name] = self.visit(Visit(name, message["fn"]))
            message["value"] = self.values[name][0]


class NumPyroPrior(Prior):
    """The joint prior of a NumPyro function's latent sites."""

    static = ("fn", "observed")
    runs_user_code = True

    def __init__(self, fn: Callable[..., Any], observed: str, kwargs: Mapping[str, Any]) -> None:
        self.fn = own(lambda **data: fn(**kwargs, **data), "fn", "with NumPyro sample sites")
        self.observed = observed

    def run(self, visit: Visitor, x: Any, key: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        """The latent values, and the trace."""
        latents = _Latents(visit, self.observed)
        with handlers.trace() as trace, handlers.seed(rng_seed=key), latents:
            self.fn(**{self.observed: x})
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        if self.observed not in sites:
            raise ValueError(
                f"observed={self.observed!r} must name a sample site, but the sites are "
                f"{list(sites)}. Write numpyro.sample({self.observed!r}, ..., obs={self.observed})."
            )
        return latents.values, sites

    def walk(self, visit: Visitor, scored: Collection[str] = ()) -> dict[str, Visited]:
        latents, sites = self.run(visit, None, jax.random.key(0))
        terms = {name: sum_all(sites[name]["fn"].log_prob(latents[name][0])) for name in scored}
        return {
            name: Visited(value, note, terms.get(name)) for name, (value, note) in latents.items()
        }


class NumPyroModel(Model):
    """See `Model.from_numpyro`. Every observed site and factor is part of the likelihood."""

    runs_user_code = True

    def __init__(
        self,
        fn: Callable[..., Any],
        null: Mapping[str, Any],
        observed: str,
        kwargs: Mapping[str, Any],
    ) -> None:
        own(fn, "fn", "with NumPyro sample sites")
        if observed in kwargs:
            raise ValueError(f"kwargs must not hold the data, {observed!r}: pass them to detect.")
        self._set_parameters(NumPyroPrior(fn, observed, dict(kwargs)), null)
        if not np.isfinite(to_host(_null_density(self))).any():
            raise ValueError(
                f"The density is NaN at null={dict(null)}, as it is where a scale is 0. Write the "
                "model in non-centred form (scale * z, with z standard), or move the null."
            )

    def _sites(self, eta: Any, x: Any, key: Array) -> dict[str, Any]:
        prior = self.spaces[1].prior
        assert isinstance(prior, NumPyroPrior)
        sites = prior.run(lambda at: (eta[at.name], None), x, key)[1]
        return {"data": sites.pop(prior.observed), "others": list(sites.values())}

    def log_likelihood(self, x: Any, eta: Any) -> Array:
        simulated = jax.eval_shape(self.simulate, jax.random.key(0), eta).shape
        if jnp.shape(x) != simulated:
            raise ValueError(
                f"The data have shape {jnp.shape(x)}, but the model simulates shape {simulated}. "
                "Put the observed site in a numpyro.plate of the data's size, or reshape the data."
            )
        sites = self._sites(eta, x, jax.random.key(0))
        if not sites["data"]["is_observed"]:
            name = sites["data"]["name"]
            raise ValueError(f"The site {name!r} ignores the data. Give it obs={name}.")
        observed = [sites["data"], *(site for site in sites["others"] if site["is_observed"])]
        return sum(  # type: ignore[return-value]
            jnp.sum(site["fn"].log_prob(site["value"]) * _scale(site)) for site in observed
        )

    def simulate(self, key: Array, eta: Any) -> Any:
        return self._sites(eta, None, key)["data"]["value"]


def _scale(site: dict[str, Any]) -> Any:
    return 1.0 if site["scale"] is None else site["scale"]


@kernel
def _null_density(model: Model) -> Array:
    """The joint log density under H0, of a few parameters and datasets drawn from it."""

    def one(key: Array) -> Array:
        keys, space = jax.random.split(key), model.spaces[0]
        params, log_prior = space.constrain(jax.random.normal(keys[0], (space.size,)) + space.mean)
        return log_prior + model.log_likelihood(model.simulate(keys[1], params), params)

    return jax.lax.map(one, jax.random.split(jax.random.key(0), 4))
