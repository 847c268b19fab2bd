"""An audit as a page of its own, and in a notebook."""

import os

from mlpipe.io.storage import Storage
from mlpipe.report.layout import Entry
from mlpipe.report.pages import render


def write_audit_report(audit: Entry, path: str | os.PathLike) -> None:
    Storage(os.fspath(path)).write(render("audit_report.html", audit=audit).encode())


def notebook_html(audit: Entry) -> str:
    return render("audit_notebook.html", audit=audit)
