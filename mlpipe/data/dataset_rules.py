"""The rules that are judged on all accepted rows together."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Client

from mlpipe.contract.model import Contract
from mlpipe.data.file_verdicts import exceeds
from mlpipe.data.keys import ROW
from mlpipe.data.parts import Part
from mlpipe.data.rules import Rule, compile_rules
from mlpipe.data.segments import Segment
from mlpipe.futures import submit


def failed_rules(client: Client, contract: Contract, parts: list[Part], segments: list[Segment]) -> list[Rule]:
    rules = compile_rules(contract)
    whole = [rule for rule in rules if rule.scope == "whole" and not rule.quarantines and parts]
    headers = _headers(contract, segments) if whole else set()
    held = client.gather([submit(client, "validate whole", _holds, parts, rule, headers) for rule in whole])
    failed = [rule for rule in rules if rule.scope == "share" and exceeds(rule, segments)]
    return failed + [rule for rule, holds in zip(whole, held, strict=True) if not holds]


def outlying_rows(client: Client, contract: Contract, parts: list[Part]) -> Iterator[tuple[Part, str, np.ndarray]]:
    """ROWs to set aside for how they compare with all others. Each is given once, under the first rule it breaks."""
    rules = [rule for rule in compile_rules(contract) if rule.scope == "whole" and rule.quarantines and parts]
    found = client.gather([submit(client, "find outliers", _failing_rows, parts, rule) for rule in rules])
    for part, *by_rule in zip(parts, *found, strict=True):
        given = np.zeros(0, np.int32)
        for rule, rows in zip(rules, by_rule, strict=True):
            yield part, rule.name, np.setdiff1d(rows, given)
            given = np.union1d(given, rows)


def describe_suite(contract: Contract) -> dict[str, Any]:
    from mlpipe.data.expectations import suite_document

    return suite_document(contract.name, compile_rules(contract))


def _headers(contract: Contract, segments: list[Segment]) -> set[tuple[str, ...]]:
    """Each set of columns that a file has."""
    return {
        (*(name for name in contract.all_columns if name not in segment.absent), *segment.extra)
        for segment in segments
        if segment.rows
    }


def _holds(parts: list[Part], rule: Rule, headers: set[tuple[str, ...]]) -> bool:
    from mlpipe.data.expectations import holds

    if rule.kind.looks_at == "headers":
        return all(holds(pa.table(dict.fromkeys(names, pa.nulls(0))), rule) for names in headers)
    columns = list(dict.fromkeys(rule.columns)) or [ROW]
    return holds(pa.concat_tables(part.read(columns).select(columns) for part in parts), rule)


def _failing_rows(parts: list[Part], rule: Rule) -> list[np.ndarray]:
    from mlpipe.data.expectations import failing_rows

    tables = [part.read(rule.columns) for part in parts]
    table = pa.concat_tables(table.select([ROW, *rule.columns]) for table in tables)
    positions = failing_rows(table, [rule])[rule.name]
    ends = np.searchsorted(positions, np.cumsum([len(table) for table in tables]))
    return np.split(table[ROW].to_numpy()[positions], ends[:-1])
