"""A contract together with the places that belong to it."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from mlpipe.contract.load import parse_contract
from mlpipe.contract.model import Contract
from mlpipe.errors import InputError
from mlpipe.io.files import without_secrets
from mlpipe.io.storage import Storage
from mlpipe.limits import MAX_CONTRACT_BYTES


def as_url_path(path: Path) -> str:
    """MLflow and SQLAlchemy read a path as they would a URL's.

    >>> as_url_path(Path("/my 100%/why?"))
    '/my 100%25/why%3F'
    """
    return str(path).translate({ord(mark): f"%{ord(mark):X}" for mark in "%?#"})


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
    def storage(self) -> Storage:
        """Validated rows and records, which workers read and write too."""
        state = self.contract.state
        return Storage(self.locate(state) if state else str(self.local.parent), is_private=True) / self.contract.name

    @property
    def database(self) -> Path:
        """The embedded MLflow store's."""
        return self.home / "mlflow.db"

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{as_url_path(self.database)}"

    @property
    def registry_uri(self) -> str:
        return os.environ.get("MLFLOW_REGISTRY_URI") or self.tracking_uri

    @property
    def has_own_store(self) -> bool:
        """Also when the environment names the embedded store, as it does for `mlflow ui`."""
        scheme, _, path = self.tracking_uri.partition(":///")
        return scheme == "sqlite" and os.path.realpath(unquote(path)) == os.path.realpath(self.database)

    @property
    def data_name(self) -> str:
        return without_secrets(self.locate(self.contract.data))

    def run_folder(self, run: str) -> Path:
        return self.local / "runs" / run

    def locate(self, location: str) -> str:
        """A path from the contract, made absolute; a URL as it is."""
        return location if "://" in location else str(self.path.parent / os.path.expanduser(location))


def load_project(path: str | Path) -> Project:
    file = Path(path).absolute()
    if not file.is_file():
        raise InputError(f"there is no contract at {path}. Check the path, or draft one with `mlpipe init`.")
    if file.stat().st_size > MAX_CONTRACT_BYTES:
        raise InputError(f"{path} is over the {MAX_CONTRACT_BYTES:,} bytes that a contract may have. Is it the data?")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Name a YAML contract, saved as UTF-8.") from None
    return Project(file, parse_contract(text, str(path)), text)
