"""Association rules with their counts, and recommending by them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlpipe.data.groups import group_name
from mlpipe.estimators.baskets import Baskets, holding_all
from mlpipe.stored import stored

_CELLS_AT_ONCE = 8_000_000
_RULES_IN_SUMMARY = 6


@stored
@dataclass(frozen=True)
class Rules:
    """The surest rule comes first."""

    items: list[str]
    left: np.ndarray
    """Places in `items` by [rule, item]. A short left side repeats its last item."""
    right: np.ndarray
    groups: list[dict[str, str | None]]
    """Everyone is the first."""
    baskets: np.ndarray
    """By group."""
    counts: np.ndarray
    """By [group, side, rule]: the baskets that hold both sides, the left, and the right."""
    most: int
    """Items to recommend."""

    def best_rules(self, x: Baskets) -> np.ndarray:
        """By [basket, rank]: the surest rule for each item that the basket lacks, or -1 where no more apply."""
        step = max(64, _CELLS_AT_ONCE // max(len(self.right), 1))
        found = np.full((len(x), self.most), -1)
        for start in range(0, len(x) if len(self.right) else 0, step):
            bits = x[start : start + step].bits(self.items)
            applies = holding_all(bits, self.left) & ~bits[self.right]
            cells = np.flatnonzero(np.unpackbits(applies.view(np.uint8), bitorder="little").view(bool))
            rule, basket = np.divmod(cells, 64 * bits.shape[1])
            first = ~pd.Index(basket * len(self.items) + self.right[rule]).duplicated()
            basket, rule = np.divmod(np.sort(basket[first] * len(self.right) + rule[first]), len(self.right))
            rank = np.arange(len(basket)) - np.searchsorted(basket, basket)
            kept = rank < self.most
            found[start + basket[kept], rank[kept]] = rule[kept]
        return found

    def margins(self, x: Baskets) -> np.ndarray:
        """The recommended items as `item_numbers`, and 0 where there are no more."""
        return np.append(item_numbers(self.items)[self.right], 0)[self.best_rules(x)]

    @cached_property
    def texts(self) -> list[str]:
        both, left, right = self.counts[0]
        figures = zip(self._sides, both / left, both * self.baskets[0] / (left * right), strict=True)
        return [
            f"{', '.join(first)} => {then} (confidence {confidence:.2f}, lift {lift:.2f})"
            for (first, then), confidence, lift in figures
        ]

    @cached_property
    def _sides(self) -> list[tuple[list[str], str]]:
        pairs = zip(self.left.tolist(), self.right.tolist(), strict=True)
        return [([self.items[side] for side in dict.fromkeys(left)], self.items[right]) for left, right in pairs]

    def explain(self, x: Baskets, outputs: Sequence[str]) -> dict[str, Any]:
        """Every rule, the highest lift first. A rule's `by_group` is in the order of `groups`."""
        sizes, counts = self.baskets.tolist(), self.counts.transpose(2, 0, 1).tolist()
        rules: list[dict[str, Any]] = []
        for (left, right), rule_counts in zip(self._sides, counts, strict=True):
            overall, *by_group = (_figures(size, *sides) for size, sides in zip(sizes, rule_counts, strict=True))
            rules.append({"left": left, "right": right, **overall, "by_group": by_group})
        order = sorted(range(len(rules)), key=lambda place: -rules[place]["lift"])
        opening = f"{len(rules):,} rules, counted in all {sizes[0]:,} baskets." + " The highest lifts:" * bool(rules)
        return {
            "kind": "rules",
            "summary": [opening, *(self.texts[place] for place in order[:_RULES_IN_SUMMARY])],
            "baskets": sizes[0],
            "groups": [
                {"where": where, "name": group_name(where), "baskets": size}
                for where, size in zip(self.groups[1:], sizes[1:], strict=True)
            ],
            "rules": [rules[place] for place in order],
        }


def item_numbers(names: Sequence[str] | np.ndarray) -> np.ndarray:
    """A positive number for each name, the same in every model, and exact as a float."""
    return (pd.util.hash_array(np.array(names, object)) >> np.uint64(12)) + 1.0


def _figures(baskets: int, both: int, left: int, right: int) -> dict[str, Any]:
    return {
        "count": both,
        "support": both / baskets,
        "confidence": both / left if left else None,
        "lift": both * baskets / (left * right) if left and right else None,
    }
