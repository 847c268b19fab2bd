"""What a contract says about one column, and about reading text files."""

from typing import Literal, Self

from pydantic import Field, model_validator

from mlpipe.limits import MAX_VECTOR_SIZE
from mlpipe.settings import Scalar, Settings, Share

ColumnType = Literal["number", "integer", "category", "boolean", "datetime", "text", "vector", "items", "label"]


class Column(Settings):
    type: ColumnType
    """A vector is a fixed-length list of numbers, items a list of names, and a label a class to predict."""
    minimum: float | None = None
    maximum: float | None = None
    values: tuple[Scalar, ...] | None = None
    """The only values allowed."""
    required: bool = False
    """Every file must have the column, and every row a value unless max_missing allows gaps."""
    max_missing: Share | None = None
    unique: bool = False
    feature: bool | None = None
    """Whether models learn from it. By default they do, unless it is a group or has another role."""
    format: str | None = None
    """How dates in text are spelled, such as %d/%m/%Y."""
    size: int | None = Field(None, ge=1, le=MAX_VECTOR_SIZE)
    """A vector's length."""

    @model_validator(mode="after")
    def _rules_suit_the_type(self) -> Self:
        if (self.minimum, self.maximum) != (None, None) and self.type not in ("number", "integer"):
            raise ValueError(f"minimum and maximum are for numbers, not {self.type}; remove them or change the type")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("minimum is above maximum, so no row could pass; swap them")
        if self.values is not None and self.type not in ("category", "label", "integer", "number"):
            raise ValueError(f"values is for categories and numbers, not {self.type}; remove it or change the type")
        if (self.type == "vector") != (self.size is not None):
            raise ValueError("a vector needs a size, and only a vector has one: {type: vector, size: 64}")
        return self


class Reading(Settings):
    """Settles what a text file leaves ambiguous."""

    missing_values: tuple[str, ...] = ()
    """Cells that mean "missing" in any column."""
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
