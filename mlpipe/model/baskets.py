"""Recommending items for baskets, which come as lists or as rows that share an id."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpipe.contract.columns import Column, Reading
from mlpipe.data.keys import combine, hash_rows
from mlpipe.estimators.baskets import BasketEncoder, baskets_of, gather, run_starts
from mlpipe.io.arrays import one_array
from mlpipe.io.cast import conform
from mlpipe.io.cells import is_list
from mlpipe.io.headers import match_headers
from mlpipe.model.model import Model, Observer
from mlpipe.model.problems import check_columns, problems
from mlpipe.model.row_expectations import broken_expectations
from mlpipe.stored import stored


@stored
@dataclass(frozen=True)
class BasketModel(Model):
    encoder: Any
    fitted: Any
    seen: tuple[pd.Index, np.ndarray] | None = None
    """While batches are scored: the key of each basket in them, and its best rules."""

    @property
    def basket(self) -> str | None:
        return self.encoder.basket

    def for_batches(self, batches: Callable[[], Iterable[pa.Table]], reading: Reading) -> Model:
        keyed = [
            read[:2] for raw in (batches() if self.basket else ()) if (read := self._read(raw, reading))[0] is not None
        ]
        if not keyed:
            return self
        keys, lists = zip(*keyed, strict=True)
        return replace(self, seen=self._by_basket(np.concatenate(keys), pa.concat_arrays(lists)))

    def score(
        self, raw: pa.Table, explain: bool = False, reading: Reading | None = None, observe: Observer | None = None
    ) -> dict[str, pa.Array]:
        """Every row of a basket gets that basket's answer."""
        keys, lists, flags = self._read(raw, reading or self.input_reading, self.expectations)
        if keys is None:
            best = self.fitted.best_rules(baskets_of(lists))
        else:
            baskets, by_basket = self.seen or self._by_basket(keys, lists)
            best = by_basket[baskets.get_indexer(keys)]
        return self._columns(best, explain) | {"problems": flags}

    def score_cast(
        self, table: pa.Table, explain: bool = False, observe: Observer | None = None
    ) -> dict[str, pa.Array]:
        return self._columns(self.fitted.best_rules(self.encoder.encode(table)), explain)

    def _read(
        self, raw: pa.Table, reading: Reading, expectations: Iterable[dict[str, Any]] = ()
    ) -> tuple[np.ndarray | None, pa.ListArray, pa.Array]:
        """Each row's basket, if rows have an id; its items; and the rules of the contract that it breaks."""
        ((name, column),) = self.input_columns.items()
        places = match_headers(raw.column_names, [name, *filter(None, [self.basket])])
        lists = [place for place, field in enumerate(raw.schema) if is_list(field.type)]
        if name not in places and len(lists) == 1:
            raw, places[name] = raw.set_column(lists[0], name, raw.column(lists[0])), lists[0]
        if column.type != "items" and (places.get(name) in lists or self.basket not in places):
            column = Column(type="items", missing_values=column.missing_values, spellings=column.spellings)
        conformed = conform(raw, {name: column}, reading)
        check_columns({name: column}, conformed)
        items = gather(one_array(conformed.table[name]), np.arange(len(raw))).cast(pa.list_(pa.string()))
        # A rule about a row's one item says nothing of a list.
        applying = [each for each in expectations if name not in each["columns"] or column is self.input_columns[name]]
        flags = problems({name: column}, conformed, broken_expectations(applying, raw, reading))
        if not self.basket or self.basket not in places:
            return None, items, flags
        ids = conform(raw, {self.basket: Column(type="category")}, reading).table
        keys, alone = hash_rows(ids, [self.basket]), np.flatnonzero(ids.column(0).is_null())
        if len(alone):  # A row without an id is a basket of its own, and is known by what it holds.
            keys[alone] = combine(hash_rows(pa.table({name: items.take(alone)}), [name]), np.ones(1))
        return keys, items, flags

    def _by_basket(self, keys: np.ndarray, lists: pa.ListArray) -> tuple[pd.Index, np.ndarray]:
        order = np.argsort(keys)
        starts = run_starts(keys[order])
        return pd.Index(keys[order[starts]]), self.fitted.best_rules(baskets_of(gather(lists.take(order), starts)))

    def _columns(self, best: np.ndarray, explain: bool) -> dict[str, pa.Array]:
        rules, applied = self.fitted, best[best >= 0]
        offsets = pa.array(np.append(0, np.cumsum((best >= 0).sum(axis=1))), pa.int32())
        both, left, _ = rules.counts[0]
        cells = {
            "prediction": pa.array(rules.items, pa.string()).take(rules.right[applied]),
            "confidence": pa.array((both / left)[applied]),
        }
        if explain:
            cells["reasons"] = pa.array(rules.texts, pa.string()).take(applied)
        return {name: pa.ListArray.from_arrays(offsets, values) for name, values in cells.items()}


def model_type(encoder: Any) -> type[Model]:
    """The kind of model that reads raw rows for this encoder."""
    return BasketModel if isinstance(encoder, BasketEncoder) else Model
