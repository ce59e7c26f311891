"""Labeling new rows with the centers of trimmed k-means."""

from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import Rows, make_read_only
from bregma.results.predictor import Assignment, CenterPredictor


@dataclass(frozen=True, kw_only=True)
class TrimmedPredictor(CenterPredictor):
    """Labels a row -1 if its divergence from the nearest center exceeds `max_distance`."""

    max_distance: float

    def assign_embedded(self, rows: Rows) -> Assignment:
        labels, distances = super().assign_embedded(rows)
        labels = np.where(distances > self.max_distance, np.int32(-1), labels)
        return Assignment(make_read_only(labels), distances)
