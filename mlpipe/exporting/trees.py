"""Trees as ONNX's TreeEnsemble."""

import numpy as np
from onnx import numpy_helper

from mlpipe.estimators.tree_kernel import Trees
from mlpipe.exporting.graph import Value, side_by_side


def sum_of_leaves(trees: Trees, x: Value) -> Value:
    """A leaf has one value in ONNX, so trees with several outputs are written once for each."""
    nodes = np.arange(len(trees.columns))
    left, right = trees.children.reshape(-1, 2).T
    is_leaf = left == nodes
    is_split = ~is_leaf | np.isin(nodes, trees.roots)  # A tree of one leaf still needs a split to start from.
    place = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(is_split)) - 1
    tree_of_leaf = np.searchsorted(trees.roots, nodes[is_leaf], side="right") - 1
    whole_numbers = {
        "tree_roots": np.cumsum(is_split)[trees.roots] - 1,
        "nodes_featureids": trees.columns[is_split],
        "nodes_missing_value_tracks_true": trees.gaps_go_left[is_split],
        "nodes_truenodeids": place[left[is_split]],
        "nodes_trueleafs": is_leaf[left[is_split]],
        "nodes_falsenodeids": place[right[is_split]],
        "nodes_falseleafs": is_leaf[right[is_split]],
        "leaf_targetids": tree_of_leaf % trees.groups,
    }
    shape = {name: values.astype(int).tolist() for name, values in whole_numbers.items()} | {
        "nodes_splits": numpy_helper.from_array(trees.thresholds[is_split].astype(float)),
        "nodes_modes": numpy_helper.from_array(np.zeros(is_split.sum(), np.uint8)),  # True if at most the threshold.
        "n_targets": trees.groups,
    }
    weights = [numpy_helper.from_array(values.astype(float)) for values in trees.values[is_leaf].T]
    return side_by_side([x.apply("TreeEnsemble", domain="ai.onnx.ml", leaf_weights=each, **shape) for each in weights])
