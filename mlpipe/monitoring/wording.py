"""An alarm, as JSON with its sentence."""

from typing import Any

from mlpipe.data.groups import group_name
from mlpipe.monitoring.alarms import Alarm
from mlpipe.monitoring.counts import answer_names, kind_of, where_of
from mlpipe.tasks.base import DecisionRule

_AGAINST = "{now:.0%} of rows, against {before:.0%} in training"
_SENTENCES = {
    "missing": "{column} is missing in " + _AGAINST,
    "unseen": "{column} has a new or rare value in " + _AGAINST,
    "one_value": "{column} has another mix of values: one of them is in " + _AGAINST,
    "high": "{column} has moved up: it is high in " + _AGAINST,
    "low": "{column} has moved down: it is low in " + _AGAINST,
    "mean_score": "the scores are distributed differently, with a mean of {now:.3g} against {before:.3g} in training",
    "selection_rate": "the answer is {answer!r} for {now:.1%} of rows, against {before:.1%} in training",
    "sensitivity": "sensitivity{of_class} is {basis} {now:.1%}, against {before:.1%} in training",
    "specificity": "specificity{of_class} is {basis} {now:.1%}, against {before:.1%} in training",
    "mae": "the mean absolute error is {basis} {now:.4g}, against {before:.4g} in training",
}


def describe(alarm: Alarm, rule: DecisionRule) -> dict[str, Any]:
    where, answer = where_of(alarm.group), None if alarm.answer is None else answer_names(rule)[alarm.answer]
    figures = {"column": alarm.column, "before": float(alarm.before), "now": float(alarm.now)}
    sentence = _SENTENCES[alarm.measure].format(
        **figures,
        answer=answer,
        of_class=f" for {answer!r}" if kind_of(rule) == "classes" else "",
        basis="measured at" if alarm.is_measured else "estimated, without labels, at",
    )
    basis = {"basis": "measured" if alarm.is_measured else "estimated"} if alarm.kind == "performance" else {}
    text = f"{f'Where {group_name(where)}' if where else 'Overall'}, {sentence}."
    return {"kind": alarm.kind, "where": where, "text": text, "measure": alarm.measure, **figures, **basis}
