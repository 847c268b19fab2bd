import os
from pathlib import Path

import pytest
from hypothesis import settings

from mlpipe.offline import stay_offline

stay_offline()

pytest_plugins = ["servers", "projects", "splits"]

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
