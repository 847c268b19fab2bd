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

REASONS, REASONS_FOR_A_NOTICE = 3, 4
NEIGHBOURS = 5
WORDS = 5
WORDS_OF_NAIVE_BAYES = 15
_VALUES_A_NEIGHBOUR = 20
_LONGEST_VALUE = 60


def explanations(
    fitted: Fitted,
    decision_rule: DecisionRule,
    columns: list[str],
    table: pa.Table,
    x: Encoded,
    margins: np.ndarray,
    outcome: Outcome,
) -> dict[str, pa.Array]:
    """The columns that `--explain` adds."""
    moves = _moves(fitted, decision_rule, columns, x, margins, outcome)
    return {
        "reasons": _in_words(fitted, columns, table, x, outcome, moves.mean(axis=1)),
        **_for_a_notice(columns, moves * _towards_the_answer(margins, outcome, moves)),
        **neighbours(fitted, decision_rule, x),
    }


def _moves(
    fitted: Fitted, decision_rule: DecisionRule, columns: list[str], x: Encoded, margins: np.ndarray, outcome: Outcome
) -> np.ndarray:
    """By column, typical value and row: how far the row's evidence is from what it would be with that value."""
    rows = np.arange(len(x))
    output = outcome.value if margins.shape[1] > 1 else 0

    def with_typical(column: str, rank: int) -> np.ndarray:
        return decision_rule.evidence(fitted.margins(x.replaced([column], x.typical(rank))))[rows, output]

    others = [[with_typical(column, rank) for rank in range(3)] for column in columns]
    return decision_rule.evidence(margins)[rows, output] - np.array(others)


def _towards_the_answer(margins: np.ndarray, outcome: Outcome, moves: np.ndarray) -> np.ndarray:
    """For each row, the sign of a move that speaks for its answer. A number's is its side of the ordinary."""
    if margins.shape[1] > 1:
        return np.ones(len(margins))
    is_number = outcome.value.dtype.kind == "f"
    return np.where(moves.mean(axis=1).sum(axis=0) >= 0 if is_number else outcome.value == 1, 1, -1)


def _for_a_notice(columns: list[str], moves: np.ndarray) -> dict[str, pa.Array]:
    """Only what speaks for the row's answer, and so against the answer that a declined person wanted.

    If even ordinary values would get that answer, the row is held against the most helpful of them.
    """
    effects = moves.mean(axis=1).round(9)
    effects = np.where((effects > 0).any(axis=0), effects, moves.max(axis=1).round(9))
    effects = np.pad(effects, [(0, REASONS_FOR_A_NOTICE), (0, 0)])
    names, added = pa.array(columns, pa.string()), {}
    for number, places in enumerate(np.argsort(-effects, axis=0, kind="stable")[:REASONS_FOR_A_NOTICE], 1):
        effect = effects[places, np.arange(len(places))]
        added[f"reason_{number}"] = names.take(pa.array(places, mask=effect <= 0))
        added[f"reason_{number}_effect"] = pa.array(effect, pa.float64(), mask=effect <= 0)
    return added


def _in_words(
    fitted: Fitted, columns: list[str], table: pa.Table, x: Encoded, outcome: Outcome, moves: np.ndarray
) -> pa.Array:
    """The columns that move the row's evidence most, either way."""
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
