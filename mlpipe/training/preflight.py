"""Everything that can be found wrong before a cluster starts."""

from itertools import islice
from typing import Any

from mlpipe.contract.load import ContractError, Place
from mlpipe.contract.model import Contract
from mlpipe.data.expectation_kinds import COLUMN_ORDER, COLUMN_TYPES, KINDS, REFUSED
from mlpipe.data.project import Project
from mlpipe.data.rules import Rule, compile_rules, expectation_rule, passed_through
from mlpipe.data.snapshot import Snapshot
from mlpipe.errors import FileError, InputError, listed, nearest
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.io.headers import match_headers
from mlpipe.io.labels import label_key, label_spellings
from mlpipe.io.read import column_names, read_file
from mlpipe.tasks.base import BLEND, Task
from mlpipe.tasks.catalogue import task_type
from mlpipe.training.custom_checks import check_custom

_BYTES_TO_PEEK_AT, _FILES_TO_PEEK_AT = 50_000_000, 50
_EVALUATED_AS_CODE = {"row_condition", "condition_parser", "$PARAMETER"}


def preflight(project: Project, snapshot: Snapshot) -> None:
    try:
        check_contract(project.contract)
        _check_columns(project.contract, snapshot)
        _check_positive(project.contract, snapshot)
    except ContractError as error:
        raise error.located(project.text, project.path.name) from None


def check_contract(contract: Contract) -> None:
    task = task_type(contract)
    task.check(contract)
    check_custom(contract)
    if not contract.features:
        raise ContractError(("columns",), "no column is a feature. List the features here; `mlpipe init` drafts them.")
    _check_algorithms(contract, task)
    metrics = {("floors", name): name for name in contract.floors} | {("metric",): task.metric_name_for(contract)}
    known = [*task.metrics, *[task.metric_name_for(contract)] * (contract.metric in contract.code)]
    for where, name in metrics.items():
        if name not in known:
            raise ContractError(where, f"{name!r} is not a metric of this task. {nearest(name, known)}")
    for name, floor in contract.floors.items():
        low, high = task.metrics[name].bounds if name in task.metrics else (floor, floor)
        if not low <= floor <= high:
            raise ContractError(("floors", name), f"{name} runs from {low:g} to {high:g}. Write a value in that range.")
    for place, config in enumerate(contract.expectations):
        _check_expectation(contract, place, config)
    try:
        compile_rules(contract)
    except ValueError:
        raise ContractError(("columns",), "a number column lists `values` that are not numbers. Fix them.") from None


def _check_algorithms(contract: Contract, task: type[Task]) -> None:
    for place, name in enumerate(contract.algorithms or ()):
        if name not in (names := (*task.algorithms, *contract.models)):
            raise ContractError(("algorithms", place), f"{name!r} is not for {contract.task}. {nearest(name, names)}")
    if contract.algorithms and set(contract.algorithms) == {BLEND}:
        raise ContractError(("algorithms",), "a blend needs others to blend. List them too.")
    fitted = [name for name in task.algorithms if name != BLEND]
    for name, params in contract.parameters.items():
        if name in contract.models and contract.models[name].estimator:
            continue
        if name not in fitted:
            raise ContractError(("parameters", name), f"no such algorithm for {contract.task}. {nearest(name, fitted)}")
        known = ALGORITHMS[name].parameter_names(task.fewest_classes)
        for key in params.keys() - known:
            raise ContractError(("parameters", name, key), f"unknown parameter. {nearest(key, sorted(known))}")


def _check_expectation(contract: Contract, place: int, config: dict[str, Any]) -> None:
    from mlpipe.data.expectations import build  # Slow to import, and only such a contract needs it here.

    where, rule, columns = ("expectations", place), Rule("", *passed_through(config)), contract.all_columns
    if reason := REFUSED.get(rule.type) or (COLUMN_ORDER if rule.kwargs.get("column_index") is not None else None):
        raise ContractError(where, f"{rule.type} is not allowed: {reason}.")
    if rule.type not in KINDS:
        raise ContractError(where, f"`type` must name a Great Expectations expectation. {nearest(rule.type, KINDS)}")
    nested = [key for value in rule.kwargs.values() if isinstance(value, dict) for key in value]
    if _EVALUATED_AS_CODE & {*nested, *(key for key, value in rule.kwargs.items() if value is not None)}:
        raise ContractError(where, "conditions and parameters are not allowed, as they are run as code. Remove it.")
    try:
        build(rule)
        for name in rule.columns:
            if name not in columns:
                raise ContractError(where, f"{name!r} is not under `columns`. {nearest(name, columns)}")
            if columns[name].type not in (suitable := COLUMN_TYPES[rule.kind.looks_at]):
                problem = f"{rule.type} cannot be evaluated on {name!r}, which is cast to {columns[name].type}."
                raise ContractError(where, f"{problem} Remove it, or use a column of: {listed(sorted(suitable), 9)}.")
        build(expectation_rule(place + 1, config, columns))
    except (ValueError, TypeError) as error:
        raise ContractError(where, f"{' '.join(str(error).split())}. Fix its arguments.") from None


def _check_columns(contract: Contract, snapshot: Snapshot) -> None:
    """A file that lacks a column is set aside later. A column that no file has is a slip in the contract."""
    unseen, headers, errors = dict(contract.file_columns), {}, []
    if contract.labels:
        unseen.pop(str(contract.target), None)
    for source in snapshot.sources:
        try:
            names = column_names(source.file, contract.reading)
            matched = match_headers(names, contract.file_columns)
        except FileError as error:
            errors.append(error)
            continue
        unseen = {name: column for name, column in unseen.items() if name not in matched}
        headers.update(dict.fromkeys(names))
        if not unseen:
            return
    if not headers:
        raise errors[0] if errors else InputError("every file is empty. Add data.")
    places: dict[str, Place] = {name: ("columns", name) for name in contract.columns}
    places |= {name: ("derived", made, "from") for made, each in contract.derived.items() for name in each.inputs}
    places |= {each.score: ("models", name) for name, each in contract.models.items() if each.score}
    places |= {name: ("fairness", "groups", place) for place, name in enumerate(contract.group_columns)}
    places |= {name: (role,) for role, name in contract.roles.items()}
    places |= {name: ("decision", role) for role, name in contract.logged.items()}
    name = next(iter(unseen))
    files = listed(source.file.name for source in snapshot.sources)
    raise ContractError(
        places.get(name, ("association", "item")),
        f"no file has a column {name!r} (looked in {files}). {nearest(name, headers)}",
    )


def _check_positive(contract: Contract, snapshot: Snapshot) -> None:
    """Only where reading the labels takes no time. Training checks again, on the accepted rows."""
    files = [source.file for source in islice([*snapshot.labels, *snapshot.sources], _FILES_TO_PEEK_AT + 1)]
    if contract.positive is None or contract.target is None or len(files) > _FILES_TO_PEEK_AT:
        return
    if sum(file.size for file in files) > _BYTES_TO_PEEK_AT:
        return
    column, reading = contract.all_columns[contract.target], contract.reading
    found: dict[str, object] = {}
    positive = label_key(contract.positive, column)
    for file in files:
        try:
            for table in read_file(file, reading, [contract.target]):
                found |= label_spellings(table, contract.target, column, reading)
                if positive in found:
                    return
        except FileError:
            continue
    if found:
        values = listed(map(repr, found.values()))
        problem = f"{contract.positive!r} never occurs in {contract.target!r}, which has {values}."
        raise ContractError(("positive",), f"{problem} Fix it, or add rows that have it.")
