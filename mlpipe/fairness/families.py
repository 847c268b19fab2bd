"""Families of groups (everyone, each column's values, each pair's intersections) and the sums kept for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from mlpipe.fairness.groups import Where
from mlpipe.fairness.sketch import Sketch

Labels = tuple[str | None, ...]


@dataclass(frozen=True)
class Grouping:
    """How one family divides some rows. Only groups that have rows are listed."""

    columns: tuple[str, ...]
    labels: list[Labels]
    members: np.ndarray
    """Each row's place in `labels`."""

    def total(self, values: np.ndarray | None = None) -> np.ndarray:
        """By group, the sum of one value per row, or the number of rows."""
        return np.bincount(self.members, values, len(self.labels))


def groupings(groups: pd.DataFrame) -> Iterator[Grouping]:
    """Everyone, then each column of `group_labels`, then each pair of them. The missing value comes last.

    >>> frame = pd.DataFrame({"sex": ["f", "m", "f"], "site": ["a", None, "a"]}, dtype="category")
    >>> [(family.labels, family.total().tolist()) for family in groupings(frame)][-1]
    ([('f', 'a'), ('m', None)], [2, 1])
    """
    yield Grouping((), [()], np.zeros(len(groups), np.intp))
    levels = {column: [*groups[column].cat.categories, None] for column in groups}
    codes = {column: groups[column].cat.codes.to_numpy(np.intp) % len(levels[column]) for column in groups}
    for columns in [*combinations(groups.columns, 1), *combinations(groups.columns, 2)]:
        shape = [len(levels[column]) for column in columns]
        cells = np.ravel_multi_index([codes[column] for column in columns], shape)
        occupied = np.bincount(cells) > 0
        places = zip(columns, np.unravel_index(np.flatnonzero(occupied), shape), strict=True)
        labels = zip(*([levels[column][code] for code in found] for column, found in places), strict=True)
        yield Grouping(columns, list(labels), (np.cumsum(occupied) - 1)[cells])


@dataclass(frozen=True)
class Family:
    """Sums over the rows of each group. Arrays run over groups, then classes, then the amounts that a row adds."""

    columns: tuple[str, ...]
    labels: list[Labels]
    arrays: dict[str, np.ndarray]
    """`sums` of the amounts, always. For regression, `squares`: sums of the products of a row's amounts.

    With repeated ids, `pairs`: those products between different rows of one id, both in the group; and `touching`:
    the same where at least one is, so that everyone's `pairs` minus `touching` are the pairs of all other rows.
    """
    sketches: tuple[Sketch, ...] = ()
    """Scores by class. Intersections keep none."""

    def where(self, group: int) -> Where:
        return dict(zip(self.columns, self.labels[group], strict=True))

    def merged(self, other: "Family", levels: dict[str, list[str]]) -> "Family":
        ranks = [{label: rank for rank, label in enumerate([*levels[column], None])} for column in self.columns]
        labels = sorted({*self.labels, *other.labels}, key=lambda group: list(map(dict.get, ranks, group)))
        place = {group: index for index, group in enumerate(labels)}
        mine, theirs = (np.array([place[group] for group in part.labels], np.intp) for part in (self, other))
        arrays: dict[str, np.ndarray] = {}
        for part, places in ((self, mine), (other, theirs)):
            for name, array in part.arrays.items():
                arrays.setdefault(name, np.zeros((len(labels), *array.shape[1:])))[places] += array
        sketches = zip(self.sketches, other.sketches, strict=True)
        return Family(self.columns, labels, arrays, tuple(a.merged(mine, b, theirs) for a, b in sketches))


def sum_of_products(members: np.ndarray, groups: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """By group, the sum of every amount in `left` times every amount in `right`. The result must be symmetric."""
    products = np.empty((groups, len(left), len(left)))
    for i, j in zip(*np.triu_indices(len(left)), strict=True):
        products[:, i, j] = products[:, j, i] = np.bincount(members, left[i] * right[j], groups)
    return products


class Repeats:
    """The rows that share their id with another row."""

    def __init__(self, ids: np.ndarray) -> None:
        codes = pd.factorize(ids)[0]
        self.rows = np.flatnonzero(np.bincount(codes)[codes] > 1)
        self.ids = pd.factorize(codes[self.rows])[0]

    def products(self, grouping: Grouping, amounts_by_class: Iterator[np.ndarray]) -> dict[str, np.ndarray]:
        """`pairs` and `touching` of a Family, from the amounts of `self.rows`."""
        groups, members = len(grouping.labels), grouping.members[self.rows]
        parts, keys = pd.factorize(self.ids * groups + members)
        part_ids, part_groups = np.divmod(keys, groups)
        pairs, touching = [], []
        for amounts in amounts_by_class:
            inside = np.array([np.bincount(parts, amount) for amount in amounts])
            within = sum_of_products(part_groups, groups, inside, inside)
            within -= sum_of_products(members, groups, amounts, amounts)
            pairs.append(within)
            if len(keys) > part_ids.max() + 1:  # some id has rows in several groups
                outside = np.array([np.bincount(part_ids, amount)[part_ids] for amount in inside]) - inside
                both = inside + outside
                across = sum_of_products(part_groups, groups, both, both)
                across -= sum_of_products(part_groups, groups, inside, inside)
                within = within + across - sum_of_products(part_groups, groups, outside, outside)
            touching.append(within)
        return {"pairs": np.stack(pairs, axis=1), "touching": np.stack(touching, axis=1)}
