"""The sections of a contract that bring in the team's own work: `derived` and `models`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from mlpipe.contract.columns import Column
from mlpipe.settings import Settings


def is_reference(text: str | None) -> bool:
    """
    >>> [is_reference(text) for text in ("team.py:build", "bank.models:build", "roc_auc")]
    [True, True, False]
    """
    return bool(re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", text or ""))


def _reference(text: str) -> str:
    if not is_reference(text):
        raise ValueError("write FILE.py:NAME, or package.module:NAME for installed code")
    return text


Reference = Annotated[str, AfterValidator(_reference)]


class Derived(Column):
    sql: str | None = Field(default=None, min_length=1)
    """A DuckDB expression over one row."""
    python: Reference | None = None
    """A function that takes a DataFrame of the `from` columns, and returns a value for each row."""
    inputs: tuple[str, ...] = Field(default=(), alias="from")
    arguments: dict[str, Any] = Field(default={}, alias="with")
    """Keyword arguments for the function."""

    @property
    def column(self) -> Column:
        return Column(**self.model_dump(include=set(Column.model_fields), exclude_defaults=True))

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.sql is None) == (self.python is None):
            raise ValueError("give either sql or python")
        if self.python and not self.inputs:
            raise ValueError("list the columns that the function reads, such as from: [photo]")
        if self.sql and (self.inputs or self.arguments):
            raise ValueError("from and with are for python; an expression names its own columns")
        if self.type == "label":
            raise ValueError("a derived feature cannot be a label; use category")
        return self


class OwnModel(Settings):
    estimator: Reference | None = None
    """A function, as FILE.py:NAME, that returns an unfitted scikit-learn estimator."""
    score: str | None = None
    """A column that holds an existing score, such as a scorecard's points."""
    max_rows: int | None = Field(default=None, ge=100)
    """The most rows that one fit of the estimator is given."""
    keeps_monotone: bool = False
    """The estimator is built to keep the contract's monotone columns. Each fit is tested for it."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.estimator is None) == (self.score is None):
            raise ValueError("give either estimator or score")
        if self.score and (self.max_rows or self.keeps_monotone):
            raise ValueError("max_rows and keeps_monotone are for an estimator; remove them")
        return self
