"""Switch off every library's calls home. Child processes inherit the switches."""

import os

SWITCHES = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def stay_offline() -> None:
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
    # A proxy would otherwise be sent the traffic to our own servers on loopback.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
        exempt = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
        if exempt != "*" and "127.0.0.1" not in exempt.split(","):
            os.environ["no_proxy"] = f"{exempt},127.0.0.1".lstrip(",")
