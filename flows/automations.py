"""What the Prefect server does by itself for `mlpipe up`: call a webhook, and mark silent runs as crashed."""

from collections.abc import Collection
from datetime import timedelta
from urllib.parse import urlsplit
from uuid import UUID

from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.objects import StateType
from prefect.events.actions import CallWebhook, ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.types import SecretDict
from pydantic import SecretStr

from mlpipe.errors import InputError

NEWS = {
    "mlpipe.model.promoted",
    "mlpipe.model.blocked",
    "mlpipe.model.waiting",
    "mlpipe.champion.failing",
    "mlpipe.file.rejected",
    "mlpipe.data.drift",
    "mlpipe.monitor.alarm",
    "mlpipe.monitor.failure",
}
FAILURES = {"prefect.flow-run.Failed", "prefect.flow-run.Crashed"}
HEARTBEAT = "prefect.flow-run.heartbeat"
SILENCE = timedelta(minutes=10)  # Runs send a heartbeat every three minutes.


async def send_news(client: PrefectClient, name: str, deployments: Collection[UUID], url: str | None) -> None:
    """Post the model's events, and the failures of its deployments, to `url`. With no URL, stop doing so."""
    triggers = {
        f"mlpipe: send the news of {name}": EventTrigger(
            expect=NEWS, match={"prefect.resource.id": f"mlpipe.model.{name}"}
        ),
        f"mlpipe: send the failures of {name}": EventTrigger(expect=FAILURES, match_related=_of(deployments)),
    }
    for title in triggers:
        await _delete(client, title)
    if not url:
        return
    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError("MLPIPE_WEBHOOK_URL is not a web address. Give one that starts with https:// or http://.")
    # A block keeps the address, which is often a secret, encrypted and out of the automation's page.
    webhook = Webhook(url=SecretStr(url), headers=SecretDict({"Content-Type": "application/json"}))
    block = await webhook.asave(f"mlpipe-{min(deployments)}", overwrite=True, client=client)
    action = CallWebhook(block_document_id=block, payload=_payload(name))
    for title, trigger in triggers.items():
        await client.create_automation(AutomationCore(name=title, trigger=trigger, actions=[action]))


async def crash_silent_runs(
    client: PrefectClient, title: str, deployments: Collection[UUID] | None, silence: timedelta = SILENCE
) -> None:
    """For runs killed while their server lives on. Without `deployments`, it covers every run on the server."""
    await _delete(client, title)
    trigger = EventTrigger(
        posture=Posture.Proactive,
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related=_of(deployments) if deployments else {},
        after={HEARTBEAT},
        expect={"prefect.flow-run.*"},  # Another heartbeat, or a final state under any name.
        for_each={"prefect.resource.id"},
        within=silence,
    )
    reason = "The run's heartbeat stopped; it was probably killed."
    action = ChangeFlowRunState(name="Crashed", state=StateType.CRASHED, message=reason, force=False)
    await client.create_automation(AutomationCore(name=title, trigger=trigger, actions=[action]))


def _payload(name: str) -> str:
    """A Jinja template. A contract's name has only characters that are plain in both Jinja and JSON."""
    return (
        f'{{"model": "{name}", "event": {{{{ event.event | tojson }}}}, '
        f'"text": {{{{ ("{name}: " ~ event.event) | tojson }}}}, '
        '"occurred": {{ event.occurred.isoformat() | tojson }}, '
        '"details": {{ (event.payload if event.event.startswith("mlpipe.") else {}) | tojson }}}'
    )


def _of(deployments: Collection[UUID]) -> dict[str, str | list[str]]:
    return {"prefect.resource.id": [f"prefect.deployment.{deployment}" for deployment in deployments]}


async def _delete(client: PrefectClient, title: str) -> None:
    for automation in await client.read_automations_by_name(title):
        await client.delete_automation(automation.id)
