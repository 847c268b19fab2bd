import shutil

import pytest
from lending import CONTRACT, LIVE, applicants
from projects import Folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory, shared_services, empty_store):
    folder = Folder(tmp_path_factory.mktemp("lender")).contract(**CONTRACT, **LIVE).add("a", applicants(4000))
    for name in ("outcomes", "to_score", ".mlpipe"):
        (folder.root / name).mkdir()
    folder.project.database.write_bytes(empty_store)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", shared_services.prefect_url())
        assert folder.run(scheduler=shared_services.scheduler_address())["outcome"] == "promoted"
    return folder


@pytest.fixture
def live(trained, tmp_path):
    shutil.copytree(trained.root, tmp_path / "copy")
    return Folder(tmp_path / "copy").contract(**CONTRACT, **LIVE)
