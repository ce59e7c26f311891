"""Detection of a text file's encoding and delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, takewhile

from bs4.dammit import UnicodeDammit

from bregma.data.buffers import Buffer
from bregma.data.decoding import decode_text, reject_corrupt_utf8
from bregma.errors import InputError, Notice, ParseError, quote_value
from bregma.limits import Limits
from bregma.options.common import FileOptions
from bregma.tables.number_parsing import find_valid_separators

_DELIMITERS = "\t;|,"
_DELIMITED_NUMBER = re.compile(rb"[\t;|,]-?[0-9]")
_MAX_SAMPLE_LINES, _MAX_SAMPLE_NUMBERS = 200, 500

csv.field_size_limit(2**24)


def decode_to_utf8(data: Buffer, encoding: str | None) -> tuple[memoryview, tuple[Notice, ...]]:
    """Return `data` as UTF-8 without a byte-order mark, and a notice if the encoding is assumed."""
    if encoding:
        return memoryview(decode_text(data, encoding, "The file").encode()), ()
    decoded = UnicodeDammit(bytes(data), user_encodings=["utf-8", "windows-1252", "latin-1"])
    text = memoryview((decoded.unicode_markup or "").encode())
    if (decoded.original_encoding or "utf-8").startswith("utf"):
        return text, ()
    reject_corrupt_utf8(data)
    message = "The file was read as Windows-1252. If its words look wrong, set encoding."
    return text, (Notice("assumed_encoding", message),)


def read_first_lines(text: memoryview, min_line_count: int, limits: Limits) -> list[bytes]:
    """Return enough complete leading lines, with terminators, to detect the table layout."""
    byte_count = 2**15
    while len(
        lines := bytes(text[:byte_count]).splitlines(keepends=True)
    ) <= min_line_count and byte_count < len(text):
        max_delimiter_count = max(
            max(line.count(delimiter.encode()) for delimiter in _DELIMITERS + " ") for line in lines
        )
        limits.enforce("max_columns", max_delimiter_count, "The number of cells on a line")
        if byte_count > 2**22 and len(lines) > 3:
            break
        byte_count *= 4
    # After this many numbers the data has started, so more lines would only cost time.
    running_number_counts = accumulate(
        len(_DELIMITED_NUMBER.findall(line)) for line in lines[:_MAX_SAMPLE_LINES]
    )
    extra_line_count = sum(
        1 for _ in takewhile(lambda count: count < _MAX_SAMPLE_NUMBERS, running_number_counts)
    )
    return (lines if byte_count >= len(text) else lines[:-1])[: min_line_count + extra_line_count]


def split_rows(
    lines: Iterable[str], delimiter: str, strict: bool = False, first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line_number = first_line
    try:
        for cells in reader:
            yield line_number, cells
            line_number = first_line + reader.line_num
    except csv.Error as error:
        detail = (
            f"The row on line {line_number} cannot be read ({error}). Check its quotation marks."
        )
        raise ParseError("bad_csv", detail) from None


def detect_delimiter(lines: list[str], options: FileOptions) -> str:
    """Return the delimiter that gives a consistent column count and the most numeric cells."""
    if options.delimiter:
        return "\t" if options.delimiter == "tab" else options.delimiter
    scores = {
        delimiter: _score_delimiter(lines, delimiter)
        for delimiter in _DELIMITERS
        if any(delimiter in line for line in lines)
    }
    best_delimiter = max(scores, key=scores.__getitem__, default=";")
    nonblank_lines = [line.strip() for line in lines if line.strip()]
    if len(scores) > 1 and nonblank_lines and best_delimiter not in nonblank_lines[0]:
        # It separates the elements of a vector if another one also splits the header evenly.
        for delimiter in scores:
            column_counts = {len(cells) for _, cells in split_rows(nonblank_lines, delimiter)}
            has_vectors = all(line.count(best_delimiter) > 1 for line in nonblank_lines[1:])
            if has_vectors and len(column_counts) == 1 and column_counts != {1}:
                return delimiter
    if best_delimiter == "," and _may_be_one_column(nonblank_lines, options):
        if options.decimal:
            return ";"
        raise InputError(
            "ambiguous_number",
            f"{quote_value(nonblank_lines[-1])} is one number or two. "
            "Set decimal to say what the comma is within a number, or set delimiter=,",
        )
    if not any(scores.get(best_delimiter, ())) and len(nonblank_lines) > 1:
        column_counts = {len(cells) for _, cells in split_rows(nonblank_lines[1:], " ")}
        if len(column_counts) == 1 and _score_delimiter(nonblank_lines, " ")[0] > min(
            len(nonblank_lines), 30
        ):
            return " "
    return best_delimiter


def _score_delimiter(lines: list[str], delimiter: str) -> tuple[int, int]:
    """Return the counts of numeric cells and of rows with the dominant column count."""
    rows = [cells for _, cells in split_rows(lines, delimiter) if cells]
    column_counts = Counter(map(len, rows))
    if column_counts[1] > 0.9 * len(rows):
        return 0, 0
    column_count = max(
        column_counts,
        key=lambda column_count: (
            (column_count - 1) * column_counts[column_count],
            column_counts[column_count],
        ),
    )
    regular_rows = [cells for cells in rows if len(cells) == column_count]
    number_count = sum(
        bool(find_valid_separators(cell.strip()))
        for cells in regular_rows[-30:]
        for cell in cells[:30]
    )
    return number_count, len(regular_rows)


def _may_be_one_column(nonblank_lines: list[str], options: FileOptions) -> bool:
    """Whether the commas may be part of numbers, in a single column with an optional header."""
    if not all(find_valid_separators(line) for line in nonblank_lines[1:]):
        return False
    return "," not in nonblank_lines[0] or (
        options.decimal == "," and bool(find_valid_separators(nonblank_lines[0]))
    )
