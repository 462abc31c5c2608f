"""The protocol as JSON Schema. `python -m viewfinder.gateway.schema` prints it."""

import json

import msgspec

from viewfinder.gateway import protocol
from viewfinder.gateway.protocol import Json

_BASE_CLASSES = (protocol.Shape, protocol.Logged, protocol.Live)


def build_json_schema() -> Json:
    """Return a schema whose `$defs` has every struct of the protocol, and `ClientEvent`."""
    structs = [
        value
        for value in vars(protocol).values()
        if isinstance(value, type)
        and issubclass(value, protocol.Shape)
        and value not in _BASE_CLASSES
    ]
    schemas, definitions = msgspec.json.schema_components([protocol.ClientEvent, *structs])
    return {"$defs": definitions | {"ClientEvent": schemas[0]}}


if __name__ == "__main__":
    print(json.dumps(build_json_schema(), indent=2, sort_keys=True))
