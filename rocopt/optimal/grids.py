"""One pool of datasets that gives a test's PFA and PD at every point of two parameter grids.

Each point contributes datasets, and every dataset is weighted to every point by its density there
over the pool's. H1's points then supply the rare datasets that decide a low PFA.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import jax
import numpy as np

from rocopt.base.arguments import seed_number, whole_number
from rocopt.compute.axes import Indices, Keys, Streams
from rocopt.compute.kernels import kernel, to_host
from rocopt.compute.lanes import lanes_last
from rocopt.compute.namespaces import log_mixture
from rocopt.compute.streams import Origin, Use, branch, dataset_streams, jax_keys
from rocopt.detectors.conditional import at_points, grid_points, over_prior, stacked
from rocopt.detectors.needs import Needs, require_likelihood_ratio, stages_for
from rocopt.inference import Options, Status, analyse
from rocopt.inference.status import Statuses, explain
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, ParamsLike, RowParams
from rocopt.models.base import check_model
from rocopt.models.likelihoods import summarise
from rocopt.models.pinning import pinned
from rocopt.models.simulation import TrueParameters, dataset_shapes, simulate_batch
from rocopt.optimal.pool import Pool
from rocopt.runs.collect import Progress
from rocopt.runs.trees import collect_tree

Points = list[ParamsLike] | None
LogDensities = Annotated[np.ndarray, "datasets points"]

MAX_VALUES = 2**27
_NAMES = "null_signals", "signals"


@dataclass(frozen=True, eq=False)
class Grids:
    """A model, and each hypothesis's points: None where it is simple or keeps its prior."""

    model: BaseModel
    points: tuple[Points, Points]
    datasets: int
    seed: int

    @staticmethod
    def of(
        model: object, signals: ParamsLike, null_signals: ParamsLike, datasets: object, seed: object
    ) -> "Grids":
        """From a user's arguments. By default there are as many datasets as are quick to run."""
        given = zip((null_signals, signals), _NAMES, strict=True)
        h0, h1 = (None if grid is None else grid_points(grid, name) for grid, name in given)
        grids = Grids(pinned(check_model(model)), (h0, h1), 0, seed_number(seed))
        require_likelihood_ratio(grids.model, "A test between grids")
        most = MAX_VALUES // (2 * sum(grids.sizes))
        if datasets is None:
            datasets = min(20_000 if grids.integrates else 200_000, most)
        return replace(grids, datasets=whole_number("datasets", datasets, 1000, most))

    @property
    def sizes(self) -> list[int]:
        return [1 if points is None else len(points) for points in self.points]

    @cached_property
    def parameters(self) -> list[RowParams | None]:
        return list(map(stacked, self.model.spaces, self.points, _NAMES))

    @property
    def integrates(self) -> bool:
        """Whether a hypothesis keeps its prior, so that every dataset needs its evidence."""
        return any(params is None for params in self.parameters)

    def pools(self, count: int, progress: Progress | None = None) -> Iterator[Pool]:
        """That many independent pools, one after another."""
        counts = [math.ceil(self.datasets / size) * size for size in self.sizes]
        total, before = count * sum(counts), 0

        def report(done: int, _: int) -> None:
            if progress is not None:
                progress(before + done, total)

        for number in range(count):
            drawn = []
            for h in 0, 1:
                drawn.append(self._densities(h, counts[h], Origin.GRIDS + 2 * number + h, report))
                before += counts[h]
            yield self._pool(drawn, counts)

    def _pool(self, drawn: list[list[LogDensities]], counts: list[int]) -> Pool:
        """Weights by the balance heuristic: each point's density over that of the whole pool."""
        logs = [np.ascontiguousarray(np.concatenate(parts).T) for parts in zip(*drawn, strict=True)]
        if not all((part < np.inf).all() for part in logs):
            raise ValueError("The likelihood is NaN or infinite at some of the grid's points.")
        means = [
            log_mixture(part, np.full(len(part), n / len(part)))
            for part, n in zip(logs, counts, strict=True)
        ]
        logs = [part - np.logaddexp(*means) for part in logs]
        if not all(np.isfinite(part.max(1)).all() for part in logs):
            raise ValueError("Some simulated datasets have no likelihood: try rocopt.check(model).")
        # A random order breaks ties between datasets without favouring either hypothesis.
        order = np.random.default_rng(self.seed).permutation(sum(counts))
        h0, h1 = (part.take(order, 1) for part in logs)
        return Pool(h0, h1)

    def _densities(self, h: int, count: int, origin: int, progress: Progress) -> list[LogDensities]:
        """The log densities at H0's points and at H1's, of datasets drawn under `h`."""
        model, parameters, options = self.model, self.parameters, Options.of(self.model)
        stages = stages_for(model, [Needs(powers=(0.0,) if self.integrates else ())], options)
        prior = TrueParameters(model.spaces[h], None, _NAMES[h]) if parameters[h] is None else None

        def true_params(indices: Indices, streams: Streams) -> LaneParams:
            if prior is None:
                return lanes_last(jax.tree.map(lambda x: x[indices % len(x)], parameters[h]))
            return _from_prior(model, prior, branch(streams, Use.TRUTH), h=h)

        def work(indices: Indices) -> tuple[list[LogDensities], Statuses]:
            streams = dataset_streams(self.seed, origin, indices)
            params = true_params(indices, streams)
            xs = simulate_batch(model, params, branch(streams, Use.DATA), h=h)
            summaries = summarise(model, xs)
            found = analyse(model, summaries, streams, stages)

            def under(k: int) -> LogDensities:
                if parameters[k] is None:
                    return over_prior(found, stages.powers, k).T
                return to_host(at_points(model, summaries, parameters[k], h=k, width=width)).T

            with np.errstate(all="ignore"):
                return [under(0), under(1)], found.status()

        if self.integrates:
            width = batch_width(model, dataset_shapes(model), options)
        else:
            width = batch_width(model, dataset_shapes(model), None, None, count, "wide")
        logs, status = collect_tree(work, count, width, progress=progress)
        if (status != Status.OK).any():
            raise ValueError(f"Some of the datasets under H{h} failed. {explain(status)}")
        return logs


@kernel
def _from_prior(model: BaseModel, truth: TrueParameters, keys: Keys, *, h: int) -> LaneParams:
    return jax.vmap(lambda key: truth.draw(model.spaces[h], key), out_axes=-1)(jax_keys(keys))
