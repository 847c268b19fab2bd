"""What monitoring tells the flows, which make events of it."""

from collections.abc import Callable
from typing import Any

from mlpipe.data.project import Project
from mlpipe.monitoring.history import Check, note_measured
from mlpipe.tracking.champion import champion_version

Tell = Callable[[str, dict[str, Any]], None]
"""Takes an event's name and its payload."""
Alarms = list[dict[str, Any]]

_IN_A_SENTENCE, _IN_A_PAYLOAD = 3, 20


def tell_check(project: Project, tell: Tell, check: Check) -> None:
    findings = check["findings"]
    tell_alarms(tell, check, findings["alarms"])
    if findings["labelled"] and check["version"] is not None:
        tell_measured(project, tell, check["version"], only_measured(findings["alarms"]))


def tell_alarms(tell: Tell, check: Check, alarms: Alarms) -> None:
    if alarms:
        tell("monitor.alarm", {"file": check["source"], **_payload(check["version"], alarms)})


def tell_measured(project: Project, tell: Tell, version: int, failures: Alarms) -> None:
    """Only the champion's own failure calls for retraining."""
    note_measured(project, version, failures)
    if failures and version == champion_version(project):
        tell("monitor.failure", _payload(version, failures))


def only_measured(alarms: Alarms) -> Alarms:
    return [alarm for alarm in alarms if alarm.get("basis") == "measured"]


def _payload(version: int | None, alarms: Alarms) -> dict[str, Any]:
    reason = " ".join(alarm["text"] for alarm in alarms[:_IN_A_SENTENCE])
    return {"version": version, "reason": reason, "alarms": alarms[:_IN_A_PAYLOAD]}
