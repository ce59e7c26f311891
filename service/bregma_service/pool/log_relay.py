"""Writing the output of the fork server and its workers to the server's log.

Native libraries and the interpreter write plain text to standard error when they abort.
"""

import logging
from typing import IO

import orjson

from bregma_service.logs import log

_MAX_LINE_BYTES = 1 << 16


def relay_output(pipe: IO[bytes]) -> None:
    """Log each line of `pipe` until its last writer exits. JSON log records keep their fields."""
    with pipe:
        while line := pipe.readline(_MAX_LINE_BYTES):
            try:
                fields = orjson.loads(line)
                level = logging.getLevelNamesMapping()[fields["level"].upper()]
                message = fields.pop("message")
                del fields["time"], fields["level"]
            except ValueError, LookupError, TypeError, AttributeError:
                level, message = logging.ERROR, "Worker output"
                fields = {"text": line.decode(errors="replace").rstrip()}
            log(message, level, **fields)
