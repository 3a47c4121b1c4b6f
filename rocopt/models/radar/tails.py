"""Where a radar study draws its rare false alarms from."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import logsumexp
from scipy.special import lambertw

from rocopt.models.base import BaseModel
from rocopt.models.priors import IndependentPrior
from rocopt.models.radar.likelihood import RadarLikelihood, complex_normal
from rocopt.models.space import Space

# Divergences from H0. A mixture of these reaches tails of about 1e-15.
_DIVERGENCES = np.array([1.5, 6.0, 15.0, 30.0])


def _excess(dimensions: int) -> np.ndarray:
    """The extra powers g at which dimensions · (g − log(1 + g)) is each of the divergences."""
    return -lambertw(-np.exp(-1 - _DIVERGENCES / dimensions), -1).real - 1


class LoudNoise(BaseModel):
    """A radar's H0, against noise whose power is inflated in one of the subspaces that it watches.

    Those are all the samples, for the energy detector; and a filter's outputs, pulse by pulse or
    summed. The filter is the middle one, or with a search, the one at a random node.
    """

    static = ("shared",)

    def __init__(self, radar: RadarLikelihood) -> None:
        self.radar, self.shared = radar, ("noise_power",)
        self.spaces = (Space(IndependentPrior({"noise_power": dist.LogNormal()})),) * 2

    @property
    def _parts(self) -> list[tuple[str, int]]:
        """Each subspace's filter and its dimension. The nodes have a double share."""
        radar = self.radar
        filters = ["middle"] + ["nodes"] * 2 * radar.multimodal
        watched = [(name, size) for name in filters for size in sorted({1, radar.pulses})]
        return [("all", radar.receiver.values), *watched]

    def draw_data(self, h: int, key: Array, params: Any) -> Array:
        radar, keys = self.radar, jax.random.split(key, 6)
        x = radar.noise(keys[0])
        if h == 1:
            names, sizes = (np.array(column) for column in zip(*self._parts, strict=True))
            part = jax.random.randint(keys[1], (), 0, len(names))
            excess = jax.random.choice(keys[2], jnp.array([_excess(n) for n in sizes])[part])
            whole, searched, summed = jnp.array([names == "all", names == "nodes", sizes == 1])[
                :, part
            ]
            node = [
                jax.random.choice(k, jnp.asarray(axis.nodes, float))
                for k, axis in zip(keys[3:5], radar.bank.axes, strict=True)
            ]
            position = jnp.where(searched, jnp.stack(node), radar.bank.ends.mean(0)[:, 0])
            wave, gain = radar.echo(**radar.bank.place(position))
            extra = complex_normal(keys[5], (radar.pulses, 1)) * jnp.sqrt(excess / gain)
            extra = jnp.where(summed, extra[0] / math.sqrt(radar.pulses), extra)
            x = jnp.where(whole, x * jnp.sqrt(1 + excess), x + extra * wave)
        return radar.shaped(x * jnp.sqrt(params["noise_power"]))

    def log_density(self, h: int, x: Any, params: Any) -> Array:
        """Up to H0's own log density."""
        if h == 0:
            return jnp.zeros(())
        radar, bank = self.radar, self.radar.bank
        data = radar.whiten(x / jnp.sqrt(params["noise_power"]))
        table = bank.table(data.filtered)
        outputs = {"middle": bank.at(table, bank.ends.mean(0))[0], "nodes": bank.at_nodes(table)[0]}
        ratios = {}
        for name, size in dict.fromkeys(self._parts):
            if name == "all":
                energy = data.energy
            elif size == 1:
                energy = (outputs[name].sum(0) ** 2).sum(0) / radar.pulses
            else:
                energy = (outputs[name] ** 2).sum((0, 1))
            excess = _excess(size)[:, None]
            values = energy.ravel() * (excess / (1 + excess)) - size * np.log1p(excess)
            ratios[name, size] = logsumexp(values) - math.log(values.size)
        return logsumexp(jnp.stack([ratios[part] for part in self._parts])) - math.log(
            len(self._parts)
        )

    def log_densities(self, h: int, summaries: Any, params: Any) -> Array:
        # A search's tables are large, so few datasets hold theirs at a time.
        lanes = jnp.moveaxis(summaries, -1, 0), params
        at_once = max(2**24 // self.radar.workspace, 1)
        return jax.lax.map(lambda one: self.log_density(h, *one), lanes, batch_size=at_once)
