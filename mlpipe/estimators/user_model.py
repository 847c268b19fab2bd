"""A fitted estimator of the user's: the DataFrame that it is given, its margins, and how it is stored."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.code import MODULE_PREFIX, Code
from mlpipe.errors import UserCodeError
from mlpipe.estimators.base import contrast, one_hot
from mlpipe.features.cells import Cells
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_SMALLEST_CHANCE = 1e-12


@stored
@dataclass(frozen=True)
class FrameLayout:
    """Keeps from an estimator what it never met in training, and might refuse: a new category, or a first gap."""

    types: dict[str, str]
    categories: dict[str, list[str]]
    fills: dict[str, Any]
    """For the columns that had no gaps."""

    def frame(self, cells: Cells) -> pd.DataFrame:
        return pd.DataFrame({name: self._series(name, cells) for name in self.types})

    def _series(self, name: str, cells: Cells) -> pd.Series:
        values, kind = cells.columns[name], self.types[name]
        if kind == "category":
            known = self.categories[name]
            codes = pc.index_in(values, pa.array(known, values.type)).fill_null(self.fills.get(name, -1))
            return pd.Series(pd.Categorical.from_codes(codes.to_numpy(), known))
        series = values.to_pandas()
        if name not in self.fills or not values.null_count:
            return series
        if kind in ("vector", "items"):
            return pd.Series([np.asarray(self.fills[name]) if cell is None else cell for cell in series])
        return series.fillna(pd.Timestamp(self.fills[name]) if kind == "datetime" else self.fills[name])


def fit_layout(cells: Cells, types: dict[str, str]) -> FrameLayout:
    categories, fills = {}, dict[str, Any]()
    for name, kind in types.items():
        values = cells.columns[name]
        if kind == "category":
            counts = values.to_pandas().value_counts().sort_index()
            categories[name] = counts.index.tolist()
        if values.null_count:
            continue
        if kind == "category":
            fills[name] = int(counts.argmax())
        elif kind == "datetime":
            fills[name] = values.to_pandas().median().isoformat()
        elif kind == "vector":
            fills[name] = values.flatten().to_numpy().reshape(len(values), -1).mean(axis=0)
        else:
            fills[name] = {"text": "", "items": []}.get(kind, cells.typical_values[name][0])
    return FrameLayout(types, categories, fills)


@stored
@dataclass(frozen=True)
class UserModel:
    code: Code
    """Without its files, once the estimator is known to need none of them."""
    layout: FrameLayout
    classes: int
    data: bytes
    skops_types: list[str] | None = None
    """The types to trust if `data` is a skops file. None if it is a pickle."""
    imports: Sequence[str] = ()
    """The top-level packages that it needs."""
    example: Any = None
    """Some rows to try the stored form on. They are not stored."""

    @classmethod
    def of(cls, estimator: Any, code: Code, layout: FrameLayout, classes: int, example: pd.DataFrame) -> Self:
        import cloudpickle

        imports = sorted({*code.imports, type(estimator).__module__.partition(".")[0], "sklearn", "cloudpickle"})
        model = cls(code, layout, classes, cloudpickle.dumps(estimator), None, imports, example)
        vars(model)["estimator"] = estimator
        return model

    def __getstate__(self) -> dict[str, Any]:
        """Another process must load the user's code before it can unpickle the estimator."""
        return {name: value for name, value in vars(self).items() if name != "estimator"}

    @property
    def reference(self) -> str:
        return self.code.reference

    @property
    def holds_code(self) -> bool:
        return self.as_stored.skops_types is None or bool(self.as_stored.code.files)

    @cached_property
    def estimator(self) -> Any:
        return self.load()

    def load(self) -> Any:
        if self.code.files:
            self.code.module()
        with self.code.running():
            if self.skops_types is None:
                return pickle.loads(self.data)
            import skops.io

            return skops.io.loads(self.data, trusted=self.skops_types)

    @cached_property
    def as_stored(self) -> Self:
        """In skops' format if the estimator comes back from that with the same scores. That is slow, so it waits."""
        if self.example is None:
            return replace(self)
        import skops.io

        with suppress(Exception):  # It fails in many ways for what it cannot hold.
            data = skops.io.dumps(self.estimator)
            types = skops.io.get_untrusted_types(data=data)
            is_own = any(name.startswith(MODULE_PREFIX) for name in types)
            imports = sorted({*self.imports, *(name.partition(".")[0] for name in types), "skops"})
            code = self.code if is_own else replace(self.code, files={})
            saved = replace(self, code=code, data=data, skops_types=types, imports=imports, example=None)
            if np.allclose(saved.margins_of(self.example.copy()), self.margins_of(self.example.copy())):
                return saved
        return replace(self, example=None)

    def margins(self, x: Encoded) -> np.ndarray:
        assert x.cells
        if not len(x):
            return np.zeros((0, self.classes if self.classes > 2 else 1))
        return self.margins_of(self.layout.frame(x.cells))

    def margins_of(self, frame: pd.DataFrame) -> np.ndarray:
        estimator, outputs = self.estimator, self.classes if self.classes > 2 else 1
        with self.code.running():
            if self.classes and hasattr(estimator, "predict_proba"):
                chances = np.asarray(estimator.predict_proba(frame), float).reshape(len(frame), self.classes)
                margins = contrast(np.log(chances.clip(_SMALLEST_CHANCE)))
            elif self.classes and hasattr(estimator, "decision_function"):
                margins = estimator.decision_function(frame)
            elif self.classes > 2:
                margins = one_hot(np.ravel(estimator.predict(frame)), outputs)
            else:
                margins = estimator.predict(frame)
            margins = np.asarray(margins, float).reshape(len(frame), outputs)
        if not np.isfinite(margins).all():
            raise UserCodeError(f"{self.reference} gave scores that are not finite numbers.")
        return margins

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None
