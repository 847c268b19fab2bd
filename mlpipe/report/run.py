"""The documents of one run, all made from its JSON."""

from typing import Any


def run_documents(result: dict[str, Any]) -> dict[str, str]:
    return {"report.html": "", "model_card.md": ""}


def summary(result: dict[str, Any]) -> str:
    return result["outcome"]
