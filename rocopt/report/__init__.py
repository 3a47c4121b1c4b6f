"""Tables and exports of studies and sweeps."""

from rocopt.base.display import Table
from rocopt.report.composite import risks
from rocopt.report.exports import curves, table, to_csv, to_json, to_xarray
from rocopt.report.questions import comparisons, evidence_rates, fixed_rates
from rocopt.report.sweeps import required_signal

__all__ = [
    "Table",
    "comparisons",
    "curves",
    "evidence_rates",
    "fixed_rates",
    "required_signal",
    "risks",
    "table",
    "to_csv",
    "to_json",
    "to_xarray",
]
