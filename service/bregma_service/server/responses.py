"""Task results and errors as HTTP responses. Every error becomes a problem document here."""

import asyncio
import logging
import time
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from bregma.errors import LimitError
from bregma_service.logs import log
from bregma_service.pool.admission import QUICK_BODY_BYTES
from bregma_service.schemas.messages import TaskResult
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.server_errors import InternalError
from bregma_service.server.body_reader import MIN_PROGRESS_BYTES
from bregma_service.server.buffer_budget import BufferBudget, Reservation

_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_DETAIL_BY_STATUS = {
    404: "There is no such route. /docs lists them.",
    405: "This route does not take that method. The Allow header says which it takes.",
}


class _LargeResponse(Response):
    """Counts against the buffer budget until it is sent.

    It is written in chunks, so that the protocol's write timeout enforces a minimum rate.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        budget: BufferBudget = scope["app"].state.body_reader.buffer_budget
        reservation, byte_count = Reservation(scope["state"]["client"]), len(self.body)
        if byte_count > QUICK_BODY_BYTES:
            budget.reserve_bytes(reservation, byte_count)
        try:
            status, headers = self.status_code, self.raw_headers
            await send({"type": "http.response.start", "status": status, "headers": headers})
            for offset in range(0, byte_count, MIN_PROGRESS_BYTES):
                stop = offset + MIN_PROGRESS_BYTES
                chunk, has_more = self.body[offset:stop], stop < byte_count
                await send({"type": "http.response.body", "body": chunk, "more_body": has_more})
        finally:
            budget.release_bytes(reservation)


def build_response(result: TaskResult, headers: Mapping[str, str] | None = None) -> Response:
    if default_headers := _HEADERS_BY_STATUS.get(result.status):
        headers = {**default_headers, **(headers or {})}
    response_class = _LargeResponse if len(result.body) > MIN_PROGRESS_BYTES else Response
    return response_class(result.body, result.status, headers, result.media_type)


def build_error_response(error: ProblemError) -> Response:
    if isinstance(error, InternalError):
        log("A request failed", logging.ERROR, trace=error.trace)
    return build_response(error.build_response())


class _RateLimiter:
    """Rate-limits rejections, so that immediate retries cannot saturate the event loop."""

    _INTERVAL_SECONDS, _MAX_DELAY_SECONDS = 0.001, 1.0

    def __init__(self) -> None:
        self._next_time = 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        delay = min(max(0, self._next_time - now), self._MAX_DELAY_SECONDS)
        self._next_time = now + delay + self._INTERVAL_SECONDS
        await asyncio.sleep(delay)


def _list_allowed_methods(app: FastAPI, scope: Scope) -> str:
    """List the methods of all routes with this path. The router reports only the first's."""
    methods = {
        method
        for route in app.routes
        if isinstance(route, Route) and route.matches(scope)[0] is not Match.NONE
        for method in route.methods or ()
    } or {"GET"}  # No route matches the static files.
    return ", ".join(sorted(methods | {"HEAD"} if "GET" in methods else methods))


def install_error_handlers(app: FastAPI) -> None:
    rate_limiter = _RateLimiter()

    @app.exception_handler(ProblemError)
    async def handle_problem_error(request: Request, error: ProblemError) -> Response:
        request.scope["state"]["code"] = error.code
        if error.code == "overloaded":
            await rate_limiter.wait()
        return build_error_response(error)

    @app.exception_handler(LimitError)
    async def handle_limit_error(request: Request, error: LimitError) -> Response:
        return await handle_problem_error(request, ProblemError.from_library_error(error))

    @app.exception_handler(HTTPException)
    async def handle_routing_error(request: Request, error: HTTPException) -> Response:
        status = HTTPStatus(error.status_code)
        detail = _DETAIL_BY_STATUS.get(status, error.detail)
        headers = error.headers
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers = {"Allow": _list_allowed_methods(app, request.scope)}
        return build_response(
            ProblemError(status, status.name.lower(), detail).build_response(), headers
        )

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        first_error = error.errors()[0]
        return build_error_response(
            ProblemError(422, "bad_parameter", f"{first_error['loc'][-1]}: {first_error['msg']}.")
        )
