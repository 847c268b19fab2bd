"""What monitoring keeps of some rows: sums by group, which add with `+`. No row can be read from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit

from mlpipe.data.groups import Where
from mlpipe.features.encoded import Encoded
from mlpipe.features.numbers import cut
from mlpipe.monitoring.bins import Input
from mlpipe.tasks.base import DecisionRule
from mlpipe.tasks.decision_rules import ManyClasses, Quantity, TwoClasses
from mlpipe.tasks.metrics import Outcome
from mlpipe.tasks.other_decision_rules import Alert

Group = tuple[str | None, ...]
"""A column and its label; empty for everyone."""
EVERYONE: Group = ()
Kind = Literal["binary", "classes", "errors", "flags", "choices"]
"""Of a model's answers. The first three are kinds of `Tally` too, and can be measured against labels."""

_KINDS: dict[type, Kind] = {TwoClasses: "binary", ManyClasses: "classes", Quantity: "errors", Alert: "flags"}
_BANDS, _BANDS_A_LOGIT = 40, 2


@dataclass(frozen=True)
class Counts:
    groups: list[Group]
    arrays: dict[str, np.ndarray]
    """Each runs over the groups first. `count_answers` and `count_inputs` say what they are."""

    def __add__(self, other: "Counts") -> "Counts":
        place = {group: index for index, group in enumerate(dict.fromkeys([*self.groups, *other.groups]))}
        arrays = {name: np.zeros((len(place), *array.shape[1:])) for name, array in self.arrays.items()}
        for part in (self, other):
            places = [place[group] for group in part.groups]
            for name, array in part.arrays.items():
                arrays[name][places] += array
        return Counts(list(place), arrays)

    def by_group(self) -> dict[Group, dict[str, np.ndarray]]:
        return {
            group: {name: array[place] for name, array in self.arrays.items()}
            for place, group in enumerate(self.groups)
        }


def where_of(group: Group) -> Where:
    return {str(group[0]): group[1]} if group else {}


def kind_of(rule: DecisionRule) -> Kind:
    return _KINDS.get(type(rule), "choices")


def answer_names(rule: DecisionRule) -> list[str]:
    """By `Outcome.value`; none for a number."""
    if isinstance(rule, TwoClasses):
        return [str(label) for label in rule.labels]
    return {"errors": [], "flags": ["false", "true"]}.get(kind_of(rule), rule.outputs)


def score_of(rule: DecisionRule, outcome: Outcome) -> np.ndarray:
    """One number a row: the positive class's probability, the predicted number, or the score of the answer."""
    if outcome.scores is None:
        return np.asarray(outcome.value, float)
    return outcome.scores[:, 1] if kind_of(rule) == "binary" else outcome.scores.max(axis=1)


class Cells:
    """Rows that are alike in every group column share a cell, so that one pass counts them for all their groups."""

    def __init__(self, labels: pd.DataFrame) -> None:
        self.of_row = np.zeros(len(labels), np.intp)
        codes = {column: labels[column].cat.codes.to_numpy(np.intp) + 1 for column in labels}
        for column in labels:
            self.of_row = pd.factorize(self.of_row * (len(labels[column].cat.categories) + 1) + codes[column])[0]
        self.count = int(self.of_row.max(initial=0)) + 1
        examples = np.zeros(self.count, np.intp)
        examples[self.of_row] = np.arange(len(labels))
        self.groups, members = [EVERYONE], [np.zeros(self.count, np.intp)]
        for column in labels:
            names = [None, *labels[column].cat.categories]
            present, places = np.unique(codes[column][examples], return_inverse=True)
            members.append(len(self.groups) + places)
            self.groups += [(column, names[code]) for code in present]
        cells = np.tile(np.arange(self.count), len(members))
        self._membership = sparse.csr_array((np.ones(len(cells)), (np.concatenate(members), cells)))

    def total(self, bins: Any = 0, width: int = 1, weights: np.ndarray | None = None) -> np.ndarray:
        """By group and bin, the number of rows, or the sum of their weights."""
        places = self.of_row * width
        places += bins
        return self._membership @ np.bincount(places, weights, self.count * width).reshape(self.count, width)


def count_inputs(cells: Cells, inputs: Iterable[Input], x: Encoded) -> dict[str, np.ndarray]:
    """`input NAME`: rows by bin."""
    return {f"input {each.name}": cells.total(each.bins(x), each.width) for each in inputs}


def count_answers(cells: Cells, rule: DecisionRule, outcome: Outcome, edges: np.ndarray) -> dict[str, np.ndarray]:
    """`rows`; `scores` by bin; `score_sum`; `answers` by answer; and the probabilities that estimates are made of.

    Two classes have `bands` and `band_chances`, by answer and band of probability. Several have, by class, `chances`
    over all rows and `chosen_chances` over the rows that got it.
    """
    scores, kind, answers = score_of(rule, outcome), kind_of(rule), len(answer_names(rule))
    binned = cells.total(cut(scores, edges), len(edges) + 2)
    arrays = {"rows": binned.sum(axis=1), "scores": binned, "score_sum": cells.total(weights=scores)[:, 0]}
    if answers:
        arrays["answers"] = cells.total(outcome.value, answers)
    if kind == "binary":
        bands = _bands(outcome)
        arrays |= {"bands": _by_band(cells, bands), "band_chances": _by_band(cells, bands, scores)}
    if kind == "classes":
        arrays["chances"] = np.hstack([cells.total(weights=column) for column in np.asarray(outcome.scores).T])
        arrays["chosen_chances"] = cells.total(outcome.value, answers, scores)
    return arrays


def count_positives(cells: Cells, outcome: Outcome, y: np.ndarray) -> np.ndarray:
    """For two classes, beside `bands`: the rows that turned out positive."""
    return _by_band(cells, _bands(outcome), y.astype(float))


def _bands(outcome: Outcome) -> np.ndarray:
    position = logit(np.asarray(outcome.scores)[:, 1]) * _BANDS_A_LOGIT + _BANDS / 2
    return outcome.value * _BANDS + np.nan_to_num(position).clip(0, _BANDS - 1).astype(np.intp)


def _by_band(cells: Cells, bands: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return cells.total(bands, 2 * _BANDS, weights).reshape(-1, 2, _BANDS)
