"""Requests generated from the specification get no 500 and no undocumented response."""

import sys

import pytest
import schemathesis
import yaml
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from bregma.options.media_types import JSON
from bregma_service.schemas.operations import OPERATIONS
from external_services import ROOT, run_command

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
]


def test_generated_requests_get_documented_responses(start_server, tmp_path):
    server = start_server()
    options = ["--seed=1", "--max-examples=30", "--generation-database=none", "--no-color"]
    run_command(
        *(sys.executable, "-m", "schemathesis.cli", "run", ROOT / "openapi.yaml"),
        *(f"--url={server.url}", f"--checks={','.join(CHECKS)}", *options),
        "--suppress-health-check=all",
        cwd=tmp_path,
    )
    for route, status in [("/cluster", "200"), ("/cluster", "422"), ("/jobs/{id}", "200")]:
        assert server.get_metric("bregma_requests_total", route=route, status=status) > 0
    assert server.get_metric("bregma_worker_replacements_total", reason="died") == 0


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_valid_request_with_generated_fields_gets_documented_response(server, operation):
    """Fully random bodies almost always fail validation, so start from a valid example."""
    spec = yaml.safe_load((ROOT / "openapi.yaml").read_bytes())
    operation_spec = spec["paths"][operation.path]["post"]
    operation_spec["parameters"] = []
    operation_spec["requestBody"]["content"] = {
        JSON: operation_spec["requestBody"]["content"][JSON]
    }
    route = schemathesis.openapi.from_dict(spec)[operation.path]["POST"]
    checks = schemathesis.checks.CHECKS.get_by_names(CHECKS[:-1])
    statuses = []

    @settings(
        max_examples=150,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(route.as_strategy(), st.randoms(use_true_random=True))
    def send_case(case, rng):
        generated = list(case.body.items())
        for count in (1, 1, 2, 3):
            case.body = operation.example | dict(rng.sample(generated, min(count, len(generated))))
            statuses.append(case.call_and_validate(server.url, checks=checks).status_code)

    send_case()
    assert statuses.count(200) >= 20
    assert 422 in statuses
