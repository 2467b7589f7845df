"""Draw the rates in a file that `python -m benchmarks --json` wrote, as an SVG bar chart."""

import argparse
import json
from html import escape
from pathlib import Path

from benchmarks.measure import Figures
from benchmarks.plan import KUBE, NOMAD, ON_POSTGRES, PODYARD, TITLES
from benchmarks.report import number

# An image cannot see the theme of the page around it, so these suit both white and near-black.
_COLOURS = {PODYARD: "#2f81f7", ON_POSTGRES: "#2aa198", KUBE: "#d9822b", NOMAD: "#a371f7"}
_INK = "#747d88"

_WIDTH, _LEFT, _LONGEST = 720, 110, 390
_TOP, _BAR, _PITCH, _GAP = 36, 12, 15, 14


def svg(rows: list[Figures]) -> str:
    """Each bar carries its figure and its system's name, so none depends on colour."""
    rates = [row for row in rows if row["workload"] != "latency"]  # its rate is not a throughput
    most = max((row.get("pods_per_s", 0) for row in rates), default=0)
    parts = [_text(0, 12, "Pods bound per second", 'font-size="14" font-weight="bold"')]
    y = _TOP
    for workload in dict.fromkeys(row["workload"] for row in rates):
        group = {row["scheduler"]: row for row in rates if row["workload"] == workload}
        parts.append(_text(_LEFT - 10, y, workload, 'text-anchor="end" font-weight="bold"'))
        for system in filter(group.__contains__, TITLES):
            rate = group[system].get("pods_per_s")
            length = max(1, round(_LONGEST * rate / most)) if rate else 0
            label = f"{number(rate) if rate else 'failed'} · {TITLES[system]}"
            parts += [
                f'<rect x="{_LEFT}" y="{y - _BAR // 2}" width="{length}" height="{_BAR}" '
                f'fill="{_COLOURS[system]}"/>',
                _text(_LEFT + length + 6, y, label),
            ]
            y += _PITCH
        y += _GAP
    height = y - _GAP
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" role="img" font-family="sans-serif" font-size="12" '
        f'fill="{_INK}"><title>Pods bound per second, by workload and scheduler</title>'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def _text(x: int, middle: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{middle + 4}" {attributes}>{escape(words)}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN.json")
    parser.add_argument("chart", type=Path, metavar="OUT.svg")
    args = parser.parse_args()
    try:
        args.chart.write_text(svg(json.loads(args.run.read_text())["summary"]), encoding="utf-8")
    except OSError as error:
        parser.error(str(error))
    except (ValueError, KeyError, TypeError):
        parser.error(f"{args.run} was not written by `python -m benchmarks --json`")


if __name__ == "__main__":
    main()
