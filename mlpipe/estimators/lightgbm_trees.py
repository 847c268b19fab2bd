"""Growing and scoring LightGBM trees, which are kept as LightGBM's own model text."""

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
    return text.count("\nTree=") // int(_fields(text.partition("\nTree=")[0])["num_tree_per_iteration"])


def trees_of(text: str) -> Trees:
    """LightGBM's model text is part of our stored format, so it is read here, and scoring needs no LightGBM."""
    header, *blocks = text.partition("\nend of trees")[0].split("\nTree=")
    parts, roots = [_nodes(_fields(block)) for block in blocks], [0]
    for columns, *_ in parts:
        roots.append(roots[-1] + len(columns))
    columns, thresholds, gaps_go_left, _, values = (np.concatenate(each) for each in zip(*parts, strict=True))
    children = np.concatenate([root + part[3] for root, part in zip(roots, parts, strict=False)])
    values = values / len(blocks) if "\naverage_output" in header else values
    groups = int(_fields(header)["num_tree_per_iteration"])
    return Trees(np.array(roots[:-1]), columns, thresholds, gaps_go_left, children, values[:, None], groups)


def _fields(block: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in block.splitlines() if "=" in line)


def _nodes(tree: dict[str, str]) -> tuple[np.ndarray, ...]:
    """The splits, then the leaves."""
    names = ("split_feature", "threshold", "decision_type", "left_child", "right_child", "leaf_value")
    columns, thresholds, kinds, left, right, values = (np.array(tree.get(name, "").split(), float) for name in names)
    kinds, children = kinds.astype(int), np.column_stack([left, right]).astype(int).ravel()
    # A column that had no gaps in training takes one as zero.
    gaps_go_left = np.where(kinds & _KNOWS_GAPS, kinds & _GAPS_LEFT > 0, thresholds >= 0)
    children = np.append(
        np.where(children < 0, len(kinds) + ~children, children), np.repeat(len(kinds) + np.arange(len(values)), 2)
    )
    splits = (np.pad(each, (0, len(values))) for each in (columns.astype(int), thresholds, gaps_go_left))
    return *splits, children, np.pad(values, (len(kinds), 0))


def objective(classes: int) -> dict[str, Any]:
    if classes > 2:
        return {"objective": "multiclass", "num_class": classes}
    return {"objective": "binary" if classes else "regression"}


def main_names(params: dict[str, Any]) -> dict[str, Any]:
    """LightGBM has many names for each parameter, and silently prefers the main one."""
    return {main: params[name] for main, names in _SETTABLE.items() for name in (*names, main) if name in params}


def parameters() -> set[str]:
    return {name for main, names in _SETTABLE.items() for name in (main, *names)}
