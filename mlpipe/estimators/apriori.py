"""Apriori. Each pass counts the same candidates in every block and adds the counts, so they are exact."""

from collections import Counter
from itertools import combinations, groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlpipe.auditing.families import groupings
from mlpipe.errors import InputError
from mlpipe.estimators.base import Blocks, DistributedEstimator
from mlpipe.estimators.baskets import Baskets, count_itemsets
from mlpipe.estimators.rules import Rules
from mlpipe.limits import MAX_FREQUENT_ITEMS, MAX_ITEMSETS, MAX_RULES

Itemset = tuple[int, ...]
Group = tuple[str, str | None]

FEWEST_BASKETS_A_GROUP = 10
_MOST_GROUP_FIGURES = 200_000
_ROUNDING = 1 - 1e-12
"""0.07 of 100 baskets is 7, not the 7.000000000000001 of floats."""


class TooManyRules(InputError):
    def __str__(self) -> str:
        return (
            f"these settings give over {self.args[0]}. Under `association`, raise min_support or min_confidence, "
            "or set max_items."
        )


def _count_items(block: Baskets) -> Counter[str]:
    counts = np.bincount(block.held.indices, minlength=len(block.names))
    return Counter(dict(zip(block.names, counts.tolist(), strict=True)))


def _count_pairs(block: Baskets, items: list[str]) -> sparse.csr_array:
    held = block.of_items(items)
    return sparse.triu(held.T @ held, 1, "csr").astype(np.int64)


def _one_larger(level: dict[Itemset, int]) -> list[Itemset]:
    """The itemsets all of whose parts are frequent."""
    found: list[Itemset] = []
    for _, alike in groupby(sorted(level), lambda itemset: itemset[:-1]):
        joined = ((*first, second[-1]) for first, second in combinations(alike, 2))
        found += (
            itemset
            for itemset in joined
            if all(itemset[:at] + itemset[at + 1 :] in level for at in range(len(itemset) - 2))
        )
        if len(found) > 5 * MAX_ITEMSETS:
            raise TooManyRules(f"{5 * MAX_ITEMSETS:,} itemsets to count")
    return found


def _rules(items: list[str], counts: dict[Itemset, int], baskets: int, params: dict[str, Any]) -> Rules:
    found = [
        (left, right, (count, counts[left], counts[right,]))
        for itemset, count in counts.items()
        for at, right in enumerate(itemset)
        if (left := itemset[:at] + itemset[at + 1 :]) and count >= params["min_confidence"] * counts[left] * _ROUNDING
    ]
    if len(found) > MAX_RULES:
        raise TooManyRules(f"{MAX_RULES:,} rules")
    found.sort(key=lambda rule: (-rule[2][0] / rule[2][1], -rule[2][0], len(rule[0]), rule))
    width = max((len(left) for left, _, _ in found), default=1)
    return Rules(
        items,
        np.array([left + left[-1:] * (width - len(left)) for left, _, _ in found], np.int32).reshape(-1, width),
        np.array([right for _, right, _ in found], np.int32),
        [{}],
        np.array([baskets]),
        np.array([sides for _, _, sides in found], np.int64).reshape(-1, 3).T[None],
        params["recommend"],
    )


def _with_groups(blocks: Blocks, rules: Rules) -> Rules:
    """The largest groups, as many as there is room for. One of a few baskets would show what is in them."""
    labels = blocks.groups()
    sizes = blocks.total("count groups", _group_sizes, labels)
    largest = sorted(sizes, key=lambda group: (-sizes[group], str(group)))[
        : _MOST_GROUP_FIGURES // (len(rules.right) or 1)
    ]
    groups = sorted((group for group in largest if sizes[group] >= FEWEST_BASKETS_A_GROUP), key=str)
    if not groups or not len(rules.right):
        return rules
    pieces = zip(blocks.futures, labels, strict=True)
    counted = [blocks.submit("count rules by group", _count_by_group, *piece, groups, rules) for piece in pieces]
    counts = np.vstack([rules.counts, sum(blocks.client.gather(counted))])
    wheres, baskets = [{}, *(dict([group]) for group in groups)], np.append(rules.baskets, [sizes[g] for g in groups])
    return Rules(rules.items, rules.left, rules.right, wheres, baskets, counts, rules.most)


def _group_sizes(labels: pd.DataFrame) -> Counter[Group]:
    families = (grouping for column in labels for grouping in groupings(labels[[column]]) if grouping.columns)
    return Counter(
        {
            (family.columns[0], label): int(size)
            for family in families
            for (label,), size in zip(family.labels, family.total(), strict=True)
        }
    )


def _count_by_group(block: Baskets, labels: pd.DataFrame, groups: list[Group], rules: Rules) -> np.ndarray:
    sides = (np.column_stack([rules.left, rules.right]), rules.left, rules.right[:, None])
    members = (labels[column].isna() if label is None else labels[column] == label for column, label in groups)
    bits = (block[np.flatnonzero(member)].bits(rules.items) for member in members)
    return np.array([[count_itemsets(held, itemsets) for itemsets in sides] for held in bits])


class Apriori(DistributedEstimator):
    tasks = ("association",)
    block_cells, block_rows, explanation = np.inf, 1_000_000, "the rules themselves"

    def fit_blocks(self, blocks: Blocks) -> tuple[Rules, dict[str, Any]]:
        params, baskets = self.params, sum(blocks.sizes)
        fewest = params["min_support"] * baskets * _ROUNDING
        singles = blocks.total("count items", _count_items, blocks.futures)
        items = sorted(name for name, count in singles.items() if count >= fewest)
        if len(items) > MAX_FREQUENT_ITEMS:
            raise TooManyRules(f"{MAX_FREQUENT_ITEMS:,} frequent items")
        counts: dict[Itemset, int] = {(place,): singles[name] for place, name in enumerate(items)}
        pairs = blocks.total("count pairs", _count_pairs, blocks.futures, items).tocoo()
        candidates, found = np.column_stack([pairs.row, pairs.col]), pairs.data
        bits = blocks.each("index baskets", Baskets.bits, blocks.futures, items)
        while len(candidates):
            frequent = found >= fewest
            if len(counts) + frequent.sum() > MAX_ITEMSETS:
                raise TooManyRules(f"{MAX_ITEMSETS:,} frequent itemsets")
            level = dict(zip(map(tuple, candidates[frequent].tolist()), found[frequent].tolist(), strict=True))
            counts |= level
            candidates = np.array(_one_larger(level) if candidates.shape[1] != params["max_items"] else [], np.int32)
            if len(candidates):
                found = blocks.total("count itemsets", count_itemsets, bits, candidates)
        return _with_groups(blocks, _rules(items, counts, baskets, params)), params
