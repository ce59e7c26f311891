"""`missing=auto`: sentinels, mostly empty columns, imputed cells and skipped rows."""

import numpy as np
import pytest

import bregma
from response_helpers import get_warning_codes, request_clustering
from table_helpers import (
    MEASUREMENTS,
    ROW_COUNT,
    cluster_columns,
    generate_column,
    has_expected_groups,
)

TEMPERATURES = generate_column([20, 24, 28], seed=2)
INDICES = np.arange(ROW_COUNT)


def replace_cells(values, indices, cell):
    return [cell if index in indices else value for index, value in enumerate(values)]


@pytest.mark.parametrize("sentinel", [-9999, -999.9, -200, -99, -1, 999, 99999, -32768])
def test_sentinel_is_read_as_missing(client, sentinel):
    result, expected = (
        cluster_columns(client, MEASUREMENTS | {"t": replace_cells(TEMPERATURES, [1, 9], cell)})
        for cell in (sentinel, "")
    )
    assert result["centers"] == expected["centers"]
    assert get_warning_codes(result) == ["sentinel_values", "cells_filled"]
    model, row = bregma.Model.from_dict(result["model"]), {"acidity": 2, "sugar": 2}
    distances = model.assign([row | {"t": sentinel}, row | {"t": None}]).row_distances
    assert distances[0] == distances[1] == model.assign([[2, 2, sentinel]]).row_distances[0]


def test_only_negative_value_of_wide_range_is_sentinel(client):
    readings = replace_cells(300 + 40 * (INDICES * 7 % ROW_COUNT), [3, 4], -200)
    result = cluster_columns(client, MEASUREMENTS | {"sensor": readings}, k=1)
    assert result["centers"][0][2] == pytest.approx(np.delete(readings, [3, 4]).mean())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("score", replace_cells(40 + INDICES % 50, [0, 1], 99)),
        ("price", replace_cells(5 + INDICES % 7, [0, 1], 999)),
        ("balance", replace_cells(37 * INDICES - 190, [0, 1], -200)),
        ("vote", INDICES % 3 - 1),
        ("sign", INDICES % 2 * 2 - 1),
        ("income", replace_cells(5 + INDICES % 7, [0, 1], 123456)),
    ],
)
def test_ordinary_extreme_is_not_sentinel(client, name, values):
    result = cluster_columns(client, MEASUREMENTS | {name: values}, k=1)
    assert result["centers"][0][2] == pytest.approx(np.mean(values))


@pytest.mark.parametrize("cell", ["", -9999])
def test_mostly_empty_column_is_excluded_unless_named(client, cell):
    columns = {"bonus": replace_cells(TEMPERATURES, range(10, ROW_COUNT), cell)} | MEASUREMENTS
    result = cluster_columns(client, columns)
    assert has_expected_groups(result)
    assert "mostly empty: 83%" in result["ignored_columns"][0]["reason"]
    assert cluster_columns(client, columns, columns=list(columns))["columns"] == list(columns)


def test_scattered_blanks_are_imputed_and_mostly_empty_row_is_skipped(client):
    values = {
        f"m{index}": generate_column(np.roll([0, 5, 9], index), seed=index) for index in range(6)
    }
    columns = {
        name: replace_cells(cells, {*range(index, ROW_COUNT, 6), *([7] if index < 4 else [])}, "")
        for index, (name, cells) in enumerate(values.items())
    }
    result = cluster_columns(client, columns)
    expected = cluster_columns(client, columns, missing="mean")
    assert result["skipped_rows"] == [7]
    assert get_warning_codes(result) == ["cells_filled", "rows_skipped"]
    assert result["model"]["preprocessing"]["means"] == expected["model"]["preprocessing"]["means"]
    rows = [
        [None if cell == "" else cell for cell in row]
        for row in zip(*columns.values(), strict=True)
    ]
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    assert (
        bregma.Model.from_dict(result["model"]).assign(records).labels.tolist() == result["labels"]
    )


def test_matrix_is_imputed_but_has_no_sentinels(client):
    rows = [[index % 4, 1] for index in range(18)] + [[-9999, None], [None, None]]
    result = request_clustering(client, data=rows, k=2)
    assert (result["centers"][1], result["skipped_rows"]) == ([-9999, 1], [19])
