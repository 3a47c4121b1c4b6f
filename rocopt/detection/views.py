"""A `Detection` as text, and its draws in ArviZ's layout."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from rocopt.inference.status import Status

if TYPE_CHECKING:
    from rocopt.detection.result import Detection

_SHOWN = 10


def summary_rows(found: "Detection", proper: bool, estimates: dict[str, str]) -> dict[str, str]:
    """The main results for one dataset, by label."""
    rows = {"Warning": Status(found.status).reason} if found.failed else {}
    if not proper:
        rows["log BF01"] = "none, as the prior is improper"
    else:
        rows["log BF01"] = f"{found.log_bf01:.4f} ± {found.log_bf01_error:.2g}"
        rows["Pr(H1|x), even odds"] = f"{found.probabilities()[1]:.4g}"
    if not math.isnan(sd := found.lr_sd):
        rows["sd of LR"] = f"{sd:.3g}" if math.isfinite(sd) else "infinite"
    rows["log LR, 95%"] = "{:.4g} to {:.4g}".format(*found.log_lr01_interval())
    error = "(saturated)" if found.plr_saturated() else f"± {found.plr_error():.1g}"
    rows["PLR(1)"] = f"{found.plr():.4f} {error}"
    rows["log GLRT01"] = f"{found.log_glrt01:.4f}"
    rows |= estimates
    if found.detector is not None:
        p = "" if found.p_value is None else f", p = {found.p_value:.2g}"
        rows["Decision"] = f"H{int(found.detected)} by {found.detector.name}{p}"
    rows["Draws"] = (
        f"{len(found.log_lr01):,} in {found.chains} chains; {found.ess:,.0f} effective; "
        f"R-hat {found.rhat:.3f}; {found.divergences:,} divergences"
    )
    return rows


def first_rows(found: "Detection", proper: bool) -> tuple[list[str], list[list[str]]]:
    """A header, and the main results for each of the first few of many datasets."""
    columns = {"log BF01": found.log_bf01} if proper else {}
    columns["PLR(1)"] = found.plr()
    with suppress(ValueError):  # glrt=False
        columns["log GLRT01"] = found.log_glrt01
    if found.detector is not None:
        columns["Detected"] = found.detected
    count = len(found.status)
    rows = [
        [str(i), *(f"{column[i]:.4g}" for column in columns.values())]
        for i in range(min(count, _SHOWN))
    ]
    return ["Dataset", *columns], rows + [[f"{count - _SHOWN:,} more"]] * (count > _SHOWN)


def arviz_tree(named: dict[str, np.ndarray], chains: int, single: bool) -> Any:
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
    return xarray.DataTree.from_dict({"posterior": data})
