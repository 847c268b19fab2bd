"""The per-group view of a task whose answers are neither right nor wrong. It has the keys of an audit."""

from dataclasses import dataclass, field
from typing import Any

from mlpipe.auditing.averages import Averages, Group
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import Where, group_name

Entry = dict[str, Any]


@dataclass(eq=False)
class GroupView:
    averages: Averages
    policy: Policy
    sentence: str
    verdict: str = "not_audited"
    clears: bool = True
    alpha: float = 0.05
    verdicts: dict[Group, Entry] = field(default_factory=dict)
    """For a group that was judged: its `verdict`, `gated` and `waiver`."""
    failures: list[Entry] = field(default_factory=list)
    unproven: list[Entry] = field(default_factory=list)
    weak_slices: list[Entry] = field(default_factory=list)
    extras: Entry = field(default_factory=dict)

    def to_dict(self) -> Entry:
        keys = ("verdict", "clears", "sentence", "failures", "unproven", "weak_slices")
        return {key: getattr(self, key) for key in keys} | {"notes": []} | self.table() | self.extras

    def table(self) -> Entry:
        groups = [group for rule in self.policy.groups for group in self.averages.groups_of(rule.column)]
        measures = [
            {"key": measure.key, "title": measure.title, "is_share": measure.is_share}
            for measure in self.averages.measures
        ]
        entries = {"overall": self._entry(()), "groups": [self._entry(group) for group in groups]}
        return {"kind": "averages", "measures": measures, **entries}

    def _entry(self, group: Group) -> Entry:
        entry = {"where": where_of(group), "name": group_name(where_of(group)), "n": self.averages.rows(group)}
        unjudged = {"verdict": "not_audited", "gated": False, "waiver": None} if group else {}
        return entry | self.averages.figures(group) | self.verdicts.get(group, unjudged)


def where_of(group: Group) -> Where:
    return {group[0]: group[1]} if group else {}
