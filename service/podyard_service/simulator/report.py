"""One HTML page that needs nothing else."""

from collections.abc import Iterable, Sequence
from html import escape

from podyard_service.simulator import charts, tables
from podyard_service.simulator.charts import COUNT, PART, TIME
from podyard_service.simulator.measures import Outcome
from podyard_service.simulator.packing import Packing

_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Podyard simulation</title><style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
p, li { overflow-wrap: anywhere }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .8em; text-align: right; border-bottom: 1px solid #8884 }
th { font-size: 12px }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.charts { display: grid; gap: 1.5em 2em;
  grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)) }
figure { margin: 0 }
figcaption, dt { font-weight: 600 }
.legend span { margin-right: 2em; display: inline-block }
text { font-size: 12px; fill: currentColor }
.grid { stroke: #8884 }
polyline { fill: none; stroke: var(--c); stroke-width: 2 }
rect { fill: var(--c) }
.s0 { --c: #2b83cb } .s1 { --c: #e06c00; stroke-dasharray: 7 3 }
.s2 { --c: #009e73; stroke-dasharray: 2 3 } .s3 { --c: #cc79a7; stroke-dasharray: 9 3 2 3 }
.s4 { --c: #888; stroke-dasharray: 12 5 } .s5 { --c: #b39b00; stroke-dasharray: 4 5 }
</style></head><body><h1>Podyard simulation</h1>
"""
_MEANINGS = {
    "Utilisation": "What bound pods request, as a part of capacity, averaged over the run.",
    "Wait": "From a task's arrival to its first start: the mean, and the 95th percentile.",
    "Evictions": "Attempts stopped by preemption, a reclaim, a taint or their gang.",
    "Fairness": "Jain's index of the tenants' weighted dominant shares while work waits;"
    " 1 is even.",
    "Job wait": "From the arrival of a job or a plain pod to the first start of any of its tasks:"
    " the mean, the 95th percentile and the longest.",
    "Slowdown": "The mean of max(1, (wait + run) / max(run, 10 s)) over the jobs that ended.",
}


def packing_report(results: Sequence[Packing], command: str) -> str:
    curves = [(each.profile, each.curve) for each in results]
    missed = [(name, [(x, max(min(x, 1) - y, 0)) for x, y in curve]) for name, curve in curves]
    demand = "GPU demand so far, of capacity"
    figures = [
        charts.lines("GPU allocated", demand, curves, PART, PART),
        charts.lines("GPU asked for, and idle", demand, missed, PART, PART._replace(reaches=0.07)),
    ]
    return _page(command, _table(tables.packing_rows(results)), _charts(results, figures))


def replay_report(results: Sequence[Outcome], command: str) -> str:
    figures = []
    for name in results[0].utilisation:
        curves = [(each.profile, each.curves.utilisation[name]) for each in results]
        figures.append(charts.lines(f"Utilisation of {name}", "time", curves, TIME, PART))
    waiting = [(each.profile, each.curves.waiting) for each in results]
    waits = [(each.profile, each.curves.waits) for each in results]
    figures += [
        charts.lines("Tasks waiting", "time", waiting, TIME, COUNT),
        charts.lines("Tasks that started within a wait", "wait", waits, TIME, PART),
        charts.bars("Evictions", [(each.profile, each.evictions) for each in results], COUNT.label),
    ]
    fair = [(each.profile, each.fairness) for each in results if each.fairness is not None]
    if len(fair) == len(results):
        figures.append(charts.bars("Fairness", fair, "{:.3f}".format))
    slowdowns = [(r.profile, r.jobs.bounded_slowdown) for r in results if r.jobs.bounded_slowdown]
    if len(slowdowns) == len(results):
        figures.append(charts.bars("Mean bounded slowdown", slowdowns, "{:.2f}".format))
    meanings = "".join(f"<dt>{term}</dt><dd>{text}</dd>" for term, text in _MEANINGS.items())
    return _page(
        command,
        _table(tables.replay_rows(results)),
        *(f"<p>{escape(line)}</p>" for line in tables.caveats(results)),
        _charts(results, figures),
        f"<h2>{results[0].tenants_are.title()}</h2>",
        _table(tables.tenant_rows(results)),
        f"<h2>Measures</h2><dl>{meanings}</dl>",
    )


def _page(command: str, *parts: str) -> str:
    return "\n".join([_HEAD, f"<p><code>{escape(command)}</code></p>", *parts, "</body></html>\n"])


def _charts(results: Sequence[Packing | Outcome], figures: Iterable[str]) -> str:
    legend = charts.legend([each.profile for each in results])
    return f'<h2>Charts</h2>{legend}<div class="charts">{"".join(figures)}</div>'


def _table(rows: tables.Rows) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(c) or '&ndash;'}</{tag}>" for c in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    return f'<div class="table"><table>{line("th", rows[0])}{body}</table></div>'
