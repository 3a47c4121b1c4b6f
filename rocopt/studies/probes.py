"""The fixed datasets by which a study knows its model, its simulator and its detectors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from rocopt.compute.axes import Indices
from rocopt.compute.caches import cached
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import lanes_first
from rocopt.compute.streams import Origin, dataset_streams
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, RowParams
from rocopt.models.examples import EXAMPLES, Examples, in_batches, spread_params
from rocopt.models.identity import Identity
from rocopt.models.pinning import SIMULATOR, model_parts
from rocopt.models.simulation import Truths, draw_batch

_MOST_LANES = 256


class Drawn(NamedTuple):
    """Datasets under one hypothesis, and both hypotheses' true parameters for each."""

    xs: Datasets
    params: tuple[RowParams, RowParams]


@dataclass(frozen=True, eq=False)
class Probes:
    """They do not depend on the study's seed. Each result is computed when it is first needed."""

    model: BaseModel
    simulator: BaseModel
    truths: Truths
    study_width: int

    @property
    def width(self) -> int:
        """On a CPU this is the study's own width, so that its kernels serve here too."""
        return min(self.study_width, _MOST_LANES)

    def draw(self, h: int, count: int = EXAMPLES) -> Drawn:
        """The first `count` of them under hypothesis `h`."""

        def batch(indices: Indices) -> Drawn:
            streams = dataset_streams(0, Origin.PROBES, indices)
            xs, params = to_host(draw_batch(self.simulator, self.truths, streams, h))
            return Drawn(xs, lanes_first(params))

        return in_batches(batch, count, self.width)

    @cached
    def examples(self) -> Examples:
        under0, under1 = map(spread_params, self.model.spaces)
        return Examples.of(self.draw(1).xs, (under0, under1))

    @cached
    def identity(self) -> Identity:
        """The model's. It includes a user's simulator only if the study's data come from that."""
        parts, traced = model_parts(self.model), dict(self.model.revision)
        identity = Identity.of(parts, self.examples, traced).with_probes(parts, self.width)
        if SIMULATOR not in traced:
            return identity
        return replace(identity, programs={**identity.programs, SIMULATOR: traced[SIMULATOR]})
