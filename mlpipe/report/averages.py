"""A per-group view of averages as a table, for the terminal, the page and the model card."""

from mlpipe.report import layout
from mlpipe.report.blocks import Table
from mlpipe.report.layout import Entry

_MOST_WITH_INTERVALS = 3


def view_of(audit: Entry) -> Entry | None:
    """The audit itself if it is of averages; otherwise those that it carries for all rows, labelled or not."""
    return audit if audit.get("kind") == "averages" else audit.get("all_rows")


def table(view: Entry, most_groups: int, most_measures: int = 20) -> Table:
    measures = view["measures"][:most_measures]
    groups = [group for section in layout.sections(view, most_groups, 0) for group in section.groups]
    is_judged = any(group["verdict"] != "not_audited" for group in groups)

    def row(group: Entry) -> list[str]:
        figures = [_figure(group[measure["key"]], measure["is_share"], len(measures)) for measure in measures]
        return [layout.capital(group["name"]) if not group["where"] else group["name"], f"{group['n']:,}", *figures]

    rows = [row(group) + [_verdict(group)] * is_judged for group in (view["overall"], *groups)]
    return Table(["Group", "Count", *(measure["title"] for measure in measures)] + ["Verdict"] * is_judged, rows)


def caption(view: Entry, shown: Table) -> str:
    intervals = "In brackets is the 95% interval." * (len(view["measures"]) <= _MOST_WITH_INTERVALS)
    is_cut = len(shown.rows) <= len(view["groups"]) or view["measures"][-1]["title"] not in shown.head
    return f"{intervals} {'The JSON has the rest.' * is_cut}".strip()


def _figure(entry: Entry | None, is_share: bool, measures: int) -> str:
    if entry is None:
        return "too few"
    return layout.with_interval(entry, is_share) if measures <= _MOST_WITH_INTERVALS else layout.percent(entry["value"])


def _verdict(group: Entry) -> str:
    return layout.status(group) + ("" if group.get("gated", True) else " (reported only)")
