"""What Podyard aims for beside the best peer and on PostgreSQL, and whether a run reached it."""

from typing import NamedTuple

from benchmarks.measure import Figures
from benchmarks.plan import FOOTPRINT, KUBE, NOMAD, ON_POSTGRES, PODYARD, can_run, is_peer

RATE = "pods_per_s"
POSTGRES_SHARE = 0.6


class Aim(NamedTuple):
    title: str
    workload: str
    figure: str
    ratio: float  # of Podyard's figure to the best peer's: the least for a rate, else the most


AIMS = (
    Aim("basic, pods/s", "basic", RATE, 10),
    Aim("diverse, pods/s", "diverse", RATE, 10),
    Aim("spread, pods/s", "spread", RATE, 15),
    Aim("anti-affinity, pods/s", "anti-affinity", RATE, 5),
    Aim("preemption, pods/s", "preemption", RATE, 20),
    Aim("singles, pods/s", "singles", RATE, 3),
    Aim("mixed, pods/s", "mixed", RATE, 5),
    Aim("latency p50, ms", "latency", "p50_ms", 0.5),
    Aim("latency p99, ms", "latency", "p99_ms", 0.5),
    Aim("peak memory, MiB", FOOTPRINT, "peak_rss_mib", 0.5),
    Aim("kill -9 to next bind, s", FOOTPRINT, "restart_s", 0.5),
)


def compare(rows: list[Figures]) -> list[Figures]:
    """A line for each aim that the summary's rows bear on. A system that failed has None."""
    lines = []
    for aim in AIMS:
        figures = {
            row["scheduler"]: row.get(aim.figure)
            for row in rows
            if row["workload"] == aim.workload
            and (aim.figure == RATE or row["scheduler"] != ON_POSTGRES)
            and (aim.figure in row or _has_failed(row, aim))
        }
        if figures:
            lines.append(
                {
                    "title": aim.title,
                    "aim": aim.ratio,
                    "is_rate": aim.figure == RATE,
                    "figures": figures,
                }
                | _verdicts(aim, figures)
            )
    return lines


def _has_failed(row: Figures, aim: Aim) -> bool:
    return "error" in row or (aim.figure == "restart_s" and "restart_error" in row)


def _verdicts(aim: Aim, figures: Figures) -> Figures:
    verdicts: Figures = {}
    ours = figures.get(PODYARD)
    peers = {system: figure for system, figure in figures.items() if is_peer(system) and figure}
    if ours and peers:
        best = (max if aim.figure == RATE else min)(peers, key=peers.__getitem__)
        ratio = ours / peers[best]
        verdicts = {
            "best_peer": best,
            "ratio": ratio,
            "met": ratio >= aim.ratio if aim.figure == RATE else ratio <= aim.ratio,
            # One of these might have been the best.
            "without": [p for p in (KUBE, NOMAD) if can_run(p, aim.workload) and p not in peers],
        }
    if ours and figures.get(ON_POSTGRES):
        share = figures[ON_POSTGRES] / ours
        verdicts |= {"postgres_share": share, "postgres_met": share >= POSTGRES_SHARE}
    return verdicts
