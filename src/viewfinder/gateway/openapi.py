"""The OpenAPI document, generated from the annotations of the endpoints' handlers."""

import inspect
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.responses import Response

from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.protocol import ClientEvent, ErrorBody, Json
from viewfinder.gateway.responses import create_json_response
from viewfinder.gateway.routes import stream_events, upload_file
from viewfinder.gateway.streams import EventStream

type _SchemasByType = Mapping[Any, Json]


def create_openapi_endpoint(endpoints: Sequence[Endpoint]) -> Endpoint:
    """Return the endpoint `GET /openapi.json`, which describes `endpoints` and itself."""

    async def get_document(context: RequestContext) -> Response:
        """Return this OpenAPI document."""
        root_path = context.request.scope.get("root_path", "")
        return create_json_response(_build_document(all_endpoints, root_path))

    endpoint = Endpoint("GET", "/openapi.json", get_document, operation_id="_openapi", public=True)
    all_endpoints = [*endpoints, endpoint]
    return endpoint


def _build_document(endpoints: Sequence[Endpoint], root_path: str) -> Json:
    types: list[Any] = [ErrorBody, ClientEvent]
    for endpoint in endpoints:
        types += filter(_is_struct, endpoint.annotations.values())
    references, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, references, strict=True))
    paths: dict[str, Json] = {}
    for endpoint in endpoints:
        operations = paths.setdefault(endpoint.path, {})
        operations[endpoint.method.lower()] = _build_operation(endpoint, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Viewfinder gateway", "version": version("viewfinder")},
        "servers": [{"url": root_path or "/"}],
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_operation(endpoint: Endpoint, schemas: _SchemasByType) -> Json:
    operation: Json = {
        "operationId": endpoint.operation_id,
        "description": inspect.getdoc(endpoint.handler) or "",
        "parameters": _build_parameters(endpoint),
        "responses": {
            "200": {"description": "Done.", "content": _build_response_content(endpoint, schemas)},
            "default": {
                "description": "Refused.",
                "content": _build_json_content(schemas[ErrorBody]),
            },
        },
    }
    if request_content := _build_request_content(endpoint, schemas):
        operation["requestBody"] = {"content": request_content}
    if endpoint.public:
        operation["security"] = []
    return operation


def _build_parameters(endpoint: Endpoint) -> list[Json]:
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    if query_type := endpoint.annotations.get("query"):
        parameters += [
            {"name": field.name, "in": "query", "schema": msgspec.json.schema(field.type)}
            for field in msgspec.structs.fields(query_type)
        ]
    return parameters


def _build_request_content(endpoint: Endpoint, schemas: _SchemasByType) -> Json | None:
    if "body" in endpoint.annotations:
        return _build_json_content(schemas.get(endpoint.annotations["body"], {}))
    if endpoint.handler is upload_file:
        return {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    return None


def _build_response_content(endpoint: Endpoint, schemas: _SchemasByType) -> Json:
    result_type = endpoint.annotations.get("return")
    if endpoint.handler is stream_events:
        data_schema = {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": schemas[ClientEvent],
        }
        event_schema = {"type": "object", "properties": {"data": data_schema}}
        return {"text/event-stream": {"schema": event_schema}}
    if result_type is EventStream:
        return {"text/event-stream": {}}
    if _is_struct(result_type):
        return _build_json_content(schemas[result_type])
    return {"*/*": {}}


def _build_json_content(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _is_struct(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)
