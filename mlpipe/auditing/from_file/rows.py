"""The second pass: each batch as the few numbers per row that a tally needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpipe.auditing.from_file.labels import Classes
from mlpipe.auditing.from_file.question import Question
from mlpipe.auditing.from_file.sample import Sample
from mlpipe.auditing.from_file.source import AuditInput, raw_column
from mlpipe.auditing.from_file.survey import Survey
from mlpipe.auditing.regroup import by_id
from mlpipe.auditing.tally import Tally, tally_binary, tally_classes, tally_errors
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import group_labels
from mlpipe.errors import InputError, listed
from mlpipe.io.cells import is_text


@dataclass
class RowCounter:
    """Tallies the rows that have all their outcomes, and counts those that do not."""

    question: Question
    policy: Policy
    survey: Survey
    classes: Classes | None
    missing: dict[str, int] = field(default_factory=dict)
    """By column, the rows without a value."""
    are_probabilities: bool = True
    """Whether every score so far is from 0 to 1."""

    def count(self, source: AuditInput, sample: Sample | None) -> Tally:
        tables = self._complete_rows(source, sample)
        tables = by_id(tables, "id", self.survey.rows) if self.question.id else tables
        tallies = (self._tally(table) for table in tables if table.num_rows)
        first = next(tallies, None)
        if first is None:
            raise InputError(f"no row has a value in each of {listed(self.missing)}. Check that the columns line up.")
        tally, threshold = sum(tallies, first), self.question.threshold
        if self.are_probabilities and threshold is not None and not 0 <= threshold <= 1:
            raise InputError(
                f"the scores in {self.question.score!r} are all from 0 to 1, so a threshold of {threshold:g} gives "
                "every row one answer. Give it on their scale, such as 0.5 for 50%."
            )
        return tally

    def _complete_rows(self, source: AuditInput, sample: Sample | None) -> Iterator[pa.Table]:
        start = 0
        for raw, table in source.batches(everything=sample is not None):
            outcomes = self._outcomes(raw, table)
            complete = np.logical_and.reduce([~np.isnan(values) for values in outcomes.values()])
            if self.question.id:
                outcomes["id"] = _hashes(table[self.question.id], start)
            # Groups go by number, since one may be called "score" or "id".
            groups = {str(i): table[rule.column] for i, rule in enumerate(self.policy.groups)}
            rows = pa.table(outcomes | groups)
            if sample:
                sample.offer(raw, rows.select(list(outcomes)), complete)
            start += table.num_rows
            yield rows if complete.all() else rows.filter(complete)

    def _outcomes(self, raw: pa.Table, table: pa.Table) -> dict[str, np.ndarray]:
        question, classes = self.question, self.classes
        outcomes = {"actual": self._numbers(table, question.label, classes.actual if classes else None)}
        if question.prediction:
            outcomes["predicted"] = self._numbers(table, question.prediction, classes.predicted if classes else None)
        if question.score:
            outcomes["score"] = self._numbers(table, question.score, None)
            self.are_probabilities &= not ((outcomes["score"] < 0) | (outcomes["score"] > 1)).any()
        if classes is None and is_text(raw_column(raw, question.label).type):
            _refuse_misread_thousands(question.label, outcomes["actual"], outcomes["predicted"])
        if question.score and question.threshold is not None:
            # A score of 0.7 stored in 32 bits is a hair below the 0.7 that the user typed.
            narrow = raw_column(raw, question.score).type == pa.float32()
            threshold = np.float32(question.threshold) if narrow else question.threshold
            outcomes["predicted"] = (outcomes["score"] >= threshold).astype(float)
        return outcomes

    def _numbers(self, table: pa.Table, name: str, classes: Mapping[str, int] | None) -> np.ndarray:
        if classes is None:
            values = table[name].to_numpy()
        else:
            keys, places = _coded(table[name])
            values = np.array([*(classes.get(key, np.nan) for key in keys), np.nan])[places]
        self.missing[name] = self.missing.get(name, 0) + int(np.isnan(values).sum())
        return values

    def _tally(self, rows: pa.Table) -> Tally:
        columns = {}
        for i, rule in enumerate(self.policy.groups):
            values, respelled = rows[str(i)].to_pandas(), self.survey.respelled.get(rule.column)
            columns[rule.column] = values.astype(object).replace(respelled) if respelled else values
        groups = group_labels(pd.DataFrame(columns, index=pd.RangeIndex(rows.num_rows)), self.policy.groups)
        actual, predicted = rows["actual"].to_numpy(), rows["predicted"].to_numpy()
        score, ids = (rows[name].to_numpy() if name in rows.column_names else None for name in ("score", "id"))
        if self.classes is None:
            return tally_errors(groups, actual, predicted, ids)
        if self.classes.names:
            return tally_classes(groups, actual, predicted, self.classes.names, None, ids)
        return tally_binary(groups, actual, predicted, score, ids)


def _refuse_misread_thousands(name: str, actual: np.ndarray, predicted: np.ndarray) -> None:
    """`predict` copies 20.615 as it was written, beside answers that have a decimal point."""
    both = np.abs(actual * predicted) > 0
    if both.any() and 2.5 < abs(np.median(np.log10(np.abs(predicted[both] / actual[both])))) < 3.5:
        raise InputError(
            f"{name!r} and the predictions differ about a thousand times, as if a number such as 20.615 were "
            "misread. Name its decimal mark with --decimal, or give both columns one unit."
        )


def _coded(cells: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each row's place among them: -1 if it has none."""
    array = cells.combine_chunks()
    return array.dictionary.to_pylist(), array.indices.fill_null(-1).to_numpy()


def _hashes(ids: pa.ChunkedArray, start: int) -> np.ndarray:
    """A row without an id stands alone."""
    texts, places = _coded(ids)
    hashes = pd.util.hash_array(np.array([*texts, ""], object), categorize=False)[places]
    return np.where(places < 0, pd.util.hash_array(np.arange(start, start + len(places))), hashes)
