"""Cut a group column of many numbers into bands: a group for each value would be too small to show any gap."""

import numpy as np
import pyarrow as pa

from mlpipe.auditing.from_file.source import AuditInput
from mlpipe.auditing.from_file.survey import Survey
from mlpipe.contract.columns import Column
from mlpipe.contract.policy import GroupRule, Policy
from mlpipe.data.groups import MOST_NUMBERED_GROUPS, cuts_for, is_meant_by_value
from mlpipe.errors import listed
from mlpipe.io.arrays import as_floats
from mlpipe.io.cast import conform
from mlpipe.io.habits import with_habits

_NUMBER = Column(type="number")


def with_bands(policy: Policy, survey: Survey, source: AuditInput) -> Policy:
    return policy.model_copy(update={"groups": tuple(_banded(rule, survey, source) for rule in policy.groups)})


def _banded(rule: GroupRule, survey: Survey, source: AuditInput) -> GroupRule:
    name, counts = rule.column, survey.counts[rule.column]
    if len(counts) <= MOST_NUMBERED_GROUPS or is_meant_by_value(rule):
        return rule
    cast = conform(with_habits(pa.table({name: list(counts)})), {name: _NUMBER}, source.reading)
    values = np.repeat(as_floats(cast.table[0]), list(counts.values()))
    values = values[~np.isnan(values)]
    words = [text for text, bad in zip(counts, cast.unreadable.get(name, ()), strict=False) if bad]
    if len(np.unique(values)) <= max(MOST_NUMBERED_GROUPS, len(words)):
        return rule
    cuts = cuts_for(name, values)
    marks = tuple(word for word in words if not any(map(str.isdigit, word)))
    source.columns = {**source.columns, name: Column(type="number", missing_values=marks)}
    survey.respelled.pop(name, None)
    survey.notes.append(
        f"{name!r} holds many numbers, so it is cut at {listed(f'{cut:g}' for cut in cuts)}. "
        f"Give other cuts with --cuts {name}=18,65, or --cuts {name}= for a group of each value."
        + (f" {listed(marks)} counts as missing." if marks else "")
    )
    return rule.model_copy(update={"cuts": tuple(cuts)})
