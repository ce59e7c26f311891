"""The application factory."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from bregma import __version__
from bregma_service.jobs.manager import JobManager
from bregma_service.pool.launcher import Launcher
from bregma_service.pool.scheduler import Pool
from bregma_service.schemas.settings import Settings
from bregma_service.server import openapi
from bregma_service.server.authentication import DOCS_ASSETS
from bregma_service.server.body_reader import BodyReader
from bregma_service.server.metrics import Metrics
from bregma_service.server.middleware import RequestMiddleware
from bregma_service.server.responses import install_error_handlers
from bregma_service.server.routes import jobs, operations, page, status

_DESCRIPTION = """\
Bregman k-means and exact hierarchies. Send JSON with the options inside it, a raw file with the
options in the query, or a form with `file` and `options`.
"""


def create_app(settings: Settings, launcher: Launcher | None = None) -> FastAPI:
    """Build the application. Its lifespan starts and stops the pool and the job runner."""
    pool = Pool(settings, launcher or Launcher(settings))
    body_reader = BodyReader(settings, pool)
    metrics = Metrics(pool, body_reader)
    job_manager = JobManager(settings, pool, metrics.jobs)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        pool.start()
        job_manager.start()
        yield
        await job_manager.close()
        await pool.close()

    # If enabled, telemetry would search the environment for a provider at every request.
    has_telemetry = any(name.startswith("OTEL_") for name in os.environ)
    app = FastAPIOffline(
        title="Bregma",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=lifespan,
        redirect_slashes=False,
        telemetry={
            "auto_configure": has_telemetry,
            "tracing": has_telemetry,
            "metrics": has_telemetry,
            "logs": has_telemetry,
        },
        redoc_url=None,
        static_url=DOCS_ASSETS,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.pool, app.state.body_reader = pool, body_reader
    app.openapi = cache(partial(openapi.build_document, app))  # type: ignore[method-assign]
    app.add_middleware(RequestMiddleware, settings, metrics)
    install_error_handlers(app)
    operations.add_routes(app, body_reader, pool)
    jobs.add_routes(app, body_reader, pool, job_manager)
    status.add_routes(app, settings, pool, metrics)
    page.add_routes(app, settings)
    return app
