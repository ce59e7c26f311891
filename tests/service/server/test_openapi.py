from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from bregma_service.schemas.settings import Settings
from bregma_service.server.app import create_app


@pytest.fixture(scope="module")
def spec() -> dict:
    return create_app(Settings()).openapi()


def iterate_nodes(value: object) -> Iterator[dict]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from iterate_nodes(inner)


def test_openapi_file_is_up_to_date(spec):
    stored = yaml.safe_load((Path(__file__).parents[3] / "openapi.yaml").read_bytes())
    assert stored == spec, "Run .venv/bin/python scripts/openapi"


def test_every_number_has_format(spec):
    numbers = [node for node in iterate_nodes(spec) if node.get("type") in ("integer", "number")]
    assert numbers
    assert [node for node in numbers if node.get("format") not in ("int64", "double")] == []


def test_spec_has_no_tuples_and_only_nullable_unions(spec):
    for node in iterate_nodes(spec):
        assert not node.keys() & {"prefixItems", "oneOf"}, node
        assert len([kind for kind in node.get("anyOf", []) if kind != {"type": "null"}]) <= 1, node


def test_references_match_schemas(spec):
    names = {node["$ref"].rpartition("/")[2] for node in iterate_nodes(spec) if "$ref" in node}
    assert names == set(spec["components"]["schemas"])


def test_each_operation_has_readable_id_one_success_and_problems_for_errors(spec):
    routes = [route for methods in spec["paths"].values() for route in methods.values()]
    assert len({route["operationId"] for route in routes}) == len(routes)
    for route in routes:
        assert route["operationId"].isalpha()
        errors = [response for status, response in route["responses"].items() if status >= "400"]
        assert len(route["responses"]) - len(errors) == 1
        assert all(list(error["content"]) == ["application/problem+json"] for error in errors)
