"""Validated options together with an input that has not been read yet."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from bregma.inputs.input_formats import Input, InputFormat
from bregma.limits import Limits
from bregma.options.common import Options


@dataclass(frozen=True)
class Request[OptionsType: Options]:
    """The arguments of an operation, whether from HTTP, the command line or Python."""

    options: OptionsType
    limits: Limits
    input_format: InputFormat
    content: Any
    needs_report: bool = False
    client: str = ""
    job_id: str = ""

    def read_input(self, text_columns: Collection[str] = ()) -> Input:
        """Read the input. In a table, the cells of `text_columns` keep their original text."""
        return self.input_format.read(self.content, self.options, self.limits, text_columns)
