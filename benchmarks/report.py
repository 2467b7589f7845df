"""Medians and ratios over the runs, as data and as a table."""

from collections import defaultdict
from statistics import median

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.measure import Figures

_MEDIANS = {
    "cpu_s": "Server CPU s",
    "other_cpu_s": "Other CPU s",
    "peak_rss_mib": "Peak MiB",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "restart_s": "Restart s",
}


def failure(run: Figures) -> str:
    """Why the run does not count; empty if it does."""
    return str(run.get("error") or "; ".join(run["violations"]))


def summarise(runs: list[Figures]) -> list[Figures]:
    """A row for each workload and scheduler. One that failed in any repeat gets no figures."""
    groups: defaultdict[tuple[str, str], list[Figures]] = defaultdict(list)
    for run in runs:
        groups[run["workload"], run["scheduler"]].append(run)
    rows = {key: _row(group) for key, group in groups.items()}
    for (workload, scheduler), row in rows.items():
        ours = rows[workload, "podyard"].get("pods_per_s")
        if scheduler != "podyard" and ours and row.get("pods_per_s"):
            row["podyard_ratio"] = ours / row["pods_per_s"]
    return list(rows.values())


def print_table(rows: list[Figures]) -> None:
    extras = {key: title for key, title in _MEDIANS.items() if any(key in row for row in rows)}
    table = Table("Workload", "Scheduler", box=box.MARKDOWN)
    for title in ("Nodes", "Pods", "Pods/s", "Podyard's ratio", *extras.values()):
        table.add_column(title, justify="right")
    for row in rows:
        table.add_row(
            row["workload"],
            _scheduler(row),
            f"{row['nodes']:,}",
            f"{row['pods']:,}",
            _rate(row),
            f"{row['podyard_ratio']:.1f}x" if "podyard_ratio" in row else "",
            *(f"{round(row[key], 2):,g}" if key in row else "" for key in extras),
        )
    Console(width=240, markup=False).print(table)


def _row(runs: list[Figures]) -> Figures:
    same = ("workload", "scheduler", "settings", "nodes", "pods", "drain")
    row = {key: runs[0][key] for key in same if key in runs[0]} | {"repeats": len(runs)}
    if failures := [why for run in runs if (why := failure(run))]:
        return row | {"error": failures[0]}
    rates = [run["pods_per_s"] for run in runs]
    row |= {"pods_per_s": median(rates), "slowest": min(rates), "fastest": max(rates)}
    for key in _MEDIANS:
        if runs[0].get(key) not in (None, {}):
            row[key] = median(_number(key, run[key]) for run in runs)
    return row


def _number(key: str, figure: float | dict[str, float]) -> float:
    """One number for all of a scheduler's servers."""
    if not isinstance(figure, dict):
        return figure
    return figure["all"] if key == "restart_s" else sum(figure.values())


def _scheduler(row: Figures) -> str:
    notes = [f"{k}={v}" if k.isupper() else v for k, v in row["settings"].items()]
    return f"{row['scheduler']} {', '.join(notes)}{', drain' if row.get('drain') else ''}"


def _rate(row: Figures) -> str:
    if "error" in row:
        return "failed"
    spread = f" ({row['slowest']:,.0f}-{row['fastest']:,.0f})" if row["repeats"] > 1 else ""
    return f"{row['pods_per_s']:,.0f}{spread}"
