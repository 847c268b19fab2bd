"""Audits as terminal tables."""

import re
from collections.abc import Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mlpipe.auditing.wording import is_too_small, unproven_text
from mlpipe.report import averages, layout
from mlpipe.report.layout import Entry, Section

STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "yellow", "waived": "yellow", "not_audited": "yellow"}
STYLES["favoured"] = "red"

_RATES = ("selection_rate", *layout.RATES)
_MOST_GROUPS = 25
_MOST_INTERSECTIONS = 5
_MOST_AVERAGES = 6
_MOST_LINES = 6
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def plain(text: str, style: str = "") -> Text:
    r"""Users' text, which can be neither markup nor a terminal escape.

    >>> print(plain("[red]a\x1b[2J"))
    [red]a\x1b[2J
    """
    return Text(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text), style)


def print_audit(console: Console, audit: Entry) -> None:
    """The group table, what failed or is unproven, and last the verdict. `audit` is from `Audit.to_dict()`."""
    if audit["kind"] in layout.HEADLINES:
        console.print(_group_table(audit))
    if view := averages.view_of(audit):
        console.print(_averages_table(view))
    failures = [each["text"] + (f"; waived: {each['waiver']}" if each["waiver"] else "") for each in audit["failures"]]
    unproven = [*map(unproven_text, audit["unproven"]), *filter(None, [layout.open_intersections(audit)])]
    slices = [
        f"{each['rule']} ({each['n']:,} rows): {layout.slice_text(each, audit['kind'])}"
        for each in audit["weak_slices"]
    ]
    _print_list(console, "Failures", [layout.capital(text) for text in failures], _MOST_LINES)
    _print_list(console, "Unproven", unproven, _MOST_LINES)
    _print_list(console, "Weak slices (for information; they do not block the model)", slices, _MOST_LINES)
    _print_list(console, "Probabilities that are off on average", layout.miscalibrated(audit), _MOST_LINES)
    _print_list(console, "Notes", audit["notes"], len(audit["notes"]))
    console.print()
    console.print(plain(audit["sentence"], STYLES[audit["verdict"]]))


def monitoring_table(groups: list[Entry], measures: Sequence[str]) -> Table:
    from mlpipe.report.monitoring import TITLES, figure_text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 0))
    table.add_column("Group", overflow="fold", max_width=40)
    for title in ("Rows", "Labelled", *(TITLES[name].replace(" ", "\n") for name in measures)):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Basis", no_wrap=True)
    for group in groups:
        figures = [
            _figure(group[name], "binary") if name in _RATES and group.get(name) else figure_text(name, group.get(name))
            for name in measures
        ]
        table.add_row(plain(group["name"]), f"{group['n']:,}", f"{group['labelled']:,}", *figures, group["basis"])
    return table


def _group_table(audit: Entry) -> Table:
    measures = layout.HEADLINES[audit["kind"]]
    caption = "Beside each figure is its 95% interval."
    caption += " Rates are those of each group's weakest class." if audit["kind"] == "classes" else ""
    if any(layout.status(group) == "favoured" for group in audit["groups"]):
        caption += " Favoured: the model does much better for that group than for the rest, which is a failure."
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 0))
    table.caption, table.caption_justify = caption, "left"
    table.add_column("Group", overflow="fold", max_width=40)
    for title in ("Rows", *measures.values()):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)
    table.add_row(*_cells(layout.with_weakest_class(audit["overall"]), audit["kind"]))
    for section in layout.sections(audit, _MOST_GROUPS, _MOST_INTERSECTIONS):
        _add_section(table, section, audit["kind"])
    return table


def _averages_table(view: Entry) -> Table:
    shown = averages.table(view, _MOST_GROUPS, _MOST_AVERAGES)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1))
    table.caption, table.caption_justify = averages.caption(view, shown), "left"
    for place, title in enumerate(shown.head):
        table.add_column(title, justify="right" if place else "left", overflow="fold")
    for row in shown.rows:
        table.add_row(*(plain(cell, STYLES.get(cell, "")) for cell in row))
    return table


def _add_section(table: Table, section: Section, kind: str) -> None:
    groups = [group for group in section.groups if len(section.columns) == 1 or group["verdict"] == "fail"]
    if not groups:
        return
    table.add_row(plain(section.title + f" ({section.note})" * bool(section.note), "bold"))
    for group in groups:
        table.add_row(*_cells(group, kind, indent=1))
    if hidden := section.hidden + len(section.groups) - len(groups):
        table.add_row(Text(f" and {hidden:,} more", "dim"))


def _cells(group: Entry, kind: str, indent: int = 0) -> list[RenderableType]:
    name = layout.short_name(group) + (f" (class {group['class']})" if "class" in group else "")
    figures = [_figure(group[measure], kind) for measure in layout.HEADLINES[kind]]
    figures = [Text("too few", "dim")] * len(figures) if is_too_small(group) else figures
    status = layout.status(group)
    return [
        Padding.indent(plain(name), indent),
        Text(f"{group['n']:,}"),
        *figures,
        Text(status, STYLES.get(status, "")),
    ]


def _figure(entry: Entry | None, kind: str) -> Text:
    if entry is None:
        return Text("no cases", "dim")
    if kind == "errors":
        margin = None if entry["high"] is None else entry["high"] - entry["value"]
        return Text.assemble(layout.amount(entry["value"]), (f" ±{layout.amount(margin, 2)}", "dim"))
    ends = f"{100 * entry['low']:.0f}-{100 * entry['high']:.0f}"
    return Text.assemble(layout.percent(entry["value"]), (f" {ends:<6}", "dim"))


def _print_list(console: Console, title: str, lines: list[str], most: int) -> None:
    if not lines:
        return
    bullets = Table.grid(padding=(0, 1))
    bullets.add_column()
    bullets.add_column(overflow="fold")
    for line in lines[:most]:
        bullets.add_row("-", plain(line))
    if len(lines) > most:
        bullets.add_row("", Text(f"and {len(lines) - most:,} more, which --json lists", "dim"))
    console.print()
    console.print(Text(title, "bold"))
    console.print(bullets)
