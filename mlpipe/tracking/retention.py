"""Removing the models of candidates that lost. A model that any registered version uses always stays."""

from typing import TYPE_CHECKING

from mlpipe.tracking.internals import delete_artifacts
from mlpipe.tracking.registry import Registry
from mlpipe.tracking.store import all_pages
from mlpipe.tracking.views import RUN_TAG

if TYPE_CHECKING:
    from mlflow.entities import LoggedModel


def remove_losing_models(registry: Registry, keep_runs: int) -> int:
    """Those of all but the last `keep_runs` trainings."""
    models = _logged_models(registry)
    kept_runs = sorted({model.tags[RUN_TAG] for model in models})[-keep_runs:]
    return _remove_unused(registry, [model for model in models if model.tags[RUN_TAG] not in kept_runs])


def remove_unlisted_row_models(registry: Registry) -> int:
    """Those whose algorithm holds its training rows, unless the contract lists it."""
    from mlpipe.estimators.catalogue import ALGORITHMS

    listed = registry.project.contract.algorithms or ()
    unlisted = [name for name, algorithm in ALGORITHMS.items() if algorithm.holds_rows and name not in listed]
    candidates = [f"{name}{ending}" for name in unlisted for ending in ("", "_repaired")]
    found = [model for name in candidates for model in _logged_models(registry, f"tags.algorithm = '{name}'")]
    return _remove_unused(registry, found)


def _logged_models(registry: Registry, where: str | None = None) -> list["LoggedModel"]:
    client = registry.client
    experiment = client.get_experiment_by_name(registry.name)
    if experiment is None:
        return []
    logged = all_pages(lambda token: client.search_logged_models([experiment.experiment_id], where, page_token=token))
    return [model for model in logged if RUN_TAG in model.tags]


def _remove_unused(registry: Registry, models: list["LoggedModel"]) -> int:
    if not models:
        return 0
    client = registry.client
    versions = list(all_pages(lambda token: client.search_model_versions(max_results=1000, page_token=token)))
    in_use = {value for version in versions for value in (version.run_id, version.source.rpartition("/")[2]) if value}
    unused = [model for model in models if not {model.source_run_id, model.model_id} & in_use]
    for model in unused:
        delete_artifacts(model.artifact_location, registry.project.tracking_uri)
        client.delete_logged_model(model.model_id)
    return len(unused)
