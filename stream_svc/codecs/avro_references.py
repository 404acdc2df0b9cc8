"""Makes one schema of a schema and those whose types it names."""

from collections.abc import Iterable, Iterator
from typing import Any

_NAMED = ("record", "error", "enum", "fixed")
_INNER = ("type", "fields", "items", "values")


def self_contained(schema: Any, referenced: Iterable[Any]) -> Any:
    """Each type is defined where it is first used, as Avro demands, and only named after that."""
    definitions: dict[str, Any] = {}
    for one in (schema, *referenced):
        for name, definition in _definitions(one, ""):
            definitions.setdefault(name, definition)
    defined: set[str] = set()

    def expanded(node: Any, namespace: str) -> Any:
        if isinstance(node, list):
            return [expanded(branch, namespace) for branch in node]
        if isinstance(node, dict) and not _is_named(node):
            inner = {key: expanded(node[key], namespace) for key in _INNER if key in node}
            return node | inner if node.get("type") == inner.get("type") else inner["type"]
        if not isinstance(node, dict | str):
            return node
        name = _full_name(node, namespace)
        if name not in definitions:
            if not isinstance(node, str) or node not in definitions:
                return node
            name = node  # Java also looks among the types that have no namespace
        if name in defined:
            return name
        defined.add(name)
        definition, (namespace, _, short) = definitions[name], name.rpartition(".")
        definition = definition | {"name": short, "namespace": namespace}
        if "fields" in definition:
            definition["fields"] = [
                field | {"type": expanded(field["type"], namespace)}
                for field in definition["fields"]
            ]
        return definition

    return expanded(schema, "")


def _definitions(node: Any, namespace: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list):
        for branch in node:
            yield from _definitions(branch, namespace)
    elif isinstance(node, dict):
        if _is_named(node):
            name = _full_name(node, namespace)
            yield name, node
            namespace = name.rpartition(".")[0]
        yield from _definitions([node.get(key) for key in _INNER], namespace)


def _is_named(node: dict[str, Any]) -> bool:
    return node.get("type") in _NAMED


def _full_name(node: dict[str, Any] | str, namespace: str) -> str:
    name: str = node if isinstance(node, str) else node["name"]
    if isinstance(node, dict):
        namespace = node.get("namespace", namespace)
    return f"{namespace}.{name}" if namespace and "." not in name else name
