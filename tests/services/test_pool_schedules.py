import json
from pathlib import Path

import httpx
from projects import CONTRACT

PREFECT_FILE = Path(__file__).parents[2] / "deploy" / "prefect.yaml"


def test_the_work_pool_takes_its_schedules_from_the_contract(new_sandbox, shared_services):
    sandbox, api = new_sandbox(), shared_services.prefect_url()
    contract = sandbox.folder / "pool.yaml"
    env = {
        "PREFECT_API_URL": api,
        "MLPIPE_NAME": "pooled",
        "MLPIPE_CONTRACT": str(contract),
        "MLPIPE_CRON": "0 0 29 2 *",
    }
    httpx.post(f"{api}/work_pools/", json={"name": "mlpipe", "type": "process"}, timeout=60).raise_for_status()

    def schedules(**sections):
        contract.write_text(json.dumps(CONTRACT | {"name": "pooled"} | sections))
        sandbox.run("prefect", "--no-prompt", "deploy", "--all", "--prefect-file", PREFECT_FILE, env=env)
        found = [httpx.get(f"{api}/deployments/name/{flow}/pooled", timeout=60) for flow in ("retrain", "score-new")]
        each = [[entry["schedule"] for entry in answer.json()["schedules"]] for answer in found]
        return [[schedule.get("cron") or schedule["interval"] for schedule in own] for own in each]

    scoring = {"data": "new/", "out": "scored/", "cron": "0 6 1 1 *"}
    assert schedules(retrain={"every": "52w"}, scoring=scoring) == [[52 * 7 * 24 * 3600], ["0 6 1 1 *"]]
    assert schedules() == [["0 0 29 2 *"], []]
    for automation in httpx.post(f"{api}/automations/filter", timeout=60).json():
        if automation["trigger"].get("match") == {"prefect.resource.id": "mlpipe.model.pooled"}:
            httpx.delete(f"{api}/automations/{automation['id']}", timeout=60)
