"""Families of groups (everyone, each column's values, each pair's intersections) and the sums kept for them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from mlpipe.auditing.sketch import Sketch
from mlpipe.data.groups import Where

Labels = tuple[str | None, ...]
AmountsByClass = Callable[[np.ndarray], Iterable[np.ndarray]]
"""Given some rows' numbers: for each class, an array over amounts and those rows."""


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


def sum_of_products(amounts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """By group, the sum of every amount times every other. The rows come group by group, `sizes` of each."""
    return np.array([part @ part.T for part in np.split(amounts, np.cumsum(sizes), axis=1)])[:-1]


class Repeats:
    """The rows that share their id with another row."""

    def __init__(self, ids: np.ndarray) -> None:
        codes = pd.factorize(ids)[0]
        self.rows = np.flatnonzero(np.bincount(codes)[codes] > 1)
        self.ids = pd.factorize(codes[self.rows])[0]

    def products(self, grouping: Grouping, amounts_of: AmountsByClass) -> dict[str, np.ndarray]:
        """`pairs` and `touching` of a Family. A part is the rows of one id in one group."""
        groups, members, ids = len(grouping.labels), grouping.members[self.rows], self.ids.max() + 1
        order = np.argsort(members, kind="stable")
        parts, keys = pd.factorize((members * ids + self.ids)[order])
        part_groups, part_ids = np.divmod(keys, ids)
        row_counts, part_counts = (np.bincount(each, minlength=groups) for each in (members, part_groups))
        pairs, touching = [], []
        for amounts in amounts_of(self.rows[order]):
            inside = np.array([np.bincount(parts, amount) for amount in amounts])
            with_itself = sum_of_products(amounts, row_counts)
            pairs.append(sum_of_products(inside, part_counts) - with_itself)
            if len(keys) == ids:  # no id has rows in two groups
                touching.append(pairs[-1])
                continue
            whole = np.array([np.bincount(part_ids, amount)[part_ids] for amount in inside])
            outside = sum_of_products(whole - inside, part_counts)
            touching.append(sum_of_products(whole, part_counts) - outside - with_itself)
        return {"pairs": np.stack(pairs, axis=1), "touching": np.stack(touching, axis=1)}
