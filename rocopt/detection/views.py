"""A `Detection` as text, and its draws in ArviZ's layout."""

import math
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import Annotated, Any

import numpy as np

from rocopt.inference.status import Status

#: A `Detection`, of which only the public results are read here.
Found = Annotated[Any, "a Detection"]
_SHOWN = 10


def summary_rows(found: Found, estimates: dict[str, str], draws: int) -> dict[str, str]:
    """The main results for one dataset, by label. One that the model cannot give says why."""
    rows = {"Warning": Status(found.status).reason} if found.failed else {}
    try:
        rows["log BF01"] = f"{found.log_bf01:.4f} ± {found.log_bf01_error:.2g}"
        rows["Pr(H1|x), even odds"] = f"{found.probabilities()[1]:.4g}"
    except ValueError:
        rows["log BF01"] = "none, as the prior is improper"
    with suppress(ValueError):  # it needs the model, which may have changed
        if not math.isnan(sd := found.lr_sd):
            rows["sd of LR"] = f"{sd:.3g}" if math.isfinite(sd) else "infinite"
    try:
        rows["log LR, 95%"] = "{:.4g} to {:.4g}".format(*found.log_lr01_interval())
        error = "(saturated)" if found.plr_saturated() else f"± {found.plr_error():.1g}"
        rows["PLR(1)"] = f"{found.plr():.4f} {error}"
        rows["log GLRT01"] = f"{found.log_glrt01:.4f}"
    except ValueError:
        rows["PLR and GLRT"] = "none, as the null is on a hyperparameter of a sampled site"
    rows |= estimates
    if found.detector is not None:
        p = "" if found.p_value is None else f", p = {found.p_value:.2g}"
        rows["Decision"] = f"H{int(found.detected)} by {found.detector.name}{p}"
    rows["Draws"] = (
        f"{draws:,} in {found.chains} chains; {found.ess:,.0f} effective; "
        f"R-hat {found.rhat:.3f}; {found.divergences:,} divergences"
    )
    return rows | ({"Checks": found.checks} if found.checks else {})


def first_rows(found: Found) -> tuple[list[str], list[list[str]]]:
    """A header, and the main results that there are for each of the first few of many datasets."""
    results: dict[str, Callable[[], np.ndarray]] = {
        "log BF01": lambda: found.log_bf01,
        "PLR(1)": found.plr,
        "log GLRT01": lambda: found.log_glrt01,
    }
    columns = {}
    for label, result in results.items():
        with suppress(ValueError):
            columns[label] = result()
    if found.detector is not None:
        columns["Detected"] = found.detected
    count = len(found.status)
    rows = [
        [str(i), *(f"{column[i]:.4g}" for column in columns.values())]
        for i in range(min(count, _SHOWN))
    ]
    if count > _SHOWN:
        rows.append([f"{count - _SHOWN:,} more"])
    return ["Dataset", *columns], rows


def arviz_data(named: dict[str, np.ndarray], chains: int, single: bool) -> Any:
    """(datasets, draws, ...) arrays as a posterior group, without the first axis if `single`."""
    import xarray

    def variable(name: str, draws: np.ndarray) -> tuple[list[str], np.ndarray]:
        draws = np.moveaxis(draws.reshape(len(draws), chains, -1, *draws.shape[2:]), 0, 2)
        own = [f"{name}_dim_{i}" for i in range(draws.ndim - 3)]
        if single:
            return ["chain", "draw", *own], draws[:, :, 0]
        return ["chain", "draw", "dataset", *own], draws

    data = xarray.Dataset({name: variable(name, draws) for name, draws in named.items()})
    data = data.assign_coords({dim: np.arange(size) for dim, size in data.sizes.items()})
    with suppress(metadata.PackageNotFoundError):
        if metadata.version("arviz").startswith("0."):  # it does not read a DataTree
            import arviz

            return arviz.InferenceData(posterior=data)
    return xarray.DataTree.from_dict({"posterior": data})
