"""The importance proposal from which a radar study draws its rare false alarms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import logsumexp
from scipy.special import lambertw

from rocopt.compute.axes import PerLane
from rocopt.models.axes import Dataset, LaneParams, Params, Summaries
from rocopt.models.base import BaseModel
from rocopt.models.priors import IndependentPrior
from rocopt.models.radar.fluctuation import complex_normal, log_i0
from rocopt.models.radar.likelihood import RadarLikelihood
from rocopt.models.space import Space

#: The Kullback–Leibler divergences of the components from H0. Together they reach PFAs near 1e-15.
_DIVERGENCES = np.array([1.5, 6.0, 15.0, 30.0])


def _extra_powers_at_divergences(dimensions: int) -> np.ndarray:
    """The extra power g that puts this many complex normals at each of `_DIVERGENCES` from H0.

    It solves dimensions · (g − log(1 + g)) = divergence, by Lambert's W function.
    """
    return -lambertw(-np.exp(-1 - _DIVERGENCES / dimensions), -1).real - 1


class LoudNoise(BaseModel):
    """A model whose H0 is a radar's, and whose H1 is a mixture of noises that cause false alarms.

    Each component of the mixture distorts the noise in one of four ways:

        "all"     The power of all the samples is raised.
        "each"    The power of one filter's output is raised, in each pulse.
        "steady"  That output gains an echo of fixed amplitude and random phase, in each pulse.
        "sum"     The sum of its in-phase parts over the pulses is shifted.

    The filter is the one at the "middle" of the ranges of delay and frequency. If those are
    searched, it may also be the one at a random "node" of the grid.
    """

    static = ("shared",)

    def __init__(self, radar: RadarLikelihood) -> None:
        self.radar, self.shared = radar, ("noise_power",)
        self.spaces = (Space(IndependentPrior({"noise_power": dist.LogNormal()})),) * 2

    @property
    def _components(self) -> list[tuple[str, str]]:
        """The filter and the way of each component. Entries are equally likely, and may repeat."""
        radar = self.radar
        components = [("middle", way) for way in ("all", "each", "steady", "sum")]
        if radar.multimodal:
            other = "sum" if radar.receiver.coherent else "steady" if radar.pulses > 1 else "each"
            components += [("middle", "all"), *[("node", "each"), ("node", other)] * 3]
        return components

    def _extra_powers(self, way: str) -> np.ndarray:
        """The powers that a component of this way may add, in units of the noise power."""
        if way == "sum":
            return _DIVERGENCES
        dimensions = self.radar.receiver.values if way == "all" else self.radar.pulses
        return _extra_powers_at_divergences(dimensions)

    def draw_data(self, h: int, key: Array, params: Params) -> Array:
        radar, keys = self.radar, jax.random.split(key, 6)
        x = radar.noise(keys[0])
        if h == 1:
            filters, ways = (np.array(column) for column in zip(*self._components, strict=True))
            component = jax.random.randint(keys[1], (), 0, len(ways))
            powers = jnp.array([self._extra_powers(way) for way in ways])
            power = jax.random.choice(keys[2], powers[component])
            flags = [filters == "node", ways == "all", ways == "sum", ways == "steady"]
            at_node, is_all, is_sum, is_steady = jnp.array(flags)[:, component]
            node = [
                jax.random.choice(k, jnp.asarray(axis.nodes, float))
                for k, axis in zip(keys[3:5], radar.bank.axes, strict=True)
            ]
            position = jnp.where(at_node, jnp.stack(node), radar.bank.ends.mean(0)[:, 0])
            wave, gain = radar.echo(**radar.bank.place(position))
            shift = jnp.exp(1j * radar.spaces[1].fixed.get("phase", 0.0)) / math.sqrt(radar.pulses)
            extra = complex_normal(keys[5], (radar.pulses, 1))
            extra = jnp.where(is_sum, shift, jnp.where(is_steady, extra / abs(extra), extra))
            amplified = x * jnp.sqrt(1 + power)
            x = jnp.where(is_all, amplified, x + jnp.sqrt(power / gain) * extra * wave)
        return radar.shaped(x * jnp.sqrt(params["noise_power"]))

    def log_density(self, h: int, x: Dataset, params: Params) -> Array:
        """The log density relative to H0's, which is all that importance weights need."""
        if h == 0:
            return jnp.zeros(())
        radar, bank = self.radar, self.radar.bank
        data = radar.whiten(x / jnp.sqrt(params["noise_power"]))
        by_filter = {"middle": radar.middle_outputs(data)}
        if radar.multimodal:
            by_filter["node"] = radar.node_outputs(data.energy, bank.table(data.filtered))
        log_ratios = {}
        for name, way in dict.fromkeys(self._components):
            outputs, power = by_filter[name], self._extra_powers(way)[:, None]
            if way == "sum":
                log_terms = 2 * np.sqrt(power / radar.pulses) * outputs.real.sum(0).ravel() - power
            elif way == "steady":
                envelopes = outputs.envelope.reshape(radar.pulses, 1, -1)
                log_terms = (log_i0(2 * np.sqrt(power) * envelopes) - power).sum(0)
            else:
                size = radar.pulses if way == "each" else radar.receiver.values
                energy = outputs.square.sum(0) if way == "each" else data.energy
                log_terms = energy.ravel() * (power / (1 + power)) - size * np.log1p(power)
            log_ratios[name, way] = logsumexp(log_terms) - math.log(log_terms.size)
        mixed = logsumexp(jnp.stack([log_ratios[component] for component in self._components]))
        return mixed - math.log(len(self._components))

    def log_densities(self, h: int, summaries: Summaries, params: LaneParams) -> PerLane:
        # A search's tables are large, so few datasets hold theirs at a time.
        lanes = jnp.moveaxis(summaries, -1, 0), params
        at_once = max(2**24 // self.radar.workspace, 1)
        return jax.lax.map(lambda one: self.log_density(h, *one), lanes, batch_size=at_once)
