"""Middleware for the request id, the path prefix, access checks, logs and metrics."""

import logging
import random
import re
import time

from opentelemetry.trace import get_current_span
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bregma_service import logs
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.server_errors import InternalError
from bregma_service.schemas.settings import Settings
from bregma_service.server.authentication import Authenticator, is_public_path
from bregma_service.server.metrics import Metrics
from bregma_service.server.origins import OriginValidator
from bregma_service.server.responses import build_error_response

_VALID_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:=+/-]{1,128}")
_METHODS = {"GET", "HEAD", "POST", "DELETE"}
_POLLED_ROUTES = {"/health/live", "/health/ready", "/metrics"}


class RequestMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app = app
        self._prefix = settings.path_prefix
        self._authenticator = Authenticator(settings)
        self._origin_validator = OriginValidator(settings)
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time = time.perf_counter()
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"").decode("latin-1")
        if not _VALID_REQUEST_ID.fullmatch(request_id):
            request_id = random.randbytes(16).hex()
        token = logs.request_id.set(request_id)
        if scope["query_string"]:  # It can hold column names, weights and centers.
            get_current_span().set_attribute("url.query", "REDACTED")
        status = 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", request_id.encode()),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            path = self._apply_prefix(scope)
            self._origin_validator.validate_request(path, headers)
            if not is_public_path(path):
                scope["state"]["client"] = self._authenticator.identify_client(scope)
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            if status:
                raise
            if not isinstance(error, ProblemError):
                error = InternalError(logs.format_redacted_trace(error))
            scope["state"]["code"] = error.code
            await build_error_response(error)(scope, receive, send_with_id)
        finally:
            self._record_request(scope, status, time.perf_counter() - start_time)
            logs.request_id.reset(token)

    def _apply_prefix(self, scope: Scope) -> str:
        """Accept paths with the prefix and without, since some gateways strip it."""
        path: str = scope["path"]
        if self._prefix:
            if f"{path}/".startswith(f"{self._prefix}/"):
                path = path.removeprefix(self._prefix) or "/"
            scope["root_path"], scope["path"] = self._prefix, self._prefix + path
        return path

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern, never the path or query, which contain client input.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._metrics.record_request(method, route, status, seconds)
        cause = {"code": code} if (code := scope["state"].get("code")) else {}
        logs.log(
            "Request",
            logging.DEBUG if route in _POLLED_ROUTES else logging.INFO,
            method=method,
            route=route,
            status=status,
            milliseconds=round(seconds * 1000, 2),
            **cause,
        )
