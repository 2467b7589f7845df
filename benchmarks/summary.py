"""Medians over the repeats of each workload on each system."""

from collections import defaultdict
from statistics import median

from benchmarks.measure import Figures

_MEDIANS = (
    "cpu_s",
    "generator_cpu_s",
    "other_cpu_s",
    "peak_rss_mib",
    "p50_ms",
    "p99_ms",
    "restart_s",
)


def failure(run: Figures) -> str:
    """Why the run does not count; empty if it does."""
    return str(run.get("error") or "; ".join(run["violations"]))


def summarise(runs: list[Figures]) -> list[Figures]:
    """A row for each workload and system. One that failed in any repeat gets no figures."""
    groups: defaultdict[tuple[str, str], list[Figures]] = defaultdict(list)
    for run in runs:
        groups[run["workload"], run["scheduler"]].append(run)
    return [_row(group) for group in groups.values()]


def _row(runs: list[Figures]) -> Figures:
    same = ("workload", "scheduler", "settings", "nodes", "pods", "drain", "same_run_as")
    row = {key: runs[0][key] for key in same if key in runs[0]} | {"repeats": len(runs)}
    if failures := [why for run in runs if (why := failure(run))]:
        return row | {"error": failures[0]}
    rates = [run["pods_per_s"] for run in runs]
    row |= {"pods_per_s": median(rates), "slowest": min(rates), "fastest": max(rates)}
    if failures := [run["restart_error"] for run in runs if "restart_error" in run]:
        row["restart_error"] = failures[0]
    for key in _MEDIANS:
        if all(run.get(key) not in (None, {}) for run in runs):
            row[key] = median(_number(key, run[key]) for run in runs)
    return row


def _number(key: str, figure: float | dict[str, float]) -> float:
    """One number for all of a system's servers."""
    if not isinstance(figure, dict):
        return figure
    return figure["all"] if key == "restart_s" else sum(figure.values())
