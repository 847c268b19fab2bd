"""Removing the models of candidates that lost."""

from mlpipe.tracking.registry import Registry
from mlpipe.tracking.runs import RUN_TAG
from mlpipe.tracking.store import all_pages


def remove_losing_models(registry: Registry, keep_runs: int) -> int:
    """Those of all but the last `keep_runs` trainings. A model that any registered version uses stays."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    client = registry.client
    experiment = client.get_experiment_by_name(registry.name)
    if experiment is None:
        return 0
    versions = list(all_pages(lambda token: client.search_model_versions(max_results=1000, page_token=token)))
    in_use = {value for version in versions for value in (version.run_id, version.source.rpartition("/")[2]) if value}
    logged = all_pages(lambda token: client.search_logged_models([experiment.experiment_id], page_token=token))
    models = [model for model in logged if RUN_TAG in model.tags]
    kept_runs = sorted({model.tags[RUN_TAG] for model in models})[-keep_runs:]
    losers = [m for m in models if m.tags[RUN_TAG] not in kept_runs and not {m.source_run_id, m.model_id} & in_use]
    for model in losers:
        get_artifact_repository(model.artifact_location, tracking_uri=registry.project.tracking_uri).delete_artifacts()
        client.delete_logged_model(model.model_id)
    return len(losers)
