"""Stored models must give the same labels. Never edit or regenerate the fixture files."""

import json
from pathlib import Path

import pytest

from bregma.options.stored_formats import MODEL_FORMAT_VERSION
from response_helpers import parse_result, post_json


@pytest.mark.parametrize("version", range(1, MODEL_FORMAT_VERSION + 1))
def test_stored_model_gives_same_labels(client, version):
    cases = json.loads((Path(__file__).parent / f"stored_models/format_{version}.json").read_text())
    assert {case["request"]["model"]["format_version"] for case in cases} == {version}
    for case in cases:
        result = parse_result(post_json(client, "/assign", **case["request"]))
        assert result["labels"] == case["labels"]
        assert result["row_distances"] == pytest.approx(case["row_distances"], rel=1e-9)
