"""Columns that are not measurements are excluded with a reason, and measurements never are."""

import numpy as np
import pytest

import bregma
from response_helpers import parse_result, post_body
from table_helpers import (
    GROUPS,
    MEASUREMENTS,
    ROW_COUNT,
    cluster_columns,
    format_csv,
    has_expected_groups,
)

RNG = np.random.default_rng(0)
COUNTER = np.arange(ROW_COUNT)
CLASSES = RNG.integers(3, size=ROW_COUNT)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("seq", COUNTER + 1, "identifies"),
        ("Zeile", COUNTER + 5001, "identifies"),
        ("obs", np.cumsum(CLASSES + 1), "identifies"),
        ("draw", RNG.permutation(COUNTER), "identifies"),
        ("frame", COUNTER % (ROW_COUNT // 2), "counts the rows"),
        ("Unnamed: 0.1", COUNTER % 5, "counts the rows"),
        ("zip", 10001 + 30000 * CLASSES, "codes"),
        ("PostalCode", 10001 + 30000 * CLASSES, "codes"),
        ("billing_zip", ["10001-2345", *[60614] * (ROW_COUNT - 1)], "codes"),
        ("region_code", CLASSES, "codes"),
        ("store_number", 100 * CLASSES, "codes"),
        ("target", 10 * CLASSES, "classes"),
        ("True Label", CLASSES - 1.0, "classes"),
        ("y", CLASSES, "classes"),
        ("label", CLASSES == 1, "classes"),
        ("created_at", 1_700_000_000 + 86400 * CLASSES, "dates"),
        ("signup", 20240115 + 100 * CLASSES, "dates"),
    ],
)
def test_column_is_excluded_with_its_reason(client, name, values, reason):
    result = cluster_columns(client, MEASUREMENTS | {name: values})
    assert result["columns"] == list(MEASUREMENTS)
    assert reason in result["ignored_columns"][0]["reason"]
    assert has_expected_groups(result)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("heat_index", RNG.permutation(3 * COUNTER) + 70),
        ("age", COUNTER + 18),
        ("rating", RNG.integers(1, 6, ROW_COUNT)),
        ("depth_m", COUNTER),
        ("rainfall", np.sort(RNG.choice(900, ROW_COUNT, replace=False))),
        ("salinity", COUNTER + 0.5),
        ("lines_of_code", 1000 * CLASSES),
        ("has_phone", CLASSES % 2),
        ("phone_calls", 1000 * CLASSES),
        ("sales_target", 1000 * CLASSES),
        ("students_per_class", 20 + CLASSES),
        ("target", RNG.normal(size=ROW_COUNT)),
        ("time", 100 * CLASSES),
        ("population", RNG.integers(19_500_000, 20_500_000, ROW_COUNT)),
    ],
)
def test_measurement_remains_a_feature(client, name, values):
    assert cluster_columns(client, {name: values} | MEASUREMENTS)["columns"][0] == name


def test_columns_option_overrides_role(client):
    columns = MEASUREMENTS | {"seq": COUNTER, "target": CLASSES}
    result = cluster_columns(client, columns, columns=["seq", "target"])
    assert result["columns"] == ["seq", "target"]


@pytest.mark.parametrize(
    ("values", "is_id"),
    [
        (COUNTER + 1001, True),
        (1000 + np.cumsum(CLASSES + 1), True),
        (RNG.choice(8_000_000, ROW_COUNT, replace=False) + 1_000_000, True),
        (np.sort(RNG.choice(90_000, ROW_COUNT, replace=False)), False),
    ],
)
def test_ids_are_found_without_header(client, values, is_id):
    body = format_csv({"": values} | MEASUREMENTS).partition("\n")[2]
    result = parse_result(post_body(client, body, k=3))
    assert result.get("ids") == (list(map(str, values)) if is_id else None)


@pytest.mark.parametrize("tokens", [("False", "True"), ("no", "YES"), ("f", "t"), ("N", "Y")])
def test_booleans_are_features_in_fit_and_assign(client, tokens):
    columns = {f"is_{group}": np.take(tokens, group == GROUPS) for group in range(3)}
    result = cluster_columns(client, columns | {"sex": np.take(["F", "M"], CLASSES % 2)})
    assert sorted(result["centers"]) == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    model = bregma.Model.from_dict(result["model"])
    row = {"is_0": True, "is_1": 0, "is_2": "no"}
    assert model.assign([row]).labels[0] == result["labels"][GROUPS.tolist().index(0)]
    with pytest.raises(bregma.InputError, match="'maybe' is not a boolean"):
        model.assign([row | {"is_2": "maybe"}])


def test_matrix_model_takes_numeric_columns_whatever_their_roles():
    model = bregma.cluster([[0, 0], [0, 100]], k=2).model
    records = [{"a": 0.5, "paid": bool(row), "target": 100 * (row % 2)} for row in range(20)]
    assert (
        model.assign(records).labels.tolist()
        == model.assign([[0, 0], [0, 100]] * 10).labels.tolist()
    )
