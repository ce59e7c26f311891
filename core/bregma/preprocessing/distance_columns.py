"""The columns that `haversine` and `gower` select from a table by default."""

import pyarrow.compute as pc

from bregma.options.common import RowOptions
from bregma.preprocessing.booleans import is_boolean_column
from bregma.preprocessing.coordinates import LATITUDE_WORDS, LONGITUDE_WORDS
from bregma.preprocessing.feature_matrix import normalize_categories
from bregma.tables.identifiers import split_words
from bregma.tables.table import Column

# Each category takes a 0/1 feature, and text with more values is rarely a category.
_MAX_DEFAULT_CATEGORIES = 100


def find_coordinate_columns(columns: list[Column]) -> list[Column]:
    """Return the latitude and longitude among `columns`, or [] unless one has each name."""
    latitudes, longitudes = (
        [
            column
            for column in columns
            if column.numbers is not None and words.intersection(split_words(column.name))
        ]
        for words in (LATITUDE_WORDS, LONGITUDE_WORDS)
    )
    is_pair = len(latitudes) == len(longitudes) == 1 and latitudes[0] is not longitudes[0]
    return latitudes + longitudes if is_pair else []


def is_category_column(column: Column, options: RowOptions, is_requested: bool) -> bool:
    """Return whether `column` is text that is requested, or that repeats a few values."""
    if column.numbers is not None or not column.is_text or is_boolean_column(column, options):
        return False
    if is_requested or column.declared_role:
        return is_requested
    values = normalize_categories(column, options).drop_null()
    return len(pc.unique(values)) < min(len(values), _MAX_DEFAULT_CATEGORIES + 1)
