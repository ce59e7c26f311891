"""`/jobs`: the request that `/cluster` takes, run in the background."""

import asyncio
from typing import Annotated

from fastapi import FastAPI, Header, Path, Query, Request, Response

from bregma.options.media_types import JSON
from bregma_service.jobs.job_schema import Job
from bregma_service.jobs.manager import JobManager
from bregma_service.pool.scheduler import Pool
from bregma_service.schemas.messages import Task
from bregma_service.schemas.negotiation import choose_media_type
from bregma_service.schemas.operations import OPERATIONS
from bregma_service.server.body_reader import BodyReader, cancel_on_disconnect, get_accept_header
from bregma_service.server.openapi import describe_errors
from bregma_service.server.responses import build_response

JobId = Annotated[str, Path(alias="id")]
Wait = Annotated[
    float, Query(ge=0, le=3600, description="The maximum seconds to wait for the job to end.")
]
IdempotencyKey = Annotated[
    str,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="Sending the same request again with the same key gives the same job.",
    ),
]

_LOCATION = {"Location": {"description": "The job's path.", "schema": {"type": "string"}}}


def add_routes(app: FastAPI, body_reader: BodyReader, pool: Pool, job_manager: JobManager) -> None:
    @app.post(
        "/jobs",
        operation_id="createJob",
        tags=["jobs"],
        status_code=202,
        response_model=Job,
        responses={202: {"description": "The job is stored.", "headers": _LOCATION}},
    )
    async def create_job(
        request: Request, response: Response, key: IdempotencyKey = ""
    ) -> Job | Response:
        """Checks the request as `/cluster` would, then stores it to be run."""
        async with body_reader.read_task(request.scope, request.receive, "cluster") as task:
            validation = await cancel_on_disconnect(
                request.receive, pool.submit(task, "check").response
            )
            if validation.status >= 400:
                return build_response(validation)
            job = await job_manager.submit(request.state.client, key or None, task)
        response.headers["Location"] = f"{request.scope['root_path']}/jobs/{job.id}"
        return job

    @app.get(
        "/jobs/{id}", operation_id="getJob", tags=["jobs"], responses=describe_errors(404, 422, 503)
    )
    async def get_job(request: Request, job_id: JobId, wait: Wait = 0) -> Job:
        """The job's status and progress."""
        wait_task = asyncio.create_task(
            job_manager.wait_for_job(request.state.client, job_id, wait)
        )
        return await cancel_on_disconnect(request.receive, wait_task)

    @app.get(
        "/jobs/{id}/result",
        operation_id="getJobResult",
        tags=["jobs"],
        responses=describe_errors(404, 409, 500),
    )
    async def get_job_result(request: Request, job_id: JobId) -> Response:
        """The result or error that `/cluster` would have returned."""
        accept = get_accept_header(request.scope)
        result = await job_manager.get_result(request.state.client, job_id, accept)
        requested_type = choose_media_type(accept, OPERATIONS["cluster"].produces)
        if result.media_type == JSON and requested_type != JSON:
            converted = await pool.submit(
                Task("cluster", result.body, accept=accept, client=request.state.client),
                "convert_result",
            ).response
            result = converted if converted.body else result
        return build_response(result, {"Vary": "Accept"})

    @app.delete(
        "/jobs/{id}",
        operation_id="deleteJob",
        tags=["jobs"],
        responses=describe_errors(404, 422, 503),
    )
    async def delete_job(request: Request, job_id: JobId) -> Job:
        """Cancels a job that has not ended, and removes one that has. Returns its last state."""
        return await job_manager.delete_job(request.state.client, job_id)
