"""The introduction to /docs, and the examples that its "Try it out" is filled with."""

from typing import Any

from fanin import ops

INTRODUCTION = """\
Fanin keeps graphs in memory, and runs graph neural network aggregation on them.

Start with **PUT /v1/graphs/{graph}**. Its example stores a small graph named `example`, which every other example uses.
Then store a field, call an operator, or deploy a program and run it. Store the graph again to undo any change.

A key of a body can also be a query parameter. A reply may have `warnings`, and an error is an RFC 9457 problem.
"""

_GRAPH = {
    "src": [0, 1, 2],
    "dst": [2, 2, 0],
    "ndata": {"x": [1, 2, 4]},
    "edata": {"x": [0.5, 1, 2], "t": [1, 2, 3]},
    "time_field": "t",
}
_SUM_OF_X = {
    "program": {
        "steps": [
            {"op": "graph", "slot": 0},
            {"op": "nodes", "args": [0], "ntype": "_N"},
            {"op": "relation", "args": [0], "etype": ["_N", "_E", "_N"]},
            {"op": "input", "args": [1], "slot": 1, "shape": [], "dtype": "float32", "label": "x"},
            {"op": "gather", "args": [3, 2], "side": "src"},
            {"op": "reduce", "args": [4, 2], "side": "dst", "reducer": "sum", "empty": "0.0"},
        ],
        "outputs": [5],
    },
    "inputs": [{"graph": "example"}, {"graph": "example", "field": "x"}],
}
_PART = [
    {"ntype": "_N", "total": 2, "ids": [0, 1]},
    {"etype": ["_N", "_E", "_N"], "total": 1, "ids": [0], "src": [0], "dst": [1]},
]
_PARAMETERS = {"graph": "example", "field": "x", "name": "total", "replace": True}
# By the name of the route. A declared command has its own.
_BODIES: dict[str, Any] = {
    **dict.fromkeys(("put_graph", "post_unnamed_graph"), _GRAPH),
    "transact": {"changes": [{"op": "add_edges", "src": [0], "dst": [1], "data": {"t": [4]}}], "commit": False},
    **dict.fromkeys(("run", "run_on_graph", "deploy"), _SUM_OF_X),
    **{f"put_{kind}": [8, 16, 32] for kind in ("ndata", "edata", "srcdata", "dstdata")},
    "call_on_graph": {"op": "copy_lhs", "reduce_op": "sum", "lhs_data": {"field": "x"}},
    "call": {"seglen": [2, 1], "value": [1, 2, 4], "reducer": "sum"},
    "derive_graph": {"operation": "reverse", "graphs": [{"graph": "example"}]},
    "find_edges": {"dst": [2]},
    "update_rows": {"nodes": [0], "data": {"x": [3]}},
    "load_part": {"load": "first", "part": 0, "parts": 1, "shares": _PART},
}
_OPERATORS = {"call_on_graph": "gspmm", "call": "segment_reduce"}
_TAGS = ("graphs", "fields", "operators", "programs", "changes", "partitions", "copies", "service")


def with_examples(spec: dict[str, Any]) -> dict[str, Any]:
    spec["info"]["description"], spec["tags"] = INTRODUCTION, [{"name": tag} for tag in _TAGS]
    for operation in (operation for path in spec["paths"].values() for operation in path.values()):
        route = operation["summary"].lower().replace(" ", "_")
        if route in _BODIES:
            operation["requestBody"]["content"]["application/json"]["example"] = _BODIES[route]
        for parameter in operation.get("parameters", ()):
            if parameter["name"] == "operator":
                parameter |= {"schema": {"type": "string", "enum": sorted(ops.__all__)}, "example": _OPERATORS[route]}
            elif parameter["name"] in _PARAMETERS:
                parameter["example"] = _PARAMETERS[parameter["name"]]
    return spec
