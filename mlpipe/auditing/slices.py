"""Find places that nobody declared where the model does worse, and confirm them on other rows."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mlpipe.auditing.slice_columns import FEWEST_ROWS, CodedColumn, Condition, code_column
from mlpipe.auditing.slice_quality import Closeness, Separation
from mlpipe.errors import InputError

MOST_CONDITIONS = 3
BEAM = 6
TRIED_PER_ROUND = 18
MOST_SLICES = 8
MOST_COLUMNS = 40
MOST_FINDING_ROWS = 50_000
MOST_SCREENED_CELLS = 10_000_000
SMALLEST_GAP = 0.07
PROMISING_Z = 2.5
FALSE_ALARMS = 0.01
ROWS_PER_STRATUM = 8
CONDITION_PRICE = 0.15
"""What a further condition must add to a slice's strength: about half a standard error."""

Rule = frozenset[Condition]


def find_weak_slices(
    frame: pd.DataFrame,
    actual: np.ndarray | None,
    score: np.ndarray | None,
    seed: int = 0,
    *,
    loss: np.ndarray | None = None,
    confirm: np.ndarray | None = None,
) -> list[dict[str, Any]]:
    """Confirmed slices, the strongest first. `n` counts all rows; `inside` and `outside` are of the confirming rows.

    With `loss`, pass the predicted value as `score`: each loss is then compared with those of rows predicted alike,
    so that a region is not reported merely because its values, and with them its errors, are larger.
    """
    if len(frame) < 4 * FEWEST_ROWS:
        return []
    quality = _quality(len(frame), actual, score, loss)
    rng = np.random.default_rng(seed)
    confirm = rng.random(len(frame)) < 0.5 if confirm is None else np.asarray(confirm, bool)
    finding = rng.permutation(np.flatnonzero(~confirm))[:MOST_FINDING_ROWS]
    if not quality.enough(finding):
        return []
    search = _Search(_useful_columns(frame, quality, finding), quality)
    finding, confirming = quality.arrange(finding), quality.arrange(np.flatnonzero(confirm))
    promising = search.sift(search.explore(finding), finding, PROMISING_Z)
    confirmed = search.sift(promising, confirming, -ndtri(FALSE_ALARMS / max(1, len(promising))))
    return [found for rule in confirmed if (found := search.describe(rule, confirming, len(frame)))]


def _quality(
    rows: int, actual: np.ndarray | None, score: np.ndarray | None, loss: np.ndarray | None
) -> Separation | Closeness:
    if loss is None and (actual is None or score is None):
        raise InputError("weak slices need labels and scores, or a loss. Pass one or the other.")
    if any(len(values) != rows or pd.isna(values).any() for values in (actual, score, loss) if values is not None):
        raise InputError("weak slices need a label and a score, or a loss, for every row. Drop the rows without.")
    if loss is None:
        return Separation(np.asarray(actual, bool), np.asarray(score, float))
    return Closeness(np.asarray(loss, float), None if score is None else np.asarray(score, float))


def _useful_columns(
    frame: pd.DataFrame, quality: Separation | Closeness, finding: np.ndarray
) -> dict[str, CodedColumn]:
    """Of a wide table, only the columns with the most promising single conditions on a sample."""
    if frame.shape[1] > MOST_COLUMNS:
        sample = quality.arrange(finding[: MOST_SCREENED_CELLS // frame.shape[1]])
        position = np.zeros(len(frame), int)
        position[sample] = np.arange(len(sample))
        promise = np.zeros(frame.shape[1])
        for index, (name, values) in enumerate(frame.items()):
            if column := code_column(str(name), values.iloc[sample]):
                promise[index] = _best_condition(column, quality, sample, position)[0]
        frame = frame.iloc[:, np.sort(np.argsort(-promise, kind="stable")[:MOST_COLUMNS])]
    return {str(name): column for name, values in frame.items() if (column := code_column(str(name), values))}


def _best_condition(
    column: CodedColumn, quality: Separation | Closeness, rows: np.ndarray, position: np.ndarray | None = None
) -> tuple[float, Condition]:
    """The condition that best splits off a worse part of these rows, and roughly how clearly it does."""
    codes = column.codes[rows if position is None else position[rows]]
    shares = quality.shares(rows, codes)
    codes = column.codes[shares.rows if position is None else position[shares.rows]]
    weights = (None, shares.credit, shares.chances, shares.chances**2)
    running = np.cumsum([np.bincount(codes + 1, weight, minlength=64) for weight in weights], axis=1)
    first, last = np.array([(condition.first, condition.last) for condition in column.conditions]).T
    inside = running[:, last + 1] - running[:, first]
    count, credit, chances, squares = np.stack([inside, running[:, -1:] - inside], axis=1)
    usable = (count.min(axis=0) >= FEWEST_ROWS) & (chances.min(axis=0) > 1e-9)
    chances = np.maximum(chances, 1e-9)
    rate, spread = credit / chances, (squares / chances**2).sum(axis=0)
    clarity = np.where(usable, (rate[1] - rate[0]) / np.sqrt(np.maximum(spread, 1e-12)), 0)
    return float(clarity.max()), column.conditions[int(clarity.argmax())]


@dataclass(frozen=True)
class _Shortfall:
    gap: float = 0
    z: float = 0
    strength: float = 0
    """The gap times the root of the slice's effective size: greatest for a slice with just the affected rows."""


@dataclass(frozen=True)
class _Search:
    columns: dict[str, CodedColumn]
    quality: Separation | Closeness

    def explore(self, rows: np.ndarray) -> list[Rule]:
        """A beam search; the rules come back strongest first."""
        strength: dict[Rule, float] = {}
        extended: set[Rule] = set()
        parents: list[Rule] = [frozenset()]
        for depth in range(1, MOST_CONDITIONS + 3):
            extended.update(parents)
            tried = [rule for rule in self._extensions(parents, rows) if rule not in strength][:TRIED_PER_ROUND]
            strength |= {rule: self._shortfall(rule, rows).strength - CONDITION_PRICE * len(rule) for rule in tried}
            ranked = sorted(strength, key=lambda rule: -strength[rule])
            if depth < MOST_CONDITIONS:
                parents = [rule for rule in ranked if len(rule) == depth][:BEAM]
            else:
                # Early conditions were chosen while the slice was still diluted: choose each again, given the others.
                parts = (part for rule in ranked[:2] for part in combinations(_ordered(rule), len(rule) - 1))
                parents = [rule for rule in dict.fromkeys(map(frozenset, parts)) if rule not in extended]
        return ranked

    def sift(self, rules: list[Rule], rows: np.ndarray, least_z: float) -> list[Rule]:
        """The rules that are weak even without the rows of those kept before them."""
        kept: list[Rule] = []
        for rule in rules[: 3 * MOST_SLICES]:
            shortfall = self._shortfall(rule, rows)
            if shortfall.gap >= SMALLEST_GAP and shortfall.z >= least_z and len(kept) < MOST_SLICES:
                kept.append(rule)
                rows = rows[~self._holds(rule, rows)]
        return kept

    def describe(self, rule: Rule, rows: np.ndarray, all_rows: int) -> dict[str, Any] | None:
        """None if the plain figures, which are what the reader sees, show no weakness."""
        holds = self._holds(rule, rows)
        figures = self.quality.figures(rows[holds], rows[~holds])
        return figures and {
            "columns": list(dict.fromkeys(condition.column for condition in _ordered(rule))),
            "rule": " and ".join(condition.text for condition in _ordered(rule)),
            "n": int(self._holds(rule, np.arange(all_rows)).sum()),
            "n_confirming": int(holds.sum()),
            **figures,
        }

    def _holds(self, rule: Rule, rows: np.ndarray) -> np.ndarray:
        holds = np.ones(len(rows), bool)
        for condition in rule:
            codes = self.columns[condition.column].codes[rows]
            holds &= (codes >= condition.first) & (codes <= condition.last)
        return holds

    def _extensions(self, parents: list[Rule], rows: np.ndarray) -> list[Rule]:
        """Each parent with one more condition. Parents take turns, so that none crowds out the others."""
        found = []
        for parent in parents:
            inside = rows[self._holds(parent, rows)]
            if len(inside) >= 2 * FEWEST_ROWS:
                best = [_best_condition(column, self.quality, inside) for column in self.columns.values()]
                best = sorted((pair for pair in best if pair[0] > 0), key=lambda pair: -pair[0])
                found += [(turn, _narrowed(parent, condition)) for turn, (_, condition) in enumerate(best)]
        return list(dict.fromkeys(rule for _, rule in sorted(found, key=lambda pair: pair[0])))

    def _shortfall(self, rule: Rule, rows: np.ndarray) -> _Shortfall:
        """Holding a strong predictor still lowers any AUC, so the rows outside have the same columns held still."""
        holds = self._holds(rule, rows)
        inside, outside = rows[holds], rows[~holds]
        if not all(len(part) >= FEWEST_ROWS and self.quality.enough(part) for part in (inside, outside)):
            return _Shortfall()
        ours = self.quality.shares(inside, np.zeros(len(inside), np.uint8))
        theirs = self.quality.shares(outside, self._strata(rule, outside))
        if not (ours.chances.any() and theirs.chances.any()):
            return _Shortfall()
        usual = theirs.credit.sum() / theirs.chances.sum()
        gap = usual - ours.credit.sum() / ours.chances.sum()
        variance = sum(((s.credit - usual * s.chances) ** 2).sum() / s.chances.sum() ** 2 for s in (ours, theirs))
        spread = sum((s.chances**2).sum() / s.chances.sum() ** 2 for s in (ours, theirs))
        error, unit = self.quality.rows_per_chance * np.sqrt([max(variance, 1e-12), spread])
        return _Shortfall(gap, gap / error, gap / unit)

    def _strata(self, rule: Rule, rows: np.ndarray) -> np.ndarray:
        """Cells of the rule's columns, with numbers in bands as narrow as the rows allow."""
        columns = [self.columns[name] for name in sorted({condition.column for condition in rule})]
        categories = [column.codes[rows] for column in columns if column.fine is None]
        numbers = [column.fine[rows].astype(int) for column in columns if column.fine is not None]
        cells = min(len(rows), MOST_FINDING_ROWS) / ROWS_PER_STRATUM
        room = cells / np.prod([max(1, codes.max()) for codes in categories], dtype=float)
        bands = int(np.clip(room ** (1 / max(1, len(numbers))), 4, 200))
        strata = np.zeros(len(rows), int)
        for codes in categories + [-(-fine * bands // max(1, fine.max())) for fine in numbers]:
            strata = strata * (int(codes.max()) + 1) + codes
        return strata.astype(np.min_scalar_type(strata.max()))  # NumPy sorts small integers in linear time


def _narrowed(rule: Rule, new: Condition) -> Rule:
    """The rule with this condition, and without any that it makes redundant."""
    implied = {old for old in rule if old.column == new.column and old.first <= new.first and new.last <= old.last}
    return rule - implied | {new}


def _ordered(rule: Rule) -> list[Condition]:
    """Categories first, and a lower bound before an upper one."""
    return sorted(rule, key=lambda c: (not c.text.startswith(f"{c.column} = "), c.column, -c.first))
