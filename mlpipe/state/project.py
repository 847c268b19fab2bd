"""A contract together with the places that belong to it."""

import os
from dataclasses import dataclass
from pathlib import Path

from mlpipe.contract.model import Contract


@dataclass(frozen=True)
class Project:
    path: Path
    """The contract file, as an absolute path."""
    contract: Contract
    text: str

    @property
    def home(self) -> Path:
        """The folder that all contracts beside this one share."""
        return self.path.parent / ".mlpipe"

    @property
    def local(self) -> Path:
        return self.home / "models" / self.contract.name

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self.home / 'mlflow.db'}"

    def locate(self, location: str) -> str:
        """A path from the contract, made absolute; a URL as it is."""
        return location if "://" in location else str(self.path.parent / os.path.expanduser(location))
