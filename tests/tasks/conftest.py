import mlflow.pyfunc
import pytest

import mlpipe


@pytest.fixture
def drafted(folder):
    """Save the rows, and draft their contract as a user would."""

    def draft(frame, **options):
        folder.add("first", frame)
        return mlpipe.init(folder.data, folder.path, force=True, **options).contract

    return draft


@pytest.fixture
def edit(folder):
    def replace(old, new):
        text = folder.path.read_text()
        assert old in text
        folder.path.write_text(text.replace(old, new))

    return replace


@pytest.fixture
def served(folder):
    """The champion, as MLflow loads it."""

    def load():
        client = folder.mlflow
        version = client.get_model_version_by_alias(folder.project.contract.name, "champion")
        return mlflow.pyfunc.load_model(client.get_model_version_download_uri(version.name, version.version))

    return load
