"""Run the training flow in the calling process, with servers found or started for it."""

from importlib import import_module
from typing import Any

from mlpipe.data.project import Project
from mlpipe.services.prefect_client import connected, import_prefect
from mlpipe.services.session import Services
from mlpipe.training.idle import Result


def launch(project: Project, services: Services, force: bool = False, **options: Any) -> Result:
    # Everything is imported while the servers start.
    import_prefect(project.home)
    from .train import train

    import_module(".stages", __package__)
    with connected(services):
        return train(str(project.path), force=force, scheduler=services.scheduler_address(), **options)
