"""`bregma.cluster` gives what `POST /cluster` gives, for every kind of Python input."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bregma

CUSTOMERS = Path(__file__).parents[3] / "examples/customers.csv"
OPTIONS = {"k": 4, "scale": "standard", "include": ["model", "exemplars"]}
ID_COLUMN = "customer_id"  # Read as text, which keeps its leading zeros.
READERS = {
    "path": Path,
    "text": str,
    "pandas": lambda path: pd.read_csv(path, dtype={ID_COLUMN: str}),
    "polars": lambda path: pl.read_csv(path, schema_overrides={ID_COLUMN: pl.String}),
    "arrow": lambda path: READERS["polars"](path).to_arrow(),
    "records": lambda path: READERS["polars"](path).to_dicts(),
}


def post_customers(client, path="/cluster", **request):
    return client.post(path, files={"file": CUSTOMERS.read_bytes()}, **request)


@pytest.mark.parametrize("reader", READERS)
def test_result_equals_the_http_response(client, reader):
    result = bregma.cluster(READERS[reader](CUSTOMERS), **OPTIONS)
    assert result.to_dict() == post_customers(client, params=OPTIONS).json()
    assert result.columns == result.to_dict()["columns"]
    assert result.centers.shape == (4, len(result.columns))


def test_report_equals_the_http_report(client):
    expected = post_customers(client, params={"k": 4}, headers={"Accept": "text/html"})
    assert bregma.cluster(CUSTOMERS, k=4).report() == expected.text


def test_saved_model_is_the_document_that_assign_takes(client, tmp_path):
    frame = pd.read_csv(CUSTOMERS)
    result = bregma.cluster(frame, k=4, scale="standard")
    result.model.save(tmp_path / "model.json")
    response = post_customers(
        client, "/assign", data={"model": (tmp_path / "model.json").read_text()}
    )
    assert response.json()["labels"] == result.labels.tolist()
    reordered = frame[frame.columns[::-1]]
    assert (
        bregma.Model.load(tmp_path / "model.json").assign(reordered).labels.tolist()
        == result.labels.tolist()
    )


def test_model_of_k_means_saves_and_loads(tmp_path):
    bregma.k_means([1, 2, 9], 2).model.save(tmp_path / "model.json")
    assert bregma.Model.load(tmp_path / "model.json").assign([0, 8]).labels.tolist() == [0, 1]


def test_options_accept_numpy_values_and_single_names():
    result = bregma.cluster(
        np.array([1, 2, 9]), k=np.int64(2), weights=np.array([1, 3, 1]), include="exemplars"
    )
    assert result.centers.tolist() == [[1.75], [9]]
    assert result.exemplars.tolist() == [1, 2]
    assert result.columns is None


def test_none_in_a_list_is_a_missing_value():
    assert bregma.cluster([1, None, 2, 9], k=2, missing="skip").labels.tolist() == [0, -1, 0, 1]


def test_displays_are_short_and_escaped():
    result = bregma.cluster(pd.DataFrame({'"><script>': [1.5, 2, 9]}), k=2)
    assert repr(result) == "Clustering(method='kmeans', distance='euclidean', k=2, rows=3)"
    assert repr(result.model) == "Model(method='kmeans', distance='euclidean', k=2)"
    assert result._repr_html_().count("<") == 2


@pytest.mark.parametrize(
    ("data", "options", "code"),
    [
        ([1, 2, 9], {"kk": 2}, "unknown_option"),
        ([1, 2, 9], {"k": 2, "k_max": 3}, "inapplicable_option"),
        (pd.DataFrame({"x": [1.5, "a", b"b"]}), {}, "bad_column"),
        ([["a", "b"]], {}, "not_numeric"),
    ],
)
def test_invalid_input_raises_an_input_error(data, options, code):
    with pytest.raises(bregma.InputError) as raised:
        bregma.cluster(data, **options)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("statement", "excluded"),
    [
        ("import bregma.options.operations", "numpy"),
        ("import bregma_service.server.app", "numpy"),
        ("from bregma import k_means", "pydantic"),
        ("from bregma import cluster", "sklearn"),
    ],
)
def test_imports_load_only_what_they_need(statement, excluded):
    subprocess.run(
        [sys.executable, "-c", f"{statement}; import sys; assert {excluded!r} not in sys.modules"],
        check=True,
    )
