"""Execution of an operation on files, for the command line."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bregma import watch_progress
from bregma.api import plan_operation
from bregma.data.buffers import open_body
from bregma.data.decoding import decode_text
from bregma.data.json_encoding import encode_json
from bregma.errors import BregmaError, quote_value
from bregma.inputs.input_formats import identify_file
from bregma.inputs.request import Request
from bregma.limits import get_local_limits
from bregma.operations.execution_plan import OperationResult
from bregma.options import media_types
from bregma.options.validation import validate_options
from bregma.options.value_types import get_value_types, is_text_type
from bregma_service.cli.summary import escape_control_characters, summarize_result
from bregma_service.schemas.messages import OperationName
from bregma_service.schemas.operations import OPERATIONS
from bregma_service.worker.dispatch import convert_error
from bregma_service.worker.option_decoding import decode_text_options
from bregma_service.worker.output_formats import WRITERS

_STANDARD_STREAM = Path("-")
_PROGRESS_DELAY_SECONDS = 0.5
_WRITERS: dict[str, Callable[[OperationResult], bytes]] = {
    "labels": WRITERS[media_types.CSV],
    "model": lambda result: encode_json(result.document["model"]),
    "report": WRITERS[media_types.HTML],
    "json": WRITERS[media_types.JSON],
}


def run_command(operation: OperationName, file: Path, arguments: dict[str, Any]) -> None:
    """Run `operation` on `file`, write the output files and print a summary.

    `arguments` has `NAME_path` for each output, and a tuple of strings for each option.
    """
    paths = {name: arguments.pop(f"{name}_path", None) for name in _WRITERS}
    outputs = {name: path for name, path in paths.items() if path}
    option_texts = [(name, text) for name, values in arguments.items() for text in values]
    if "model" in outputs:
        option_texts.append(("include", "model"))
    input_paths = [file, *(Path(text[1:]) for _, text in option_texts if text.startswith("@"))]
    _check_outputs(list(outputs.values()), input_paths)
    try:
        with _show_progress_bar():
            request = replace(
                _build_request(operation, file, option_texts), needs_report="report" in outputs
            )
            result = plan_operation(operation, request).run()
        for name, path in outputs.items():
            content = _WRITERS[name](result)
            # A device or a pipe cannot be replaced atomically.
            is_replaceable = path != _STANDARD_STREAM and (path.is_file() or not path.exists())
            with click.open_file(path, "wb", atomic=is_replaceable) as stream:
                stream.write(content)
    except (BregmaError, MemoryError) as error:
        detail = convert_error(error).build_problem().detail
        raise click.ClickException(escape_control_characters(detail)) from None
    except BrokenPipeError:
        raise  # click exits silently when a reader such as `head` closes the pipe.
    except OSError as error:
        raise click.ClickException(f"{error.filename or 'A file'}: {error.strerror}.") from None
    summary_stream = sys.stderr if _STANDARD_STREAM in outputs.values() else sys.stdout
    summary = summarize_result(result.document).encode(summary_stream.encoding, "replace")
    click.echo(summary.decode(summary_stream.encoding), summary_stream)
    for warning in result.document["warnings"]:
        click.echo(f"Warning: {escape_control_characters(warning['message'])}", err=True)


def _build_request(
    operation: OperationName, file: Path, option_texts: list[tuple[str, str]]
) -> Request[Any]:
    model, limits = OPERATIONS[operation].options, get_local_limits()
    types = get_value_types(model)
    pairs = [
        (name, text if is_text_type(types[name][1]) else _resolve_file_argument(text))
        for name, text in option_texts
    ]
    options = validate_options(model, decode_text_options(model, pairs, limits))
    body = sys.stdin.buffer.read() if file == _STANDARD_STREAM else open_body(file)
    return Request(options, limits, *identify_file(body, file.name, "", limits))


def _resolve_file_argument(text: str) -> str:
    """Return `text`, or the content of the file if `text` is `@path`."""
    if not text.startswith("@"):
        return text
    with click.open_file(text[1:], "rb") as file:
        return decode_text(file.read(), "utf-8", quote_value(text[1:])).strip()


def _check_outputs(outputs: list[Path], input_paths: list[Path]) -> None:
    """Raise UsageError if an output has no directory, or would overwrite an input or output."""
    used_paths = {source.resolve() for source in input_paths if source != _STANDARD_STREAM}
    for path in outputs:
        if path.resolve() in used_paths:
            raise click.UsageError(f"{path} is also an input or another output; choose a new name.")
        if not path.parent.is_dir():
            raise click.UsageError(f"The directory {path.parent} does not exist.")
        used_paths.add(path.resolve())


@contextmanager
def _show_progress_bar() -> Iterator[None]:
    """Show a progress bar on a terminal, if the operation outlasts the initial delay."""
    start_time = time.monotonic()
    bars: list[Any] = []
    with ExitStack() as stack:

        def update_bar(fraction: float) -> None:
            if (
                not bars
                and fraction < 1
                and time.monotonic() - start_time > _PROGRESS_DELAY_SECONDS
            ):
                bar = click.progressbar(length=100, file=sys.stderr, show_eta=False)
                bars.append(stack.enter_context(bar))
            for bar in bars:
                bar.update(max(round(100 * fraction) - bar.pos, 0))

        if sys.stderr.isatty():
            stack.enter_context(watch_progress(update_bar))
        yield
