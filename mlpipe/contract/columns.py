"""What a contract says about one column, and about reading text files."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mlpipe.limits import MAX_VECTOR_SIZE
from mlpipe.settings import Scalar, Settings, Share

ColumnType = Literal["number", "integer", "category", "boolean", "datetime", "text", "vector", "items", "label"]


def _date_format(spelling: str) -> str:
    example = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        year = datetime.strptime(example.strftime(spelling), spelling).year
    except (ValueError, re.error):
        year = None
    if year != example.year:
        raise ValueError('write a date format with strptime codes, the year among them, such as "%d/%m/%Y"')
    return spelling


def _delimiter(mark: Any) -> str:
    mark = "\t" if mark in ("tab", "\\t") else mark
    if not isinstance(mark, str) or len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise ValueError('write one character, such as ";", or the word tab')
    return mark


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("this is not a text encoding; common ones are utf-8, cp1252, latin-1 and utf-16") from None
    return name


DateFormat = Annotated[str, AfterValidator(_date_format)]


class Column(Settings):
    type: ColumnType
    """vector is a fixed-length list of numbers, items is a list of names, and label is a class to predict."""
    minimum: float | None = None
    """A row with a smaller value is quarantined."""
    maximum: float | None = None
    """A row with a larger value is quarantined."""
    values: tuple[Scalar, ...] | None = None
    """The allowed values. A row with another value is quarantined."""
    spellings: tuple[str, ...] = ()
    """The usual spellings of the values, so that F is read as f and 2134 as 02134. New values are allowed."""
    required: bool = False
    """Every file must have this column. Every row must have a value, unless max_missing is set."""
    max_missing: Share | None = None
    """The largest share of all rows that may lack a value."""
    missing_values: tuple[str, ...] = ()
    """Cells that mean "missing" in this column, such as NA or -999."""
    unit: str | None = Field(default=None, min_length=1, max_length=20)
    """A unit that may be written beside the number, such as kg or %. 12% is read as 12."""
    unique: bool = False
    """If several rows have the same value, only the latest is kept."""
    feature: bool | None = None
    """Whether models learn from this column. They do by default, unless it is a group, id, time or weight."""
    monotone: Literal["increasing", "decreasing"] | None = None
    """The direction in which the predicted probability or number must move as this column rises."""
    format: DateFormat | None = None
    """How dates in text are spelled, such as %d/%m/%Y."""
    size: int | None = Field(default=None, ge=1, le=MAX_VECTOR_SIZE)
    """A vector's length."""

    @model_validator(mode="after")
    def _rules_suit_the_type(self) -> Self:
        if (self.minimum, self.maximum) != (None, None) and self.type not in ("number", "integer"):
            raise ValueError(f"minimum and maximum are for numbers, not {self.type}; remove them or change the type")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("minimum is above maximum, so no row could pass; swap them")
        if self.values is not None and self.type not in ("category", "label", "integer", "number"):
            raise ValueError(f"values is for categories and numbers, not {self.type}; remove it or change the type")
        if self.unit is not None and self.type not in ("number", "integer"):
            raise ValueError(f"unit is for numbers, not {self.type}; remove it or change the type")
        if self.monotone and self.type not in ("number", "integer", "boolean"):
            raise ValueError(f"monotone is for numbers and booleans, not {self.type}; remove it or change the type")
        if (self.type == "vector") != (self.size is not None):
            raise ValueError("a vector needs a size, and only a vector has one: {type: vector, size: 64}")
        return self


class Reading(Settings):
    """How to read CSV and Excel files."""

    missing_values: tuple[str, ...] = ()
    """Cells that mean "missing" in any column."""
    date_format: DateFormat | None = None
    """How dates are spelled in any column without a format of its own."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark; the other one separates thousands."""
    delimiter: Annotated[str, BeforeValidator(_delimiter)] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    header_row: int | None = Field(default=None, ge=1)
    """Which row names the columns, counting from 1 and leaving out empty rows."""
    sheet: str | None = None
    """Which sheet to read, of a workbook that has several."""
