"""Growing and scoring LightGBM trees, which are kept as LightGBM's own model text."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from mlpipe.estimators.tree_kernel import Trees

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

_GAPS_LEFT, _KNOWS_GAPS = 2, 8
"""Bits of a split's `decision_type`."""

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


def booster(text: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=text)


def margins(text: str, x: np.ndarray) -> np.ndarray:
    """Raw scores, one column for each output."""
    return _scorer(text)(x)


@lru_cache(maxsize=256)
def _scorer(text: str) -> Callable[[np.ndarray], np.ndarray]:
    return trees_of(text).compiled()


def rounds_of(text: str) -> int:
    return text.count("\nTree=") // int(_field(text, "num_tree_per_iteration")[0])


def trees_of(text: str) -> Trees:
    """LightGBM's model text is part of our stored format, so it is read here, and scoring needs no LightGBM.

    Each tree's splits come first, then its leaves.
    """
    leaves = _field(text, "num_leaves").astype(int)
    splits, sizes = leaves - 1, 2 * leaves - 1
    roots, nodes = np.cumsum(sizes) - sizes, np.arange(sizes.sum())
    is_split = nodes < np.repeat(roots + splits, sizes)

    def by_node(values: np.ndarray, where: np.ndarray = is_split) -> np.ndarray:
        spread = np.zeros(len(nodes), values.dtype)
        spread[where] = values
        return spread

    children = np.column_stack([nodes, nodes])
    for side, name in enumerate(("left_child", "right_child")):
        child = _field(text, name).astype(int)
        children[is_split, side] = np.repeat(roots, splits) + np.where(
            child < 0, np.repeat(splits, splits) + ~child, child
        )
    thresholds, kinds = _field(text, "threshold"), _field(text, "decision_type").astype(int)
    # A column that had no gaps in training takes one as zero.
    gaps_go_left = np.where(kinds & _KNOWS_GAPS, kinds & _GAPS_LEFT > 0, thresholds >= 0)
    values = _field(text, "leaf_value") / (len(roots) if "\naverage_output\n" in text else 1)
    return Trees(
        roots,
        by_node(_field(text, "split_feature").astype(int)),
        by_node(thresholds),
        by_node(gaps_go_left),
        children.ravel(),
        by_node(values, ~is_split)[:, None],
        int(_field(text, "num_tree_per_iteration")[0]),
    )


def _field(text: str, name: str) -> np.ndarray:
    """Its numbers in all trees, end to end."""
    return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), float)


def objective(classes: int) -> dict[str, Any]:
    if classes > 2:
        return {"objective": "multiclass", "num_class": classes}
    return {"objective": "binary" if classes else "regression"}


def main_names(params: dict[str, Any]) -> dict[str, Any]:
    """LightGBM has many names for each parameter, and silently prefers the main one."""
    return {main: params[name] for main, names in _SETTABLE.items() for name in (*names, main) if name in params}


def parameters() -> set[str]:
    return {name for main, names in _SETTABLE.items() for name in (main, *names)}
