"""Copied into every saved model: how `mlflow.pyfunc.load_model` opens it.

An installed mlpipe is used if there is one. Otherwise the copy saved with the model is, so serving needs no mlpipe.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any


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
    if find_spec("mlpipe") is None:
        sys.path.append(str(Path(folder, "mlpipe.zip")))
    from mlpipe.scoring.model import load_model

    return RawRowsModel(load_model(Path(folder, "model.msgpack").read_bytes()))
