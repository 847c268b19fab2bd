"""Check a batch while it is scored, one table at a time."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpipe.auditing.tally import Tally
from mlpipe.contract.columns import Reading
from mlpipe.contract.model import Contract
from mlpipe.data.derived import cast_for
from mlpipe.data.groups import group_labels, spelled_as
from mlpipe.data.keys import hash_rows
from mlpipe.data.late_labels import LateLabels
from mlpipe.errors import InputError
from mlpipe.features.encoded import Encoded
from mlpipe.io.headers import match_headers
from mlpipe.limits import MAX_GROUP_VALUES
from mlpipe.model.model import Model
from mlpipe.monitoring.bins import watched_inputs
from mlpipe.monitoring.counts import EVERYONE, Cells, Counts, count_answers, count_inputs, kind_of
from mlpipe.monitoring.findings import Findings, with_labels, without_labels
from mlpipe.monitoring.labelled import MEASURABLE, added, outcomes_of, tally_of
from mlpipe.monitoring.reference import FEWEST_ROWS, can_be_monitored, load_reference
from mlpipe.tasks.metrics import Outcome

_REPEATS_THAT_MATTER = 1.05


@dataclass
class Observed:
    counts: Counts | None = None
    tally: Tally | None = None
    group_values: dict[str, set[str]] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """Why each of these columns could not be used."""


class Watch:
    """Groups, ids and labels are none of the model's inputs. They are read where they can be, and stop no scoring."""

    def __init__(self, contract: Contract, model: Model, labels: LateLabels | None = None) -> None:
        self.contract, self.rule, self.labels = contract, model.decision_rule, labels
        self.reference, self.kind = load_reference(model), kind_of(self.rule)
        known = self.reference.held_out.get(EVERYONE, {})
        inputs = watched_inputs(model.encoder, self.reference.score_columns)
        self.inputs = [each for each in inputs if f"input {each.name}" in known]
        self.needs_chances = any(rule.gate_on == "calibration" for rule in contract.fairness.groups)
        self.observed = Observed()

    def add(self, raw: pa.Table, reading: Reading, x: Encoded, outcome: Outcome) -> None:
        groups = self._groups(raw, reading)
        cells = Cells(groups)
        arrays = count_inputs(cells, self.inputs, x)
        counts = Counts(cells.groups, arrays | count_answers(cells, self.rule, outcome, self.reference.score_edges))
        self.merge(Observed(counts))
        self.add_outcomes(raw, reading, outcome, groups)

    def merge(self, more: Observed) -> bool:
        """Adds nothing, and is False, if a group column would have too many values. Those rows must go to `add`."""
        ours = self.observed
        values = {column: ours.group_values.get(column, set()) | new for column, new in more.group_values.items()}
        if any(len(each) > MAX_GROUP_VALUES for each in values.values()):
            return False
        ours.group_values |= values
        ours.unread |= more.unread
        ours.counts = ours.counts + more.counts if ours.counts and more.counts else ours.counts or more.counts
        with suppress(InputError):  # Too many groups and intersections to audit.
            ours.tally = added(ours.tally, more.tally)
        return True

    def add_outcomes(
        self, raw: pa.Table, reading: Reading, outcome: Outcome, groups: pd.DataFrame | None = None
    ) -> None:
        """Of the rows that have a label, in the label files or else in themselves."""
        target, id_ = self.contract.target, self.contract.id
        if not target or self.kind not in MEASURABLE:
            return
        own = self._cast(raw, reading, target)
        needs_ids = self.labels or (own is not None and self.reference.repeats > _REPEATS_THAT_MATTER)
        named = self._cast(raw, reading, id_) if id_ and needs_ids else None
        ids = None if named is None else hash_rows(named, named.column_names)
        values = None if own is None else own[target]
        if self.labels and ids is not None:
            values = self.labels.of(ids, values)
        if values is None:
            return
        y = outcomes_of(self.rule, self.contract.all_columns[target], values)
        if own is not None and len(raw) >= FEWEST_ROWS and not self.labels and np.isnan(y).all():
            why = "none of its values in some or all of the rows is an outcome that the model knows."
            self.observed.unread[target] = why
        groups = self._groups(raw, reading) if groups is None else groups
        chances = outcome.scores if self.needs_chances else None
        with suppress(InputError):  # Too many groups and intersections to audit.
            self.merge(Observed(tally=tally_of(self.rule, groups, y, outcome.value, ids, chances)))

    def findings(self) -> Findings:
        return self.measured(self.estimated())

    def estimated(self) -> Findings:
        batch = self.observed.counts.by_group() if self.observed.counts else {}
        notes = [f"{column} could not be used: {why}" for column, why in self.observed.unread.items()]
        if not self.reference.answers(EVERYONE):
            notes.append(
                "This model has no reference for its scores and groups, so only its inputs over everyone, and the gate "
                "where there are labels, can raise an alarm. The next champion will have one."
            )
        return without_labels(self.reference, self.rule, self.inputs, batch) | {"notes": notes}

    def measured(self, estimated: Findings) -> Findings:
        try:
            return with_labels(estimated, self.reference, self.rule, self.contract.fairness, self.observed.tally)
        except InputError as error:
            return estimated | {"notes": [*estimated["notes"], f"The labelled rows could not be audited: {error}"]}

    def _cast(self, raw: pa.Table, reading: Reading, name: str) -> pa.Table | None:
        try:
            if len(match_headers(raw.column_names, sources := self.contract.sources([name]))) == len(sources):
                return cast_for(self.contract, raw, [name], reading).table.select([name])
        except InputError as error:
            self.observed.unread[name] = str(error)
        return None

    def _groups(self, raw: pa.Table, reading: Reading) -> pd.DataFrame:
        groups = pd.DataFrame(index=pd.RangeIndex(len(raw)))
        for rule in self.contract.fairness.groups:
            if (table := self._cast(raw, reading, rule.column)) is None:
                self.observed.unread.setdefault(rule.column, "some or all of the rows lack this group column.")
                continue
            try:
                labels = group_labels(table.to_pandas(), [rule])[rule.column]
                labels = spelled_as(labels, self.reference.labels(rule.column))
            except InputError as error:
                self.observed.unread[rule.column] = str(error)
                continue
            seen = self.observed.group_values.get(rule.column, set()) | set(labels.cat.categories)
            if len(seen) > MAX_GROUP_VALUES:
                self.observed.unread[rule.column] = f"it has more than {MAX_GROUP_VALUES:,} different values."
            else:
                groups[rule.column], self.observed.group_values[rule.column] = labels, seen
        return groups


def watch_of(contract: Contract, model: Model, labels: LateLabels | None = None) -> Watch | None:
    """None for a model that recommends items, which keeps no counts to compare with."""
    return Watch(contract, model, labels) if can_be_monitored(model) else None
