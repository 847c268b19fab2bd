"""What an audit found. Each part is worked out when it is first asked for."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlpipe.auditing.checks import FAIL, INCONCLUSIVE, PASS, Check, Judged
from mlpipe.auditing.details import describe, needs_by_group
from mlpipe.auditing.tally import Tally
from mlpipe.auditing.wording import failure_text, verdict_sentence
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import Where, group_label, group_name, waiver_for


@dataclass(repr=False, eq=False)
class Audit:
    tally: Tally
    policy: Policy
    judged: list[Judged]
    alpha: float
    training: pd.DataFrame | None = None
    rows_collected: int = 0
    weak_slices: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences that the caller wants shown with the result."""
    extras: dict[str, Any] = field(default_factory=dict)
    """More keys for `to_dict`."""

    @cached_property
    def verdict(self) -> str:
        gated = [each for each in self.judged if each.gated]
        if not gated:
            return "not_audited"
        if any((each.verdicts == FAIL).any() for each in gated):
            return "fail"
        unproven = any((each.verdicts == INCONCLUSIVE).any() for each in gated if len(each.family.columns) == 1)
        return "inconclusive" if unproven or not self.tally.rows else "pass"

    @cached_property
    def clears(self) -> bool:
        """Whether the model may be promoted."""
        if any(failure["waiver"] is None for failure in self.failures):
            return False
        if not self.policy.require_pass or self.verdict == "not_audited":
            return True
        return self.tally.rows > 0 and all(group["waiver"] is not None for group in self.unproven)

    @cached_property
    def failures(self) -> list[dict[str, Any]]:
        """Every failed check that gates, waived or not: a column's own groups first, then the worst first."""
        found = [
            self._failure(judged, check, group, k)
            for judged in self.judged
            for check in judged.checks
            for group, k in np.argwhere(judged.gated & (check.verdicts == FAIL))
        ]
        return sorted(found, key=lambda each: (len(each["where"]), each["is_ratio"], -(each["shortfall"] or math.inf)))

    @cached_property
    def unproven(self) -> list[dict[str, Any]]:
        """The inconclusive groups of the columns that gate, smallest first, with the cases that each `needs`."""
        found = []
        for judged in self.judged:
            if judged.gated and len(judged.family.columns) == 1:
                needs, by_size = needs_by_group(self.tally, judged), np.argsort(self.tally.sizes(judged.family))
                for group in by_size[judged.verdicts[by_size] == INCONCLUSIVE].tolist():
                    where = judged.family.where(group)
                    waiver = self.waiver_for(where)
                    entry = {"where": where, "name": group_name(where), "needs": needs[group], "waiver": waiver}
                    rows = int(self.tally.sizes(judged.family)[group])
                    found.append(entry | {"n": rows, "rows_to_collect": self._rows_for(needs[group])})
        return found

    @cached_property
    def largest_gap(self) -> dict[str, Any] | None:
        """Of the unproven groups, the shortfall furthest past its limit that the data cannot rule out."""
        found = []
        for judged, check in self._deciding_checks():
            compared = check.comparison
            for group, k in np.argwhere(check.verdicts == INCONCLUSIVE):
                where, most = judged.family.where(group), float(compared.shortfall.high[group, k])
                gap = {
                    "where": where,
                    "name": group_name(where),
                    "measure": compared.name,
                    "class": self.tally.classes[k],
                }
                gap |= {"at_most": most if math.isfinite(most) else None, "limit": check.limit}
                gap |= {"is_ratio": compared.is_ratio, "favoured": bool(compared.favoured[group, k])}
                found.append(
                    (
                        self.waiver_for(where) is None,
                        most / check.limit if math.isfinite(most) and check.limit else math.inf,
                        gap,
                    )
                )
        return max(found, key=lambda item: item[:2])[2] if found else None

    @cached_property
    def can_pass(self) -> bool:
        """Whether the rows would prove a model that had no gaps at all."""
        return all(
            check.verdicts[group, k] == PASS
            or self.waiver_for(judged.family.where(group))
            or (check.comparison.shortfall.high - check.comparison.shortfall.value)[group, k]
            < check.limit - check.comparison.even
            for judged, check in self._deciding_checks()
            for group, k in np.ndindex(check.verdicts.shape)
        )

    def _deciding_checks(self) -> list[tuple[Judged, Check]]:
        """Intersections can fail, but need no proof."""
        return [
            (each, check)
            for each in self.judged
            if each.gated and len(each.family.columns) == 1
            for check in each.checks
        ]

    def _rows_for(self, needs: list[dict[str, Any]]) -> int | None:
        """How many more rows, mixed as these are, would bring those cases. None if a kind of case has not occurred."""
        growths = [need["growth"] for need in needs]
        if not growths or None in growths:
            return None
        return int(float(f"{math.ceil(max(growths) * self.rows_collected):.2g}"))

    @property
    def rows_to_collect(self) -> int | None:
        """For a verdict on every unproven group that has cases of each kind."""
        return max(filter(None, (group["rows_to_collect"] for group in self.unproven)), default=None)

    @cached_property
    def sentence(self) -> str:
        return verdict_sentence(self)

    def waiver_for(self, where: Where) -> str | None:
        return waiver_for(self.policy, where)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON; docs/audit.md lists the keys."""
        return {
            "verdict": self.verdict,
            "clears": self.clears,
            "sentence": self.sentence,
            "failures": self.failures,
            "unproven": self.unproven,
            "largest_gap": self.largest_gap,
            "rows_to_collect": self.rows_to_collect,
            **self._details,
            "weak_slices": self.weak_slices,
            "notes": [*self.notes, *self._policy_notes()],
            **self.extras,
        }

    def to_frame(self) -> pd.DataFrame:
        """A row per group, and with several classes per group and class. Without groups, everyone's."""
        return pd.DataFrame(group_rows(self._details["groups"] or [self._details["overall"]])).set_index("group")

    def __repr__(self) -> str:
        return f"<Audit of {self.tally.rows:,} rows. {self.sentence}>"

    @cached_property
    def _details(self) -> dict[str, Any]:
        details = describe(self.tally, self.judged, self.training)
        for group in details["groups"]:
            group["waiver"], group["rows_to_collect"] = self.waiver_for(group["where"]), self._rows_for(group["needs"])
        limits = self.policy.model_dump(
            include={"max_gap", "max_bias", "max_error_ratio", "max_calibration_error", "max_auc_gap", "require_pass"}
        )
        return {"kind": self.tally.kind, "limits": {**limits, "alpha": self.alpha}, **details}

    def _failure(self, judged: Judged, check: Check, group: int, k: int) -> dict[str, Any]:
        compared, where = check.comparison, judged.family.where(group)
        reference = None if judged.reference is None else judged.family.where(judged.reference)
        favoured, shortfall = bool(compared.favoured[group, k]), float(compared.shortfall.value[group, k])
        failure = {
            "where": where,
            "name": group_name(where),
            "n": int(self.tally.sizes(judged.family)[group]),
            "measure": compared.name,
            "class": self.tally.classes[k],
            "shortfall": shortfall if math.isfinite(shortfall) else None,
            "limit": check.limit,
            "is_ratio": compared.is_ratio,
            "value": float(compared.inside.value[group, k]),
            "others": float(compared.other.value[group, k]),
            "compared_with": group_name(reference) if reference else "everyone else",
            "favoured": favoured,
            "significant": bool(check.significant[group, k]),
            "waiver": self.waiver_for(where) or (self.waiver_for(reference) if reference and favoured else None),
        }
        return {**failure, "text": failure_text(failure)}

    def _policy_notes(self) -> list[str]:
        by_column = {each.family.columns[0]: each for each in self.judged if len(each.family.columns) == 1}
        notes = [
            f"No row is in the reference group {rule.column} = {group_label(rule.reference)}, "
            "so that column's groups are compared with all other rows."
            for rule in self.policy.groups
            if rule.reference is not None and by_column[rule.column].reference is None
        ]
        return notes + [
            f"A waiver names {group_name({column: group_label(value)})}, which no audited row has."
            for waiver in self.policy.waivers
            for column, value in waiver.where.items()
            if (group_label(value),) not in by_column[column].family.labels
        ]


def group_rows(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The groups of `to_dict` as flat rows for a table."""
    rows = [_flat({"group": group["name"], **group, **part}) for group in groups for part in group.get("classes", [{}])]
    return [{key: value for key, value in row.items() if key != "name"} for row in rows]


def _flat(group: dict[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in group.items():
        if isinstance(value, dict) and key != "where" and "low" in value:
            row |= {key: value["value"], f"{key}_low": value["low"], f"{key}_high": value["high"]}
        elif not isinstance(value, dict | list) and key not in ("roc", "calibration_curve"):
            row[key] = value
    return row
