"""A model's MLflow signature."""

from typing import TYPE_CHECKING, Any

from mlpipe.data.project import Project

if TYPE_CHECKING:
    from mlflow.models import ModelSignature

_UNITY_CATALOG = ("databricks-uc", "uc:")


def signature_of(project: Project, saved: bytes) -> "ModelSignature":
    """Inputs are declared only where they must be: MLflow then drops any column whose name is spelled otherwise."""
    import pyarrow as pa
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    from mlpipe.model.model import load_model

    model = load_model(saved)
    answer = model.score(pa.table(dict.fromkeys(model.columns, pa.nulls(0))))
    outputs = Schema([ColSpec(_type(column.type), name, name == "prediction") for name, column in answer.items()])
    if not project.registry_uri.startswith(_UNITY_CATALOG):
        return ModelSignature(outputs=outputs)
    names = [name for name in project.contract.file_columns if name != project.contract.target]
    return ModelSignature(Schema([ColSpec(AnyType(), name, required=False) for name in names]), outputs)


def _type(kind: Any) -> Any:
    import pyarrow as pa
    from mlflow.types.schema import Array, DataType

    if pa.types.is_list(kind):
        return Array(_type(kind.value_type))
    if pa.types.is_dictionary(kind):
        return _type(kind.value_type)
    if pa.types.is_floating(kind):
        return DataType.double
    return DataType.long if pa.types.is_integer(kind) else DataType.boolean if kind == pa.bool_() else DataType.string
