"""Helpers that send requests and validate each response against its schema."""

import io
import json
from pathlib import Path

import numpy as np

from bregma_service.schemas.operations import OPERATIONS
from bregma_service.schemas.problems import Problem

CUSTOMERS = Path(__file__).parents[1] / "examples" / "customers.csv"


def _reject_constant(name):
    raise AssertionError(f"{name} is not JSON")


def parse_result(response):
    """Parse a 200 response as strict JSON, and validate it against its result schema."""
    assert response.status_code == 200, response.text
    document = json.loads(response.content, parse_constant=_reject_constant)
    schema = OPERATIONS[response.request.url.path.strip("/")].result
    assert schema.model_validate(document).model_dump(exclude_unset=True) == document
    return document


def parse_problem(response, status, code=None):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert len(response.content) < 3000
    problem = Problem.model_validate_json(response.content)
    assert problem.code == (code or problem.code), problem.detail
    return problem


def post_json(client, path, **fields):
    """Send a JSON body whose fields may be arrays."""
    body = json.dumps(fields, default=lambda array: array.tolist())
    return client.post(path, content=body, headers={"Content-Type": "application/json"})


def post_body(client, body, media_type="text/csv", path="/cluster", **query):
    """Send a raw body, with options in the query."""
    return client.post(path, content=body, params=query, headers={"Content-Type": media_type})


def request_clustering(client, **fields):
    return parse_result(post_json(client, "/cluster", **fields))


def encode_npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def group_row_indices(labels):
    """Return each cluster's row indices, independent of label numbering and without label -1."""
    labels = np.asarray(labels)
    return sorted(np.flatnonzero(labels == label).tolist() for label in set(labels.tolist()) - {-1})


def get_warning_codes(result):
    return [warning["code"] for warning in result["warnings"]]


def generate_blobs(row_count=90, column_count=3, seed=0):
    """Return three clusters of positive rows."""
    rng = np.random.default_rng(seed)
    centers = rng.uniform(2, 30, (3, column_count))
    return centers[rng.integers(3, size=row_count)] + rng.uniform(0, 2, (row_count, column_count))
