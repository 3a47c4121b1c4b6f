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
from rocopt.models.radar.fluctuation import log_i0
from rocopt.models.radar.likelihood import RadarLikelihood, complex_normal
from rocopt.models.space import Space

# Divergences from H0. A mixture of these reaches tails of about 1e-15.
_DIVERGENCES = np.array([1.5, 6.0, 15.0, 30.0])


def _excess(dimensions: int) -> np.ndarray:
    """The extra powers g at which dimensions · (g − log(1 + g)) is each of the divergences."""
    return -lambertw(-np.exp(-1 - _DIVERGENCES / dimensions), -1).real - 1


class LoudNoise(BaseModel):
    """A radar's H0, against noise that is too large in one of the ways that its detectors watch.

    The power is inflated in "all" the samples, or in a filter's output at "each" pulse; or those
    outputs gain a "steady" echo of random phase; or their in-phase "sum" is shifted. The filter is
    the middle one, or with a search, that of a random node.
    """

    static = ("shared",)

    def __init__(self, radar: RadarLikelihood) -> None:
        self.radar, self.shared = radar, ("noise_power",)
        self.spaces = (Space(IndependentPrior({"noise_power": dist.LogNormal()})),) * 2

    @property
    def _parts(self) -> list[tuple[str, str]]:
        """The equal parts of the mixture: a filter, and what is done to it."""
        radar = self.radar
        parts = [("middle", way) for way in ("all", "each", "steady", "sum")]
        if radar.multimodal:
            other = "sum" if radar.receiver.coherent else "steady" if radar.pulses > 1 else "each"
            parts += [("middle", "all"), *[("node", "each"), ("node", other)] * 3]
        return parts

    def _strengths(self, way: str) -> np.ndarray:
        """The extra powers, in units of the noise's."""
        if way == "sum":
            return _DIVERGENCES
        return _excess(self.radar.receiver.values if way == "all" else self.radar.pulses)

    def draw_data(self, h: int, key: Array, params: Any) -> Array:
        radar, keys = self.radar, jax.random.split(key, 6)
        x = radar.noise(keys[0])
        if h == 1:
            filters, ways = (np.array(column) for column in zip(*self._parts, strict=True))
            part = jax.random.randint(keys[1], (), 0, len(ways))
            power = jax.random.choice(keys[2], jnp.array([self._strengths(w) for w in ways])[part])
            flags = [filters == "node", ways == "all", ways == "sum", ways == "steady"]
            searched, whole, summed, steady = jnp.array(flags)[:, part]
            node = [
                jax.random.choice(k, jnp.asarray(axis.nodes, float))
                for k, axis in zip(keys[3:5], radar.bank.axes, strict=True)
            ]
            position = jnp.where(searched, jnp.stack(node), radar.bank.ends.mean(0)[:, 0])
            wave, gain = radar.echo(**radar.bank.place(position))
            shift = jnp.exp(1j * radar.spaces[1].fixed.get("phase", 0.0)) / math.sqrt(radar.pulses)
            extra = complex_normal(keys[5], (radar.pulses, 1))
            extra = jnp.where(summed, shift, jnp.where(steady, extra / abs(extra), extra))
            x = jnp.where(whole, x * jnp.sqrt(1 + power), x + jnp.sqrt(power / gain) * extra * wave)
        return radar.shaped(x * jnp.sqrt(params["noise_power"]))

    def log_density(self, h: int, x: Any, params: Any) -> Array:
        """Up to H0's own log density."""
        if h == 0:
            return jnp.zeros(())
        radar, bank = self.radar, self.radar.bank
        data = radar.whiten(x / jnp.sqrt(params["noise_power"]))
        outputs = {"middle": radar.middle_outputs(data)}
        if radar.multimodal:
            outputs["node"] = radar.node_outputs(data.energy, bank.table(data.filtered))
        ratios = {}
        for name, way in dict.fromkeys(self._parts):
            seen, power = outputs[name], self._strengths(way)[:, None]
            if way == "sum":
                values = 2 * np.sqrt(power / radar.pulses) * seen.real.sum(0).ravel() - power
            elif way == "steady":
                envelopes = seen.envelope.reshape(radar.pulses, 1, -1)
                values = (log_i0(2 * np.sqrt(power) * envelopes) - power).sum(0)
            else:
                size = radar.pulses if way == "each" else radar.receiver.values
                energy = seen.square.sum(0) if way == "each" else data.energy
                values = energy.ravel() * (power / (1 + power)) - size * np.log1p(power)
            ratios[name, way] = logsumexp(values) - math.log(values.size)
        mixed = logsumexp(jnp.stack([ratios[part] for part in self._parts]))
        return mixed - math.log(len(self._parts))

    def log_densities(self, h: int, summaries: Any, params: Any) -> Array:
        # A search's tables are large, so few datasets hold theirs at a time.
        lanes = jnp.moveaxis(summaries, -1, 0), params
        at_once = max(2**24 // self.radar.workspace, 1)
        return jax.lax.map(lambda one: self.log_density(h, *one), lanes, batch_size=at_once)
