"""Draft a commented contract from data."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mlpipe.contract.columns import Reading
from mlpipe.contract.load import parse_contract
from mlpipe.contract.model import Contract
from mlpipe.drafting.draft import Request, draft_contract
from mlpipe.drafting.render import decisions, render
from mlpipe.errors import InputError
from mlpipe.io.files import without_secrets
from mlpipe.io.storage import Storage
from mlpipe.settings import Scalar


@dataclass(frozen=True)
class Initialised:
    path: Path
    contract: Contract
    decisions: list[str]

    def __str__(self) -> str:
        return "\n".join(self.decisions)


def init(
    data: str | Path,
    out: str | Path,
    *,
    task: str | None = None,
    target: str | None = None,
    positive: Scalar | None = None,
    groups: Iterable[str] = (),
    ignore: Iterable[str] = (),
    id: str | None = None,
    time: str | None = None,
    item: str | None = None,
    action: str | None = None,
    propensity: str | None = None,
    reading: dict[str, Any] | None = None,
    force: bool = False,
) -> Initialised:
    """Write a contract for `data` to `out`. `reading` holds the keys of a contract's `reading` section."""
    if not isinstance(data, str | os.PathLike):
        raise InputError("init reads files, not a DataFrame. Save the rows with `to_parquet`, and pass that path.")
    path, location = Path(out).expanduser(), os.fspath(data)
    _check_destination(path, force)
    named = {key: name for key, name in {"item": item, "action": action, "propensity": propensity}.items() if name}
    request = Request(task, target, positive, _names(groups), _names(ignore), id, time, _reading(reading or {}), named)
    try:
        draft = draft_contract(location, request)
    except InputError as error:
        raise InputError(_with_options(str(error))) from None
    if without_secrets(location) != location:
        draft.notes.append("The URL's credentials are left out, as contracts are logged. Set them in the environment.")
    text = render(draft, _model_name(path, draft.settings.get("target")), _seen_from(path, location))
    contract = parse_contract(text, "the drafted contract")
    Storage(str(path)).write(text.encode())
    return Initialised(path, contract, decisions(draft))


def _check_destination(path: Path, force: bool) -> None:
    if path.is_dir() or re.search(r"\.(parquet|parq|pq|[ct]sv|txt|gz|zip|xlsx?)$", path.name, re.IGNORECASE):
        raise InputError(f"--out {path} names data or a folder. Name the contract to write, such as contract.yaml.")
    if path.exists() and not force:
        raise InputError(f"{path} already exists. Choose another --out, or replace it with --force.")


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _reading(settings: dict[str, Any]) -> Reading:
    try:
        return Reading(**settings)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InputError(f"{error['loc'][0]}: {error['msg'].removeprefix('Value error, ')}.") from None


def _with_options(message: str) -> str:
    """There is no contract to put a reading setting in yet, so name the option that does the same."""
    if "`reading:" not in message:
        return message
    options = [f"--{key.replace('_', '-')}" for key in Reading.model_fields if re.search(rf"[{{ ]{key}[: ]", message)]
    return f"{message} With init, pass {' or '.join(options)}."


def _model_name(path: Path, target: str | None) -> str:
    names = [target or "", path.stem] if path.stem.lower() == "contract" else [path.stem]
    usable = (re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("_.-")[:100] for name in names)
    return next(filter(None, usable), "model")


def _seen_from(contract: Path, location: str) -> str:
    if "://" in location:
        return without_secrets(location)
    # Resolved, because ".." leads out of where a linked folder really is.
    relative = Path(os.path.relpath(os.path.abspath(os.path.expanduser(location)), contract.parent.resolve()))
    return ("./" if str(relative).startswith("~") else "") + relative.as_posix()
