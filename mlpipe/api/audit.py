"""Audit any model's predictions by subgroup. Needs no contract and starts no server."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from pydantic import ValidationError

from mlpipe.auditing.from_file.bands import with_bands
from mlpipe.auditing.from_file.labels import settle_classes
from mlpipe.auditing.from_file.question import Question
from mlpipe.auditing.from_file.rows import RowCounter
from mlpipe.auditing.from_file.sample import Sample
from mlpipe.auditing.from_file.source import AuditInput
from mlpipe.auditing.from_file.survey import take_survey
from mlpipe.auditing.gate import Audit, judge
from mlpipe.auditing.skill import beats_no_skill
from mlpipe.auditing.tally import Tally
from mlpipe.contract.columns import Reading
from mlpipe.contract.policy import GroupRule, Policy
from mlpipe.data.groups import group_label
from mlpipe.errors import InputError, listed, nearest
from mlpipe.io.cast import category_text
from mlpipe.io.files import without_secrets
from mlpipe.io.headers import folded
from mlpipe.settings import Scalar


class NotebookAudit(Audit):
    def _repr_html_(self) -> str:
        from mlpipe.report.audit import notebook_html

        return notebook_html(self.to_dict())


def audit(
    frame: pd.DataFrame | str | os.PathLike,
    label: str,
    positive: Scalar | None = None,
    prediction: str | None = None,
    score: str | None = None,
    threshold: float | None = None,
    groups: Sequence[str | Mapping[str, Any] | GroupRule] = (),
    *,
    task: str = "classification",
    id: str | None = None,
    negative: Sequence[Scalar] = (),
    predicted_positive: Sequence[Scalar] = (),
    max_gap: float | None = None,
    max_bias: float | None = None,
    max_error_ratio: float | None = None,
    slices: bool = True,
    ignore: Sequence[str] = (),
    reading: Reading | Mapping[str, Any] | None = None,
    report: str | os.PathLike | None = None,
) -> Audit:
    """Audit a DataFrame, or a file, folder or glob of any size. docs/audit.md describes every argument.

    A group is a column's name or, as in a contract, a mapping such as `{"column": "age", "cuts": [18, 65]}`.

    >>> rows = pd.DataFrame({"sick": [1, 1, 0, 0] * 500, "sex": ["f", "m"] * 1000, "risk": [0.9, 0.2, 0.1, 0.1] * 500})
    >>> result = audit(rows, label="sick", positive=1, score="risk", threshold=0.5, groups=["sex"])
    >>> result.verdict, result.failures[0]["name"]
    ('fail', 'sex = m')
    """
    if report is not None and not os.fspath(report).lower().endswith((".html", ".htm")):
        raise InputError(f"the report {os.fspath(report)} must end in .html. Rename it.")
    limits = {"max_gap": max_gap, "max_bias": max_bias, "max_error_ratio": max_error_ratio}
    policy, reading = _settings(_several(groups), limits, reading)
    names = (None if name is None else str(name) for name in (prediction, score, id))
    prediction, score, id = names
    question = Question(
        task, str(label), positive, _several(negative), prediction, _several(predicted_positive), score, threshold, id
    )
    result = _audit(AuditInput(frame, question.columns(policy), reading), question, policy, slices, _several(ignore))
    data = None if isinstance(frame, pd.DataFrame) else without_secrets(os.fspath(frame))
    asked = {key: getattr(question, key) for key in ("label", "prediction", "score")}
    asked["positive"] = None if positive is None else str(positive)
    result.extras["source"] = {"data": data, **asked, "threshold": None if threshold is None else float(threshold)}
    if report is not None:
        from mlpipe.report.audit import write_audit_report

        write_audit_report(result.to_dict(), report)
    return result


def _audit(source: AuditInput, question: Question, policy: Policy, slices: bool, ignore: list[str]) -> Audit:
    group_columns = [rule.column for rule in policy.groups]
    searched = _without(source.other_columns, ignore)
    survey = take_survey(source, group_columns)
    policy = with_bands(policy, survey, source)
    classes = None if question.task == "regression" else settle_classes(question, survey)
    sample = Sample([*searched, *group_columns], survey.rows, source.reading) if slices and searched else None
    counter = RowCounter(question, policy, survey, classes)
    tally = counter.count(source, sample)
    result = NotebookAudit(**vars(judge(tally, _with_references_as_spelled(policy, tally))))
    aside, skilled = survey.rows - tally.rows, beats_no_skill(tally)
    if aside:
        gaps = listed(f"{count:,} without {name!r}" for name, count in counter.missing.items() if count)
        result.notes.append(f"Set aside {aside:,} of {survey.rows:,} rows: {gaps}.")
    if not skilled:
        result.notes.append("The model is not shown to beat giving every row one answer, which has no gaps either.")
    result.notes += [*source.notes, *survey.notes]
    if sample:
        result.weak_slices = sample.weak_slices(tally.kind)
        result.notes += sample.notes
        if sample.share < 1:
            result.notes.append(f"Weak slices were sought, and are counted, in {sample.rows:,} rows drawn at random.")
    result.extras = {
        "rows": {"read": survey.rows, "audited": tally.rows, "set_aside": aside, "missing": counter.missing},
        "beats_no_skill": skilled,
        "slice_rows": sample.rows if sample else 0,
    }
    return result


def _several(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]


def _settings(groups: list[Any], limits: dict[str, float | None], reading: Any) -> tuple[Policy, Reading]:
    given = {name: limit for name, limit in limits.items() if limit is not None}
    try:
        return Policy.model_validate({"groups": groups, **given}), Reading.model_validate(reading or {})
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(part for part in first["loc"] if isinstance(part, str)) or "groups"
        raise InputError(f"{place}: {first['msg'].removeprefix('Value error, ')}.") from None


def _without(columns: list[str], ignored: list[str]) -> list[str]:
    for name in ignored:
        if folded(name) not in map(folded, columns):
            raise InputError(f"there is no other column {name!r} to ignore. {nearest(name, columns)}")
    return [name for name in columns if folded(name) not in map(folded, ignored)]


def _with_references_as_spelled(policy: Policy, tally: Tally) -> Policy:
    rules = []
    for rule in policy.groups:
        if rule.reference is not None:
            found = [label for (label,) in tally.families[rule.column,].labels if label is not None]
            wanted = str(group_label(category_text(rule.reference)))
            label = wanted if wanted in found else {folded(each): each for each in found}.get(folded(wanted))
            if label is None:
                raise InputError(f"column {rule.column!r} has no reference group {wanted!r}. {nearest(wanted, found)}")
            rule = rule.model_copy(update={"reference": label})
        rules.append(rule)
    return policy.model_copy(update={"groups": tuple(rules)})
