"""A score that a user wrote on the posterior, as a function whose identity can be taken."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.namespaces import AnyArray, Namespace
from rocopt.detectors.analysed import Analysed, made_up_posterior
from rocopt.detectors.needs import Needs, stages_for
from rocopt.inference import Options
from rocopt.inference.evidence import MIN_EVALUATIONS
from rocopt.inference.options import MIN_DRAWS
from rocopt.models import BaseModel
from rocopt.models.axes import Dataset, Datasets, Params, RowParams
from rocopt.models.examples import EXAMPLES
from rocopt.models.identity import Part

_ANY_OPTIONS = Options(MIN_DRAWS, "auto", MIN_EVALUATIONS)


def score_part(
    needs: Callable[[BaseModel], Needs],
    score: Callable[[Analysed, Namespace], AnyArray],
    model: BaseModel | None,
) -> Part:
    """`score` on a made-up posterior, which is the same whether or not the `model` is at hand."""

    def on_batch(xp: Namespace, xs: Datasets, params0: RowParams, params1: RowParams) -> AnyArray:
        stages = stages_for(None, [needs(model)], _ANY_OPTIONS)  # type: ignore[arg-type]
        count = len(jax.tree.leaves(xs)[0])
        posterior = made_up_posterior(stages, (params0, params1), count, False, xp)
        scores = xp.asarray(score(Analysed(None, xs, stages, posterior, xp=xp), xp))  # type: ignore[arg-type]
        if scores.shape[:1] != (count,) or scores.ndim > 2 or scores.dtype.kind == "c":
            raise ValueError(
                f"A detector's score must give one real number per dataset, but for {count} "
                f"datasets it gave {scores.dtype}{list(scores.shape)}."
            )
        return scores

    def traced(x: Dataset, params0: Params, params1: Params, key: Array) -> Array:
        # An unusual count of rows shows up a score that has mistaken its axes.
        rows = jax.tree.map(lambda a: jnp.stack([a] * 3), (x, params0, params1))
        return on_batch(jnp, *rows)

    def evaluated(xs: Datasets, params0: RowParams, params1: RowParams) -> np.ndarray:
        """Row by row, so that a row's made-up values do not depend on the batch's width."""
        inputs, count = (xs, params0, params1), len(jax.tree.leaves(xs)[0])
        rows = (
            jax.tree.map(lambda a, i=i: a[i, None], inputs) for i in range(min(count, EXAMPLES))
        )
        scores = np.concatenate([on_batch(np, *row) for row in rows])
        return np.resize(scores, (count, *scores.shape[1:]))

    return Part(traced, evaluated)
