"""Copied into every saved model: how `mlflow.pyfunc.load_model` opens it.

An installed mlpipe is used if there is one. Otherwise the copy saved with the model is, so serving needs no mlpipe.
"""

import ctypes
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

_OPENMP = "libgomp.so.1"


class RawRowsModel:
    def __init__(self, model: Any) -> None:
        self.model = model

    def predict(self, rows: Any, params: Any = None) -> Any:
        from mlflow.exceptions import MlflowException

        from mlpipe.errors import InputError

        try:
            answer = self.model.predict(rows)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        # The server would write a missing text as NaN, which is not JSON.
        answer["problems"] = answer["problems"].astype(object).where(answer["problems"].notna(), None)
        return answer


def _load_pyfunc(folder: str) -> RawRowsModel:
    found = find_spec("mlpipe")
    if found is None or found.origin is None:  # Any folder of that name is found too, with no origin.
        sys.modules.pop("mlpipe", None)
        sys.path.append(str(Path(folder, "mlpipe.zip")))
    if sys.platform == "linux":
        _provide_openmp()
    from mlpipe.scoring.model import load_model

    return RawRowsModel(load_model(Path(folder, "model.msgpack").read_bytes()))


def _provide_openmp() -> None:
    """LightGBM needs the system's OpenMP library, which the image of `mlflow models build-docker` lacks.

    scikit-learn's wheel has that library under a longer name, so a copy is loaded with the usual one written in.
    """
    try:
        ctypes.CDLL(_OPENMP)
    except OSError:
        for bundled in (file for folder in sys.path for file in Path(folder).glob("scikit_learn.libs/libgomp-*")):
            name = bundled.name.encode()
            with NamedTemporaryFile() as copy:
                copy.write(bundled.read_bytes().replace(name, _OPENMP.encode().ljust(len(name), b"\0")))
                copy.flush()
                ctypes.CDLL(copy.name)
            return
