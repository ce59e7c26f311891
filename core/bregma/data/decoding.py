"""Strict text decoding, with errors that locate the invalid byte."""

import codecs

from bregma.data.buffers import Buffer
from bregma.errors import InputError, quote_value

# Punycode takes quadratic time; the others can produce lone surrogates.
_NON_CHARSET_CODECS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7"}


def decode_text(data: Buffer, encoding: str, subject: str) -> str:
    """Decode `data` and remove its byte-order mark. `subject` names it in an error."""
    try:
        if codecs.lookup(encoding).name not in _NON_CHARSET_CODECS:
            return str(data, encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        detail = (
            f"{subject} is not valid {encoding}: line {line_number} has the byte "
            f"0x{error.object[error.start]:02X}. Correct it, or specify the actual encoding."
        )
        raise InputError("bad_encoding", detail) from None
    except LookupError, ValueError:
        pass
    raise InputError("bad_encoding", f"{quote_value(encoding)} is not a supported encoding.")


def reject_corrupt_utf8(data: Buffer) -> None:
    """Raise if `data` has at least as many valid multibyte UTF-8 characters as invalid bytes."""
    valid_text = str(data, "utf-8", "ignore")
    multibyte_count = len(valid_text) - len(valid_text.encode("ascii", "ignore"))
    if multibyte_count >= len(data) - len(valid_text.encode()):
        decode_text(data, "utf-8", "The file")
