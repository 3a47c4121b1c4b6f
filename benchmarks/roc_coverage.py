"""How often the ROC intervals cover the truth, and how often the tests cry wolf.

`pool_coverage` takes any pair of large score matrices, such as those of a study.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.special import ndtr, ndtri

from benchmarks.sizes import sized
from rocopt.roc import Family, TooFewDatasets, roc_curve

Pool = tuple[np.ndarray, np.ndarray]
Rows = Iterator[tuple[str, dict]]


def covers(interval: tuple[float, float], truth: float) -> bool:
    return interval[0] <= truth <= interval[1]


def means(records: dict[str, list]) -> dict[str, float]:
    return {name: float(np.mean(values)) for name, values in records.items()}


def binormal_truth(separation: float, step: float, pfa: float) -> dict[str, float]:
    """PD, AUC and partial AUC of unit normal scores, rounded to `step` if that is not 0."""
    edges = (np.arange(-10, 10, step or 1e-4) + step / 2)[::-1]
    pfas, pds = ndtr(-edges), ndtr(separation - edges)
    pd, inside = float(np.interp(pfa, pfas, pds)), pfas <= pfa
    return {
        "pd": pd,
        "pd_of_threshold": float(pds[inside][-1]),
        "auc": float(np.trapezoid(pds, pfas)),
        "partial_auc": float(np.trapezoid([*pds[inside], pd], [*pfas[inside], pfa])),
    }


def binormal_coverage(
    datasets: int, step: float, correlation: float, repeats: int, pfa: float = 0.1
) -> dict[str, float]:
    """A detector at separation 1, paired with its equal and with one at separation 0.7."""
    rng, records = np.random.default_rng(0), defaultdict(list)
    strong, weak = (binormal_truth(separation, step, pfa) for separation in (1.0, 0.7))
    for _ in range(repeats):
        first, noise = rng.normal(size=(2, 2, datasets))
        second = correlation * first + np.sqrt(1 - correlation**2) * noise
        curve, equal, weaker = (
            roc_curve(*(np.round(side / step) if step else side for side in (h0, h1 + separation)))
            for (h0, h1), separation in ((first, 1.0), (second, 1.0), (second, 0.7))
        )
        interval = curve.operating_point(pfa).pd_interval
        records["pd"].append(all(covers(interval, strong[n]) for n in ("pd", "pd_of_threshold")))
        records["auc"].append(covers(curve.auc_interval, strong["auc"]))
        same, gap = curve.compare(equal, pfa), curve.compare(weaker, pfa)
        for name in ("pd", "auc", "partial_auc"):
            truth = strong[name] - weak[name]
            records[f"{name} gap"].append(covers(getattr(gap, name).interval, truth))
            records[f"{name} alarm"].append(getattr(same, name).p_value < 0.05)
    return means(records)


def pool_coverage(
    h0: np.ndarray, h1: np.ndarray, pfa: float, datasets: int = 500, repeats: int = 1000
) -> dict[str, float]:
    """Small studies resampled from a pool of (datasets, columns) scores, which is their truth.

    Returns the mean true PFA of the detector over the target, how often `pd_interval` covers the
    PD of its column at the target, the interval's mean width, and the PD lost to the best column.
    """
    rng, records = np.random.default_rng(0), defaultdict(list)
    sorted0 = [np.sort(column) for column in h0.T]
    rank = int(pfa * (len(h0) + 1))
    pds = [np.mean(column > null[-rank]) for column, null in zip(h1.T, sorted0, strict=True)]
    for _ in range(repeats):
        study = Family(*(side[rng.integers(len(side), size=datasets)] for side in (h0, h1)))
        point = study.operating_point(pfa)
        null = sorted0[point.column]
        below = np.searchsorted(null, null.dtype.type(point.threshold), "right")
        records["pfa ratio"].append((1 - below / len(h0)) / pfa)
        records["coverage"].append(covers(point.pd_interval, pds[point.column]))
        records["width"].append(np.ptp(point.pd_interval))
        records["loss"].append(max(pds) - pds[point.column])
    return means(records)


def arc_scores(
    rng: np.random.Generator, datasets: int, angles: np.ndarray, signal: float, jitter: float = 0.05
) -> Pool:
    """Matched filters at `angles` to a signal in a plane, each with some noise of its own."""
    filters = np.stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    sides = []
    for shift in (0.0, signal):
        data = (rng.normal(size=(datasets, 2)) + np.array([shift, 0.0])).astype(np.float32)
        own = rng.standard_normal((angles.size, datasets), np.float32).T
        sides.append(np.asfortranarray(data @ filters + np.float32(jitter) * own))
    return sides[0], sides[1]


def flat_scores(rng: np.random.Generator, datasets: int, loadings: np.ndarray) -> Pool:
    """Columns that are all equally good, so that the choice among them is pure noise."""
    h0, h1 = rng.standard_normal((2, datasets, len(loadings)), np.float32) @ loadings
    return h0, h1 + 1.5


def flat_loadings() -> dict[str, np.ndarray]:
    ring = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return {
        "2 independent": np.eye(2),
        "20 independent": np.eye(20),
        "ring of 24": np.stack([np.cos(ring), np.sin(ring)]),
    }


def tuned_alarms(loadings: np.ndarray, datasets: int, repeats: int) -> dict[str, float]:
    """How often a tuned family is called different from one of its equally good columns."""
    rng, records = np.random.default_rng(0), defaultdict(list)
    for _ in range(repeats):
        h0, h1 = flat_scores(rng, datasets, loadings)
        comparison = Family(h0, h1).compare(Family(h0[:, 0], h1[:, 0]), 0.1)
        for name in ("pd", "auc", "partial_auc"):
            records[f"{name} alarm"].append(getattr(comparison, name).p_value < 0.05)
    return means(records)


def shifted_mixture(rng: np.random.Generator, datasets: int, shifts: list[float]) -> Pool:
    """Scores from an equal mixture of shifted normals, and their weights towards N(0, 1)."""
    centres = np.array(shifts)
    scores = rng.normal(size=datasets) + rng.choice(centres, datasets)
    return scores, 1 / np.exp(np.outer(scores, centres) - centres**2 / 2).mean(axis=1)


def weighted_coverage(pfa: float, repeats: int, datasets: int = 20_000) -> dict[str, float]:
    """A Gaussian mean whose PD is one half at `pfa`, with weighted H0 scores."""
    rng, records = np.random.default_rng(0), defaultdict(list)
    for _ in range(repeats):
        h0, weights = shifted_mixture(rng, datasets, [0.0, 2.0, 4.0, 6.0])
        curve = roc_curve(h0, rng.normal(size=datasets) - ndtri(pfa), h0_weights=weights)
        point, safe = curve.operating_point(pfa), curve.operating_point(pfa, confidence=0.95)
        records["error"].append(ndtr(-point.threshold) / pfa - 1)
        records["coverage"].append(covers(point.pd_interval, 0.5))
        records["guarantee kept"].append(ndtr(-safe.threshold) <= pfa)
    errors = np.abs(records.pop("error"))
    return {"rms error": np.sqrt(np.mean(errors**2)), "worst error": errors.max(), **means(records)}


def misaimed_mixture(correlation: float, pfa: float, repeats: int) -> dict[str, float]:
    """A detector whose score is only correlated with the direction that the mixture shifts."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(repeats):
        aimed, weights = shifted_mixture(rng, 20_000, [0.0, 2.0, 4.0, 6.0])
        noise, h1 = rng.normal(size=(2, 20_000))
        h0 = correlation * aimed + np.sqrt(1 - correlation**2) * noise
        with suppress(TooFewDatasets):
            point = roc_curve(h0, h1 - ndtri(pfa), h0_weights=weights).operating_point(pfa)
            covered.append(covers(point.pd_interval, 0.5))
    return {"answered": len(covered) / repeats, "answered wrongly": covered.count(False) / repeats}


def small_gain_power(
    repeats: int, datasets: int = 100_000, gain: float = 0.013
) -> dict[str, float]:
    """128 neighbouring columns, whose best beats a plain detector by `gain` at PFA 0.01."""
    rng, records, jitter = np.random.default_rng(0), defaultdict(list), 0.05
    best, rival = (ndtri(pd) - ndtri(0.01) for pd in (0.324, 0.324 - gain))
    angles = np.append(np.linspace(-0.5, 0.5, 128), np.arccos(rival / best))
    for _ in range(repeats):
        h0, h1 = arc_scores(rng, datasets, angles, best * np.hypot(1, jitter), jitter)
        gap = Family(h0[:, :-1], h1[:, :-1]).compare_pd(Family(h0[:, -1], h1[:, -1]), 0.01)
        records["difference"].append(gap.difference)
        records["error"].append(gap.error)
        records["found"].append(gap.interval[0] > 0)
    return {**means(records), "spread": float(np.std(records["difference"]))}


def percent(share: float) -> str:
    return f"{share:.1%}"


def worst_alarm(figures: dict[str, float]) -> str:
    return percent(max(rate for name, rate in figures.items() if name.endswith("alarm")))


def pool_columns(figures: dict[str, float]) -> dict[str, str]:
    """The result of `pool_coverage`, for a table."""
    return {
        "Mean true PFA ÷ target": f"{figures['pfa ratio']:.2f}",
        "Coverage of PD": percent(figures["coverage"]),
    }


def binormal(repeats: int) -> Rows:
    headings = {"pd": "PD", "auc": "AUC", "pd gap": "PD difference", "auc gap": "AUC difference"}
    headings["partial_auc gap"] = "Partial AUC difference"
    for datasets, step in itertools.product((100, 2000), (0.0, 0.5)):
        figures = binormal_coverage(datasets, step, 0.5, repeats)
        row = {"Datasets": datasets, "Ties": "yes" if step else "no", "Repeats": repeats}
        row |= {heading: percent(figures[name]) for name, heading in headings.items()}
        yield "binormal", row | {"Equals called different": worst_alarm(figures)}


def tuned(repeats: int) -> Rows:
    rng = np.random.default_rng(1)
    pools = {"arc of 32": arc_scores(rng, 200_000, np.linspace(-0.8, 0.8, 32), 1.9)}
    pools |= {name: flat_scores(rng, 200_000, each) for name, each in flat_loadings().items()}
    for (name, pool), pfa in itertools.product(pools.items(), (0.1, 0.01)):
        row = {"Columns": name, "Target PFA": f"{pfa:g}", "Repeats": repeats}
        yield "tuned", row | pool_columns(pool_coverage(*pool, pfa, repeats=repeats))
    for name, loadings in flat_loadings().items():
        alarms = worst_alarm(tuned_alarms(loadings, 2000, repeats))
        yield "alarms", {"Columns": name, "Repeats": repeats, "Called different": alarms}


def power(repeats: int) -> Rows:
    figures = small_gain_power(repeats)
    row = {"Repeats": repeats, "Gain found in": round(repeats * figures["found"])}
    row |= {"Mean gain": figures["difference"], "Stated error": figures["error"]}
    yield "power", row | {"Actual spread": figures["spread"]}


def weighted(repeats: int) -> Rows:
    headings = {"rms error": "Error of the true PFA, rms", "worst error": "Worst error"}
    headings |= {"coverage": "Coverage of PD", "guarantee kept": "95% guarantee kept"}
    for pfa in 1e-3, 1e-6, 1e-9:
        figures = weighted_coverage(pfa, repeats)
        row = {heading: percent(figures[name]) for name, heading in headings.items()}
        yield "weighted", {"PFA": f"{pfa:.0e}", "Repeats": repeats} | row


def misaimed(repeats: int) -> Rows:
    for correlation, pfa in itertools.product((0.95, 0.85, 0.7), (1e-6, 1e-9)):
        figures = misaimed_mixture(correlation, pfa, repeats)
        row = {"Correlation": correlation, "PFA": f"{pfa:.0e}", "Repeats": repeats}
        row["Refused"] = percent(1 - figures["answered"])
        yield (
            "misaimed",
            row | {"Given an interval that misses": percent(figures["answered wrongly"])},
        )


def measure() -> Rows:
    repeats = {binormal: 2000, tuned: 500, power: 20, weighted: 500, misaimed: 300}
    for part, count in repeats.items():
        yield from part(sized(count, count // 100 + 2))
