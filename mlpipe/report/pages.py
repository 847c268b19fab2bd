"""Render the templates. Every value is escaped, and a page fetches nothing."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mlpipe import __version__
from mlpipe.auditing.wording import FEWEST_TO_SHOW, is_too_small, unproven_text
from mlpipe.errors import listed
from mlpipe.report import averages, layout, plots


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def compile_templates() -> None:
    environment = _environment()
    for name in environment.list_templates():
        environment.get_template(name)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("mlpipe.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(averages=averages, layout=layout, plots=plots, version=__version__)
    environment.filters.update(
        amount=layout.amount,
        percent=layout.percent,
        capital=layout.capital,
        unproven=unproven_text,
        thousands="{:,}".format,
    )
    environment.filters.update(spoken=layout.spoken, figure=layout.figure, listed=listed, status=layout.status)
    environment.globals.update(fewest_to_show=FEWEST_TO_SHOW)
    environment.tests.update(too_small=is_too_small, on_risks=layout.is_on_risks)
    return environment
