"""The arithmetic behind the SVG plots. The drawing is in templates/plots.html, where text is escaped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mlpipe.report.layout import Entry

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b5b95", "#8c6d31")
"""Told apart also with the common kinds of colour blindness."""


@dataclass(frozen=True)
class Axis:
    ticks: list[float]

    def at(self, value: float) -> float:
        """How far along the axis, from 0 to 100."""
        return min(max(self.beyond(value), 0.0), 100.0)

    def beyond(self, value: float) -> float:
        """As `at`, but it may run off the axis."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)

    def cuts(self, value: float | None) -> bool:
        return value is not None and self.beyond(value) != self.at(value)

    @property
    def middle(self) -> float | None:
        """The one inner tick that there is room to label: zero, or else the most central."""
        inner = [tick for tick in self.ticks if 33 <= self.at(tick) <= 67]
        return min(inner, key=lambda tick: (tick != 0, abs(self.at(tick) - 50)), default=None)


def axis(values: Iterable[float]) -> Axis:
    """Round ticks that span the values.

    >>> axis([0.12, 0.83]).ticks
    [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]
    """
    known = list(values) or [0, 1]
    low, high = min(known), max(known)
    span = max(high - low, 1e-3 * abs(high)) or 1
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(size * power for size in (1, 2, 5, 10) if span / (size * power) <= 5)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return Axis([float(f"{index * step:.10g}") for index in range(first, last + 1)])


def interval_axes(groups: Sequence[Entry], measures: Iterable[str], are_rates: bool) -> dict[str, Axis]:
    """One axis per measure for all plots, so that a gap looks equally large in each."""
    axes = {}
    for name in measures:
        entries = [(group[name], group["n"]) for group in groups if group.get(name)]
        # One tiny group's interval must not squeeze all other amounts into a dot, so it may run off the axis.
        ends = [entry[end] for entry, rows in entries for end in ("low", "high") if are_rates or rows >= 10]
        axes[name] = axis(value for value in [*ends, *(entry["value"] for entry, _ in entries)] if value is not None)
    return axes


def largest(groups: Sequence[Entry], curve: str) -> list[tuple[Entry, str]]:
    """As many groups as there are colours, each with its colour, of those that have this curve."""
    ranked = sorted(groups, key=lambda group: -group["n"])
    return [(group, colour) for group, colour in zip(ranked, COLOURS, strict=False) if group.get(curve)]


def calibration_axis(groups: Sequence[tuple[Entry, str]]) -> Axis:
    points = [point for group, _ in groups for point in group["calibration_curve"]]
    return axis([0, *(point[key] for point in points for key in ("predicted", "value"))])


def decision_axes(curve: Sequence[Entry]) -> tuple[Axis, Axis]:
    """Thresholds up to where the model's benefit has run out, and benefits from a little below zero."""
    most = max(point["model"] for point in curve)
    useful = [point["threshold"] for point in curve if point["model"] > most / 50]
    return axis([0, max(useful, default=0.1)]), axis([-abs(most) / 10, max(most, curve[0]["treat_all"], 1e-3)])


def span_of(entries: Sequence[Entry]) -> Axis:
    """Wide enough for these estimates and their intervals."""
    return axis(entry[key] for entry in entries for key in ("value", "low", "high") if entry[key] is not None)


def step(place: int, count: int) -> float:
    """Where a point of a learning curve lies, from 0 to 200."""
    return round(200 * place / (count - 1), 2) if count > 1 else 100


def curve_points(points: Sequence[Entry], scale: Axis) -> list[list[float]]:
    """The x of each point, and the y of its estimate and of its interval's ends, with y pointing down."""
    return [
        [step(place, len(points))]
        + [100 - scale.at(point["value" if point[key] is None else key]) for key in ("value", "low", "high")]
        for place, point in enumerate(points)
        if point["value"] is not None
    ]
