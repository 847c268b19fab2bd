"""Targets that arrive in files of their own, and are joined to the rows by id."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe import stored
from mlpipe.contract.model import Contract
from mlpipe.data.keys import hash_rows, is_among
from mlpipe.data.row_rules import broken_rules
from mlpipe.data.rules import compile_rules
from mlpipe.errors import FileError, listed
from mlpipe.io.arrays import as_floats, look_up, one_array
from mlpipe.io.cast import Conformed, conform
from mlpipe.io.files import DataFile
from mlpipe.io.labels import label_spellings
from mlpipe.io.read import naming, read_file
from mlpipe.io.storage import Storage
from mlpipe.limits import MAX_CLASSES


@stored.stored
@dataclass(frozen=True)
class LateLabels:
    keys: np.ndarray
    """Sorted: the hashes of the ids."""
    values: np.ndarray
    """Numbers, or places among `classes`."""
    classes: list[str] | None
    """Label keys; None where the target is a number."""

    def of(self, keys: np.ndarray, own: pa.ChunkedArray | None = None) -> pa.ChunkedArray:
        """The target of the rows with these ids. It takes the place of a row's `own`, as its correction."""
        is_known, values = is_among(keys, self.keys), np.zeros(len(keys))
        values[is_known] = self.values[np.searchsorted(self.keys, keys[is_known])]
        if self.classes is None:
            numbers = pa.chunked_array([pa.array(values, mask=~is_known)])
            return numbers if own is None else pc.coalesce(numbers.cast(own.type), own)
        classes, places = list(self.classes), np.where(is_known, values, -1).astype(np.int32)
        if own is not None:
            labels = one_array(own)
            classes += [key for key in labels.dictionary.to_pylist() if key not in classes]
            own_places = np.array([classes.index(key) for key in labels.dictionary.to_pylist()], np.int32)
            places = np.where(is_known, places, look_up(labels, own_places, -1))
        joined = pa.DictionaryArray.from_arrays(pa.array(places, mask=places < 0), pa.array(classes, pa.string()))
        return pa.chunked_array([joined if own is None else joined.cast(own.type)])


@dataclass(frozen=True)
class LabelFile:
    """What one file gives."""

    labels: pd.Series = field(default_factory=lambda: pd.Series(index=np.zeros(0, np.uint64)))
    """By the hash of the id."""
    spellings: dict[str, Any] = field(default_factory=dict)
    unused: dict[str, int] = field(default_factory=dict)
    """Rows by the rule that they break."""
    rejected: str | None = None


def read_label_file(contract: Contract, file: DataFile) -> LabelFile:
    try:
        with naming(file):
            return _read(contract, file)
    except FileError as error:
        return LabelFile(rejected=str(error).removeprefix(f"{file.name}: "))


def merge_labels(contract: Contract, files: list[LabelFile]) -> LateLabels:
    """The files come from the earliest to arrive. Of two labels for one id, the later counts."""
    labels = pd.concat([file.labels for file in files if len(file.labels)] or [LabelFile().labels])
    labels = labels[~labels.index.duplicated(keep="last")].sort_index()
    keys = labels.index.to_numpy(np.uint64)
    if contract.label != contract.target:
        return LateLabels(keys, labels.to_numpy(float), None)
    places, classes = pd.factorize(labels, sort=True)
    return LateLabels(keys, places.astype(np.int32), list(classes))


@lru_cache(maxsize=1)
def stored_labels(file: Storage) -> LateLabels:
    """The file is named by its content."""
    with file.open() as stream:
        return stored.loads(stream.read())


def _read(contract: Contract, file: DataFile) -> LabelFile:
    id_, target = str(contract.id), str(contract.target)
    columns = {name: contract.all_columns[name] for name in (id_, target)}
    pieces, spellings, unused, rows = [], dict[str, Any](), Counter[str](), 0
    for raw in filter(len, read_file(file, contract.reading, columns)):
        conformed = conform(raw, columns, contract.reading)
        if conformed.absent:
            raise FileError(
                f"it has no column {listed(map(repr, conformed.absent))}. A label file needs the id and the target."
            )
        table, is_usable = conformed.table, np.array(conformed.table[target].is_valid())
        for rule, broken in _broken(contract, conformed).items():
            unused[rule] += len(broken)
            is_usable[broken] = False
        rows, table = rows + len(raw), table.filter(is_usable)
        if is_label := contract.label == target:
            spellings |= label_spellings(raw, target, columns[target], contract.reading)
            if len(spellings) > MAX_CLASSES:
                raise FileError(f"{target} has over {MAX_CLASSES} classes. Merge some, or use task: regression.")
        values = table[target].cast(pa.string()).to_pandas().array if is_label else as_floats(table[target])
        pieces.append(pd.DataFrame({"key": hash_rows(table, [id_]), "label": values}))
    if not pieces:
        return LabelFile()
    pairs = pd.concat(pieces).drop_duplicates()
    is_unclear = pairs.key.duplicated(keep=False)
    unused[f"an {id_} may have only one {target} in a file"] = int(is_unclear.sum())
    if unused.total() > contract.validation.max_bad_rows * rows:
        rules = listed((f"{rule} ({count:,} rows)" for rule, count in (+unused).most_common()), 3)
        raise FileError(
            f"more of its {rows:,} rows break a rule than the {contract.validation.max_bad_rows:.0%} that "
            f"validation.max_bad_rows allows: {rules}. Fix the file, or the rule."
        )
    return LabelFile(pairs[~is_unclear].set_index("key").label, spellings, dict(+unused))


def _broken(contract: Contract, conformed: Conformed) -> dict[str, np.ndarray]:
    """An empty label is only not known yet."""
    names = set(conformed.table.column_names)
    rules = [rule for rule in compile_rules(contract) if rule.scope == "row" and names.issuperset(rule.columns)]
    return broken_rules(contract, rules, conformed.table, [conformed], np.zeros(1, int))
