"""The pages fit a phone, a tablet, a desk and paper."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browsers import chromium
from lending import Lender, applicants

import mlpipe
from mlpipe.report.monitoring import monitoring_page

OVERLAPS = """() => [...document.querySelectorAll('svg')].flatMap(plot => {
    const labels = [...plot.closest('tr, figure, .curves')?.querySelectorAll('text, .badge') ?? []]
        .map(label => [label.textContent, label.getBoundingClientRect()]).filter(([, box]) => box.width)
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2
    return labels.flatMap(([one, a], i) => labels.slice(0, i).filter(([, b]) => meet(a, b)).map(([two]) => [one, two]))
})"""
SMALLEST_TYPE = """() => Math.min(...[...document.querySelectorAll('main :not(svg, svg *)')]
    .filter(part => part.offsetWidth).map(part => parseFloat(getComputedStyle(part).fontSize) * part.currentCSSZoom))"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def check_fit(browser, file):
    page = browser.new_page(offline=True)
    page.goto(Path(file).as_uri())
    for media, width in (("screen", 390), ("screen", 768), ("screen", 1280), ("print", 680)):  # A4 within its margins.
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(OVERLAPS) == [], width
    assert page.evaluate(SMALLEST_TYPE) * 0.75 >= 8  # In points.
    page.emulate_media(media="screen", color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.querySelector('main')).backgroundColor") == "rgb(20, 24, 31)"
    page.close()


def test_a_runs_report_fits(result, browser):
    check_fit(browser, result["report"])


def test_an_audit_of_large_amounts_fits(browser, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"cost": 4e6 * random.random(900), "site": random.choice(["a" * 60, "b", "c"], 900)})
    frame["said"] = frame.cost + random.normal(size=900) * 1e6 + 2e6 * (frame.site == "b")
    audit = mlpipe.audit(
        frame, "cost", prediction="said", groups=["site"], task="regression", report=tmp_path / "a.html"
    )
    assert "is off by +" in audit.sentence and "e+" not in audit.sentence
    check_fit(browser, tmp_path / "a.html")


def test_the_monitoring_page_fits(browser, tmp_path):
    def rows(count, seed):
        return applicants(count, seed).assign(sex=lambda own: own.sex.cat.rename_categories({"male": "m" * 60}))

    lender, time = Lender(rows(2000, 0)), "2026-01-01T00:00:00+00:00"
    found = [lender.check(rows(500, 1), labelled=True), lender.check(rows(500, 2).eval("income = 12 * income"))]
    checks = [{"time": time, "source": "export" * 15, "version": 1, "findings": each} for each in found]
    (tmp_path / "page.html").write_text(monitoring_page("loans", checks), "utf-8")
    check_fit(browser, tmp_path / "page.html")
