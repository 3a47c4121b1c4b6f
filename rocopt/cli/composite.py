"""The study file's [costs], [least_favourable], [power_envelope] and `theory`.

They need the model, so `rocopt study` writes each to files that `rocopt report` leaves alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rocopt import plot, report
from rocopt.base.display import printable
from rocopt.base.files import write_json
from rocopt.cli.analyses import Result, panels
from rocopt.cli.building import Builder, naming
from rocopt.cli.study_file import Analysis, Grid, StudyFile, known_keys
from rocopt.detectors import BayesRule, Costs, Detector
from rocopt.models import BaseModel
from rocopt.optimal.envelope import PowerEnvelope, power_envelope
from rocopt.optimal.least_favourable import LeastFavourable, least_favourable
from rocopt.studies.study import Study
from rocopt.studies.theory import closed_forms


@dataclass(frozen=True)
class Extras:
    """What a file asks for beside its study. The searches over grids are already done."""

    costs: Costs | None
    hardest: LeastFavourable | None
    envelope: PowerEnvelope | None
    exact: Callable[[np.ndarray], Any] | None

    @staticmethod
    def of(file: StudyFile, builder: Builder, model: BaseModel) -> "Extras":
        costs = exact = None
        if file.costs is not None:
            with naming("costs"):
                table = known_keys(file.costs, [field.name for field in fields(Costs)])
                costs = Costs(**{key: builder.value(item, key) for key, item in table.items()})
                BayesRule(costs).requires(model)
        if file.theory is not None:
            with naming("theory"):
                exact = builder.python(file.theory)
                if not callable(exact) or not isinstance(exact(np.array([0.1, 0.5])), dict):
                    raise ValueError("it must name a function from PFAs to a dict of PDs by name.")

        def search(function: Callable[..., Any], grid: Grid | None) -> Any:
            if grid is None:
                return None
            with naming(function.__name__):
                given = {k: builder.value(v, k) for k, v in grid.model_dump().items()}
                given["pfa"] = grid.pfa or (file.analysis.pfas or [0.1])[0]
                return function(model, seed=file.seed, **given)

        hardest = search(least_favourable, file.least_favourable)
        return Extras(costs, hardest, search(power_envelope, file.power_envelope), exact)

    @property
    def detectors(self) -> list[Detector]:
        """Those that join the study's own."""
        rules: list[Detector] = [] if self.costs is None else [BayesRule(self.costs)]
        return rules if self.hardest is None else [*rules, self.hardest.detector]

    def publish(self, result: Result, asked: Analysis, folder: Path | None) -> None:
        """Print the findings, and write their files if there is a `folder`."""
        written = []
        for name, text, content, draws in self._findings(result, asked):
            if text:
                print(f"\n{text}")
            if folder is None:
                continue
            if content is not None:
                write_json(folder / f"{name}.json", content, overwrite=True)
            if isinstance(text, report.Table) and "csv" in asked.export:
                report.to_csv(text, folder / f"{name}.csv", overwrite=True)
                written.append(f"{name}.csv")
            figure, axes = panels(len(draws))
            for draw, ax in zip(draws, axes, strict=True):
                draw(ax=ax)
            figure.savefig(folder / f"{name}.png")
            written += [f"{name}.json"] * (content is not None) + [f"{name}.png"]
        if written:
            print(f"\nAlso in {folder}: {', '.join(written)}")

    def _findings(self, result: Result, asked: Analysis) -> Iterator[tuple[str, Any, Any, Any]]:
        """For each: its name, what to print, what to save, and a function to draw each panel."""
        studies = [result] if isinstance(result, Study) else result.studies
        if self.exact is not None or all(closed_forms(study, 0.1) for study in studies):
            options: dict[str, Any] = {}
            if asked.pfas and not isinstance(result, Study):
                options["pfa"] = asked.pfas[0]
            draw = partial(plot.theory, result, exact=self.exact, level=asked.level, **options)
            yield "theory", None, None, [draw]
        if self.costs is not None and isinstance(result, Study):
            table = report.risks(result, self.costs, level=asked.level)
            yield "risks", table, list(table.records), [partial(plot.risk, result, self.costs)]
        if (found := self.hardest) is not None:
            content = {k: v for k, v in vars(found).items() if k != "detector"}
            content |= {"worst_pd": found.worst_pd, "gap": found.gap}
            sides = [h for h, grid in enumerate((found.null_signals, found.signals)) if grid]
            draws = [partial(plot.least_favourable, found, h) for h in sides]
            yield "least_favourable", _lines(found), content, draws
        if (best := self.envelope) is not None:
            content = {k: v for k, v in vars(best).items() if k != "tests"}
            content |= {"envelope": best.envelope, "ump": best.ump, "conflict": best.conflict}
            yield "power_envelope", _lines(best), content, [partial(plot.power_envelope, best)]


def _lines(result: Any) -> str:
    return "\n".join(map(printable, repr(result).split("\n")))
