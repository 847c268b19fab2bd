"""Why a row got its answer."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.algorithms.base import Fitted
from mlpipe.algorithms.knn import Neighbours
from mlpipe.features.encoded import Encoded
from mlpipe.features.parts import label_of
from mlpipe.tasks.base import Head
from mlpipe.tasks.metrics import Outcome

REASONS = 3
NEIGHBOURS = 5
_VALUES_A_NEIGHBOUR = 20


def reasons(
    fitted: Fitted, head: Head, columns: list[str], table: pa.Table, x: Encoded, margins: np.ndarray, outcome: Outcome
) -> pa.Array:
    """The columns that move the row's evidence most, against giving each its typical value."""
    rows = np.arange(len(x))
    output = outcome.value if margins.shape[1] > 1 else 0
    own, typical = head.evidence(margins)[rows, output], x.typical()
    moves = np.array(
        [own - head.evidence(fitted.margins(x.replaced([column], typical)))[rows, output] for column in columns]
    )
    strongest = np.argsort(-np.abs(moves.round(9)), axis=0, kind="stable")[:REASONS].T
    cells = [table[column].to_pylist() for column in columns]
    texts = [
        "; ".join(
            f"{_cell(columns[place], cells[place][row])} ({moves[place, row]:+.3g})"
            for place in places
            if abs(moves[place, row]) > 1e-9
        )
        for row, places in enumerate(strongest)
    ]
    return pa.array([text or "no single column stands out" for text in texts], pa.string())


def neighbours(fitted: Fitted, head: Head, x: Encoded) -> dict[str, pa.Array]:
    """For k-NN: the nearest training rows, each with its target, its distance and its values."""
    if not isinstance(fitted, Neighbours):
        return {}
    held = replace(x, numbers=fitted.numbers, codes=fitted.codes)
    texts = [
        " | ".join(
            f"{head.target_text(fitted.targets[place])} at distance {square**0.5:.3g}: {_values(held, place)}"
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
    levels = [(own, own.name_of(code)) for own, code in zip(x.categories, x.codes[row], strict=True)]
    shown: list[tuple[Any, object]] = [*numbers, *levels]
    return ", ".join(_cell(label_of(source.column, source.part), value) for source, value in shown[:_VALUES_A_NEIGHBOUR])


def _cell(column: str, value: object) -> str:
    if value is None:
        return f"{column} is missing"
    if isinstance(value, list):
        return column
    return f"{column} = {value:.6g}" if isinstance(value, float) else f"{column} = {str(value)[:60]}"
