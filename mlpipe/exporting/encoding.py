"""From the graph's inputs to the matrix forms of `Encoded`."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from onnx import TensorProto

from mlpipe.exporting.graph import Graph, Value, side_by_side
from mlpipe.features.categories import FOLDS, MISSING, Levels
from mlpipe.features.numbers import FURTHEST
from mlpipe.features.parts import NEAR_YEARS
from mlpipe.io.arrays import as_floats, one_array
from mlpipe.io.cast import conform
from mlpipe.io.cells import markers_of
from mlpipe.model.model import Model

UNSEEN = "no such value in the training rows"
_SECONDS_A_DAY = 86_400
_DAYS_IN_400_YEARS = 146_097


class Inputs:
    """One for each column. A date is in seconds since 1970, and a boolean is 0 or 1."""

    def __init__(self, graph: Graph, model: Model) -> None:
        self.model = model
        self.raw = {
            name: graph.input(
                name, TensorProto.STRING if column.type == "category" else TensorProto.DOUBLE, column.size
            )
            for name, column in model.input_columns.items()
        }

    def cast(self, name: str, cells: pa.Array) -> pa.Array:
        columns = {name: self.model.input_columns[name]}
        return one_array(conform(pa.table({name: cells}), columns, self.model.input_reading).table[name])

    def marks(self, name: str) -> list[str]:
        """For no value."""
        return list(markers_of(self.model.input_columns[name], self.model.input_reading))

    def number(self, name: str) -> Value:
        """NaN where it is infinite, or one of the contract's marks for no value."""
        column, value = self.model.input_columns[name], self.raw[name]
        is_gap = value.apply("IsInf")
        if column.type in ("number", "integer"):
            marks = np.array([mark for mark in map(_as_number, self.marks(name)) if mark is not None], float)
            for mark in marks[np.isnan(as_floats(self.cast(name, pa.array(marks))))]:
                is_gap |= value.equals(mark)
        return is_gap.where(np.nan, value)

    def coded(self, name: str, known: Iterable[str], encode: Callable[[pa.Array], Any]) -> Value:
        """Every likely spelling of the known values gets the code that the model's own reading gives it."""
        column = self.model.input_columns[name]
        known = [*known, *self.marks(name), *column.spellings, *map(str, column.values or ()), ""]
        known += [f"{text}.0" for text in known if text.lstrip("-").isdigit()]
        texts = sorted({each for text in known for each in (text, text.lower(), text.upper(), text.title())})
        *codes, unseen = map(int, encode(self.cast(name, pa.array([*texts, UNSEEN]))))
        table = {"keys_strings": texts, "values_int64s": codes, "default_int64": unseen}
        return self.raw[name].apply("LabelEncoder", domain="ai.onnx.ml", **table).as_number()


def _as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


class EncodedGraph:
    """What `Encoded` is for rows."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.encoder = inputs, inputs.model.encoder
        self.scales, self.categories = self.encoder.numbers, self.encoder.categories
        self.numbers = [self._standardised(place) for place in range(len(self.scales))]
        self.codes = [self._code(levels) for levels in self.categories]
        self.effects = [
            code.look_up(levels.effects[FOLDS]) for code, levels in zip(self.codes, self.categories, strict=True)
        ]

    def _seconds(self, name: str) -> Value:
        seconds = self.inputs.number(name)
        if not self.encoder.far_dates_are_gaps:
            return seconds
        years = 1970 + seconds / _SECONDS_A_DAY / 365.25
        return ((years < NEAR_YEARS[0]) | (years > NEAR_YEARS[1])).where(np.nan, seconds)

    def _standardised(self, place: int) -> Value:
        scale = self.scales[place]
        kind = self.encoder.types[scale.column]
        value = self._seconds(scale.column) / _SECONDS_A_DAY if kind == "datetime" else self.inputs.number(scale.column)
        if kind == "vector":
            value = value.columns([int(scale.part)]).as_float32()
        within = ((value - scale.center) / scale.scale).clip(-FURTHEST, FURTHEST)
        return value.apply("IsNaN").where(np.nan, within).as_float32()

    def _code(self, levels: Levels) -> Value:
        if not levels.part:
            return self.inputs.coded(levels.column, levels.names, levels.encode)
        seconds = self._seconds(levels.column)
        is_gap, days = seconds.apply("IsNaN"), np.arange(_DAYS_IN_400_YEARS).astype("M8[D]")
        # Each part of the calendar repeats: its unit in seconds, and its values through one period.
        unit, period = {
            "month": (_SECONDS_A_DAY, days.astype("M8[M]").astype(int) % 12 + 1),
            "weekday": (_SECONDS_A_DAY, (np.arange(7) + 3) % 7),
            "hour": (3600, np.arange(24)),
        }[levels.part]
        steps = (is_gap.where(0, seconds) / unit).apply("Floor")
        steps -= (steps / len(period)).apply("Floor") * len(period)
        codes = levels.encode(pa.array(period).dictionary_encode()).astype(np.int8)
        return is_gap.where(MISSING, steps.look_up(codes).as_number())

    @cached_property
    def for_trees(self) -> Value:
        return side_by_side([*self.numbers, *self.effects])

    def for_linear(self, tamed: bool = False) -> Value:
        columns = [*self._filled(tamed), *self._gaps()]
        for levels, code, effects in zip(self.categories, self.codes, self.effects, strict=True):
            columns += [code.equals(levels.indicated.astype(float)).as_number()] * bool(len(levels.indicated))
            columns += [effects] * levels.is_many_valued
        return side_by_side(columns)

    def for_distances(self) -> Value:
        return side_by_side([*self._filled(tamed=True), *self._gaps(), *map(_tame, self.effects)])

    @cached_property
    def binned(self) -> list[Value]:
        return [
            value.apply("IsNaN").where(len(scale.edges) + 1, value.count_above(scale.edges))
            for scale, value in zip(self.scales, self.numbers, strict=True)
        ] + self.codes

    def _filled(self, tamed: bool) -> list[Value]:
        filled = [value.apply("IsNaN").where(0, value) for value in self.numbers]
        return list(map(_tame, filled)) if tamed else filled

    def _gaps(self) -> list[Value]:
        pairs = zip(self.scales, self.numbers, strict=True)
        return [value.apply("IsNaN").as_number() for scale, value in pairs if scale.has_gaps]


def _tame(values: Value) -> Value:
    return values / (1 + values * values / 16).apply("Sqrt")
