"""CSV dialects and layouts give the canonical file's result or an error that names the cause."""

import csv
import io

import numpy as np
import pytest

from response_helpers import CUSTOMERS, get_warning_codes, parse_problem, parse_result, post_body

HEADER, *ROWS = csv.reader(io.StringIO(CUSTOMERS.read_text()))
OPTIONS = {"k": 4, "scale": "standard", "effort": "fast"}


def format_csv(rows=ROWS, above=(HEADER,), below=(), format_number=str, **dialect):
    file = io.StringIO()
    body = [[*row[:2], *map(format_number, row[2:])] for row in rows]
    csv.writer(file, **dialect).writerows([*above, *body, *below])
    return file.getvalue()


def build_total_row(rows, label="Total"):
    return [label, "", *(f"{sum(float(row[index]) for row in rows):.2f}" for index in range(2, 6))]


def format_with_separators(cell, separators=",."):
    return f"{float(cell):,.2f}".translate(str.maketrans(",.", separators))


VARIANTS = {
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "bars": format_csv(delimiter="|"),
    "spaces": format_csv(delimiter=" "),
    "old mac lines": format_csv(lineterminator="\r"),
    "doubled line ends": format_csv(lineterminator="\r\r\n"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "quoted after spaces": format_csv(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing separators": format_csv(above=[[*HEADER, ""]], rows=[[*row, ""] for row in ROWS]),
    "trailing separators below": format_csv(rows=[[*row, ""] for row in ROWS]),
    "decimal commas": format_csv(format_number=lambda cell: cell.replace(".", ","), delimiter=";"),
    "quoted decimal commas": format_csv(format_number=lambda cell: cell.replace(".", ",")),
    "thousands commas": format_csv(format_number=format_with_separators),
    "thousands points": format_csv(
        format_number=lambda cell: format_with_separators(cell, ".,"), delimiter=";"
    ),
    "thousands spaces": format_csv(
        format_number=lambda cell: format_with_separators(cell, "\u202f,"), delimiter=";"
    ),
    "thousands apostrophes": format_csv(
        format_number=lambda cell: format_with_separators(cell, "'.")
    ),
    "currency": format_csv(format_number=lambda cell: f"${format_with_separators(cell)}"),
    "units": format_csv(format_number=lambda cell: f"{cell} kg"),
    "byte-order mark": format_csv().encode("utf-8-sig"),
    "utf-16": format_csv(delimiter="\t").encode("utf-16"),
    "windows-1252": format_csv().replace("North", "Nörth €").encode("cp1252"),
    "separator line": "sep=;\r\n" + format_csv(delimiter=";"),
    "title": format_csv(above=[["Customers, 2024"], [], HEADER]),
    "padded title": format_csv(above=[["Customers"] + [""] * 5, ["Year", 2024] + [""] * 4, HEADER]),
    "group names": format_csv(above=[["Who", "", "What", "", "", ""], HEADER]),
    "units row": format_csv(above=[HEADER, ["", "", "years", "EUR", "1/month", "EUR"]]),
    "dashes for units": format_csv(above=[HEADER, ["", "", "-", "-", "-", "-"]]),
    "dashes among units": format_csv(above=[HEADER, ["", "", "years", "-", "-", "-"]]),
    "no header": format_csv(above=[]),
    "blank rows": format_csv(ROWS[:9], below=[[], [""] * 6, *ROWS[9:], [], [""] * 6]),
    "total": format_csv(below=[build_total_row(ROWS)]),
    "total and notes": format_csv(
        below=[[], build_total_row(ROWS, "Grand total"), [], ["Source: our shop"]]
    ),
    "subtotals": format_csv(
        ROWS[:50],
        below=[
            build_total_row(ROWS[:50], "Subtotal"),
            *ROWS[50:],
            build_total_row(ROWS[50:], "Subtotal"),
            build_total_row(ROWS),
        ],
    ),
    "total first": format_csv(above=[HEADER, build_total_row(ROWS)]),
    "repeated header": format_csv(ROWS[:60], below=[HEADER, *ROWS[60:]]),
    "comments": "# made today, by a script\n" + format_csv(ROWS[:5], below=[["# more"], *ROWS[5:]]),
    "line break in a cell": format_csv().replace("North", '"No\nrth"'),
}


@pytest.fixture(scope="module")
def baseline(client):
    return parse_result(post_body(client, CUSTOMERS.read_bytes(), **OPTIONS))


def test_example_file_gives_expected_clusters(baseline):
    assert baseline["columns"] == HEADER[2:]
    assert baseline["ids"] == [row[0] for row in ROWS]
    assert [column["name"] for column in baseline["ignored_columns"]] == HEADER[:2]
    assert (baseline["sizes"], baseline["warnings"]) == ([40, 34, 26, 20], [])
    values = np.array([row[2:] for row in ROWS], float)
    means = [values[np.equal(baseline["labels"], label)].mean(axis=0) for label in range(4)]
    np.testing.assert_allclose(baseline["centers"], means)


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_match_baseline(client, baseline, variant):
    result = parse_result(post_body(client, VARIANTS[variant], **OPTIONS))
    for field in ("labels", "ids", "centers"):
        assert result[field] == baseline[field]
    assert variant == "no header" or result["columns"] == baseline["columns"]


def read_parsed_rows(client, text, **options):
    """Recover the parsed rows as singleton cluster centers. The rows must be distinct."""
    options |= {"scale": "none", "missing": "skip"}
    result = parse_result(post_body(client, text, k_max=20, k_min=1, **options))
    k = sum(label >= 0 for label in result["labels"])
    result = parse_result(post_body(client, text, k=k, **options))
    return [result["centers"][label] if label >= 0 else None for label in result["labels"]]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x\n(1.5)\n−2\n3-\n+4\n1e1\n.5", [[-1.5], [-2], [-3], [4], [10], [0.5]]),
        ("x\n50%\n12.5 %", [[0.5], [0.125]]),
        ('x\n-$5\n"$1,000"\n7', [[-5], [1000], [7]]),
        ('x,y\n"1,23,456",1\n5,2', [[123456, 1], [5, 2]]),
        ("a;b\n1.234;0,5\n2.000;1,5", [[1234, 0.5], [2000, 1.5]]),
        ("a;b\n1.234;0.5\n2.000;1.5", [[1.234, 0.5], [2, 1.5]]),
        ("a\tb\n1.234\t5.000\n2.000\t6.000", [[1.234, 5], [2, 6]]),
        ("1,5;2,5\n3,5;4,5", [[1.5, 2.5], [3.5, 4.5]]),
        ("1,2\n3,4\n5,9", [[1, 2], [3, 4], [5, 9]]),
        ("0,1,2\n3,4,4\n5,9,1", [[0, 1, 2], [3, 4, 4], [5, 9, 1]]),
        ("0,1\n0.5,7\n1.5,2", [[0.5, 7], [1.5, 2]]),
        (",0,1\n0,5,7\n1,6,2", [[5, 7], [6, 2]]),
        ("land,2019,2020\nA,5,7\nB,6,2", [[5, 7], [6, 2]]),
        ("1,2,3,4,5\n6,7,8,9,10", [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]),
        ("0,1,2,3,4\n5,6,7,8,9", [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]),
        ("s,400nm,410nm\nA,5,7\nB,6,2", [[5, 7], [6, 2]]),
        (
            "s,4,5,8\n" + "".join(f"{n},{n}.5,0.5,1.5\n".replace(str(n), "s", 1) for n in range(4)),
            [[n + 0.5, 0.5, 1.5] for n in range(4)],
        ),
        ('"a" "b"\n"1" 5 7\n"2" 6 2', [[5, 7], [6, 2]]),
        ("# a b\n5.0 7.0\n6.0 2.0", [[5, 7], [6, 2]]),
        ("Exported by,Ann\nRows,2\n\nx,y\n5,7\n6,2\n1,1", [[5, 7], [6, 2], [1, 1]]),
        ('id,e\n1,"[5, 7e0]"\n2,\n3,[ 6.  -2.]', [[5, 7], None, [6, -2]]),
        ('x,y\n="05",1\n="06",2', [[5, 1], [6, 2]]),
        ("at,x\n1pm,1\n2pm,2", [[1], [2]]),
        ("1.0e+00 2.5e+00\n3.0e+00 4.0e+00", [[1, 2.5], [3, 4]]),
        ("x,y\n1,2\nNA,NA\n?,3\n4,\n5,6\nNA,NA", [[1, 2], None, None, None, [5, 6], None]),
        ("x,y\nNA,2\n1,2\n3,5", [None, [1, 2], [3, 5]]),
        ("x,y,z\n1,2,3\n4,5\n7,8,9", [[1, 2, 3], None, [7, 8, 9]]),
        ("firm,x\nShell,1\nTotal,7\nBP,3", [[1], [7], [3]]),
        ("name,x\nAda,1\nBo,7\nMax,3", [[1], [7], [3]]),
        ("name,x,y\nAda,1,2\nBo,7,3\nCy,,", [[1, 2], [7, 3], None]),
        ("rating,x\nAverage,1\nGood,3\nAverage,2", [[1], [3], [2]]),
    ],
)
def test_values_are_parsed(client, text, rows):
    assert read_parsed_rows(client, text) == rows


@pytest.mark.parametrize(
    ("text", "code", "option", "rows"),
    [
        ("a;b\n1.234;5\n987;6", "ambiguous_number", {"decimal": ","}, [[1234, 5], [987, 6]]),
        ("a\tb\n1,234\t5\n987\t6", "ambiguous_number", {"decimal": "."}, [[1234, 5], [987, 6]]),
        ("x\n1,5\n2,25", "ambiguous_number", {"decimal": ","}, [[1.5], [2.25]]),
        (
            "x,7,y,3\n1,2,3,4\n5,6,7,9",
            "ambiguous_header",
            {"header_row": 1},
            [[1, 2, 3, 4], [5, 6, 7, 9]],
        ),
        ("n,x\nA,1\nB,2\nTotal,9", "ambiguous_total", {"footer_rows": 1}, [[1], [2]]),
        ("n,x\nA,1\nB,2\nTotal,9", "ambiguous_total", {"footer_rows": 0}, [[1], [2], [9]]),
        (
            "x,y\n1,2\n3,oops\n5,6",
            "not_numeric",
            {"missing_values": "oops"},
            [[1, 2], None, [5, 6]],
        ),
        ("x,y\n1,2\n3,oops\n5,6", "not_numeric", {"ignore_columns": "y"}, [[1], [3], [5]]),
    ],
)
def test_ambiguity_error_names_resolving_option(client, text, code, option, rows):
    assert next(iter(option)) in parse_problem(post_body(client, text, k=1), 422, code).detail
    assert read_parsed_rows(client, text, **option) == rows


@pytest.mark.parametrize("cell", ["about 5", "#DIV/0!", "5 g", "1.2.3", "inf", "1e999"])
@pytest.mark.parametrize("row", [1, 30_000])
def test_invalid_value_is_located_at_any_row(client, cell, row):
    lines = [f"a,{index}.5,{index}" for index in range(30_002)]
    lines[0], lines[row] = "a,NA,0", f"a,{cell},1"
    problem = parse_problem(post_body(client, "Title\n\nname,x,y\n" + "\n".join(lines), k=1), 422)
    assert (problem.row, problem.column, problem.column_name) == (row, 1, "x")
    assert f"line {row + 4}" in problem.detail


@pytest.mark.parametrize("last", ["Ü-new", "Ü7", " Ü7\u00a0"])
def test_long_file_ids_and_encoding_are_detected(client, last):
    """Long enough for the text to be checked in blocks, and the ids by their digests."""
    ids = [
        f"Ü{index}" if index % 2 else f"{index}-is-a-customer-of-öurs-for-a-long-time"
        for index in range(400_000)
    ]
    text = "id,x\n" + "".join(f"{name},1\n" for name in [*ids, last])
    result = post_body(client, text, k=1).json()
    assert result.get("ids") == ([*ids, last] if last == "Ü-new" else None)
    assert "assumed_encoding" not in get_warning_codes(result)


def test_ambiguous_decimal_in_last_row_is_rejected(client):
    text = "a;b\n" + "".join(f"{index % 900};1\n" for index in range(20_000)) + "1.234;1\n"
    parse_problem(post_body(client, text, k=1), 422, "ambiguous_number")


def test_excluded_rows_cause_warning(client):
    result = parse_result(post_body(client, VARIANTS["total"], **OPTIONS))
    assert get_warning_codes(result) == ["rows_left_out"]
    assert "122" in result["warnings"][0]["message"]


@pytest.mark.parametrize(
    ("text", "status", "expected_message"),
    [
        ("", 422, "no rows"),
        ("x,y\nabc,\n1,2\n3,4", 422, "'abc'"),
        ('e\n"[1,2]"\n"[1,2]"\n"[1,x]"', 422, "row 2"),
        ("a,b\n", 422, "no rows"),
        ("a,b\nx,y\nz,w", 422, "No column"),
        ("a,b\n1,2\n3,4\n5,6,7", 422, "Line 4"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w', 400, "line 3"),
        ("a,b\n1,2".encode("utf-16-le"), 400, "encoding"),
    ],
)
def test_invalid_table_is_rejected(client, text, status, expected_message):
    assert expected_message in parse_problem(post_body(client, text, k=1), status).detail


def test_encoding_can_be_specified(client):
    body = "id,вес\nЖук,1\nЁж,2".encode("cp1251")
    assert get_warning_codes(parse_result(post_body(client, body, k=1)))[0] == "assumed_encoding"
    assert parse_result(post_body(client, body, k=1, encoding="cp1251"))["ids"] == ["Жук", "Ёж"]
    assert parse_result(post_body(client, body, "text/csv; charset=windows-1251", k=1))[
        "columns"
    ] == ["вес"]
    parse_problem(post_body(client, body, k=1, encoding="punycode"), 422, "bad_encoding")


@pytest.mark.parametrize("line_terminator", ["\n", "\r\n", "\r"])
def test_irregular_blocks_preserve_row_and_line_numbers(client, line_terminator):
    lines = [f"r{index},{index},{index % 7}.5" for index in range(60_000)]
    lines[20_000:30_000] = [
        f'"r{index}{line_terminator}{line_terminator}.",{index},1.5'
        for index in range(20_000, 30_000)
    ]
    lines[45_000] = "r45000,45000"
    text = line_terminator.join(["id,x,y", *lines, ""])
    result = parse_result(post_body(client, text, k=1, columns="x"))
    assert [name.split()[0] for name in result["ids"]] == [f"r{index}" for index in range(60_000)]
    assert result["centers"] == [[29_999.5]]
    assert result["warnings"][0]["message"].endswith("blanks: 65002.")
    problem = parse_problem(post_body(client, text + "last,1,2,3", k=1), 422, "ragged_rows")
    assert problem.row == 60_000
    assert "Line 80002 " in problem.detail
