"""The addresses that `up` prints open on the project's content, in a browser that has never been there."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from browsers import chromium
from playwright.sync_api import expect
from projects import patients
from servers import eventually

import mlpipe
from mlpipe.futures import submit
from mlpipe.services.child import listen, url_of
from mlpipe.services.launchers import launch_mlflow
from mlpipe.tracking.store import experiment_id

PATIENCE = 90_000


@pytest.fixture
def named_mlflow(folder, monkeypatch):
    with listen(0, "port") as listener:
        server, url = launch_mlflow(folder.project.home, [], folder.project.tracking_uri, listener), url_of(listener)
    try:
        server.ready()
        folder.contract(name="shown", algorithms=["logistic_regression", "naive_bayes"])
        experiment_id(folder.mlflow, folder.project)  # This server stores no artifacts, so they go to the folder.
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        yield url
    finally:
        server.stop()


def test_on_servers_that_the_environment_names(folder, named_mlflow):
    result = folder.add("first", patients(400)).run()
    with mlpipe.up(folder.path) as serving, chromium() as browser:
        page = browser.new_page()
        page.goto(serving.mlflow_pages["shown"])
        for name in ("logistic_regression", "naive_bayes"):
            expect(page.get_by_role("link", name=name, exact=True)).to_be_visible(timeout=PATIENCE)
        expect(page.get_by_text("current, version 1")).to_have_count(2)  # The training, and its winner.
        expect(page.get_by_role("columnheader", name="test_roc_auc").first).to_be_attached()

        page.goto(f"{serving.mlflow}/#/models/shown/versions/1")
        for title, text in {"Report": None, "Data version": '"data_version"', "Test table": "sex = female"}.items():
            with page.expect_popup(timeout=PATIENCE) as opened:
                page.get_by_role("link", name=title, exact=True).click(timeout=PATIENCE)
            found = opened.value.get_by_text(text) if text else opened.value.frame_locator("iframe").locator("#verdict")
            expect(found.first).to_be_visible(timeout=PATIENCE)
            opened.value.close()

        # The shared Prefect server has no UI; tests/services/test_up.py opens one.
        runs = httpx.post(f"{serving.prefect_api}/flow_runs/filter", json={"flow_runs": {"name": {"like_": "shown"}}})
        assert any(run["name"].startswith(f"shown {result['run'][:4]}-") for run in runs.json())
        page.goto(serving.dashboard)
        expect(page.locator("canvas").first).to_be_visible(timeout=PATIENCE)


def test_every_tab_of_the_dashboard_answers_during_a_training(folder, dask_client):
    status = httpx.URL(dask_client.dashboard_link)
    navigation = re.search(r'id="myTopnav".*?</ul>', httpx.get(status, timeout=60).text, re.DOTALL)[0]
    tabs = [status.join(link) for link in re.findall(r'href="(?!http|#|javascript)([^"]+)"', navigation)]
    assert status.join("groups") in tabs and len(tabs) >= 7
    # As in a refit, a name comes back after a task of another name.
    refit = submit(dask_client, "fit", abs, submit(dask_client, "choose", abs, submit(dask_client, "fit", abs, 1)))
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(folder.add("first", patients(400)).run)
        eventually(lambda: any(str(key).startswith("encode") for key in dask_client.who_has()) or training.done())
        answers = {str(tab): httpx.get(tab, timeout=60, follow_redirects=True).status_code for tab in tabs}
    assert [tab for tab, code in answers.items() if code != 200] == []
    assert training.result()["outcome"] == "promoted" and refit.result() == 1
