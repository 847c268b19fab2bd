"""The sections of a contract that are about time: when to retrain, and when to score."""

import re
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from mlpipe.settings import Settings

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"([1-9]\d{0,5}) ?([smhdw])", str(value))
    if not match:
        raise ValueError("write a whole number and a unit (s, m, h, d or w), such as 10m")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


Duration = Annotated[timedelta, BeforeValidator(_duration, json_schema_input_type=str)]


class Schedule(Settings):
    every: Duration | None = None
    """An interval, such as 10m or 1d."""
    cron: str | None = None
    """A cron schedule, in UTC."""

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if self.every and self.cron:
            raise ValueError("give either every or cron, not both")
        return self


class Retrain(Schedule):
    min_new_rows: int = Field(default=0, ge=0)
    """A scheduled run waits until this many rows are new."""
    window: Duration | None = None
    """Use only recent rows: those within this span of the latest `time`, such as 365d."""
    approval: bool = False
    """A winning model becomes the champion only after `mlpipe promote`."""
    keep_runs: int = Field(default=5, ge=1)
    """`mlpipe clean` keeps the losing models and the reports of this many runs."""


class Scoring(Schedule):
    data: str
    """The folder to watch. Each new file is scored once."""
    out: str
    """The folder for the scored files."""
