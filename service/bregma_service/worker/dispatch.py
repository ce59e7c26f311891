"""The handlers of the actions that a worker performs on a task."""

from collections.abc import Callable
from functools import wraps

import orjson

from bregma.api import plan_operation
from bregma.data.buffers import count_byte, open_body
from bregma.errors import BregmaError
from bregma.limits import MEMORY_RESERVER, Limits
from bregma.operations.execution_plan import ExecutionPlan
from bregma.options.media_types import CSV, HTML, JSON
from bregma_service.schemas.messages import NO_CONTENT, Task, TaskResult
from bregma_service.schemas.negotiation import choose_media_type
from bregma_service.schemas.operations import OPERATIONS
from bregma_service.schemas.problems import ProblemError
from bregma_service.worker.csv_writer import write_csv
from bregma_service.worker.output_formats import WRITERS
from bregma_service.worker.request_parser import read_request

type ReserveMemory = Callable[[int], None]
"""Called with the estimated bytes before each step that needs more memory."""
type TaskHandler = Callable[[Task, Limits, ReserveMemory], TaskResult]

# Parsing holds the text, the parser's copy of it, and the strings. For each value it also holds
# a parser node of 16 bytes, a list item of 8 and an object of 24.
_PARSE_BYTES_PER_BYTE = 3
_PARSE_BYTES_PER_VALUE = 48


def convert_error(error: BregmaError | MemoryError) -> ProblemError:
    """Map an error of the library to one with an HTTP status."""
    if isinstance(error, MemoryError):
        return ProblemError(413, "memory_limit", "The job ran out of memory.")
    return error if isinstance(error, ProblemError) else ProblemError.from_library_error(error)


def _wrap_handler(handler: TaskHandler) -> TaskHandler:
    """Install `reserve` as the library's memory reserver, and return errors as responses."""

    @wraps(handler)
    def handle_task(task: Task, limits: Limits, reserve: ReserveMemory) -> TaskResult:
        try:
            with MEMORY_RESERVER.set(reserve):
                return handler(task, limits, reserve)
        except (BregmaError, MemoryError) as error:
            return convert_error(error).build_response()

    return handle_task


@_wrap_handler
def run_task(task: Task, limits: Limits, reserve: ReserveMemory) -> TaskResult:
    """Run the task's operation, and encode its result in the negotiated media type."""
    plan, media_type = _plan_task(task, limits)
    reserve(plan.memory)
    result = plan.run()
    if media_type == CSV and "labels_path" in result.document:  # There are no rows.
        media_type = JSON
    body = WRITERS[media_type](result)
    if task.job_id and media_type != JSON:  # A job also stores its JSON, which has no newline.
        body = b"\n".join((WRITERS[JSON](result), body))
    return TaskResult(200, media_type, body, retained_objects=(plan, result))


@_wrap_handler
def validate_task(task: Task, limits: Limits, reserve: ReserveMemory) -> TaskResult:
    """Parse and plan the task without running it. Return its error response, or a 204."""
    _plan_task(task, limits)
    return NO_CONTENT


@_wrap_handler
def convert_stored_result(task: Task, limits: Limits, reserve: ReserveMemory) -> TaskResult:
    """Convert the JSON result in `task.body` to the CSV or HTML requested, or return a 204."""
    from bregma.report.rendering import render_stored_result  # Loads Jinja.

    body = open_body(task.body)
    media_type = choose_media_type(task.accept, OPERATIONS[task.operation].produces)
    has_labels = body.find(b'"labels_path":') < 0  # A source's labels are in files.
    if media_type != HTML and not (media_type == CSV and has_labels):
        return NO_CONTENT
    memory = _PARSE_BYTES_PER_BYTE * len(body) + _PARSE_BYTES_PER_VALUE * count_byte(body, b",")
    advice = "Request it as application/json."
    limits.enforce("max_job_memory_bytes", memory, "The memory to convert the result", advice)
    reserve(memory)
    view = memoryview(body)
    content = render_stored_result(view) if media_type == HTML else write_csv(orjson.loads(view))
    return TaskResult(200, media_type, content)


@_wrap_handler
def remove_labels(task: Task, limits: Limits, reserve: ReserveMemory) -> TaskResult:
    """Delete the label files of the source job `task.job_id`."""
    from bregma.sources.labels import remove_job_labels  # Loads pyarrow.

    remove_job_labels(task.client, task.job_id)
    return NO_CONTENT


def _plan_task(task: Task, limits: Limits) -> tuple[ExecutionPlan, str]:
    """Return the execution plan and the negotiated media type."""
    media_type = choose_media_type(task.accept, OPERATIONS[task.operation].produces)
    request = read_request(task, limits, media_type == HTML)
    return plan_operation(task.operation, request), media_type
