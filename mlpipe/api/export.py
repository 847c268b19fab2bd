"""`mlpipe export`: write a whole model as an ONNX file."""

import os
from importlib.util import find_spec
from typing import Any

from mlpipe.data.project import load_project
from mlpipe.errors import InputError
from mlpipe.io.files import without_secrets
from mlpipe.io.storage import Storage
from mlpipe.model.model import load_model
from mlpipe.tracking.lookup import find_model


def export(contract: str | os.PathLike, out: str | os.PathLike, *, model: str | int = "champion") -> dict[str, Any]:
    """`model` is "champion", a version, or a candidate's name. The file is written only if it agrees with the model."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("exporting needs ONNX. Install it with: pip install 'mlpipe-audit[onnx]'")
    if not os.fspath(out).lower().endswith(".onnx"):
        raise InputError(f"{without_secrets(out)} is not the name of an ONNX file. End it with .onnx.")
    from mlpipe.exporting.onnx_model import ROWS_TO_CHECK, to_onnx

    project = load_project(os.fspath(contract))
    label, saved, _ = find_model(project, str(model))
    loaded = load_model(saved)
    Storage(os.fspath(out)).write(to_onnx(loaded, {"name": project.contract.name, "model": label}))
    derived = {each.name: each.sql for each in loaded.derived}
    return {"model": label, "out": without_secrets(out), "rows_checked": ROWS_TO_CHECK, "derived": derived}
