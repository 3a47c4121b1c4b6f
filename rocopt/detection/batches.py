"""Setting up a run over a user's datasets: the pinned model, the width, and where results go."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np

from rocopt.base.arguments import seed_number
from rocopt.base.files import plain
from rocopt.detection.replicates import ReplicatedDatasets
from rocopt.detectors.analysed import made_up_posterior
from rocopt.inference import Posterior, Stages
from rocopt.inference.pilots.choose import for_data
from rocopt.inference.widths import batch_width
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets
from rocopt.models.base import check_model, label_of
from rocopt.models.datasets import take
from rocopt.models.examples import EXAMPLES, Examples, spread_params
from rocopt.models.identity import Identity
from rocopt.models.pinning import model_parts, pinned
from rocopt.runs.cluster import Client
from rocopt.runs.collect import Progress, saved_width
from rocopt.runs.matching import digest
from rocopt.runs.store import Folder


def pinned_for(model: object, xs: Datasets) -> BaseModel:
    """A user's model, checked and `pinned` for datasets like those in `xs`."""
    return pinned(check_model(model), take(xs, 0))


@dataclass(frozen=True)
class Running:
    """The arguments that say how to run a job, and not what it computes."""

    batch_size: int | None = None
    out: Folder | None = None
    executor: Client | None = None
    progress: Progress | None = None

    def analyse(
        self, model: BaseModel, xs: Datasets, count: int, stages: Stages, seed: object
    ) -> tuple[ReplicatedDatasets, Posterior]:
        """The posterior of each lane, with as many lanes per dataset as the options pool."""
        copies, seed = stages.options.pooled, seed_number(seed)
        given = saved_width(self.out) if self.batch_size is None else self.batch_size
        width = batch_width(model, take(xs, 0), stages.options, given, count * copies)
        stages = for_data(model, xs, count, stages, width)
        lanes = ReplicatedDatasets(model, xs, count, copies, width, seed, stages.options)
        running: dict[str, Any] = {"progress": self.progress}
        if self.out is not None or self.executor is not None:
            running |= {"like": _structure(model, stages), "executor": self.executor}
        if self.out is not None:
            running |= {"out": self.out, "manifest": _manifest(lanes, stages)}
        return lanes, lanes.analyse(stages, **running)


def _structure(model: BaseModel, stages: Stages) -> Posterior:
    params = tuple(jax.tree.map(lambda x: x[:1], spread_params(space)) for space in model.spaces)
    return made_up_posterior(stages, params, 1, not model.spaces[0].size, np)  # type: ignore[arg-type]


def _manifest(lanes: ReplicatedDatasets, stages: Stages) -> dict[str, Any]:
    """All that the saved rows depend on."""
    model, parts = lanes.model, model_parts(lanes.model)
    firsts = take(lanes.xs, np.arange(min(lanes.count, EXAMPLES)))
    examples = Examples.of(firsts, (spread_params(model.spaces[0]), spread_params(model.spaces[1])))
    computed = asdict(replace(stages, options=replace(stages.options, engine=None, choice=None)))
    computed["options"] |= stages.options.engine_settings() | {"missed_mass": None}
    return {
        "kind": "posteriors",
        "model": label_of(model),
        "data": digest(*jax.tree.leaves(lanes.xs)),
        "seed": lanes.seed,
        **plain(computed.pop("options")),
        "stages": plain(computed),
        "fingerprint": Identity.of(parts, examples).with_probes(parts).as_json(),
    }
