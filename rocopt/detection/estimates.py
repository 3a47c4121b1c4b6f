"""Posterior summaries of the parameters, from a chain or else from importance samples."""

import math
from collections.abc import Callable
from functools import cached_property

import jax
import numpy as np

from rocopt.detection.local_draws import Draws, local_draws
from rocopt.detection.replicates import ReplicatedDatasets
from rocopt.detectors.lr_distribution import weighted_quantiles
from rocopt.inference import Posterior
from rocopt.models.axes import RowParams
from rocopt.models.space import Space, entries

_SHOWN = 12
#: Local parameters are summarised from about so many draws, within these limits for one dataset.
_LOCAL_DRAWS_IN_ALL, _LOCAL_DRAWS = 2**18, (512, 16_384)


class Estimates:
    """Results have the structure of the prior, with the datasets on a first axis."""

    def __init__(self, space: Space, posterior: Posterior) -> None:
        self.space = space
        if posterior.chain is not None:
            self.params, self.weights = posterior.chain.params, None
            self.effective_size = posterior.chain.ess.astype(float)
        else:
            assert posterior.weighted is not None
            self.params, self.weights = posterior.weighted.params, posterior.weighted.weights
            self.weights = self.weights / self.weights.sum(1, keepdims=True, dtype=float)
            self.effective_size = 1 / (self.weights**2).sum(1)

    def _average(self, values: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return values.mean(1, dtype=np.result_type(values, float))
        weights = self.weights.reshape(*self.weights.shape, *[1] * (values.ndim - 2))
        return (weights * np.where(weights > 0, values, 0)).sum(1)

    @cached_property
    def _centred(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each parameter's mean, and its draws' offsets from that. Angles take the short way."""
        draws, centred = self.space.prior.unpack(self.params), {}
        with np.errstate(all="ignore"):  # samples of zero weight may have overflowed
            for site in self.space.sites:
                values = draws[site.name]
                if site.circular:
                    mean = np.angle(self._average(np.exp(1j * values)))
                    offsets = (values - mean[:, None] + math.pi) % (2 * math.pi) - math.pi
                else:
                    mean = self._average(values)
                    offsets = values - mean[:, None]
                centred[site.name] = mean, offsets
        return centred

    def _each(self, statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> RowParams:
        with np.errstate(all="ignore"):
            return self.space.prior.pack({k: statistic(*v) for k, v in self._centred.items()})

    @property
    def mean(self) -> RowParams:
        return self._each(lambda mean, _: mean)

    @property
    def sd(self) -> RowParams:
        return self._each(lambda _, offsets: np.sqrt(self._average(offsets**2)))

    def quantile(self, level: float) -> RowParams:
        def of(mean: np.ndarray, offsets: np.ndarray) -> np.ndarray:
            if self.weights is None:
                return mean + np.quantile(offsets, level, 1)
            rows = [
                np.apply_along_axis(weighted_quantiles, 0, row, weights, np.array(level))
                for row, weights in zip(offsets, self.weights, strict=True)
            ]
            return mean + np.array(rows)

        return self._each(of)

    def thinned(self, count: int) -> RowParams:
        """At most `count` equally weighted draws, by systematic resampling if need be."""
        length = jax.tree.leaves(self.params)[0].shape[1]
        levels = (np.arange(min(count, length)) + 0.5) / min(count, length)
        if self.weights is None:
            return jax.tree.map(lambda x: x[:, (levels * length).astype(int)], self.params)
        places = np.array([np.searchsorted(row, levels) for row in self.weights.cumsum(1)])
        rows = np.arange(len(places))[:, None]
        return jax.tree.map(lambda x: x[rows, places.clip(max=length - 1)], self.params)

    def summary(self) -> dict[str, str]:
        """The first dataset's first few parameters, as text by label."""
        parts = self.mean, self.sd, self.quantile(0.025), self.quantile(0.975)
        named, rows = [self.space.prior.unpack(part) for part in parts], {}
        for site in self.space.sites:
            for label, index in entries(site.name, site.shape).items():
                mean, sd, low, high = (part[site.name][0][index] for part in named)
                digits = int(np.clip(np.log10(abs(mean) / sd + 1) + 3, 3, 15)) if sd > 0 else 6
                rows[label] = (
                    f"{mean:.{digits}g} ± {sd:.2g} (95%: {low:.{digits}g} to {high:.{digits}g})"
                )
        if len(rows) > _SHOWN:
            return dict(list(rows.items())[:_SHOWN]) | {"…": f"{len(rows) - _SHOWN} more"}
        return rows


class AllEstimates:
    """`Estimates`, and those of the local parameters, from thinned draws made when first needed."""

    def __init__(self, estimates: Estimates, lanes: ReplicatedDatasets) -> None:
        self._global, self._lanes = estimates, lanes

    @cached_property
    def _draws(self) -> Draws:
        count = int(np.clip(_LOCAL_DRAWS_IN_ALL // self._lanes.count, *_LOCAL_DRAWS))
        return local_draws(self._lanes, self._global.thinned(count))

    def _joined(self, found: RowParams, statistic: Callable[[np.ndarray], np.ndarray]) -> RowParams:
        if not self._lanes.model.integrated:
            return found
        with np.errstate(all="ignore"):  # a dataset that failed may have no draws
            return found | {name: statistic(draws) for name, draws in self._draws.items()}

    @property
    def mean(self) -> RowParams:
        return self._joined(self._global.mean, lambda draws: draws.mean(1))

    @property
    def sd(self) -> RowParams:
        return self._joined(self._global.sd, lambda draws: draws.std(1))

    def quantile(self, level: float) -> RowParams:
        return self._joined(self._global.quantile(level), lambda x: np.quantile(x, level, 1))
