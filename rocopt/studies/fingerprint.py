"""The identity of all that a study computes, by which it resumes, merges and is given its model.

Beside the programs of `models.identity`, it has probes of the study's own: its draws at fixed keys,
and its functions at those draws. Every release defines these alike, so that studies saved by
different releases can be compared.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rocopt.compute.axes import Indices, PerRow, RowsFirst
from rocopt.compute.kernels import to_host
from rocopt.compute.lanes import lanes_last
from rocopt.compute.programs import Digest, finite
from rocopt.compute.streams import Origin, dataset_streams
from rocopt.detectors.base import CODE
from rocopt.models import BaseModel
from rocopt.models.axes import Datasets, RowParams
from rocopt.models.examples import EXAMPLES, Examples, in_batches, sketch_rows, spread_points
from rocopt.models.identity import Part, environment, program_json
from rocopt.models.likelihoods import log_likelihoods, summarise
from rocopt.models.pinning import model_parts
from rocopt.models.simulation import dataset_shapes
from rocopt.studies.design import Design
from rocopt.studies.probes import Probes


def fingerprint(design: Design) -> dict[str, Any]:
    """Plain values for `matching.fingerprint_differences`. The seed and options play no part."""
    return {
        "environment": environment(),
        "probes": {name: values.tolist() for name, values in _probes(design).items()},
        "programs": {name: program_json(digest) for name, digest in _programs(design).items()},
    }


def _probes(design: Design) -> dict[str, PerRow]:
    """A number per example for each part, with causes before their effects."""
    probes = Probes(design.model, design.simulator, design.truths, design.width)
    under0, under1 = probes.draw(0), probes.draw(1)
    points = [spread_points(space) for space in design.model.spaces]
    params = points[0][0], points[1][0]

    def evaluated(function: Callable[..., RowsFirst], params: tuple[RowParams, ...]) -> RowsFirst:
        def batch(indices: Indices) -> RowsFirst:
            rows = jax.tree.map(lambda x: x[indices % EXAMPLES], (under1.xs, *params))
            return to_host(function(*rows))

        return in_batches(batch, EXAMPLES, probes.width)

    def log_ratio(model: BaseModel) -> Callable[..., PerRow]:
        def of(xs: Datasets, *params: RowParams) -> PerRow:
            values = log_likelihoods(model, summarise(model, xs), lanes_last(params))
            return np.arcsinh(finite(values[0]) - finite(values[1]))

        return of

    drawn = {
        "the prior": points[1],
        "the null": points[0],
        "signal": under1.params[1],
        "null_signal": under0.params[0],
        "the simulated data": [under0.xs, under1.xs],
    }
    parts = {name: sketch_rows(tree, EXAMPLES) for name, tree in drawn.items()}
    parts["the likelihood"] = evaluated(log_ratio(design.model), params)
    parts["the likelihood"] += evaluated(log_ratio(design.simulator), under1.params)
    for scorer in design.scorers:
        if (part := scorer.user_code(design.model)) is not None and part.evaluate is not None:
            parts[scorer.probe_name] = sketch_rows(evaluated(part.evaluate, params), EXAMPLES)
    if design.mixture is not None:

        def weights(indices: Indices) -> PerRow | None:
            return design.draw(0, dataset_streams(0, Origin.PROBES, indices))[2]

        found = in_batches(weights, EXAMPLES, probes.width)
        parts["the mixture for min_pfa"] = np.log(finite(found) + 1e-300)
    return parts


def _programs(design: Design) -> dict[str, Digest]:
    programs = dict(design.probes.identity.programs)
    others = {"truth": design.simulator}
    if design.mixture is not None:
        others |= {f"family {i}": family for i, family in enumerate(design.mixture.families)}
    for label, model in others.items():
        if model is not design.model and (label == "truth" or model.runs_user_code):
            programs |= {f"{name} of {label}": d for name, d in _programs_of(model).items()}
    # The signals' own arrays are enough: their distributions' classes are among the settings.
    arrays = jax.tree.leaves([truth.random for truth in design.truths])
    signals = Part(lambda *_: arrays, None, user_code=False)
    programs["the signals"] = signals.program("the signals", (None, None, None)).digest
    return programs | {repr(s): s.code.programs[CODE] for s in design.scorers if s.code is not None}


def _programs_of(model: BaseModel) -> dict[str, Digest]:
    if model.revision:
        return dict(model.revision)
    shapes = Examples.of_shapes(model, dataset_shapes(model)).shapes
    return {name: part.program(name, shapes).digest for name, part in model_parts(model).items()}
