"""Growing and scoring LightGBM trees, which are kept as LightGBM's own model text."""

import os
from functools import lru_cache
from typing import Any

import numpy as np

# One thread a fit: LightGBM ignores OMP_NUM_THREADS, and Dask already runs one fit on each core.
_REPEATABLE = {"num_threads": 1, "deterministic": True, "force_row_wise": True, "verbosity": -1}

Check = tuple[np.ndarray, np.ndarray, np.ndarray | None]


def grow(
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None,
    params: dict[str, Any],
    rounds: int,
    check: Check | None = None,
) -> str:
    """With `check` rows and an `early_stopping_round` parameter, the trees end at the best round."""
    import lightgbm

    params = params | _REPEATABLE
    rows = lightgbm.Dataset(x, y, weight=weight, params=params)
    checks = [rows.create_valid(check[0], check[1], weight=check[2])] if check else None
    return lightgbm.train(params, rows, rounds, valid_sets=checks).model_to_string()


@lru_cache(maxsize=32)
def booster(text: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=text)


def margins(text: str, x: np.ndarray) -> np.ndarray:
    """Raw scores, one column for each output."""
    threads = 1 if len(x) < 1000 else int(os.environ.get("OMP_NUM_THREADS", "0"))
    return booster(text).predict(x, raw_score=True, num_threads=threads).reshape(len(x), -1)


def objective(classes: int) -> dict[str, Any]:
    if classes > 2:
        return {"objective": "multiclass", "num_class": classes}
    return {"objective": "binary" if classes else "regression"}
