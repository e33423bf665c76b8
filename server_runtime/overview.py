"""What is told of the whole server, however many workers it has: health, metrics and the page."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_LATEST

from server_runtime.metrics import metrics_text
from server_runtime.page.site import Page, Response
from server_runtime.stats import Report
from server_runtime.transports.api import Head, json_response


@dataclass(frozen=True)
class Overview:
    page: Page
    reports: Callable[[bool], Awaitable[list[Report]]]  # one for each worker, with metrics or not

    async def respond(self, head: Head) -> Response:
        path, query = head.path_and_query()
        reports = await self.reports(path == "/metrics")  # which also brings the page up to date
        if path == "/metrics":
            return Response(200, {"Content-Type": CONTENT_TYPE_LATEST}, metrics_text(reports))
        if path != "/health":
            return self.page.respond(path, query, head.headers)
        if faults := list(dict.fromkeys(fault for report in reports for fault in report.faults)):
            return json_response({"status": "failing", "faults": faults}, 503)
        return json_response({"status": "ok"})
