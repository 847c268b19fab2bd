"""How the terminal and the HTML report arrange and spell the JSON of an audit or a run."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from mlpipe.auditing.wording import amount as amount
from mlpipe.auditing.wording import is_too_small

Entry = Mapping[str, Any]

_WORST_FIRST = {"fail": 0, "inconclusive": 1, "pass": 2, "not_audited": 2}
RATES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "precision": "Precision"}
HEADLINES = {"binary": RATES, "classes": RATES, "errors": {"bias": "Mean error", "mae": "MAE", "rmse": "RMSE"}}
"""By kind of audit, the measures that its main table shows."""
_RISKS = {"calibration": "Predicted minus real", "auc": "AUC"}
_SHARES = {*RATES, "accuracy", "balanced_accuracy"}
"""The metrics that are written as percentages."""
_ALWAYS_SHOWN = {"where", "name", "n", "verdict", "gated", "reference", "favoured", "waiver"}
_SPOKEN = {"roc_auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "f1": "F1", "brier": "Brier score"}
_SPOKEN |= {"svm": "SVM", "knn": "k-NN", "naive_bayes": "naive Bayes", "kmeans": "k-means"}
_SPOKEN |= {"apriori": "Apriori", "gaussian_mixture": "Gaussian mixture", "planted_auc": "AUC on planted anomalies"}


class Section(NamedTuple):
    columns: list[str]
    groups: list[Entry]
    hidden: int
    """How many more groups there are, none with a worse verdict than those shown."""

    @property
    def title(self) -> str:
        return " and ".join(self.columns)

    @property
    def is_on_risks(self) -> bool:
        return any(map(is_on_risks, self.groups))

    @property
    def note(self) -> str:
        notes = ["reported only"] * (not self.groups[0]["gated"]) + ["judged on calibration and AUC"] * self.is_on_risks
        return ", ".join(notes)

    def measures(self, kind: str) -> dict[str, str]:
        """Those to plot: the ones that its verdicts rest on."""
        return _RISKS if self.is_on_risks else HEADLINES[kind]


def is_on_risks(group: Entry) -> bool:
    return "calibration_gap" in group


def without_small_groups(groups: Sequence[Entry]) -> list[Any]:
    """A group that is too small keeps its name, size and verdict, and loses its figures."""

    def blank(group: Entry) -> Entry:
        keys = {**group.get("classes", [{}])[0], **group}
        return {key: keys[key] if key in _ALWAYS_SHOWN else None for key in keys if key not in ("class", "classes")}

    return [blank(group) if is_too_small(group) else group for group in groups]


def sections(audit: Entry, most: int, most_intersections: int) -> list[Section]:
    """The groups by column or pair of columns. With several classes, each carries its weakest class's figures."""
    found = []
    for columns, members in groupby(without_small_groups(audit["groups"]), lambda group: list(group["where"])):
        groups, room = list(members), most if len(columns) == 1 else most_intersections
        ranked = sorted(range(len(groups)), key=lambda i: (_WORST_FIRST[groups[i]["verdict"]], -groups[i]["n"]))
        shown = [with_weakest_class(groups[i]) for i in sorted(ranked[:room])]
        found.append(Section(columns, shown, len(groups) - len(shown)))
    return found


def with_weakest_class(group: Entry) -> Entry:
    def weakness(part: Entry) -> tuple[int, float]:
        if "verdict" not in part:
            return 0, part["sensitivity"]["value"] if part["sensitivity"] else 2
        gaps = [part[name]["value"] for name in ("sensitivity_gap", "specificity_gap") if part[name]]
        return (0 if part["verdict"] == "fail" else 1), min(gaps, default=2)

    return {**min(group["classes"], key=weakness), **group} if "classes" in group else group


def short_name(group: Entry) -> str:
    """A group's name under a heading that names its columns."""
    labels = ("(missing)" if label is None else label or '""' for label in group["where"].values())
    return " · ".join(labels) or "Everyone"


def status(group: Entry) -> str:
    if group.get("reference") and group["verdict"] == "pass":
        return "reference"
    if group.get("verdict") != "fail":
        return group.get("verdict", "")
    return "waived" if group.get("waiver") else "favoured" if group.get("favoured") else "fail"


def miscalibrated(audit: Entry) -> list[str]:
    """Groups whose probabilities are off by more than the limit and than chance, where no gate looks at that."""
    groups = [audit["overall"], *without_small_groups(audit["groups"])] if audit.get("kind") == "binary" else []
    return [
        f"{group['name']} ({abs(100 * error['value']):.1f} points too {'high' if error['value'] > 0 else 'low'})"
        for group in groups
        if (error := group.get("calibration")) and error["low"] is not None and not is_on_risks(group)
        if error["low"] * error["high"] > 0 and abs(error["value"]) > audit["limits"].get("max_calibration_error", 0.05)
    ]


def open_intersections(audit: Entry) -> str:
    """They can fail a model and need no proof, so a pass says nothing of these."""
    gated = [group for group in audit.get("groups", ()) if len(group["where"]) > 1 and group["gated"]]
    count = sum(group["verdict"] == "inconclusive" for group in gated)
    return f"Inconclusive intersections: {count:,} of {len(gated):,}. A pass does not need them proven." * bool(count)


def fails_on(group: Entry, measure: str) -> bool:
    """Whether a failing group is beyond the limit on this measure, in either direction."""
    gap = group.get(f"{measure}_gap") or {}
    return group["verdict"] == "fail" and bool(gap) and gap["limit"] is not None and abs(gap["value"]) > gap["limit"]


def percent(value: float | None, digits: int = 0) -> str:
    return "?" if value is None else f"{value:.{digits}%}"


def slice_text(found: Entry, kind: str) -> str:
    """How a weak slice compares with the other rows."""
    if "inside" not in found:
        return ""
    measure = "AUC" if found["metric"] == "roc_auc" else "mean absolute error" if kind == "errors" else "mean loss"
    return f"{measure} {amount(found['inside'])} against {amount(found['outside'])} elsewhere"


def capital(text: str) -> str:
    return text if text.startswith("k-") else text[:1].upper() + text[1:]


def spoken(name: str) -> str:
    """An algorithm's or a metric's name in a sentence.

    >>> spoken("roc_auc"), spoken("svm_repaired"), spoken("log_loss")
    ('AUC', 'SVM, repaired', 'log loss')
    """
    stem = name.removesuffix("_repaired")
    return _SPOKEN.get(stem, stem.replace("_", " ")) + ("" if stem == name else ", repaired")


def with_interval(entry: Entry | None, is_rate: bool = False) -> str:
    """
    >>> with_interval({"value": 0.861, "low": 0.831, "high": 0.887}, is_rate=True)
    '86.1% (83.1% to 88.7%)'
    """
    if not entry or entry["value"] is None:
        return "none"
    numbers = [entry[key] for key in ("value", "low", "high")]
    value, low, high = (percent(number, 1) if is_rate else figure(number, reach(entry)) for number in numbers)
    return value if entry["low"] is None else f"{value} ({low} to {high})"


def reach(entry: Entry) -> float:
    """An estimate and its interval get the decimals of the largest of them."""
    return max(abs(entry[key] or 0) for key in ("value", "low", "high"))


def metric_value(name: str, value: float | None) -> str:
    return percent(value, 1) if name in _SHARES else figure(value)


def metric_limit(name: str, limit: float) -> str:
    """A limit from the contract, with all its digits.

    >>> metric_limit("specificity", 0.9995), metric_limit("roc_auc", 0.8)
    ('99.95%', '0.8')
    """
    return f"{100 * limit:g}%" if name in _SHARES else f"{limit:g}"


def metric_text(name: str, entry: Entry | None) -> str:
    return with_interval(entry, name in _SHARES)


def figure(value: float | None, like: float | None = None) -> str:
    """A metric with enough decimals to tell candidates apart, or with as many as `like` gets, to line up with it.

    >>> [figure(0.93), figure(33.99299), figure(0.00012), figure(-0.00001, like=0.07)]
    ['0.930', '33.99', '0.00012', '0.000']
    """
    size = abs(like or value or 1)
    if value is None or not 1e-6 <= size < 1e9:
        return amount(value)
    power = math.floor(math.log10(size))
    return f"{value:z,.{max(0, 3 - power) if power > 0 else max(3, 1 - power)}f}"


def before_and_after(before: Entry, after: Entry, most: int) -> list[tuple[Entry, Entry]]:
    """Each column's own groups in two audits of the same rows; of several classes, the one that was weakest."""
    later = {tuple(group["where"].items()): group for group in without_small_groups(after["groups"])}
    pairs = []
    for group in (group for section in sections(before, most, 0) for group in section.groups):
        twin = later[tuple(group["where"].items())]
        same_class = [part for part in twin.get("classes", ()) if part["class"] == group["class"]]
        pairs.append((group, {**same_class[0], **twin} if same_class else twin))
    return pairs


def by_share_lost(groups: list[Entry]) -> list[Entry]:
    return sorted(groups, key=lambda group: -group["quarantined"] / group["read"])
