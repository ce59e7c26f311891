"""The errors that come from the server's state, rather than from a request's content."""

from bregma_service.schemas.problems import ProblemError


class InternalError(ProblemError):
    """A bug. The trace is for the log."""

    def __init__(self, trace: str) -> None:
        detail = "Bregma failed. Its log has the cause, under this response's X-Request-ID."
        super().__init__(500, "internal_error", detail)
        self.trace = trace


def build_worker_lost_error() -> ProblemError:
    return ProblemError(
        503,
        "worker_lost",
        "The worker process died, perhaps for lack of memory. Send the request again.",
    )


def build_overloaded_error() -> ProblemError:
    return ProblemError(
        503, "overloaded", "The service is overloaded. Send the request again after Retry-After."
    )


def build_warming_up_error() -> ProblemError:
    return ProblemError(
        503, "warming_up", "No worker is warm yet. The first start compiles, for about a minute."
    )


def build_draining_error() -> ProblemError:
    return ProblemError(
        503, "draining", "This server is shutting down. Send the request again after Retry-After."
    )


def build_timeout_error(seconds: float, is_job: bool) -> ProblemError:
    setting, advice = (
        ("BREGMA_MAX_JOB_SECONDS", "Use fewer rows or less effort.")
        if is_job
        else ("BREGMA_MAX_REQUEST_SECONDS", "Send long clusterings to POST /jobs.")
    )
    return ProblemError(
        504, "time_limit", f"The task exceeded its limit of {seconds:g} s ({setting}). {advice}"
    )


def build_memory_limit_error(limit: int) -> ProblemError:
    detail = (
        f"The task was stopped because its memory exceeded the limit of {limit:,} bytes "
        "(BREGMA_MAX_JOB_MEMORY_BYTES). Use fewer rows, columns, clusters or extras."
    )
    return ProblemError(413, "memory_limit", detail, limit=limit)


def build_disconnect_error() -> ProblemError:
    """Build the error for a closed connection, which appears only in logs and metrics."""
    return ProblemError(400, "caller_left", "The connection closed before the response.")
