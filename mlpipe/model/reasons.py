"""Why a row got its answer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from mlpipe.estimators.base import Fitted
from mlpipe.estimators.knn import Neighbours
from mlpipe.estimators.naive_bayes import NaiveBayes
from mlpipe.features.encoded import Encoded
from mlpipe.features.parts import label_of
from mlpipe.features.telling import telling_words
from mlpipe.io.arrays import one_array
from mlpipe.tasks.base import DecisionRule
from mlpipe.tasks.metrics import Outcome

REASONS = 3
NEIGHBOURS = 5
WORDS = 5
WORDS_OF_NAIVE_BAYES = 15
_VALUES_A_NEIGHBOUR = 20
_LONGEST_VALUE = 60


def reasons(
    fitted: Fitted,
    decision_rule: DecisionRule,
    columns: list[str],
    table: pa.Table,
    x: Encoded,
    margins: np.ndarray,
    outcome: Outcome,
) -> pa.Array:
    """The columns that move the row's evidence most, against the mean of giving each three typical values."""
    rows = np.arange(len(x))
    output = outcome.value if margins.shape[1] > 1 else 0

    def without(column: str) -> np.ndarray:
        changed = [x.replaced([column], x.typical(rank)) for rank in range(3)]
        return np.mean([decision_rule.evidence(fitted.margins(variant))[rows, output] for variant in changed], axis=0)

    moves = decision_rule.evidence(margins)[rows, output] - np.array([without(column) for column in columns])
    sizes = np.abs(moves.round(9))
    if isinstance(fitted, NaiveBayes):  # Its words are always shown.
        sizes[np.isin(columns, [bag.column for bag in x.bags])] = np.inf
    strongest = np.argsort(-sizes, axis=0, kind="stable")[:REASONS].T
    cells = [_cells(fitted, column, one_array(table[column]), x, outcome) for column in columns]
    texts = [
        "; ".join(f"{cells[place](row)} ({moves[place, row]:+.3g})" for place in places if sizes[place, row])
        for row, places in enumerate(strongest)
    ]
    return pa.array([text or "no single column stands out" for text in texts], pa.string())


def _cells(fitted: Fitted, column: str, values: pa.Array, x: Encoded, outcome: Outcome) -> Callable[[int], str]:
    """How each row's value is told: a vector by its name, and a text by its most telling words."""
    if pa.types.is_fixed_size_list(values.type):
        is_present = np.asarray(values.is_valid())
        return lambda row: column if is_present[row] else _cell(column, None)
    cells = values.to_pylist()
    place = next((place for place, bag in enumerate(x.bags) if bag.column == column), None)
    if place is None:
        return lambda row: _cell(column, cells[row])
    if isinstance(fitted, NaiveBayes):
        words = _words_with_chances(fitted, x, place, values, outcome.value)
    else:
        words = _words_behind_summary(x, place, values)
    return lambda row: f"{column} has {', '.join(words[row])}" if words[row] else _cell(column, cells[row])


def _words_with_chances(
    fitted: NaiveBayes, x: Encoded, place: int, texts: pa.Array, answers: np.ndarray
) -> list[list[str]]:
    """Each with the chance, from that word alone and even odds, of the positive class or else of the answer."""
    chances = softmax(fitted.word_evidence[place], axis=1)
    classes = answers if chances.shape[1] > 2 else np.ones(len(texts), int)

    def strength(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        chance = chances[columns, classes[rows]].clip(1e-12, 1 - 1e-12)
        return np.abs(np.log(chance / (1 - chance) * (chances.shape[1] - 1)))

    found = telling_words(x.bags[place], texts, strength, WORDS_OF_NAIVE_BAYES)
    return [
        [f'"{word[:_LONGEST_VALUE]}" {chances[column, answer]:.3f}' for word, column in words]
        for words, answer in zip(found, classes, strict=True)
    ]


def _words_behind_summary(x: Encoded, place: int, texts: pa.Array) -> list[list[str]]:
    """Those that do most to take the text's summaries from the usual to where they are."""
    bag = x.bags[place]
    summaries = x.numbers[:, [scale.column == bag.column and scale.is_summary for scale in x.scales]]

    def strength(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return bag.rarity[columns] * (bag.directions[-1, columns] * summaries[rows]).sum(axis=1)

    return [[f'"{word[:_LONGEST_VALUE]}"' for word, _ in words] for words in telling_words(bag, texts, strength, WORDS)]


def neighbours(fitted: Fitted, decision_rule: Any, x: Encoded) -> dict[str, pa.Array]:
    """For k-NN: the nearest training rows, each with its target, its distance and its values."""
    if not isinstance(fitted, Neighbours):
        return {}
    held = replace(x, numbers=fitted.numbers, codes=fitted.codes)
    texts = [
        " | ".join(
            f"{decision_rule.target_text(fitted.targets[place])} at distance {square**0.5:.3g}: {_values(held, place)}"
            for square, place in zip(squares, places, strict=True)
            if place >= 0
        )
        for squares, places in zip(*fitted.nearest(x, NEIGHBOURS), strict=True)
    ]
    return {"neighbours": pa.array(texts, pa.string())}


def _values(x: Encoded, row: int) -> str:
    numbers = [
        (scale, None if np.isnan(value) else round(scale.original(float(value)), 5 - int(np.log10(scale.scale))))
        for scale, value in zip(x.scales[:_VALUES_A_NEIGHBOUR], x.numbers[row], strict=False)
    ]
    levels = [(levels, levels.name_of(code)) for levels, code in zip(x.categories, x.codes[row], strict=True)]
    shown: list[tuple[Any, object]] = [*numbers, *levels]
    return ", ".join(
        _cell(label_of(source.column, source.part), value) for source, value in shown[:_VALUES_A_NEIGHBOUR]
    )


def _cell(column: str, value: object) -> str:
    if value is None:
        return f"{column} is missing"
    if isinstance(value, list):
        return column
    return f"{column} = {value:.6g}" if isinstance(value, float) else f"{column} = {str(value)[:_LONGEST_VALUE]}"
