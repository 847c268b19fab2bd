"""Metric names that MLflow accepts, from groups that can be any text."""

import re
from collections import Counter
from typing import Any

from mlpipe.io.storage import digest
from mlpipe.report.layout import without_small_groups

MOST_GROUP_METRICS = 300
_MEASURES = ("sensitivity", "specificity", "precision", "bias", "mae", "flag_rate", "hit_rate", "policy_value", "gain")
_WORST = {"sensitivity": min, "specificity": min, "precision": min, "mae": max}
_SIGNS = {"<": "lt", ">": "gt", "=": "eq", "+": "plus"}


def group_metrics(groups: list[dict[str, Any]], prefix: str = "") -> dict[str, float]:
    """Such as `sensitivity/sex/female`, with the worst group's as `worst_sensitivity`. The group table has the rest."""
    groups = without_small_groups(groups)
    singles = [group for group in groups if len(group["where"]) == 1]
    cases = [
        ((*next(iter(group["where"].items())), *([part["class"]] if "class" in part else [])), part)
        for group in singles
        for part in group.get("classes", [group])
    ]
    names = safe_names([path for path, _ in cases])
    values = {
        (measure, names[path]): value
        for path, part in cases
        for measure in (*_MEASURES, *(key for key in part if key.startswith("cluster_")))
        if (value := _value(part, measure)) is not None
    }
    judged = [group for group in groups if len(group["where"]) == 1 or group.get("gated")]
    parts = [part for group in judged for part in group.get("classes", [group])]
    worst = {
        f"{prefix}worst_{measure}": worst_of(found)
        for measure, worst_of in _WORST.items()
        if (found := [value for part in parts if (value := _value(part, measure)) is not None])
    }
    named = [(f"{prefix}{measure}/{name}", value) for (measure, name), value in values.items()]
    return worst | dict(named[:MOST_GROUP_METRICS])


def _value(group: dict[str, Any], measure: str) -> float | None:
    return group[measure].get("value") if isinstance(group.get(measure), dict) else None


def safe_names(paths: list[tuple[str | None, ...]]) -> dict[tuple[str | None, ...], str]:
    """Paths that would come out alike, also to a database that ignores case, each get an ending of their own.

    >>> list(safe_names([("income", "<=50K"), ("age", "65+"), ("site", None)]).values())
    ['income/lteq50K', 'age/65plus', 'site/missing']
    """
    names = {path: "/".join(map(_safe, path)) for path in paths}
    uses = Counter(name.casefold() for name in names.values())
    return {path: name if uses[name.casefold()] == 1 else f"{name}-{digest(path)[:6]}" for path, name in names.items()}


def _safe(text: str | None) -> str:
    spelled = "missing" if text is None else "".join(_SIGNS.get(character, character) for character in text)
    return re.sub(r"[^\w.\-]+", "_", spelled)[:60].strip(".") or "_"
