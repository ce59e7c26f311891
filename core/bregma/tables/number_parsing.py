"""Parsing of formatted numbers: 1,234.5 and 1.234,5, $12, 40%, (7), 3 kg."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

MISSING_TOKENS = frozenset(
    variant
    for token in ("", "NA", "N/A", "N.A.", "#N/A", "<NA>", "NaN", "-NaN", "Null", "None", "Missing")
    for variant in (token, token.lower(), token.upper())
) | {"?", ".", "-", "--", "–", "—", "\\N"}

_SPACES = " \u00a0\u2009\u202f"
_CURRENCY = "(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪₫฿]|USD|EUR|GBP|CHF|JPY|CNY|INR)"
# Python and RE2 read these patterns alike.
_FORMATTED_NUMBER = (
    f"^(?P<before>[-−+(]?[{_SPACES}]*{_CURRENCY}?[{_SPACES}]*[-−+(]?)"
    f"(?P<digits>[.,]?[0-9](?:[0-9.,]|['’{_SPACES}][0-9]{{3}})*(?:[eE][-+]?[0-9]+)?)"
    f"(?P<after>[{_SPACES}]?(?:%|{_CURRENCY}|[A-Za-z°µ][A-Za-zł/²³]{{0,4}})?[-)]?)$"
)
_GROUP_SEPARATORS = {".": f",'’{_SPACES}", ",": f".'’{_SPACES}"}
_UNFORMATTED = {
    separator: f"(?:[0-9]+[{separator}]?[0-9]*|[{separator}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    for separator in ".,"
}
_DIGITS = {
    separator: f"^(?:{_UNFORMATTED[separator]}|[1-9][0-9]{{0,2}}{lakhs}"
    f"(?:[{_GROUP_SEPARATORS[separator]}][0-9]{{3}})+"
    f"(?:[{separator}][0-9]*)?)$"
    for separator, lakhs in ((".", "(?:,[0-9]{2})*"), (",", ""))
}
_match_formatted = re.compile(_FORMATTED_NUMBER).match
_match_digits = {separator: re.compile(pattern).match for separator, pattern in _DIGITS.items()}
_match_unformatted = {
    separator: re.compile(f"[-+]?{_UNFORMATTED[separator]}").fullmatch for separator in ".,"
}
# Fast path for the most common cell, whose separator cannot be a thousands separator.
_match_fraction = re.compile(r"-?[0-9]{1,99}([.,])(?:[0-9]{4,99}|[0-9]{1,2})").fullmatch
_NON_UNIT_SUFFIXES = ("am", "pm", "st", "nd", "rd", "th")
_MAX_NUMBER_LENGTH = 400


def are_unformatted_numbers(cells: Collection[str], decimal: str) -> bool:
    """Whether all `cells` are numbers that pyarrow parses directly."""
    return max(map(len, cells)) < _MAX_NUMBER_LENGTH and all(
        map(_match_unformatted[decimal], cells)
    )


def find_valid_separators(cell: str) -> str:
    """Return the decimal separators with which `cell` is a number: "", ".", "," or ".,"."""
    if cell.isdigit():
        return ".,"
    if fraction := _match_fraction(cell):
        return fraction[1]
    if len(cell) > _MAX_NUMBER_LENGTH or not (match := _match_formatted(cell)):
        return ""
    return "".join(separator for separator in ".," if _match_digits[separator](match["digits"]))


def infer_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return the decimal separator that most `cells` require. 1.5 requires one; 1.500 does not."""
    separators = [find_valid_separators(cell) for cell in cells]
    point_count, comma_count = separators.count("."), separators.count(",")
    return None if not point_count + comma_count else "." if point_count >= comma_count else ","


def replace_missing_with_null(
    text: pa.ChunkedArray, missing_tokens: Iterable[str]
) -> pa.ChunkedArray:
    """Replace each cell that is one of `missing_tokens` with null."""
    is_missing = pc.is_in(text, pa.array(list(missing_tokens), pa.string()))
    return pc.if_else(is_missing, None, text) if pc.any(is_missing).as_py() else text


def parse_numbers(text: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """Parse trimmed `text` as float64, with null for each invalid cell."""
    if decimal == ".":
        try:
            return pc.cast(text, pa.float64())
        except pa.ArrowInvalid:
            pass
    groups = pc.extract_regex(text, _FORMATTED_NUMBER)
    prefixes, digits, suffixes = (pc.struct_field(groups, index) for index in range(3))
    digits = pc.if_else(pc.match_substring_regex(digits, _DIGITS[decimal]), digits, None)
    digits = pc.replace_substring_regex(digits, f"[{_GROUP_SEPARATORS[decimal]}]", "")
    magnitudes = pc.cast(pc.replace_substring(digits, ",", "."), pa.float64())
    # A column has few distinct affixes, so each is parsed once.
    affixes = pc.dictionary_encode(
        pc.binary_join_element_wise(prefixes, suffixes, "|").combine_chunks()
    )
    counts = pc.value_counts(affixes.indices.drop_null()).field("counts").to_pylist()
    divisors = _compute_divisors(affixes.dictionary.to_pylist(), counts)
    return pc.divide(magnitudes, pa.array(divisors, pa.float64()).take(affixes.indices))


def _parse_affixes(affixes: str) -> tuple[int | None, str]:
    """Return the sign (None if invalid) and the unit in a number's prefix and suffix."""
    sign = {"": 1, "+": 1, "-": -1, "−": -1, "()": -1}.get(re.sub(r"[^-−+()]", "", affixes))
    unit = re.sub(f"[-−+()|{_SPACES}]", "", affixes)
    # "1 year" and "2 years" have one unit, but "m" and "ms" do not.
    unit = unit.removesuffix("s") if len(unit) > 3 else unit
    return None if unit.lower() in _NON_UNIT_SUFFIXES else sign, unit


def _compute_divisors(affixes: list[str], counts: list[int]) -> list[float | None]:
    """Return the signed divisor for each of `affixes`, or None if the cell is not a number.

    Only the most frequent unit is accepted, since 5 kg and 300 g are not comparable.
    """
    signs_and_units = list(map(_parse_affixes, affixes))
    unit_counts = Counter[str]()
    for (_, unit), count in zip(signs_and_units, counts, strict=True):
        unit_counts[unit] += count
    ranked_units = [unit for unit, _ in unit_counts.most_common()]
    currencies = [unit for unit in ranked_units if re.fullmatch(_CURRENCY, unit)]
    # Numbers without a unit are amounts of the column's currency.
    accepted_units = (
        {"", *currencies[:1]}
        if set(ranked_units[:1]) <= {"", *currencies}
        else set(ranked_units[:1])
    )
    return [
        sign * (100.0 if unit == "%" else 1.0) if sign and unit in accepted_units else None
        for sign, unit in signs_and_units
    ]
