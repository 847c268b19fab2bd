"""One column of a contract that is being drafted, with the sample of it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column, Reading
from mlpipe.data.names import is_named_as_code, words_of
from mlpipe.io.cast import Conformed, conform
from mlpipe.io.cells import as_text, plain

MOST_UNREADABLE = 0.02


@dataclass
class Drafted:
    name: str
    raw: pa.Table
    """The sample's cells, alone in a table."""
    reading: Reading
    settings: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def type(self) -> str:
        return self.settings["type"]

    @property
    def words(self) -> list[str]:
        return words_of(self.name)

    @property
    def is_named_as_code(self) -> bool:
        return is_named_as_code(self.name)

    @cached_property
    def cells(self) -> pa.Array:
        """The sample, cast."""
        return plain(self.conformed(self.settings).table.column(0))

    @cached_property
    def present(self) -> pa.Array:
        return self.cells.drop_null()

    @cached_property
    def distinct(self) -> int:
        return len(self.present) if pa.types.is_nested(self.cells.type) else len(self.present.unique())

    def conformed(self, settings: dict[str, Any]) -> Conformed:
        return conform(self.raw, {self.name: Column(**settings)}, self.reading)

    def odd_cells(self, settings: dict[str, Any]) -> list[str]:
        """The cells that are unreadable under these settings, as written."""
        bad = self.conformed(settings).unreadable.get(self.name, np.zeros(0, bool))
        return [cell.strip() for cell in as_text(plain(self.raw.column(0)).filter(bad)).to_pylist()] if len(bad) else []

    def retype(self, **settings: Any) -> None:
        self.settings = settings
        for cached in ("cells", "present", "distinct"):
            self.__dict__.pop(cached, None)

    def switch_off(self, reason: str) -> None:
        if self.conformed(self.settings).unreadable and self.type not in ("vector", "items"):
            self.retype(type="category")  # No row is lost over a column that is not used.
            self.remarks.clear()
        self.settings["feature"] = False
        self.remarks.insert(0, reason)


def share(texts: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(texts, pattern)).as_py()
