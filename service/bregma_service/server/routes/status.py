"""Health, `/info` and `/metrics`."""

from typing import Literal

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from bregma.options.base import Schema
from bregma_service.pool.scheduler import Pool
from bregma_service.schemas import server_errors
from bregma_service.schemas.info import Info, describe_service
from bregma_service.schemas.settings import Settings
from bregma_service.server.metrics import Metrics
from bregma_service.server.openapi import describe_errors


class Health(Schema):
    """A passed health check."""

    status: Literal["ok"]


def add_routes(app: FastAPI, settings: Settings, pool: Pool, metrics: Metrics) -> None:
    @app.get("/health/live", operation_id="checkLive", summary="Live", tags=["service"])
    async def check_liveness() -> Health:
        """The server responds."""
        return Health(status="ok")

    @app.get(
        "/health/ready",
        operation_id="checkReady",
        summary="Ready",
        tags=["service"],
        responses=describe_errors(503),
    )
    async def check_readiness() -> Health:
        """A worker is warm, and the server is not shutting down."""
        if pool.is_draining:
            raise server_errors.build_draining_error()
        if not pool.ready:
            raise server_errors.build_warming_up_error()
        return Health(status="ok")

    @app.get("/info", operation_id="getInfo", summary="Info", tags=["service"])
    async def get_info() -> Info:
        """The version, the limits in force, and which method takes which distance."""
        return describe_service(app.version, settings)

    @app.get(
        "/metrics",
        operation_id="getMetrics",
        summary="Metrics",
        tags=["service"],
        response_class=PlainTextResponse,
    )
    async def get_metrics() -> Response:
        """This replica's metrics, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
