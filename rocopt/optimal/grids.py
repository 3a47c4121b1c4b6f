"""One pool of datasets that gives a test's PFA and PD at every point of two parameter grids.

This is multiple importance sampling with the balance heuristic (Veach and Guibas, 1995). Datasets
are simulated at every point, and a dataset's weight for a point is its density there over the
density of the whole pool. H1's points thus supply the rare datasets that decide a low PFA.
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
from rocopt.inference.pilots.choose import for_study
from rocopt.inference.status import Statuses, explain
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.axes import LaneParams, ParamsLike, RowParams
from rocopt.models.base import check_model
from rocopt.models.likelihoods import summarise
from rocopt.models.pinning import pinned
from rocopt.models.simulation import TrueParameters, dataset_shapes, simulate_batch, truths_of
from rocopt.optimal.pool import Pool
from rocopt.runs.collect import Progress
from rocopt.runs.trees import collect_tree

Points = list[ParamsLike] | None
LogDensities = Annotated[np.ndarray, "datasets points"]

MAX_VALUES = 2**27
_NAMES = "null_signals", "signals"


@dataclass(frozen=True, eq=False)
class Grids:
    """A model, and the grids of parameter values on which its tests are compared.

    Attributes:
        points: H0's grid and H1's. A hypothesis that is simple, or keeps its prior, has None.
        datasets: How many to simulate under each hypothesis, for each pool.
    """

    model: BaseModel
    points: tuple[Points, Points]
    datasets: int
    seed: int

    @staticmethod
    def of(
        model: object, signals: ParamsLike, null_signals: ParamsLike, datasets: object, seed: object
    ) -> "Grids":
        """Check a user's arguments. Fewer datasets are the default if each needs an evidence."""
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
        """The number of points under H0 and under H1. A hypothesis without a grid counts as 1."""
        return [1 if points is None else len(points) for points in self.points]

    @cached_property
    def parameters(self) -> list[RowParams | None]:
        """Each hypothesis's parameters with the points first, or None if it keeps its prior."""
        return list(map(stacked, self.model.spaces, self.points, _NAMES))

    @property
    def integrates(self) -> bool:
        """Whether a hypothesis keeps its prior, so that every dataset needs its evidence."""
        return any(params is None for params in self.parameters)

    def pools(self, count: int, progress: Progress | None = None) -> Iterator[Pool]:
        """Simulate `count` independent pools, one at a time."""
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
        log_mixtures = [
            log_mixture(part, np.full(len(part), n / len(part)))
            for part, n in zip(logs, counts, strict=True)
        ]
        logs = [part - np.logaddexp(*log_mixtures) for part in logs]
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

            def log_densities_under(k: int) -> LogDensities:
                if parameters[k] is None:
                    return over_prior(found, stages.powers, k).T
                return to_host(at_points(model, summaries, parameters[k], h=k, width=width)).T

            with np.errstate(all="ignore"):
                return [log_densities_under(0), log_densities_under(1)], found.status()

        if self.integrates:
            width = batch_width(model, dataset_shapes(model), options)
            firsts = jax.tree.map(lambda x: x[0], parameters)  # a side with no grid has its prior
            stages = for_study(model, model, [truths_of(model, *firsts)], stages, width)
        else:
            width = batch_width(model, dataset_shapes(model), None, None, count, "wide")
        logs, status = collect_tree(work, count, width, progress=progress)
        if (status != Status.OK).any():
            raise ValueError(f"Some of the datasets under H{h} failed. {explain(status)}")
        return logs


@kernel
def _from_prior(model: BaseModel, truth: TrueParameters, keys: Keys, *, h: int) -> LaneParams:
    """In each lane, parameters drawn from the prior of hypothesis `h`."""
    return jax.vmap(lambda key: truth.draw(model.spaces[h], key), out_axes=-1)(jax_keys(keys))
