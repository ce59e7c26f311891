"""One POST route for each entry in the table of operations."""

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from bregma_service.pool.scheduler import Pool
from bregma_service.schemas.operations import OPERATIONS, Operation
from bregma_service.server.body_reader import BodyReader, cancel_on_disconnect
from bregma_service.server.responses import build_response


class _Endpoint:
    """A raw ASGI endpoint, which avoids the overhead of FastAPI's parameter resolution."""

    def __init__(self, operation: Operation, body_reader: BodyReader, pool: Pool) -> None:
        self._name, self._body_reader, self._pool = operation.name, body_reader, pool
        self.route = Route(operation.path, self, methods=["POST"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self.route
        async with self._body_reader.read_task(scope, receive, self._name) as task:
            result = await cancel_on_disconnect(receive, self._pool.submit(task).response)
        # Outside the block, so that a slow reader does not keep the request's body in memory.
        await build_response(result, {"Vary": "Accept"})(scope, receive, send)


def add_routes(app: FastAPI, body_reader: BodyReader, pool: Pool) -> None:
    # Routes are tried in order, so the busiest go first.
    app.router.routes[:0] = [
        _Endpoint(operation, body_reader, pool).route for operation in OPERATIONS.values()
    ]
