"""An audit as a page of its own, and in a notebook."""

import os

from mlpipe.report.layout import Entry
from mlpipe.report.pages import render, save_page


def write_audit_report(audit: Entry, path: str | os.PathLike) -> None:
    save_page(render("audit_report.html", audit=audit), path)


def notebook_html(audit: Entry) -> str:
    return render("audit_notebook.html", audit=audit)
