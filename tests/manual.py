"""The worked examples of the manual, as files."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def example_files(page):
    """Each code block whose first line names a file."""
    return dict(re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


def write_example(page, folder):
    for name, text in example_files(page).items():
        (folder.root / name).write_text(text)
    return folder
