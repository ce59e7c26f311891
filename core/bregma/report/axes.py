"""Plot axes: the mapping from values to pixels, and tick labels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bregma.report.templating import replace_minus_sign

_PADDING_FRACTION = 0.05
_DIGIT_WIDTH = 7


@dataclass(frozen=True)
class Axis:
    """Values from `low` to `high`, drawn from `start` to `stop`."""

    title: str
    low: float
    high: float
    start: float
    stop: float
    labels: dict[float, str]

    def map_to_pixels(self, values: ArrayLike) -> Any:
        """Return the pixel coordinate of each value, as Python floats."""
        # Halved, so that the widest float64 range does not overflow.
        fractions = (np.asarray(values) / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
        return np.round(self.start + fractions * (self.stop - self.start), 1).tolist()

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.map_to_pixels(value), label) for value, label in self.labels.items()]


@dataclass(frozen=True)
class AxisSpec:
    """The values that an axis must cover. Without `labels`, ticks are computed."""

    title: str
    values: ArrayLike
    labels: dict[float, str] | None = None
    is_integer: bool = False


@dataclass(frozen=True)
class Frame:
    width: int
    height: int
    x: Axis
    y: Axis


def build_frame(
    width: int, height: int, x_spec: AxisSpec, y_spec: AxisSpec, bottom_margin: int = 46
) -> Frame:
    y = _build_axis(y_spec, height - bottom_margin, 10, height // 55)
    left = 34 + _DIGIT_WIDTH * max(map(len, y.labels.values()), default=0)
    return Frame(width, height, _build_axis(x_spec, left, width - 14, width // 90), y)


def _build_axis(spec: AxisSpec, start: float, stop: float, tick_count: int) -> Axis:
    values = np.asarray(spec.values, np.float64)
    low, high = float(values.min()), float(values.max())
    padding = high * _PADDING_FRACTION - low * _PADDING_FRACTION
    if padding <= max(1e-15 * abs(high), 1e-300):
        padding = abs(high) / 10 if abs(high) > 1e-290 else 1.0
    max_float = float(np.finfo(np.float64).max)
    low, high = max(low - padding, -max_float), min(high + padding, max_float)
    labels = spec.labels
    if labels is None:
        labels = _compute_tick_labels(low, high, max(tick_count, 3), spec.is_integer)
    return Axis(spec.title, low, high, start, stop, labels)


def _compute_tick_labels(
    low: float, high: float, tick_count: int, is_integer: bool
) -> dict[float, str]:
    """Return about `tick_count` labels, at multiples of 1, 2 or 5 times a power of ten."""
    raw_step = max(high / tick_count - low / tick_count, float(is_integer))
    exponent = math.floor(math.log10(raw_step))
    steps = (factor * 10.0**exponent for factor in (1, 2, 5, 10))
    step = next(step for step in steps if step >= 0.7 * raw_step)
    exponent = math.floor(math.log10(step) + 0.01)
    magnitude = math.floor(math.log10(max(abs(low), abs(high), step)))
    is_fixed_point = exponent >= -5 and magnitude < 8
    format_spec = f",.{max(-exponent, 0)}f" if is_fixed_point else f".{magnitude - exponent + 1}g"
    values = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return {value: replace_minus_sign(format(value, format_spec)) for value in values}
