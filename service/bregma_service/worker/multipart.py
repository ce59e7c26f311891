"""Zero-copy parsing of multipart/form-data."""

from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from bregma.data.buffers import Body
from bregma_service.schemas.problems import ProblemError

_MAX_PARTS = 1000


@dataclass
class Part:
    """One field or file of a form."""

    name: str = ""
    filename: str = ""
    content_type: str = ""
    chunks: list[memoryview] = field(default_factory=list)

    @property
    def content(self) -> memoryview:
        return self.chunks[0] if len(self.chunks) == 1 else memoryview(b"".join(self.chunks))


def read_parts(body: Body, content_type: str) -> list[Part]:
    """Split a `multipart/form-data` body."""
    parts: list[Part] = []
    header_name, header_value = bytearray(), bytearray()
    end_markers: list[bool] = []

    def begin_part() -> None:
        if len(parts) == _MAX_PARTS:
            raise ProblemError(413, "too_many_parts", f"A form has at most {_MAX_PARTS} parts.")
        parts.append(Part())

    def end_header() -> None:
        if header_name.lower() == b"content-type":
            parts[-1].content_type = header_value.decode("latin-1")
        elif header_name.lower() == b"content-disposition":
            parameters = parse_options_header(bytes(header_value))[1]
            parts[-1].name = parameters.get(b"name", b"").decode(errors="replace")
            parts[-1].filename = parameters.get(b"filename", b"").decode(errors="replace")
        header_name.clear()
        header_value.clear()

    try:
        parser = MultipartParser(
            parse_options_header(content_type)[1][b"boundary"],
            {
                "on_part_begin": begin_part,
                "on_header_field": lambda data, start, end: header_name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: header_value.extend(data[start:end]),
                "on_header_end": end_header,
                "on_part_data": lambda data, start, end: parts[-1].chunks.append(
                    memoryview(data)[start:end]
                ),
                "on_end": lambda: end_markers.append(True),
            },
        )
        parser.write(body)  # type: ignore[arg-type]
    except FormParserError, KeyError, ValueError:
        end_markers.clear()
    if not end_markers:
        detail = "The form is malformed or truncated, or its Content-Type has the wrong boundary."
        raise ProblemError(400, "bad_multipart", detail)
    return parts
