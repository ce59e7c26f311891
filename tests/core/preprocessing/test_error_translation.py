"""The mapping of an error's location from the preprocessed rows to the input."""

import numpy as np
import pytest

from bregma.errors import InputError, LimitError, ParseError
from bregma.preprocessing.features import Features
from bregma.preprocessing.preprocessed_data import translate_errors

FEATURES = Features(np.zeros((4, 2)), 4, 2)
RETAINED_INDICES = np.array([1, 3])


def translate_twice(error):
    with (
        pytest.raises(InputError) as raised,
        translate_errors(FEATURES, RETAINED_INDICES, "range"),
        translate_errors(FEATURES, RETAINED_INDICES, "range"),
    ):
        raise error
    return raised.value


def test_location_is_translated_once():
    error = translate_twice(InputError("outside_domain", "Negative.", 1, 0))
    assert str(error) == "row 3, column 0: Negative. That is the value after scale=range."


def test_skipped_row_count_is_appended_once():
    error = translate_twice(InputError("bad_k", "Too few rows."))
    assert str(error) == "Too few rows. 2 of 4 rows were skipped."


@pytest.mark.parametrize(
    "error",
    [
        LimitError("memory_limit", "Too large.", estimate=9, limit=5),
        ParseError("bad_csv", "Unclosed quote.", 3),
        InputError("not_numeric", "Not a number.", 3, 7, "age"),
        FEATURES.build_error("missing_cell", "The weight is missing.", 3),
    ],
)
def test_subclasses_and_translated_errors_propagate_unchanged(error):
    expected_attributes = dict(vars(error))
    assert translate_twice(error) is error
    assert vars(error) == expected_attributes
