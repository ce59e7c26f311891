"""Parsing of a task into validated options and an unread input."""

import re
from typing import Any
from urllib.parse import parse_qsl

from bregma.data.buffers import Body, decompress_gzip, open_body
from bregma.data.decoding import decode_text
from bregma.errors import quote_value
from bregma.inputs.input_formats import (
    ARRAY_FIELDS,
    FIELD_FORMATS,
    InputFormat,
    identify_body,
    identify_file,
)
from bregma.inputs.json_files import are_records
from bregma.inputs.json_parser import parse_json
from bregma.inputs.request import Request
from bregma.limits import Limits
from bregma.options import media_types
from bregma.options.validation import validate_options
from bregma_service.schemas.messages import Task
from bregma_service.schemas.operations import OPERATIONS, Operation
from bregma_service.schemas.problems import ProblemError
from bregma_service.worker.option_decoding import build_duplicate_option_error, decode_text_options


def read_request(task: Task, limits: Limits, needs_report: bool) -> Request[Any]:
    operation = OPERATIONS[task.operation]
    body = _decompress_body(open_body(task.body), task.content_encoding, limits)
    media_type = _parse_media_type(task.content_type)
    fields: dict[str, Any] = {}
    if task.query:
        fields = decode_text_options(operation.options, _parse_query(task.query), limits)
    inputs: list[tuple[InputFormat, Any]]
    if media_type == media_types.JSON or media_type.endswith("+json"):
        document = parse_json(body, limits, "The body", ARRAY_FIELDS)
        if are_records(document) and "records" in operation.inputs:
            document = {"records": document}
        _merge_fields(fields, document, "The body")
        inputs = []
    elif operation.accepts == (media_types.JSON,):
        detail = f"{operation.path} takes {media_types.JSON}, not {quote_value(media_type)}."
        raise ProblemError(415, "unsupported_media_type", detail)
    elif media_type == media_types.MULTIPART:
        inputs = _read_form(body, task.content_type, operation, fields, limits)
    else:
        inputs = [identify_body(body, media_type, limits)]
        _apply_charset(task.content_type, inputs[0][0], fields)
    input_names = operation.inputs
    input_fields = {name: fields.pop(name) for name in input_names if name in fields}
    inputs += [
        (FIELD_FORMATS[name], value) for name, value in input_fields.items() if value is not None
    ]
    options = validate_options(operation.options, fields, input_names)
    if len(inputs) != 1:
        actual_inputs = " and ".join(input_format.name for input_format, _ in inputs[:5]) or "none"
        accepted_inputs = (
            (*input_names, "a file") if media_types.MULTIPART in operation.accepts else input_names
        )
        detail = f"Send exactly one input ({', '.join(accepted_inputs)}); got {actual_inputs}."
        raise ProblemError(422, "bad_input", detail)
    return Request(options, limits, *inputs[0], needs_report, task.client, task.job_id)


def _parse_query(query: str) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError as error:
        value = quote_value(error.object.decode(errors="backslashreplace"))
        detail = f"The query must be percent-encoded UTF-8; got {value}."
        raise ProblemError(422, "bad_encoding", detail) from None


def _parse_media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _decompress_body(body: Body, encoding: str, limits: Limits) -> Body:
    match encoding.strip().lower():
        case "" | "identity":
            return body
        case "gzip" | "x-gzip":
            return decompress_gzip(body, limits)
    detail = f"Content-Encoding is gzip or identity, not {quote_value(encoding)}."
    raise ProblemError(415, "unsupported_encoding", detail)


def _merge_fields(fields: dict[str, Any], new_fields: object, subject: str) -> None:
    if not isinstance(new_fields, dict):
        raise ProblemError(
            422, "bad_shape", f"{subject} must be a JSON object, not {quote_value(new_fields)}."
        )
    for name in fields.keys() & new_fields.keys():
        raise build_duplicate_option_error(name)
    fields |= new_fields


def _get_charset(content_type: str) -> str:
    match = re.search(r'charset="?([\w-]+)', content_type.lower())
    return match[1] if match else "utf-8"


def _apply_charset(content_type: str, input_format: InputFormat, fields: dict[str, Any]) -> None:
    charset = _get_charset(content_type)
    # Many clients declare UTF-8 for any text, and valid UTF-8 needs no option.
    if "encoding" in input_format.options and charset not in ("utf-8", "utf8"):
        fields.setdefault("encoding", charset)


def _read_form(
    body: Body, content_type: str, operation: Operation, fields: dict[str, Any], limits: Limits
) -> list[tuple[InputFormat, Any]]:
    """Add a form's options to `fields`, and return its files."""
    from bregma_service.worker.multipart import read_parts

    files: list[tuple[InputFormat, Any]] = []
    text_fields = []
    file_content_type = ""
    for part in read_parts(body, content_type):
        if part.name == "file":
            if files:
                raise build_duplicate_option_error("file")
            file_content_type = part.content_type
            part_type = _parse_media_type(part.content_type)
            files.append(identify_file(part.content, part.filename, part_type, limits))
        elif part.name == "options":
            if len(part.content):
                _merge_fields(fields, parse_json(part.content, limits, "options"), "options")
        elif part.filename and part.name not in operation.options.model_fields:
            detail = f"Upload the rows in a part named file, not {quote_value(part.name)}."
            raise ProblemError(422, "bad_input", detail)
        else:
            charset = _get_charset(part.content_type)
            text = decode_text(part.content, charset, f"The form field {quote_value(part.name)}")
            text_fields.append((part.name, text.strip("\r\n")))
    _merge_fields(fields, decode_text_options(operation.options, text_fields, limits), "The form")
    for input_format, _ in files:
        _apply_charset(file_content_type, input_format, fields)
    return files
