"""Error responses: RFC 9457 problem documents."""

from http import HTTPStatus
from typing import Any

from bregma.errors import (
    BregmaError,
    ConflictError,
    InputError,
    LimitError,
    ParseError,
    UnavailableError,
    UnsupportedFormatError,
    truncate_text,
)
from bregma.options.base import Int64, Schema
from bregma_service.schemas.messages import TaskResult

PROBLEM_MEDIA_TYPE = "application/problem+json"

_MAX_DETAIL_LENGTH = 1500


class Problem(Schema):
    """An error, as RFC 9457 describes."""

    type: str = "about:blank"
    title: str
    status: Int64
    code: str
    """A stable name for the kind of error."""
    detail: str
    """The cause, and the fix."""
    row: Int64 | None = None
    """The invalid row, counted from 0 as `labels` counts it."""
    column: Int64 | None = None
    """The invalid column, counted from 0 among all of the input's columns."""
    column_name: str | None = None
    """That column's name, in a table."""
    estimate: Int64 | None = None
    """What the request needs, when it is over a limit."""
    limit: Int64 | None = None
    """The limit that it exceeds."""

    def build_response(self) -> TaskResult:
        body = self.model_dump_json(exclude_none=True).encode()
        return TaskResult(self.status, PROBLEM_MEDIA_TYPE, body)


_STATUS_BY_ERROR_TYPE: dict[type[BregmaError], int] = {
    ParseError: 400,
    ConflictError: 409,
    LimitError: 413,
    UnsupportedFormatError: 415,
    InputError: 422,
    UnavailableError: 503,
}


class ProblemError(BregmaError):
    """An error with its HTTP status. `fields` are the optional ones of `BregmaError`."""

    def __init__(self, status: int, code: str, detail: str, **fields: Any) -> None:
        super().__init__(code, detail, **fields)
        self.status = status

    @staticmethod
    def from_library_error(error: BregmaError) -> ProblemError:
        status = next(
            code
            for error_type, code in _STATUS_BY_ERROR_TYPE.items()
            if isinstance(error, error_type)
        )
        problem_error = ProblemError(status, error.code, error.detail)
        vars(problem_error).update(vars(error))
        return problem_error

    def __str__(self) -> str:
        return f"At {super().__str__()}" if self.format_location() else self.detail

    def build_problem(self) -> Problem:
        return Problem(
            title=HTTPStatus(self.status).phrase,
            status=self.status,
            code=self.code,
            detail=truncate_text(str(self), _MAX_DETAIL_LENGTH),
            row=self.row,
            column=self.column,
            column_name=self.column_name and truncate_text(self.column_name, 200),
            estimate=self.estimate,
            limit=self.limit,
        )

    def build_response(self) -> TaskResult:
        return self.build_problem().build_response()
