"""Log lines that carry the request's id and none of its data.

Lines are written directly, since `logging` would add 10% to the server's cost per request.
Other libraries' warnings come through `logging`, and are written in the same format.
"""

import logging
import os
import traceback
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime

import orjson

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


@dataclass
class _LogConfig:
    as_json: bool = False
    min_level: int = logging.INFO


_config = _LogConfig()


def configure_logging(log_format: str, level: str = "info") -> None:
    _config.as_json = log_format == "json"
    _config.min_level = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=logging.WARNING, handlers=[_ForwardingHandler()], force=True)
    logging.captureWarnings(True)


def log(message: str, level: int = logging.INFO, /, **fields: object) -> None:
    if level < _config.min_level:
        return
    if current_id := request_id.get():
        fields["request_id"] = current_id
    now, name = datetime.now(UTC), logging.getLevelName(level)
    if _config.as_json:
        line = orjson.dumps({"time": now, "level": name.lower(), "message": message, **fields})
    else:
        pairs = "".join(f" {field}={value}" for field, value in fields.items())
        line = f"{now.astimezone():%H:%M:%S} {name} {message}{pairs}".encode()
    with suppress(OSError):  # A log on a full disk must not stop the service.
        os.write(2, line + b"\n")


def format_redacted_trace(error: BaseException) -> str:
    """Format the traceback and type of `error`, without its message, which may quote input."""
    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__qualname__


class _ForwardingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        fields = {"trace": format_redacted_trace(error)} if error else {}
        log(record.getMessage(), record.levelno, **fields)
