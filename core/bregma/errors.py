"""Errors and notices of the library, and the formatting of input values in their messages."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from itertools import islice


class BregmaError(Exception):
    """Base class of the library's errors.

    Attributes
    ----------
    code : str
        A stable name for the kind of error.
    detail : str
        The cause and the remedy, without the location.
    row, column : int or None
        The location of an invalid value, counted from 0.
    column_name : str or None
        The name of that column, in a table.
    estimate, limit : int or None
        The required and the allowed amount, if a limit was exceeded.
    """

    def __init__(
        self,
        code: str,
        detail: str,
        row: int | None = None,
        column: int | None = None,
        column_name: str | None = None,
        estimate: int | None = None,
        limit: int | None = None,
    ) -> None:
        super().__init__(code, detail, row, column)
        self.code, self.detail = code, detail
        self.row, self.column, self.column_name = row, column, column_name
        self.estimate, self.limit = estimate, limit

    def format_location(self) -> str:
        """Return text such as "row 3, column 'age'", which is empty if there is no location."""
        column = self.column if self.column_name is None else quote_value(self.column_name)
        indices = {"row": self.row, "column": column}
        return ", ".join(f"{name} {index}" for name, index in indices.items() if index is not None)

    def __str__(self) -> str:
        return f"{location}: {self.detail}" if (location := self.format_location()) else self.detail


class InputError(BregmaError, ValueError):
    """Invalid input or options."""

    # Whether the location already refers to the input, and not to the preprocessed rows.
    is_translated = False


class ParseError(InputError):
    """Content that is not valid in its format."""


class UnsupportedFormatError(InputError):
    """Content in a format that has no reader."""


class LimitError(InputError):
    """Input that exceeds a size or memory limit."""


class ConflictError(BregmaError):
    """A source that changed while it was being read."""


class UnavailableError(BregmaError):
    """A source directory or a Dask cluster that cannot be used."""


@dataclass(frozen=True)
class Notice:
    """A caveat on a result that is nonetheless valid."""

    code: str
    message: str


def quote_value(value: object) -> str:
    """Format an input value for a message: truncated, with control characters escaped."""
    if isinstance(value, Sized) and not isinstance(value, str):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return (
        repr(truncate_text(value, 60)) if isinstance(value, str) else truncate_text(str(value), 60)
    )


def format_values(values: Iterable[object], max_count: int = 12) -> str:
    """Format the first `max_count` of `values` for a message."""
    quoted = [quote_value(value) for value in islice(values, max_count + 1)]
    return ", ".join([*quoted[:max_count], "…"] if len(quoted) > max_count else quoted)


def truncate_text(text: str, max_length: int) -> str:
    # A lone surrogate could not be encoded in the response.
    prefix = text[:max_length].encode(errors="replace").decode()
    return prefix + "…" if len(text) > max_length else prefix
