"""The OpenAPI document, in shapes that client generators can use.

FastAPI never sees the bodies that workers read and write, so those are described from the table of
operations. It describes the rest.
"""

from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from bregma.options.media_types import JSON, MULTIPART, NPY
from bregma_service.schemas.operations import OPERATIONS, Operation
from bregma_service.schemas.problems import PROBLEM_MEDIA_TYPE, Problem
from bregma_service.server.authentication import is_public_path

Node = dict[str, Any]

_REFERENCE_TEMPLATE = "#/components/schemas/{model}"
_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_ERROR_DESCRIPTIONS = {
    400: "The body cannot be read.",
    401: "The API key is missing or wrong.",
    403: "The `Host` or `Origin` header is not allowed.",
    404: "The client has no such job.",
    408: "The headers or the body timed out.",
    409: "The job has no result, because it has not ended or was cancelled.",
    413: "Over a size or memory limit. `estimate` and `limit` give the amounts.",
    415: "The body's type or encoding is not supported.",
    422: "Bad values or options.",
    431: "The headers are too large.",
    500: "The job failed for a reason other than its input, or its stored result is corrupt.",
    503: "Overloaded, starting, shutting down, or without job storage. See `Retry-After`.",
    504: "The task exceeded its time limit.",
}
ERROR_STATUSES = tuple(_ERROR_DESCRIPTIONS)
_OPERATION_ERRORS = (400, 408, 413, 415, 422, 503, 504)


def describe_errors(*statuses: int) -> dict[int | str, Node]:
    """Return the OpenAPI `responses` entries for the error `statuses`."""
    content = {PROBLEM_MEDIA_TYPE: {"schema": _build_reference(Problem)}}
    return {
        str(status): {"description": _ERROR_DESCRIPTIONS[status], "content": content}
        for status in statuses
    }


def build_document(app: FastAPI) -> Node:
    spec = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    models = {Problem}.union(*({op.request, op.result} for op in OPERATIONS.values()))
    _, bodies = models_json_schema(
        [(model, "validation") for model in sorted(models, key=str)],
        ref_template=_REFERENCE_TEMPLATE,
    )
    schemas = spec["components"]["schemas"] | bodies["$defs"]
    unused = {"HTTPValidationError", "ValidationError"}
    spec["components"] = {
        "schemas": {name: schemas[name] for name in sorted(schemas.keys() - unused)},
        "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
    }

    paths = {
        operation.path: {"post": _describe_route(operation)} for operation in OPERATIONS.values()
    }
    spec["paths"] = paths = paths | spec["paths"]
    _describe_request(paths["/jobs"]["post"], OPERATIONS["cluster"])
    _describe_result(paths["/jobs/{id}/result"]["get"], OPERATIONS["cluster"])
    for path, methods in paths.items():
        for route in methods.values():
            if not is_public_path(path):
                route["security"] = [{"apiKey": []}, {}]
                route["responses"] |= describe_errors(401)
            if not path.startswith("/health/"):
                route["responses"] |= describe_errors(403)
            route["responses"] |= describe_errors(431)
            route["responses"] = dict(sorted(route["responses"].items()))
    for schema in _walk_schemas(spec):
        _adapt_for_generators(schema)
    return spec


def _describe_route(operation: Operation) -> Node:
    route: Node = {
        "tags": ["clustering"],
        "summary": operation.summary,
        "operationId": operation.operation_id,
        "responses": {},
    }
    _describe_request(route, operation)
    _describe_result(route, operation)
    return route


def _describe_request(route: Node, operation: Operation) -> None:
    form = {
        "file": _BINARY_SCHEMA,
        "options": {"type": "string", "description": "The options, as a JSON object."},
        **{name: {"type": "string", "description": "As JSON."} for name in operation.parts},
    }
    content: Node = {media_type: {"schema": _BINARY_SCHEMA} for media_type in operation.accepts}
    content[JSON] = {"schema": _build_reference(operation.request), "example": operation.example}
    if MULTIPART in content:
        content[MULTIPART] = {
            "schema": {"type": "object", "required": ["file"], "properties": form}
        }
    route["requestBody"] = {"required": True, "content": content}
    route["responses"] |= describe_errors(*_OPERATION_ERRORS)
    if len(content) > 1:
        route["parameters"] = [*route.get("parameters", []), *_describe_query_parameters(operation)]


def _describe_result(route: Node, operation: Operation) -> None:
    content: Node = {
        media_type: {"schema": _BINARY_SCHEMA if media_type == NPY else {"type": "string"}}
        for media_type in operation.produces
    }
    content[JSON] = {"schema": _build_reference(operation.result)}
    route["responses"] |= describe_errors(*_OPERATION_ERRORS)
    route["responses"]["200"] = {"description": "The result.", "content": content}


def _describe_query_parameters(operation: Operation) -> Iterator[Node]:
    """Yield the query parameters for a raw file body. Matrices and objects are JSON text."""
    properties = operation.options.model_json_schema()["properties"]
    for name in operation.options.get_option_names():
        option = properties[name]
        schema = option.get("anyOf", [option])[0]
        description = option.get("description", "")
        if schema.get("items", schema).get("type", "object") in ("array", "object"):
            schema, description = {"type": "string"}, f"{description} As JSON.".strip()
        # A generated client would send every default, conflicting with the JSON body.
        schema = {key: schema[key] for key in schema if key not in ("default", "description")}
        yield {"name": name, "in": "query", "description": description, "schema": schema}


def _build_reference(model: type[BaseModel]) -> Node:
    return {"$ref": _REFERENCE_TEMPLATE.format(model=model.__name__)}


def _walk_schemas(spec: Node) -> Iterator[Node]:
    """Yield every schema in `spec`, including nested ones."""
    pending = list(spec["components"]["schemas"].values())
    for methods in spec["paths"].values():
        for route in methods.values():
            pending += [parameter["schema"] for parameter in route.get("parameters", [])]
    while pending:
        yield (schema := pending.pop())
        pending += [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]
        nested = (schema.get("items"), schema.get("additionalProperties"))
        pending += [inner for inner in nested if isinstance(inner, dict)]


def _adapt_for_generators(schema: Node) -> None:
    # Generators name types after titles, and pydantic gives every field one.
    schema.pop("title", None)
    # TypeScript generators make a field with a default a required one.
    if (default := schema.pop("default", None)) not in (None, [], {}):
        schema["description"] = f"{schema.get('description', '')} Default: `{default}`.".strip()
    if format_name := {"integer": "int64", "number": "double"}.get(str(schema.get("type"))):
        schema["format"] = format_name
