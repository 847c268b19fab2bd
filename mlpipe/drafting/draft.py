"""Draft a contract from data: every decision, with its reason."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mlpipe.contract.columns import Reading
from mlpipe.drafting import rules
from mlpipe.drafting.drafted import Drafted
from mlpipe.drafting.infer import infer_type
from mlpipe.drafting.leaks import find_leak
from mlpipe.drafting.marks import expect_blanks
from mlpipe.drafting.roles import draft_group, draft_names, draft_time, is_likely_group, why_useless
from mlpipe.drafting.sample import Sample, first_rows, take_sample, whole_columns
from mlpipe.drafting.target import FEWEST_ROWS, TASKS, draft_amount, draft_classes, infer_task, labelled_rows
from mlpipe.drafting.task_sections import Section
from mlpipe.errors import FileError, InputError, listed, nearest
from mlpipe.io.cells import DECIMAL
from mlpipe.io.headers import folded, match_headers
from mlpipe.settings import Scalar


@dataclass(frozen=True)
class Request:
    """What the user said about the data."""

    task: str | None = None
    target: str | None = None
    positive: Scalar | None = None
    groups: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    id: str | None = None
    time: str | None = None
    reading: Reading = field(default_factory=Reading)
    named: dict[str, str] = field(default_factory=dict)
    """The item, action or propensity column, by option."""


@dataclass
class Draft:
    reading: Reading
    columns: dict[str, Drafted] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """The contract's top-level keys."""
    reasons: dict[str, str] = field(default_factory=dict)
    """By top-level key."""
    groups: list[str | dict[str, Any]] = field(default_factory=list)
    likely_groups: list[str | dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def draft_contract(location: str, request: Request) -> Draft:
    _check_task(request)
    sample = take_sample(location, request.reading)
    if sample.rows < FEWEST_ROWS:
        amount = f"only {sample.rows}" if sample.rows else "no"
        problem = sample.skipped[0] if sample.has_faults else f"the data has {amount} rows."
        raise InputError(f"{problem} A draft needs at least {FEWEST_ROWS} rows, training more, and an audit hundreds.")
    ignore = tuple(name for name in request.ignore if folded(name) not in map(folded, sample.twice_named))
    request = _with_exact_names(replace(request, ignore=ignore), [*sample.table.column_names, *sample.twice_named * 2])
    draft = Draft(request.reading, notes=_about(sample))
    _draft_types(draft, sample, request)
    draft.reading = _decided_reading(draft, sample)
    _draft_task(draft, request, None if sample.is_whole else location)
    taken = {request.target, request.id, request.time, *request.groups, *request.ignore}
    section = _draft_section(draft, request, taken, location)
    _draft_roles(draft, replace(request, id=request.id or section.id))
    if section.settings:
        draft.settings[draft.settings["task"]], draft.reasons[draft.settings["task"]] = section.settings, section.reason
    taken |= set(section.taken)
    for column in (column for name, column in draft.columns.items() if name not in taken):
        _draft_feature(draft, column, sample)
    draft.reading = expect_blanks(list(draft.columns.values()), draft.reading)
    left = (name not in taken and "feature" not in column.settings for name, column in draft.columns.items())
    if not (any(left) or "item" in section.settings):
        draft.notes.append("No column is left to learn from. Set feature: true on one, or add columns to the data.")
    return draft


def _check_task(request: Request) -> None:
    if request.task is not None and request.task not in TASKS:
        raise InputError(f"there is no task {request.task!r}. {nearest(request.task, TASKS)}")
    needs = TASKS[request.task or "classification"]
    if request.target is not None and not needs.target:
        raise InputError(f"{request.task} has no target. Leave out --target; --ignore keeps a column out of it.")
    for option in request.named.keys() - needs.options:
        task = next(name for name, task in TASKS.items() if option in task.options)
        raise InputError(f"--{option} is for --task {task}. Leave it out, or give that task.")
    if request.positive is not None and (needs.target != "label" or request.target is None):
        raise InputError("--positive names one of a target's two classes. Leave it out, or give such a --target.")


def _with_exact_names(request: Request, headers: list[str]) -> Request:
    def exact(name: str) -> str:
        found = match_headers(headers, [name])
        if not found:
            raise InputError(f"the data has no column {name!r}. {nearest(name, headers)}")
        return headers[found[name]]

    if request.target is None and TASKS[request.task or "classification"].needs_target:
        raise InputError(f"name the column to predict with --target. The columns are: {listed(headers, 30)}.")
    target, id_, time = (None if name is None else exact(name) for name in (request.target, request.id, request.time))
    groups, ignore = (tuple(dict.fromkeys(map(exact, names))) for names in (request.groups, request.ignore))
    # A group is no feature anyway, so ignoring it as well is no conflict.
    ignore = tuple(name for name in ignore if name not in (*groups, id_, time))
    named = {option: exact(name) for option, name in request.named.items()}
    _refuse_two_jobs([target, id_, time, *groups, *ignore, *named.values()])
    return Request(request.task, target, request.positive, groups, ignore, id_, time, request.reading, named)


def _refuse_two_jobs(names: Iterable[str | None]) -> None:
    seen = set()
    for name in names:
        if name is not None and name in seen:
            raise InputError(f"{name!r} is named for two of --target, --id, --time, --group and the like. Choose one.")
        seen.add(name)


def _about(sample: Sample) -> list[str]:
    seen = f"{sample.table.num_rows:,} rows"
    source = f"all {seen}" if sample.is_whole else f"a sample of {seen} out of about {sample.rows:,}"
    skipped = [f"Not used: {reason}" for reason in sample.skipped[:5]]
    skipped += [f"Not used: {len(sample.skipped) - 5:,} more files."] if len(sample.skipped) > 5 else []
    strays = [f"Set aside, as {reason}: {count:,}." for reason, count in sample.strays.items()]
    twice = [
        f"Left out {name!r}: several columns have that name. Rename them to use them." for name in sample.twice_named
    ]
    return [f"Drafted from {source}.", *skipped, *strays, *twice]


def _decided_reading(draft: Draft, sample: Sample) -> Reading:
    """What the user said, and whatever else all the files agree on."""
    numbers = (column.raw.field(0) for column in draft.columns.values() if column.type in ("number", "integer"))
    found: dict[str, set[Any]] = {
        "decimal": {(column.metadata or {}).get(DECIMAL, b"").decode() for column in numbers} & {".", ","},
        "delimiter": {layout.dialect.delimiter for file, layout in sample.layouts.items() if file.is_delimited},
        "header_row": {layout.header_row for layout in sample.layouts.values()},
    }
    agreed = {key: values.pop() for key, values in found.items() if len(values) == 1 and values != {1}}
    return Reading(**agreed | draft.reading.model_dump(exclude_defaults=True))


def _draft_types(draft: Draft, sample: Sample, request: Request) -> None:
    for name in sample.table.column_names:
        column = Drafted(name, sample.table.select([name]), request.reading)
        try:
            usable = infer_type(column)
        except FileError:
            if name not in (*request.ignore, request.id):
                raise
            continue  # what is ambiguous in a column that nobody learns from need not be settled
        if usable:
            draft.columns[name] = column
        elif name in (request.target, request.id, request.time, *request.groups):
            raise InputError(f"{name!r} is a nested column. Flatten it to one value in each row, or name another.")
        else:
            draft.notes.append(f"Left out {name!r}: a nested column. Flatten it to use it.")


def _draft_task(draft: Draft, request: Request, unsampled: str | None) -> None:
    if request.target is None:
        draft.settings["task"] = request.task
        return
    target = draft.columns[request.target]
    task, draft.reasons["task"] = (request.task, "") if request.task else infer_task(target, request.positive)
    draft.settings |= {"task": task, "target": target.name}
    if TASKS[task].target == "number":
        draft_amount(target)
        rules.bound(target)
        target.remarks.insert(0, "the target")
    else:
        all_rows = partial(whole_columns, unsampled, request.reading, [target.name]) if unsampled else None
        target.remarks.clear()
        positive, reason = draft_classes(target, request.positive, all_rows, TASKS[task].seeks_the_rare)
        if positive is not None:
            draft.settings["positive"], draft.reasons["positive"] = positive, reason
    if target.cells.null_count:
        fate = "set aside" if TASKS[task].needs_target else "learned from, and left out of the audit"
        target.remarks.append(f"{target.cells.null_count:,} rows without it are {fate}")


def _draft_section(draft: Draft, request: Request, taken: set[str | None], location: str) -> Section:
    make = TASKS[draft.settings["task"]].section
    free = {name: column for name, column in draft.columns.items() if name not in taken}
    section = (
        make(free, request.named, request.id, partial(first_rows, location, request.reading)) if make else Section()
    )
    if section.id:
        draft.reasons["id"] = "a guess: the basket. Name another with --id"
    return section


def _draft_roles(draft: Draft, request: Request) -> None:
    for name in request.groups:
        draft.groups.append(draft_group(draft.columns[name]))
        rules.keep_spellings(draft.columns[name], rules.PADDED_OR_WORDS)
        rules.bound(draft.columns[name])
        rules.require(draft.columns[name])
    if request.id is not None:
        draft.settings["id"] = request.id
        if column := draft.columns.get(request.id):
            draft_names(column)
            column.remarks = ["the id: its rows stay on one side of every split"]
            rules.require(column)
    if request.time is not None:
        draft.settings["time"] = request.time
        draft_time(draft.columns[request.time])
        rules.require(draft.columns[request.time])
    for name in draft.columns.keys() & request.ignore:
        draft.columns[name].switch_off("ignored, as asked")


def _draft_feature(draft: Draft, column: Drafted, sample: Sample) -> None:
    if reason := why_useless(column, sample.rows):
        if column.type in ("number", "integer") and column.distinct < 2:
            column.settings["type"] = "number"
        column.remarks.clear()
        column.switch_off(reason)
        return
    needs = TASKS[draft.settings["task"]]
    if needs.measures_distance and column.type == "datetime":
        column.switch_off("a date would set every later row apart")
        return
    rules.merge_full_stops(column)
    if needs.finds_leaks:
        target = draft.columns[draft.settings["target"]]
        known = labelled_rows(target)
        finding = find_leak(column.cells.filter(known), target.cells.filter(known), target.type == "label")
        if finding and finding.is_leak:
            column.switch_off(finding.reason)
            return
        column.remarks += [finding.reason] if finding else []
    if is_likely_group(column):
        draft.likely_groups.append(draft_group(Drafted(column.name, column.raw, column.reading, dict(column.settings))))
    elif column.name not in sample.partition_keys and not needs.seeks_the_rare:
        rules.close(column)
    rules.keep_spellings(column, rules.PADDED)
    if not needs.seeks_the_rare:
        rules.bound(column)
    rules.require(column)
