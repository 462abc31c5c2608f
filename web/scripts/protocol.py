"""Print the protocol's structs as TypeScript. `npm run build` saves this as src/protocol.ts."""

import inspect
import json
from types import ModuleType

import msgspec
from msgspec import inspect as msgspec_inspect

from viewfinder.gateway import protocol as gateway_protocol
from viewfinder.kit.page import protocol as page_protocol

SCALAR_TYPES = frozendict(
    {
        msgspec_inspect.AnyType: "unknown",
        msgspec_inspect.BoolType: "boolean",
        msgspec_inspect.FloatType: "number",
        msgspec_inspect.IntType: "number",
        msgspec_inspect.NoneType: "null",
        msgspec_inspect.StrType: "string",
    }
)
BASE_STRUCTS = (gateway_protocol.Shape, gateway_protocol.Logged, gateway_protocol.Live)


def format_type(type_info: msgspec_inspect.Type) -> str:
    """Return the TypeScript type expression for `type_info`."""
    match type_info:
        case msgspec_inspect.Metadata():
            return format_type(type_info.type)
        case msgspec_inspect.StructType():
            return type_info.cls.__name__
        case msgspec_inspect.UnionType():
            return " | ".join(map(format_type, type_info.types))
        case msgspec_inspect.LiteralType():
            return " | ".join(map(json.dumps, type_info.values))
        case msgspec_inspect.ListType():
            return f"Array<{format_type(type_info.item_type)}>"
        case msgspec_inspect.DictType():
            return f"Record<string, {format_type(type_info.value_type)}>"
    return SCALAR_TYPES[type(type_info)]


def format_interface(struct: msgspec_inspect.StructType) -> str:
    """Return the TypeScript interface for `struct`, with its docstring as a comment."""
    docstring = " ".join(inspect.cleandoc(struct.cls.__doc__ or "").split())
    lines = [f"/** {docstring} */"] if docstring else []
    lines.append(f"export interface {struct.cls.__name__} {{")
    if struct.tag_field:
        lines.append(f"  {struct.tag_field}: {json.dumps(struct.tag)};")
    for field in struct.fields:
        optional_marker = "" if field.required else "?"
        lines.append(f"  {field.encode_name}{optional_marker}: {format_type(field.type)};")
    return "\n".join([*lines, "}"])


def format_module_interfaces(module: ModuleType) -> list[str]:
    """Return an interface for each public struct that `module` defines, except base classes."""
    structs = [
        value
        for name, value in vars(module).items()
        if isinstance(value, msgspec.StructMeta)
        and value.__module__ == module.__name__
        and not name.startswith("_")
        and value not in BASE_STRUCTS
    ]
    return [
        format_interface(type_info)
        for type_info in msgspec_inspect.multi_type_info(structs)
        if isinstance(type_info, msgspec_inspect.StructType)
    ]


def main() -> None:
    event_union = format_type(msgspec_inspect.type_info(gateway_protocol.ClientEvent))
    event_lines = event_union.replace(" | ", "\n  | ")
    print(
        "// Generated from the Python protocol by scripts/protocol.py. Do not edit.",
        *format_module_interfaces(gateway_protocol),
        f"export type ClientEvent =\n  | {event_lines};",
        *format_module_interfaces(page_protocol),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
