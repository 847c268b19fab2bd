"""Dask's scheduler and worker, with pages that refuse other sites."""

from typing import Any

from distributed import Scheduler, Worker
from tornado.httputil import HTTPServerRequest
from tornado.routing import AnyMatches, Matcher, Rule, RuleRouter
from tornado.web import Application, ErrorHandler

from mlpipe.services.accounts import admit_only
from mlpipe.services.web import is_local


class _Local(Matcher):
    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        return {} if is_local(request.headers.get("Host", ""), request.headers.get("Origin")) else None


class _LocalPages:
    def start_http_server(self: Any, *arguments: Any, **named: Any) -> None:
        super().start_http_server(*arguments, **named)  # type: ignore[misc]
        refusal = Application(default_handler_class=ErrorHandler, default_handler_args={"status_code": 403})
        rules = [Rule(_Local(), self.http_application), Rule(AnyMatches(), refusal)]
        self.http_server.request_callback = RuleRouter(rules)


class LocalScheduler(_LocalPages, Scheduler):
    pass


class LocalWorker(_LocalPages, Worker):
    def __init__(self, *arguments: Any, guests: list[int], **named: Any) -> None:
        admit_only(guests)  # A nanny makes this in a new process.
        super().__init__(*arguments, **named)
