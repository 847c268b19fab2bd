"""Draft the section of a contract that belongs to its task, guessing which columns have which job."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column
from mlpipe.contract.sections import AnomalySettings, AssociationSettings, ClusteringSettings
from mlpipe.data.keys import hash_rows
from mlpipe.drafting.drafted import Drafted, share
from mlpipe.errors import InputError, listed
from mlpipe.estimators.baskets import Baskets, baskets_of, gather, run_starts
from mlpipe.io.arrays import one_array
from mlpipe.io.cast import conform
from mlpipe.limits import MAX_CLASSES

# The likeliest name comes first.
_ITEMS = ("item", "items", "product", "products", "sku", "article", "stock", "description", "title")
_BASKETS = (
    "basket",
    "transaction",
    "order",
    "invoice",
    "receipt",
    "cart",
    "session",
    "visit",
    "customer",
    "member",
    "user",
)
_ACTIONS = ("action", "arm", "treatment", "offer", "variant", "decision", "item", "product", "ad")
_PROPENSITIES = ("propensity", "pscore", "probability", "prob", "p")
_FILLERS = {"id", "name", "code", "no", "number", "score", "taken", "logged", "logging", "chosen"}

_SUPPORTS = (0.01, 0.005, 0.002, 0.001, 0.0005, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_MOST_PAIRS, _FEWEST_BASKETS, _LARGE_BASKET, _MOST_ITEMS_TO_PAIR = 1000, 5, 6, 2000


@dataclass
class Section:
    settings: dict[str, Any] = field(default_factory=dict)
    reason: str = ""
    taken: list[str] = field(default_factory=list)
    """The columns that it has drafted."""
    id: str | None = None
    """A guess, where none was given."""


def clustering_section(*_: Any) -> Section:
    reason = "k is chosen from 2 to max_k, by Calinski-Harabasz index and silhouette; add k to fix it"
    return Section(ClusteringSettings().model_dump(exclude_none=True), reason)


def anomaly_section(*_: Any) -> Section:
    return Section(AnomalySettings().model_dump(), "the share of rows to flag")


def decision_section(free: dict[str, Drafted], named: dict[str, str], *_: Any) -> Section:
    numbers = (column for column in free.values() if column.type in ("number", "integer"))
    propensity = _pick("propensity", named, free, _by_name(numbers, _PROPENSITIES))
    others = (column for column in free.values() if column is not propensity and column.distinct <= MAX_CLASSES)
    action = _pick("action", named, free, _by_name(others, _ACTIONS))
    if propensity.type not in ("number", "integer"):
        raise InputError(f"the propensity {propensity.name!r} does not hold numbers. Name another with --propensity.")
    if not 2 <= action.distinct <= MAX_CLASSES:
        raise InputError(
            f"the action {action.name!r} has {action.distinct:,} different values, and 2 to {MAX_CLASSES} are needed. "
            "Merge some, or name another with --action."
        )
    action.remarks = [f"the action: {action.distinct} different ones"]
    action.retype(type="label" if action.type in ("text", "datetime") else action.type)
    propensity.retype(type="number")
    propensity.remarks = ["the propensity: how likely the logging policy was to take that action"]
    guessed = [role for role in ("action", "propensity") if role not in named]
    reason = f"{' and '.join(guessed)} guessed from the names, so check" if guessed else ""
    return Section({"action": action.name, "propensity": propensity.name}, reason, [action.name, propensity.name])


def association_section(free: dict[str, Drafted], named: dict[str, str], id_: str | None, first_rows: Any) -> Section:
    """`first_rows` reads some columns of consecutive rows, since a random sample would break baskets up."""
    lists = [column for column in free.values() if column.type == "items"]
    basket = (
        None
        if id_
        else _by_name((column for column in free.values() if column.type not in ("items", "vector")), _BASKETS)
    )
    others = [column for column in free.values() if column is not basket and column.name != named.get("item")]
    guess = _by_name(lists, _ITEMS) or next(iter(lists), None) or _by_name(others, _ITEMS)
    fewest = min(others, key=lambda column: column.distinct) if 0 < len(others) <= (1 if id_ or basket else 2) else None
    item = _pick("item", named, free, guess or fewest)
    rest = [column for column in free.values() if column is not item]
    is_list = item.type in ("items", "vector") or _has_lists_in_text(item, free.get(basket.name) if basket else None)
    guessed = None if id_ or is_list else _pick("id", {}, free, basket or (rest[0] if len(rest) == 1 else None)).name
    item.retype(type="items" if is_list else "category", required=True, max_missing=1)
    names = item.present.flatten().unique() if is_list else item.present.unique()
    if "NA" in names.to_pylist() and share(names, r"^[A-Z][A-Z0-9]{0,4}$") > 0.5:  # Beside K and GLU it is sodium.
        item.settings["spellings"] = ["NA"]
    item.remarks = ["the items: a list for each basket" if is_list else "the items: one in each row"]
    for column in (column for column in rest if column.name != guessed):
        column.remarks.clear()
        column.switch_off("rules are made of the items alone")
    limits = _limits(_sample_baskets(item, id_ or guessed, first_rows))
    reason = "a rule needs this share of all baskets, and must hold this often" + (
        "" if "item" in named else "; the item column is a guess"
    )
    return Section({"item": item.name, **limits}, reason, list(free), guessed)


def _has_lists_in_text(item: Drafted, basket: Drafted | None) -> bool:
    """Commas in a column part items only where no id gathers the rows."""
    has_commas = item.type in ("text", "category") and pc.mean(pc.match_substring(item.present, ",")).as_py() > 0.3
    return has_commas and (basket is None or basket.distinct == len(basket.cells))


def _by_name(columns: Iterable[Drafted], names: tuple[str, ...]) -> Drafted | None:
    """Of those whose names end in one of these, the best: item_id is an item, and item_price is not."""
    ranked = []
    for place, column in enumerate(columns):
        words = [word for word in column.words if word not in _FILLERS]
        if words and words[-1] in names:
            ranked.append((names.index(words[-1]), len(words), place, column))
    return min(ranked)[-1] if ranked else None


def _pick(role: str, named: dict[str, str], free: dict[str, Drafted], guess: Drafted | None) -> Drafted:
    column = free.get(named[role]) if role in named else guess
    if column is None:
        what = "basket" if role == "id" else role
        raise InputError(f"name the {what} column with --{role}. The columns that are left: {listed(free, 30)}.")
    return column


def _sample_baskets(item: Drafted, basket: str | None, first_rows: Any) -> Baskets:
    columns = {item.name: Column(**item.settings)} | ({basket: Column(type="category")} if basket else {})
    table = pa.concat_tables(conform(raw, columns, item.reading).table for raw in first_rows(list(columns)))
    table = table.unify_dictionaries().combine_chunks()
    keys = hash_rows(table, [basket]) if basket else np.arange(len(table))
    order = np.argsort(keys)
    return baskets_of(gather(one_array(table[item.name]).take(order), run_starts(keys[order])))


def _limits(baskets: Baskets) -> dict[str, Any]:
    """The usual limits, unless the pairs of items show that they would give no rules, or far too many."""
    singles = baskets.held.sum(axis=0)
    commonest = np.argsort(-singles, kind="stable")[:_MOST_ITEMS_TO_PAIR]
    held = baskets.held[:, commonest].astype(np.int32)
    pairs = np.triu((held.T @ held).toarray(), 1)
    _, rarer = np.nonzero(pairs)
    counts = pairs[pairs > 0]
    for confidence in (0.25, 0.1, 0.02):
        for support in (support for support in _SUPPORTS if support * len(baskets) >= _FEWEST_BASKETS):
            frequent = counts >= support * len(baskets)
            if frequent.sum() <= _MOST_PAIRS and (counts >= confidence * singles[commonest][rarer])[frequent].any():
                is_dense = singles[singles >= support * len(baskets)].sum() > _LARGE_BASKET * len(baskets)
                return {"min_support": support, "min_confidence": confidence} | ({"max_items": 3} if is_dense else {})
    return AssociationSettings().model_dump(include={"min_support", "min_confidence"})
