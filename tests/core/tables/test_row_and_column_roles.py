"""Which rows are data, and which columns are ids."""

import json
import tracemalloc
from itertools import permutations

import pytest

from bregma.errors import LimitError
from bregma.limits import Limits
from bregma.options.common import FeatureOptions
from bregma.preprocessing.column_selection import select_features
from bregma.tables.delimited import read_delimited
from bregma.tables.records import read_records
from response_helpers import (
    get_warning_codes,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)


@pytest.mark.parametrize(
    ("text", "row_count"),
    [
        ("name,born,x\nAnn,1990,1\nBob,1994,2\nEve,1989,9\nMax,1992,10", 4),
        ("state,year,x\nCA,2024,1\nNY,2024,2\nTX,2024,9\nSD,2024,10", 4),
        ("firm,x,y\nShell,1,1\nBP,2,2\nTotal SE,3,9\nEni,9,9\nExxon,10,10", 5),
        ("firm,x\nShell,1\nTotal,1\nBP,3", 3),
        ("name,x\nAda,1\nBo,7\nMax,7", 3),
        ("name,born\nAnn,1990\nBob,1994\nMean,1993", 3),
        ("name,x,y\nA,1,2\nB,3,5\nJan van der Berg,NA,NA", 3),
        ("n,x,y\nA,1,1\nB,1,1\nC,1,2\nD,1,1\nE,2,1\nF,6,6", 6),
        ("n,year,x,zero\nA,2024,1,0\nB,2024,2,0\nTotal,2024,3,0", 2),
        ("n,x,y\nA,1,2\nB,2,5\nC,4,5\nTotal,7,12\nAverage,2.33,4\nMax,4,5", 3),
        ("n,x\nA,1\nB,7\nC,3\nMin,1\nMax,7", 3),
        ("n,x\nA,1\nTotal SE,7\nC,3\nGrand total,11", 3),
        ("n,x\nA,1\nB,2\nTotal North,3\nC,4\nD,5\nTotal South,9\nGrand total,12", 4),
        ("year,x\n2020,1\n2021,2\nTotal,3", 2),
    ],
)
def test_summary_row_needs_label_and_agreement_in_all_columns(client, text, row_count):
    assert len(parse_result(post_body(client, text, k=1))["labels"]) == row_count


def test_total_is_compared_in_every_column_of_wide_table(client):
    rows = [["name", *(f"x{index}" for index in range(20))], ["A", *"1" * 20], ["B", *"2" * 20]]
    rows += [["Total", *"3" * 19, "4"], ["C", *"5" * 20]]
    result = parse_result(post_body(client, "\n".join(map(",".join, rows)), k=1))
    assert result["sizes"] == [4]
    assert "possible_totals" in get_warning_codes(result)


def test_unlabeled_sum_requires_footer_rows(client):
    text = "n,x,y\nA,1,1\nB,1,1\nC,1,2\nD,1,1\nE,2,1\n,6,6"
    assert (
        "footer_rows=1"
        in parse_problem(post_body(client, text, k=1), 422, "ambiguous_total").detail
    )
    assert parse_result(post_body(client, text, k=1, footer_rows=1))["sizes"] == [5]


@pytest.mark.parametrize("row", ["-,-", "NA,-", "?,?", "--,--"])
@pytest.mark.parametrize("index", range(4))
def test_row_of_missing_tokens_keeps_its_index(client, row, index):
    rows, expected = ["1,1", "2,2", "9,9"], [0, 0, 1]
    rows.insert(index, row)
    expected.insert(index, -1)
    assert parse_result(post_body(client, "\n".join(["x,y", *rows]), k=2))["labels"] == expected


def test_leading_blank_row_is_reported(client):
    result = parse_result(post_body(client, "x,y\n,\n1,1\n2,2\n9,9", k=2))
    assert (result["labels"], get_warning_codes(result)) == ([0, 0, 1], ["rows_left_out"])


@pytest.mark.parametrize(
    ("columns", "id_column", "features"),
    [
        ({"heat_index": [70, 71, 100]}, None, {"heat_index"}),
        ({"order_number": [70, 71, 100]}, "order_number", set()),
        ({"plot_index": [2, 1, 3]}, "plot_index", set()),
        ({"lot_number": ["007", "120", "033"]}, "lot_number", set()),
        ({"id": [5, 7, 9], "index": [0, 1, 2], "parent_id": [4, 2, 8]}, "id", set()),
        ({"name": "abc", "code": "def"}, "code", set()),
    ],
)
def test_column_roles_are_independent_of_order(client, columns, id_column, features):
    for order in permutations([(name, *cells) for name, cells in (columns | {"x": "121"}).items()]):
        text = "\n".join(",".join(map(str, row)) for row in zip(*order, strict=True))
        result = parse_result(post_body(client, text, k=1))
        assert (result.get("id_column"), set(result["columns"])) == (id_column, features | {"x"})


def test_rare_record_keys_keep_their_rows(client):
    records = [{"x": index} for index in range(7)]
    records[2] |= {"y": 4, "tag": "a", "e": [1, 2]}
    records[5] |= {"y": "8", "tag": "b", "e": [3, 4]}
    result = request_clustering(client, records=records, k=1, id_column="tag", weight_column="y")
    assert result["labels"] == [-1, -1, 0, -1, -1, 0, -1]
    assert result["ids"] == ["", "", "a", "", "", "b", ""]
    assert result["centers"][0] == pytest.approx([4, 7 / 3, 10 / 3])
    records[5]["y"] = "invalid"
    assert (
        parse_problem(post_json(client, "/cluster", records=records, k=1), 422, "not_numeric").row
        == 5
    )


def test_distinct_record_keys_take_linear_memory():
    records = [{"x": index % 97, f"note{index}": "a"} for index in range(3000)]
    options, limits = FeatureOptions(), Limits(max_job_memory_bytes=2**25)
    table = read_records(records, options, limits, ())
    assert sum(len(column.cells) for column in table.columns) == 6000
    assert select_features(table, options, limits).values.shape == (3000, 1)


def test_wide_csv_is_rejected_before_its_columns_are_allocated():
    body = "\n".join(",".join([value] * 100_000) for value in "129").encode()
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="100,000 columns"):
            read_delimited(body, FeatureOptions(), Limits(max_job_memory_bytes=100 * 2**20), ())
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()


def test_assign_errors_advise_only_its_own_options(client):
    model = json.dumps(
        request_clustering(client, records=[{"x": 1}], k=1, include=["model"])["model"]
    )
    response = post_body(client, "x\n1\n2\ninvalid", path="/assign", model=model)
    assert "ignore_columns" not in parse_problem(response, 422, "not_numeric").detail
    assert parse_result(post_body(client, "x\n-\n2", path="/assign", model=model))["labels"] == [
        -1,
        0,
    ]
