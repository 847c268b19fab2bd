import os
from pathlib import Path

import pytest
from hypothesis import settings

from mlpipe.offline import stay_offline

stay_offline()

pytest_plugins = ["servers", "projects", "splits"]

SLOW_FIXTURES = {"shared_services", "reference"}
SLOW_PLACES = {"services", "cli", "test_wheel.py", "test_gate_simulations.py"}

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data."""
    folder = os.environ.get("MLPIPE_REFERENCE_DATA")
    if not folder:
        pytest.skip("MLPIPE_REFERENCE_DATA is not set")
    return Path(folder)


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(getattr(item, "fixturenames", ())) or SLOW_PLACES.intersection(
            item.path.parts[-2:]
        ):
            item.add_marker(pytest.mark.slow)
