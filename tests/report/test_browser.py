import json
from pathlib import Path

from browsers import chromium
from playwright.sync_api import expect
from report_stories import of, repaired
from servers import eventually

from mlpipe.services.child import listen, url_of
from mlpipe.services.launchers import launch_mlflow


@of(repaired)
def test_the_report_and_the_comparison_view_work_in_a_browser(story):
    with chromium() as browser:
        _check_report(browser, story[1])
        _check_mlflow(browser, *story)


def _check_report(browser, result):
    page, requests, address = browser.new_page(offline=True), [], Path(result["report"]).as_uri()
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address, wait_until="networkidle")
    assert requests == [address]
    expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
    expect(page.locator("#verdict")).to_contain_text("Version 1 is promoted")
    tops = page.locator("#verdict, section, .tiles").evaluate_all("all => all.map(e => [e.offsetTop, e.id])")
    assert min(tops)[1] == "verdict"
    page.get_by_role("link", name="Model card").click()
    expect(page.locator("#card h2")).to_be_in_viewport()

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})  # A4 within its margins.
    assert page.evaluate("document.documentElement.scrollWidth") <= 680


def _check_mlflow(browser, folder, result):
    experiment, parent = result["mlflow"]["experiment_id"], result["mlflow"]["run_id"]
    children = [run.info.run_id for run in folder.mlflow.search_runs([experiment], "params.algorithm LIKE '%'")]
    with listen(0, "port") as listener:
        server, url = launch_mlflow(folder.project.home, [], folder.project.tracking_uri, listener), url_of(listener)
    try:
        server.ready()
        page = browser.new_page()
        page.goto(f"{url}/#/compare-runs?runs={json.dumps(children)}&experiments={json.dumps([experiment])}")
        metric, values = "specificity/sex/female", page.get_by_role("grid").last
        expect(page.get_by_role("link", name="roc_auc")).to_be_attached(timeout=60_000)
        values.hover()
        # Rows are drawn only as they come into view.
        link = page.get_by_role("link", name=metric, exact=True)
        eventually(lambda: link.count() or page.mouse.wheel(0, 60), 60)
        expect(link).to_be_visible()
        value = folder.mlflow.get_run(children[0]).data.metrics[metric]
        expect(values.get_by_text(f"{value:.3g}", exact=True).first).to_be_visible()

        page.goto(f"{url}/#/experiments/{experiment}/runs/{parent}/artifacts/report.html")
        expect(page.frame_locator("iframe").locator("#verdict")).to_be_visible(timeout=60_000)
    finally:
        server.stop()
