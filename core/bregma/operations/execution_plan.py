"""The plan of an operation, with its memory estimate, and the result of running it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import orjson

from bregma.data.json_encoding import encode_json
from bregma.errors import Notice


@dataclass(frozen=True, eq=False, repr=False)
class OperationResult:
    """A finished operation."""

    document: dict[str, Any]
    """The fields of the response, with arrays in place of long lists."""

    def to_dict(self) -> dict[str, Any]:
        """Return the body of the HTTP response, as JSON-compatible values."""
        return dict(orjson.loads(encode_json(self.document)))


@dataclass(frozen=True)
class ExecutionPlan[Result: OperationResult = OperationResult]:
    """A request that has been read and validated. `memory` is its estimated peak in bytes."""

    memory: int
    run: Callable[[], Result]

    def exclude_fields(self, names: Iterable[str]) -> ExecutionPlan[Result]:
        """Return a plan whose result lacks the top-level fields `names`."""

        def run_and_exclude() -> Result:
            result = self.run()
            for name in names:
                result.document.pop(name, None)
            return result

        return ExecutionPlan(self.memory, run_and_exclude)


def format_warnings(notices: Iterable[Notice]) -> list[dict[str, str]]:
    """Return the response field `warnings`, without duplicates."""
    return [{"code": notice.code, "message": notice.message} for notice in dict.fromkeys(notices)]
