"""Any request body yields a result or a 4xx problem document, never a server error."""

import random

import pytest

from bregma_service.schemas.operations import OPERATIONS
from bregma_service.worker.warmup_requests import generate_warmup_tasks
from response_helpers import CUSTOMERS, parse_problem, parse_result, post_body

INPUTS = {
    "records": [{"a": index, "b": index % 2} for index in range(4)],
    "sparse": {
        "indptr": [0, 1, 1, 2, 3],
        "indices": [0, 1, 1],
        "values": [3, 1, 2],
        "n_columns": 2,
    },
    "fingerprints": ["0f", "00", "ff", "1f"],
    "distances": [1, 2, 3, 4, 5, 6],
}
TASKS = [task for task in generate_warmup_tasks() if task.accept in ("", "application/json")]
CELLS = [
    *("1", "2", "0", "-3.5", "1,5", "1.234", "007", "1e308", "-1e308", "1e-320", "inf", "2020") * 3,
    *("", "", " ", "NA", "-", "x", "id", "Total", "mean", "# a", "a:", '"', '"a\nb"', "$1", "5%"),
    *("²", "٣", "\0", "é", "sep=;", "date"),
]
OPTIONS = [
    *({}, {}, {}, {"scale": "standard"}, {"scale": "row_sum"}, {"missing": "mean"}),
    *({"header_row": 0}, {"header_row": 2}, {"footer_rows": 2}, {"decimal": ","}),
    *({"categorical": "x"}, {"weight_column": "x"}, {"id_column": "x"}, {"columns": "x"}),
]


def assert_valid_response(response, request_input):
    assert response.status_code < 500, request_input
    if response.status_code == 200:
        parse_result(response)
    else:
        parse_problem(response, response.status_code)


def mutate_bytes(body, rng):
    body = bytearray(body)
    for _ in range(rng.randint(1, 3)):
        index, source_index = rng.randrange(len(body)), rng.randrange(len(body))
        changes = (rng.randbytes(1), b"", b"\xff", b"0", body[source_index : source_index + 5])
        body[index : index + 1] = rng.choice(changes)
    return bytes(body)


def generate_random_table(rng):
    column_count, delimiter = rng.randint(1, 4), rng.choice(",,;\t ")
    rows = [["x", "id", "y", ""][:column_count]] * rng.randint(0, 1)
    for _ in range(rng.randint(0, 7)):
        rows.append(rng.choices(CELLS, k=column_count + rng.choice([0] * 12 + [-1, 1])))
    return rng.choice(["\n", "\r\n"]).join(map(delimiter.join, rows))


@pytest.mark.parametrize("task_index", range(len(TASKS)))
def test_fuzzed_bodies_cause_no_server_error(client, task_index):
    task, rng = TASKS[task_index], random.Random(task_index)
    headers = {"Content-Type": task.content_type, "Content-Encoding": task.content_encoding}
    for _ in range(40):
        body = mutate_bytes(task.body, rng)
        response = client.post(f"/{task.operation}?{task.query}", content=body, headers=headers)
        assert_valid_response(response, body)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=lambda operation: operation.name)
def test_every_operation_handles_every_input_format(client, operation):
    options = {name: value for name, value in operation.example.items() if name != "data"}
    for name, rows in INPUTS.items():
        assert_valid_response(client.post(operation.path, json=options | {name: rows}), name)


def test_fuzzed_tables_cause_no_server_error(client):
    rng = random.Random(0)
    for _ in range(400):
        text, options = generate_random_table(rng), rng.choice(OPTIONS)
        assert_valid_response(post_body(client, text, k=1, **options), (text, options))
    for _ in range(40):
        body = mutate_bytes(CUSTOMERS.read_bytes()[:400], rng)
        assert_valid_response(post_body(client, body, k=2), body)
