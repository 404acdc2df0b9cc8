"""Finds what would make a mapping's rows depend on anything but the record."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import duckdb

Node = dict[str, Any]

_OF_THEIR_ARGUMENTS = ("unnest", "json_each", "json_tree", "range", "generate_series")
_CLOCK_WORDS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
# DuckDB also calls a function unstable if it depends on the time zone, which is fixed here.
_FUNCTIONS = """
    SELECT lower(function_name), macro_definition,
           stability = 'VOLATILE' AND function_name <> 'error'
           OR stability = 'CONSISTENT_WITHIN_QUERY'
              AND NOT regexp_matches(return_type || parameter_types::VARCHAR, 'TIME')
           OR stability = 'CONSISTENT_WITHIN_QUERY' AND len(parameters) = 0
           OR function_name IN ('version', 'reservoir_quantile')
    FROM duckdb_functions()
"""


def parsed(connection: duckdb.DuckDBPyConnection, text: str) -> Node:
    """The syntax tree of a SELECT."""
    [(tree,)] = connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()
    if (answer := json.loads(tree))["error"]:
        raise ValueError(f"it must be a plain SELECT: {answer['error_message']}")
    node: Node = answer["statements"][0]["node"]
    return node


def nodes_in(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes_in(part)


class Purity:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._unstable: set[str] = set()
        self._macros: dict[str, list[str]] = defaultdict(list)
        for name, definition, is_unstable in connection.execute(_FUNCTIONS).fetchall():
            if definition:
                self._macros[name].append(definition)
            if is_unstable:
                self._unstable.add(name)

    def faults(self, tree: Node) -> Iterator[str]:
        """Each is the rest of a sentence about the mapping."""
        nodes = list(nodes_in(tree))
        own = {cte["key"].lower() for n in nodes for cte in n.get("cte_map", {}).get("map", ())}
        for node in nodes:
            if node.get("sample"):
                yield "takes a random sample"
            match node:
                case {"type": "BASE_TABLE", "qualified_name": {"path": path}}:
                    if (name := ".".join(path)).lower() not in own:
                        yield f"reads the table or file {name!r}, but needs no FROM"
                case {"type": "TABLE_FUNCTION", "function": {"function_name": name}}:
                    if name.lower() not in _OF_THEIR_ARGUMENTS:
                        yield f"reads from {name}()"
                case {"type": "SHOW_REF"}:
                    yield "reads the catalog"
                case {"class": "COLUMN_REF", "column_names": [name]}:
                    if name.lower() in _CLOCK_WORDS:
                        yield f"reads the clock, as {name}"
                case {"function_name": str(name)}:
                    if self._is_unstable(name.lower(), node):
                        yield f"calls {name}(), whose result can change"

    def _is_unstable(self, name: str, call: Node) -> bool:
        if name == "age":  # with one argument, it counts from today
            return len(call["arguments"]) + bool(call["schema"]) < 2
        # Each macro is looked into once: some have a form that calls another of the same name.
        bodies = (parsed(self._connection, f"SELECT ({b})") for b in self._macros.pop(name, ()))
        return name in self._unstable or any(any(self.faults(body)) for body in bodies)
