"""The Jinja environment, which escapes every value, and its formatting filters."""

import math
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_template(template: str, **values: object) -> str:
    return _get_environment().get_template(template).render(values)


def format_number(value: float | None) -> str:
    """Format `value` with four significant digits, or all digits of its integer part."""
    if value is None or not math.isfinite(value):
        return "undefined"
    text = f"{value:,.0f}" if 999.95 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"
    return replace_minus_sign(text)


def replace_minus_sign(text: str) -> str:
    return text.replace("-", "−")


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, without rounding to 0% or 100%."""
    if 1e-12 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1 - 1e-12:
        return ">99.9%"
    return f"{abs(fraction) * 100:.1f}".removesuffix(".0") + "%"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shorten_text(text: str, max_length: int = 80) -> str:
    """Elide the middle of `text`, since similar names often differ at the end."""
    if len(text) <= max_length:
        return text
    tail_length = max_length // 3
    return f"{text[: max_length - tail_length - 1]}…{text[-tail_length:]}"


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("bregma.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "number": format_number,
        "percent": format_percent,
        "counted": format_count,
    }
    environment.filters |= {"shorten": shorten_text, "grouped": "{:,}".format}
    return environment
