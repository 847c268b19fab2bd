"""A model as MLflow holds it: a pyfunc that takes raw rows."""

import io
import warnings
import zipfile
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import mlpipe
from mlpipe import stored
from mlpipe.data.project import Project
from mlpipe.errors import DamagedModel
from mlpipe.tracking.embedded import relocated

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel
    from mlflow.models import ModelSignature

    from mlpipe.model.model import Model

MODEL_FILE = "data/mlpipe/model.msgpack"
_NEEDED_TO_SCORE = (
    *("mlflow", "numpy", "pandas", "pyarrow", "scipy", "numba", "lightgbm", "faiss-cpu"),
    *("pydantic", "msgpack", "fsspec", "ruamel.yaml"),
)
_NOT_NEEDED_TO_SCORE = {
    "api",
    "cli",
    "drafting",
    "exporting",
    "flows",
    "monitoring",
    "report",
    "services",
    "tracking",
    "training",
}


def log_model(
    client: "MlflowClient", project: Project, logged: "LoggedModel", saved: bytes, signature: "ModelSignature"
) -> None:
    """Gives a logged model its files."""
    import mlflow.pyfunc
    from mlflow.entities import LoggedModelOutput

    from mlpipe.model.model import load_model
    from mlpipe.model.own_parts import score_columns

    contract, run = project.contract, str(logged.source_run_id)
    model = load_model(saved)
    inputs = {
        name: contract.all_columns[name].type
        for name in contract.sources([*contract.features, *score_columns(model.fitted)])
    }
    requirements = [*_requirements(bool(contract.expectations)), *_requirements_of(model)]
    # MLflow warns that there is no input example, which would be a row.
    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        data, folder = Path(scratch, "mlpipe"), Path(scratch, "model")
        data.mkdir()
        (data / "model.msgpack").write_bytes(saved)
        (data / "mlpipe.zip").write_bytes(_own_source())
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module="mlpipe_model",
            data_path=str(data),
            code_paths=[str(Path(__file__).with_name("mlpipe_model.py"))],
            pip_requirements=list(dict.fromkeys(requirements)),
            signature=signature,
            mlflow_model=mlflow.models.Model(run_id=run, model_id=logged.model_id),
            metadata={"algorithm": logged.tags["algorithm"], "inputs": inputs, "holds_code": model.holds_code},
        )
        client.log_model_artifacts(logged.model_id, str(folder))
    client.log_outputs(run, [LoggedModelOutput(logged.model_id, 0)])
    client.finalize_logged_model(logged.model_id, "READY")


def model_file(project: Project, location: str) -> str:
    return f"{relocated(project, location).rstrip('/')}/{MODEL_FILE}"


def read_model(project: Project, location: str, called: str) -> bytes:
    """Raises DamagedModel only if the storage answers, so that an outage never costs a champion its place."""
    from mlflow.artifacts import download_artifacts, list_artifacts
    from mlflow.exceptions import MlflowException

    file = model_file(project, location)
    folder, _, name = file.rpartition("/")
    with TemporaryDirectory() as scratch:
        try:
            saved = Path(download_artifacts(file, dst_path=scratch, tracking_uri=project.tracking_uri)).read_bytes()
        except (MlflowException, FileNotFoundError):
            if any(found.path.endswith(name) for found in list_artifacts(folder, tracking_uri=project.tracking_uri)):
                raise
            raise DamagedModel(called) from None
    try:
        _format, _body = stored.loads(saved)
    except (ValueError, TypeError):
        raise DamagedModel(called) from None
    return saved


@cache
def _requirements(has_expectations: bool) -> list[str]:
    return [f"{name}=={version(name)}" for name in (*_NEEDED_TO_SCORE, *["great-expectations"] * has_expectations)]


def _requirements_of(model: "Model") -> list[str]:
    """What the user's code imports, as installed here. A local build, such as 2.13.0+cpu, is in no package index."""
    from mlpipe import embeddings

    imports = model.imports
    if any(each.code and each.code.place == embeddings.__name__ for each in model.derived):
        imports |= set(embeddings.PACKAGES)
    names = {name for module in imports - {"mlpipe"} for name in _distributions().get(module, ())}
    return [f"{name}=={version(name).partition('+')[0]}" for name in sorted(names)]


_distributions = cache(packages_distributions)


@cache
def _own_source() -> bytes:
    package, buffer = Path(mlpipe.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for file in sorted(package.rglob("*.py")):
            if file.relative_to(package).parts[0] not in _NOT_NEEDED_TO_SCORE:
                archive.write(file, file.relative_to(package.parent))
    return buffer.getvalue()
