"""A real browser for tests."""

import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    """It can reach only loopback. The test is skipped where there is none."""
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    closed = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as driver, closing(driver.chromium.launch(executable_path=program, args=[closed])) as opened:
        yield opened
