"""The tables that a clinical reviewer asks for: who the rows are, what is missing, and external validation."""

import math
from collections.abc import Iterator

from mlpipe.report import layout, story
from mlpipe.report.blocks import Block, Heading, Table, Text
from mlpipe.report.layout import Entry, amount, capital, metric_text, percent, with_interval
from mlpipe.report.split import audited

_MOST_COLUMNS, _MOST_GROUPS = 25, 30
_GROUPS_A_TABLE = 6


def description(result: Entry) -> list[Block]:
    if not (cohorts := result.get("cohort")):
        return []
    sides = {capital(audited(result)): cohorts["audited"], "Validation rows, for comparison": cohorts["internal"]}
    return [block for title, cohort in sides.items() if cohort for block in _about(title, cohort)]


def _about(title: str, cohort: Entry) -> Iterator[Block]:
    columns, rows = cohort["columns"], cohort["groups"][0]["n"]
    typical = [column for column in columns if "mean" in column or "share" in column]
    lacking = sorted((column for column in columns if column["missing"][0]), key=lambda column: -column["missing"][0])
    yield Heading(title + f", a random {rows:,} of them" * cohort["is_sample"], 3)
    yield from _tables(cohort, "Feature", [_typical(column) for column in typical])
    if lacking:
        yield from _tables(cohort, "Missing values", [_missing(column, cohort) for column in lacking])
    yield Text(f"Features with no missing value: {len(columns) - len(lacking):,} of {len(columns):,}.")


def _typical(column: Entry) -> list[str]:
    if "share" in column:
        return [f"{column['column']}: {column['commonest']}", *(percent(share, 1) for share in column["share"])]
    pairs = zip(column["mean"], column["sd"], strict=True)
    return [f"{column['column']}: mean (SD)", *(f"{amount(mean)} ({amount(sd)})" for mean, sd in pairs)]


def _missing(column: Entry, cohort: Entry) -> list[str]:
    pairs = zip(column["missing"], cohort["groups"], strict=True)
    return [column["column"], *(f"{count:,} ({percent(count / group['n'], 1)})" for count, group in pairs)]


def _tables(cohort: Entry, corner: str, rows: list[list[str]]) -> Iterator[Block]:
    """A few groups at a time, so that each table fits on paper."""
    head = [group["name"] for group in cohort["groups"]]
    shown = [["Rows", *(f"{group['n']:,}" for group in cohort["groups"])], *rows[:_MOST_COLUMNS]]
    width = math.ceil(len(head) / math.ceil(len(head) / _GROUPS_A_TABLE))
    for start in range(0, len(head), width):
        part = slice(start, start + width)
        yield Table([corner, *head[part]], [[name, *cells[part]] for name, *cells in shown])
    if len(rows) > _MOST_COLUMNS:
        yield Text(f"And {len(rows) - _MOST_COLUMNS:,} more features; all are in result.json.")


def internal_and_external(result: Entry) -> list[Block]:
    if not (internal := result.get("internal")):
        return []
    sides = [(internal["metrics"], internal["audit"]), (result["test"]["metrics"], result["audit"])]
    rows = [["Rows", *(f"{audit['overall']['n']:,}" for _, audit in sides)]]
    rows += [
        [story.metric_title(result, name), *(metric_text(name, metrics.get(name)) for metrics, _ in sides)]
        for name in internal["metrics"]
    ]
    rows += [
        [f"Calibration {name}", *(with_interval(audit["overall"].get(f"calibration_{name}")) for _, audit in sides)]
        for name in ("slope", "intercept")
        if result["audit"]["kind"] == "binary"
    ]
    rows.append(["Subgroup verdict", *(layout.spoken(audit["verdict"]) for _, audit in sides)])
    head = ("Measure", "Internal, out of fold", "External")
    return [Text("The external rows decide. In brackets is the 95% interval."), Table(head, rows + _by_group(result))]


def _by_group(result: Entry) -> list[list[str]]:
    audit = result["audit"]
    internal = {group["name"]: group for group in layout.without_small_groups(result["internal"]["audit"]["groups"])}
    sections = layout.sections(audit, _MOST_GROUPS, 0) if audit["kind"] != "classes" else []
    return [
        [f"{title}, {group['name']}"]
        + [
            with_interval(side.get(name), name in (*layout.RATES, "calibration"))
            for side in (internal.get(group["name"], {}), group)
        ]
        for section in sections
        for name, title in list(section.measures(audit["kind"]).items())[:2]
        for group in section.groups
    ]
