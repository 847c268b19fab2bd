"""The monitoring page: the latest batch, and each group's figures over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlpipe.report.layout import Entry
from mlpipe.report.plots import Axis, axis, step

MOST_CHECKS = 120
TITLES = {
    "selection_rate": "Selection rate",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "bias": "Mean error",
    "mae": "MAE",
    "mean_score": "Mean score",
}
ESTIMATES = (
    "Estimated rates come from the model's own probabilities, without labels. They follow a change in who arrives. "
    "They cannot see a change in how the outcome comes about, and they are wrong while an input is broken."
)
_RATES = ("selection_rate", "sensitivity", "specificity")
_MOST_GROUPS = 24


@dataclass(frozen=True)
class Point:
    x: float
    figure: Entry
    is_estimate: bool
    has_alarm: bool
    source: str


@dataclass(frozen=True)
class Plot:
    measure: str
    axis: Axis
    points: list[Point]
    usual: float | None
    """In training."""

    @property
    def is_rate(self) -> bool:
        return self.measure in _RATES


def monitoring_page(name: str, checks: Sequence[Entry]) -> str:
    """The checks come from the earliest, and there is at least one."""
    from mlpipe.report.pages import render

    groups = [group for check in checks for group in check["findings"]["groups"]]
    measures, names = measures_of(groups), list(dict.fromkeys(group["name"] for group in groups))
    # One axis a measure, so that a gap looks equally large in each group's plot.
    axes = {m: axis(_figure(group[m])["value"] for group in groups if group.get(m) is not None) for m in measures}
    plots = {group: [_plot(checks, group, m, axes[m]) for m in measures] for group in names[:_MOST_GROUPS]}
    helpers = {"titles": TITLES, "text": figure_text, "estimates": ESTIMATES}
    return render("monitoring.html", name=name, checks=checks, measures=measures, series=plots, **helpers)


def measures_of(groups: Sequence[Entry]) -> list[str]:
    found = [name for name in TITLES if any(group.get(name) is not None for group in groups)]
    return [name for name in found if name != "mean_score" or "sensitivity" not in found]


def figure_text(measure: str, figure: Any) -> str:
    """
    >>> figure_text("sensitivity", {"value": 0.8, "low": 0.75, "high": 0.84}), figure_text("mean_score", 12.345)
    ('80.0% (75 to 84)', '12.3')
    """
    if figure is None:
        return ""
    value, low, high = (_figure(figure)[end] for end in ("value", "low", "high"))
    if measure in _RATES:
        return f"{value:.1%} ({100 * low:.0f} to {100 * high:.0f})"
    return f"{value:.3g}" + (f" ({low:.3g} to {high:.3g})" if low != high else "")


def _figure(figure: Any) -> Entry:
    return figure if isinstance(figure, dict) else dict.fromkeys(("value", "low", "high"), figure)


def _plot(checks: Sequence[Entry], name: str, measure: str, scale: Axis) -> Plot:
    points, usual = [], None
    for place, check in enumerate(checks):
        findings = check["findings"]
        for group in (group for group in findings["groups"] if group["name"] == name):
            if group.get(measure) is not None:
                is_estimate = measure in _RATES[1:] and group["basis"] == "estimated"
                has_alarm = any(alarm["where"] in ({}, group["where"]) for alarm in findings["alarms"])
                x = step(place, len(checks))
                points.append(Point(x, _figure(group[measure]), is_estimate, has_alarm, check["source"]))
                usual = (group["in_training"] or {}).get(measure)
    return Plot(measure, scale, points, None if usual is None else _figure(usual)["value"])
