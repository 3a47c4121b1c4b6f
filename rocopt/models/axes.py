"""Types for a model's data and parameters, which state their axes. See also `compute.axes`.

Data are an array, or a dict or tuple of arrays. Parameters have the structure of the prior: an
array for one distribution, and a dict of arrays for a dict of them.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

Dataset = Annotated[Any, "the arrays of one dataset"]
Datasets = Annotated[Any, "the arrays of a dataset, each as (datasets, ...)"]
#: A dataset's shapes and types, as `jax.ShapeDtypeStruct`s.
DatasetShapes = Annotated[Any, "the shapes of one dataset"]
#: What a model's likelihood needs of a batch of datasets.
Summaries = Annotated[Any, "a pytree of (..., lanes) arrays"]

Params = Annotated[Any, "the parameters at one point"]
LaneParams = Annotated[Any, "the parameters, each as (..., lanes)"]
RowParams = Annotated[Any, "the parameters, each as (rows, ...)"]

# What users pass.
PriorLike = Distribution | Mapping[str, Distribution]
#: Numbers, lists or arrays, with the structure of the prior.
ParamsLike = Annotated[Any, "a value, or a dict of values by name"]
#: Like `ParamsLike`, but a distribution may stand in for any value.
SignalLike = Annotated[Any, "a value or a distribution, or a dict of those by name"]
LogLikelihood = Callable[[Dataset, Params], ArrayLike]
Simulator = Callable[[Array, Params], Dataset]
