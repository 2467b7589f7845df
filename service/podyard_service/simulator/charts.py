"""Charts as inline SVG. The report's style sheet colours each series by its class."""

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

from podyard_service.simulator.measures import Curve
from podyard_service.simulator.tables import duration, percent

SERIES_STYLES = 6

_WIDTH, _HEIGHT = 520, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 496, 12, 216
_TIME_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200)


class Axis(NamedTuple):
    """How an axis labels and spaces its ticks."""

    label: Callable[[float], str]
    step: Callable[[float], float]  # between ticks, given the least that fits
    reaches: float  # at least this far


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * each for each in (1, 2, 5, 10) if power * each >= least * 0.999)


def _time_step(least: float) -> float:
    for step in _TIME_STEPS:
        if step >= least:
            return step
    return 86400 * _round_step(max(least / 86400, 1))


TIME = Axis(duration, _time_step, 1)
PART = Axis(lambda value: percent(value).replace(".0", ""), _round_step, 1)
COUNT = Axis(lambda value: f"{value:,.0f}", lambda least: _round_step(max(least, 1)), 1)


def lines(title: str, caption: str, curves: Sequence[tuple[str, Curve]], x: Axis, y: Axis) -> str:
    """A line chart of named curves. `caption` goes below the x axis."""
    points = [point for _, curve in curves for point in curve]
    xs = _ticks(x, [a for a, _ in points])
    ys = _ticks(y, [b for _, b in points])

    def across(value: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * value / xs[-1]:.1f}"

    def up(value: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * value / ys[-1]:.1f}"

    parts = [
        f'<path class="grid" d="M{_LEFT} {up(tick)}H{_RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{up(tick)}" dy="4" text-anchor="end">{y.label(tick)}</text>'
        for tick in ys
    ]
    parts += (
        f'<text x="{across(tick)}" y="{_BOTTOM + 18}" text-anchor="middle">{x.label(tick)}</text>'
        for tick in xs
    )
    middle = (_LEFT + _RIGHT) // 2
    parts.append(
        f'<text x="{middle}" y="{_HEIGHT - 6}" text-anchor="middle">{escape(caption)}</text>'
    )
    for index, (name, curve) in enumerate(curves):
        path = " ".join(f"{across(a)},{up(b)}" for a, b in curve)
        parts.append(
            f'<polyline class="s{index % SERIES_STYLES}" points="{path}">'
            f"<title>{escape(name)}</title></polyline>"
        )
    return _figure(title, _HEIGHT, parts)


def bars(title: str, values: Sequence[tuple[str, float]], label: Callable[[float], str]) -> str:
    most = max(value for _, value in values) or 1
    parts = []
    for index, (name, value) in enumerate(values):
        top = 40 * index
        length = (_RIGHT - 70) * value / most
        parts.append(
            f'<text y="{top + 14}">{escape(name)}</text>'
            f'<rect class="s{index % SERIES_STYLES}" y="{top + 19}" width="{length:.1f}"'
            f' height="14"/><text x="{length + 6:.1f}" y="{top + 31}">{label(value)}</text>'
        )
    return _figure(title, 40 * len(values), parts)


def legend(names: Sequence[str]) -> str:
    entries = (
        f'<span><svg width="34" height="10" aria-hidden="true"><polyline'
        f' class="s{index % SERIES_STYLES}" points="0,5 34,5"/></svg> {escape(name)}</span>'
        for index, name in enumerate(names)
    )
    return f'<p class="legend">{"".join(entries)}</p>'


def _ticks(axis: Axis, values: list[float]) -> list[float]:
    most = max([axis.reaches, *values])
    step = axis.step(most / 7)
    return [step * index for index in range(math.ceil(most / step - 1e-6) + 1)]


def _figure(title: str, height: int, parts: list[str]) -> str:
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )
