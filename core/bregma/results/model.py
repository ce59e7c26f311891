"""A fitted model: preprocessing and a predictor."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from bregma.data.json_encoding import encode_json
from bregma.results.predictor import Assignment, Predictor

if TYPE_CHECKING:
    from bregma.options.stored_formats import Preprocessing
    from bregma.preprocessing.preprocessed_data import PreprocessedData

# The methods import pydantic on first use, which keeps it out of the start of `k_means`.


@dataclass(frozen=True)
class Model:
    """Everything that is needed to label new rows.

    Attributes
    ----------
    predictor : Predictor
        Labels rows after preprocessing.
    method : str
        The method that fitted the model.
    preprocessing : Preprocessing or None
        Column selection, imputation and scaling. None if numeric rows are used unchanged.
    """

    predictor: Predictor
    method: str
    preprocessing: Preprocessing | None = None

    def assign(self, data: Any, **options: Any) -> Assignment:
        """Label new rows, as `POST /assign` does.

        Parameters
        ----------
        data : array-like, sparse matrix, data frame, list of dicts or path
            The rows. A table's columns are matched by name. A model of `k_means`, `merge_tree`
            or `split_tree` has no preprocessing, and takes only numeric rows.
        **options
            The options of `/assign`, such as `missing`.

        Returns
        -------
        Assignment
            `labels` and `row_distances`, each of shape (row_count,). A skipped row has -1 and NaN.
        """
        if self.preprocessing is None and not options:
            return self.predictor.assign(data)
        from bregma.inputs.python_objects import build_request
        from bregma.options.common import RowOptions
        from bregma.preprocessing.pipeline import apply_preprocessing

        request = build_request(RowOptions, data, options, copy=False)
        return self.assign_preprocessed(
            apply_preprocessing(request, self.get_preprocessing(), self.predictor.distance)
        )

    def assign_preprocessed(self, data: PreprocessedData) -> Assignment:
        """Label the retained rows of `data`, and return one value for each input row."""
        labels, distances = np.empty(0, np.int32), np.empty(0)
        if data.row_count:
            with data.translate_errors():
                labels, distances = self.predictor.assign(data.mixed_rows or data.rows)
        return Assignment(
            data.expand_to_input_rows(labels, -1), data.expand_to_input_rows(distances, np.nan)
        )

    def get_preprocessing(self) -> Preprocessing:
        """Return `preprocessing`, or the identity if there is none."""
        from bregma.options.stored_formats import Preprocessing

        column_count = self.predictor.n_columns
        return self.preprocessing or Preprocessing(
            n_features=column_count, missing="skip", scale="none"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the model document that `/assign` takes, as JSON-compatible values."""
        from bregma.results.model_document import write_model

        return dict(orjson.loads(encode_json(write_model(self))))

    @staticmethod
    def from_dict(document: dict[str, Any]) -> Model:
        """Read a model document of any `format_version`.

        Parameters
        ----------
        document : dict
            The result of `to_dict`, or the field `model` of a `/cluster` response.
        """
        from bregma.options.operations import AssignOptions
        from bregma.options.validation import validate_options
        from bregma.results.model_document import read_model

        return read_model(validate_options(AssignOptions, {"model": document}).model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model document as JSON.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace.
        """
        Path(path).write_bytes(encode_json(self.to_dict()))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Model:
        """Read a model document from a JSON file.

        Parameters
        ----------
        path : str or path-like
            A file written by `save` or by `bregma cluster --model`.
        """
        from bregma.inputs.json_parser import parse_json
        from bregma.limits import get_local_limits

        return Model.from_dict(parse_json(Path(path).read_bytes(), get_local_limits(), str(path)))

    def __repr__(self) -> str:
        distance, k = self.predictor.distance, self.predictor.k
        return f"Model(method={self.method!r}, distance={distance!r}, k={k})"
