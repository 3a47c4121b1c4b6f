"""Results that need the model: closed forms, risks, the least favourable density and the envelope.

`rocopt study` computes them and saves them as plain numbers in its folder. `rocopt report` reads
them back, and so gives the same tables and plots without the model.
"""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rocopt import report
from rocopt.base.display import Table
from rocopt.base.files import write_json
from rocopt.cli.building import Builder, naming
from rocopt.cli.study_file import Analysis, Grid, StudyFile, known_keys
from rocopt.detectors import BayesRule, Costs, Detector
from rocopt.models import BaseModel
from rocopt.optimal.envelope import PowerEnvelope, power_envelope
from rocopt.optimal.least_favourable import LeastFavourable, least_favourable
from rocopt.plot.composite import (
    THEORY_MARKS,
    ExactPds,
    RiskCurves,
    own_theory,
    study_theory,
    sweep_theory,
)
from rocopt.roc import TooFewDatasets
from rocopt.studies.saved import saved_detector
from rocopt.studies.study import Study
from rocopt.studies.sweep_result import Sweep

FINDINGS = "report_inputs.json"
Found = TypeVar("Found")


@dataclass(frozen=True, eq=False)
class Theory:
    """Exact PDs by name. In a study `x` are PFAs. In a sweep they are its values, at one `pfa`."""

    x: np.ndarray
    pds: Mapping[str, np.ndarray]
    pfa: float | None = None


@dataclass(frozen=True, eq=False)
class Risks:
    """The table and the curves of risks, and the numbers of `datasets` that they come from."""

    table: Table
    curves: RiskCurves
    datasets: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Findings:
    """Each is None unless the study file asked for it, or for `theory`, the model has one."""

    theory: Theory | None = None
    risks: Risks | None = None
    least_favourable: LeastFavourable | None = None
    power_envelope: PowerEnvelope | None = None

    def save(self, folder: Path) -> None:
        """Write them for `load`. With none to write, any from an earlier run are removed."""
        if any(vars(self).values()):
            write_json(folder / FINDINGS, _to_plain(self), overwrite=True, indent=None)
        else:
            (folder / FINDINGS).unlink(missing_ok=True)

    @staticmethod
    def load(folder: Path) -> "Findings":
        """Those saved in `folder`, if any."""
        path = folder / FINDINGS
        if not path.exists():
            return Findings()
        try:
            saved = json.loads(path.read_bytes())
            return Findings(**{name: _READERS[name](part) for name, part in saved.items() if part})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{path} is damaged ({type(error).__name__}). Run its study again, or delete it to "
                "report without the results that need the model."
            ) from None


@dataclass(frozen=True)
class Requested:
    """The study file's [costs] and `theory`, and the results of its searches over grids."""

    costs: Costs | None
    exact: ExactPds | None
    searches: Findings

    @staticmethod
    def of(file: StudyFile, builder: Builder, model: BaseModel) -> "Requested":
        """Check the costs and the theory, and then search the grids."""
        costs = exact = None
        if file.costs is not None:
            with naming("costs"):
                table = known_keys(file.costs, [field.name for field in fields(Costs)])
                costs = Costs(**{key: builder.value(item, key) for key, item in table.items()})
                BayesRule(costs).needs(model)
        if file.theory is not None:
            with naming("theory"):
                exact = builder.python(file.theory)
                if not callable(exact) or not own_theory(exact, np.array([0.1, 0.5])):
                    raise ValueError("it must name a function from PFAs to a dict of PDs by name.")

        def search(function: Callable[..., Found], grid: Grid | None) -> Found | None:
            if grid is None:
                return None
            with naming(function.__name__):
                given = {key: builder.value(item, key) for key, item in grid.model_dump().items()}
                given["pfa"] = grid.pfa or (file.analysis.pfas or [0.1])[0]
                return function(model, seed=file.seed, **given)

        searches = Findings(
            least_favourable=search(least_favourable, file.least_favourable),
            power_envelope=search(power_envelope, file.power_envelope),
        )
        return Requested(costs, exact, searches)

    @property
    def detectors(self) -> list[Detector]:
        """The Bayes rule and the least favourable test, which join the study's own detectors."""
        detectors: list[Detector] = []
        if self.costs is not None:
            detectors.append(BayesRule(self.costs))
        if self.searches.least_favourable is not None:
            detectors.append(self.searches.least_favourable.detector)
        return detectors

    def findings(self, result: Study | Sweep, asked: Analysis) -> Findings:
        """The searches, with the closed forms and the risks of a `result` that has its model."""
        theory, risks = self._theory(result, asked), self._risks(result, asked)
        return replace(self.searches, theory=theory, risks=risks)

    def _theory(self, result: Study | Sweep, asked: Analysis) -> Theory | None:
        if isinstance(result, Sweep):
            pfa = asked.pfas[0] if asked.pfas else result.pfa
            theory = Theory(result.values, sweep_theory(result, pfa), pfa)
        else:
            lowest = result.settings.get("min_pfa") or min(1 / result.datasets[0], 0.01)
            pfas = np.geomspace(lowest, 1, THEORY_MARKS + 2)[1:-1]
            pds = study_theory(result, pfas) if self.exact is None else own_theory(self.exact, pfas)
            theory = Theory(pfas, pds)
        return theory if theory.pds else None

    def _risks(self, result: Study | Sweep, asked: Analysis) -> Risks | None:
        if self.costs is None or isinstance(result, Sweep):
            return None
        try:
            table = report.risks(result, self.costs, level=asked.level)
        except TooFewDatasets as error:
            warnings.warn(f"There are no risks. {error}", stacklevel=1)
            return None
        return Risks(table, RiskCurves.of(result, self.costs), result.datasets)


def _to_plain(value: object) -> object:
    """`value` with dataclasses as dicts, and detectors as plain values."""
    if isinstance(value, Detector):
        return value.with_code(None).as_json()
    if is_dataclass(value):
        return {field.name: _to_plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, list | tuple):
        return [_to_plain(item) for item in value]
    return value


def _numbers(saved: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Those entries as floats or arrays. Strict JSON held NaN as null, and infinity as text."""
    return {name: np.array(saved[name], float)[()] for name in names}


def _read_theory(saved: dict[str, Any]) -> Theory:
    return Theory(np.array(saved["x"], float), _numbers(saved["pds"], *saved["pds"]), saved["pfa"])


def _read_risks(saved: dict[str, Any]) -> Risks:
    table, curves = saved["table"], saved["curves"]
    records = [row | _numbers(row, *row.keys() - {"detector"}) for row in table["records"]]
    detectors = [saved_detector(content) for content in curves["detectors"]]
    return Risks(
        Table(**table | {"records": records}),
        RiskCurves(**curves | _numbers(curves, "least") | {"detectors": detectors}),
        (saved["datasets"][0], saved["datasets"][1]),
    )


def _read_least_favourable(saved: dict[str, Any]) -> LeastFavourable:
    numbers = _numbers(saved, "weights", "null_weights", "pd", "pfa", "upper_bound", "error")
    saved["detector"] = saved_detector(saved["detector"])
    return LeastFavourable(**saved | numbers)


def _read_power_envelope(saved: dict[str, Any]) -> PowerEnvelope:
    saved["tests"] = tuple(map(saved_detector, saved["tests"]))
    return PowerEnvelope(**saved | _numbers(saved, "power", "error"))


_READERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "theory": _read_theory,
    "risks": _read_risks,
    "least_favourable": _read_least_favourable,
    "power_envelope": _read_power_envelope,
}
