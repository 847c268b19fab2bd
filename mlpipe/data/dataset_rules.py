"""The rules that are judged on all accepted rows together."""

from typing import Any

import pyarrow as pa
from distributed import Client

from mlpipe.contract.model import Contract
from mlpipe.data.file_verdicts import exceeds
from mlpipe.data.parts import Part
from mlpipe.data.rules import Rule, compile_rules
from mlpipe.data.segments import Segment
from mlpipe.futures import submit


def failed_rules(client: Client, contract: Contract, parts: list[Part], segments: list[Segment]) -> list[Rule]:
    columns, rules = list(contract.all_columns), compile_rules(contract)
    whole = [rule for rule in rules if rule.scope == "whole" and parts]
    held = client.gather([submit(client, "validate whole", _holds, parts, rule, columns) for rule in whole])
    failed = [rule for rule in rules if rule.scope == "share" and exceeds(rule, segments)]
    return failed + [rule for rule, holds in zip(whole, held, strict=True) if not holds]


def describe_suite(contract: Contract) -> dict[str, Any]:
    from mlpipe.data.expectations import suite_document

    return suite_document(contract.name, compile_rules(contract))


def _holds(parts: list[Part], rule: Rule, all_columns: list[str]) -> bool:
    """On all accepted rows, of only the columns that the rule needs."""
    from mlpipe.data.expectations import holds

    counts_rows = "row_count" in rule.type
    columns = rule.columns or (all_columns[:1] if counts_rows else all_columns)
    tables = (part.read(columns).select(columns) for part in parts)
    return holds(pa.concat_tables(table if rule.columns or counts_rows else table[:0] for table in tables), rule)
