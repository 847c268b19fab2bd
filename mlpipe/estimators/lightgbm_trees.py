"""Growing and scoring LightGBM trees, which are kept as LightGBM's own model text."""

import os
from functools import lru_cache
from typing import Any

import numpy as np

# One thread a fit: LightGBM ignores OMP_NUM_THREADS, and Dask already runs one fit on each core.
_REPEATABLE = {"num_threads": 1, "deterministic": True, "force_row_wise": True, "verbosity": -1}

# What shapes the trees, with scikit-learn's names beside LightGBM's. The rest read files or open ports.
_SETTABLE: dict[str, tuple[str, ...]] = {
    "num_iterations": ("n_estimators", "max_iter"),
    "num_leaves": ("max_leaf_nodes",),
    "min_data_in_leaf": ("min_child_samples", "min_samples_leaf"),
    "min_sum_hessian_in_leaf": ("min_child_weight",),
    "min_gain_to_split": ("min_split_gain",),
    "lambda_l1": ("reg_alpha",),
    "lambda_l2": ("reg_lambda", "l2_regularization"),
    "bagging_fraction": ("subsample", "max_samples"),
    "bagging_freq": ("subsample_freq",),
    "feature_fraction": ("colsample_bytree",),
    "feature_fraction_bynode": ("colsample_bynode", "max_features"),
    **dict.fromkeys(("learning_rate", "max_depth", "max_bin", "max_delta_step", "extra_trees", "path_smooth"), ()),
}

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


@lru_cache(maxsize=256)
def booster(text: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=text)


def margins(text: str, x: np.ndarray, raw: bool = True) -> np.ndarray:
    """Scores, one column for each output."""
    threads = 1 if len(x) < 1000 else int(os.environ.get("OMP_NUM_THREADS", "0"))
    return booster(text).predict(x, raw_score=raw, num_threads=threads).reshape(len(x), -1)


def objective(classes: int) -> dict[str, Any]:
    if classes > 2:
        return {"objective": "multiclass", "num_class": classes}
    return {"objective": "binary" if classes else "regression"}


def main_names(params: dict[str, Any]) -> dict[str, Any]:
    """LightGBM has many names for each parameter, and silently prefers the main one."""
    return {main: params[name] for main, names in _SETTABLE.items() for name in (*names, main) if name in params}


def parameters() -> set[str]:
    return {name for main, names in _SETTABLE.items() for name in (main, *names)}
