"""Modules and names of earlier releases, where they are now. Programs import them, and pickles name them."""

import importlib
import importlib.machinery
import importlib.util
import pkgutil
import sys
import types
from collections.abc import Sequence
from typing import Any

from fanin import dgl_names

_MODULES = {
    "autograd": "lazy.autograd",
    "builder": "lazy.builder",
    "bundles": "graphs.bundles",
    "codec": "protocol.codec",
    "commands": "protocol.commands",
    "constructors": "interop.constructors",
    "contents": "graphs.host_graph",
    "converters": "interop.converters",
    "copies": "transforms.copies",
    "dynamo": "torch_hooks.dynamo",
    "editing": "graphs.editing",
    "evaluation": "lazy.evaluation",
    "frames": "graphs.field_views",
    "graph_types": "graphs.graph_types",
    "indexing": "lazy.indexing",
    "keys": "protocol.node_keys",
    "leases": "transport.leases",
    "members": "graphs.members",
    "node_flow": "sampling.node_flow",
    "node_tables": "graphs.node_tables",
    "partitions": "graphs.partitions",
    "passing": "graphs.passing",
    "progress": "io.progress",
    "readers": "io",
    "readers.keys": "io.id_columns",
    "readout": "ops.readout",
    "recipes": "lazy.call_cache",
    "rewiring": "transforms.rewiring",
    "scopes": "graphs.homes",
    "selections": "graphs.selections",
    "serving": "graphs.programs",
    "structure": "graphs.structure",
    "subgraphs": "transforms.subgraphs",
    "summaries": "graphs.summaries",
    "torch_calls": "interop.torch_calls",
    "transport.routes": "protocol.routes",
    "uploads": "protocol.uploads",
    "values": "lazy.values",
}
# By old module: the names that its successor does not have.
_NAMES = {
    "contents": {"Contents": "graphs.host_graph.HostGraph", "held": "interop.dgl_rules.as_dgl_graph"},
    "readers": {
        "GraphFile": "io.graph_file.GraphFile",
        "read_graph": "io.graphs.read_graph",
        "NodeTable": "io.nodes.NodeTable",
        "read_node_data": "io.nodes.read_node_data",
    },
    "transforms.rewiring": {"to_homogeneous": "transforms.retyping.to_homogeneous"},
    "transforms.subgraphs": {name: f"transforms.blocks.{name}" for name in ("to_block", "block_to_graph")},
    "uploads": {"from_file": "io.graph_file.GraphFile.command"},
    "graphs": {"Graph": "handles.Graph", "require_graph": "graphs.core.require_graph"},
    "transforms": {"batch": "transforms.batching.batch"}
    | {
        name: f"transforms.derived.{name}"
        for name in ("add_edges", "add_nodes", "add_self_loop", "remove_edges", "reverse")
    },
}


def _successor(old: str) -> str | None:
    package, dot, rest = old.partition(".")
    return _MODULES.get(old) or (_MODULES[package] + dot + rest if package in _MODULES else None)


def attribute(old: str, name: str) -> Any:
    """`name` of the module that was called `fanin.<old>`, or of `fanin` itself."""
    if place := _NAMES.get(old, {}).get(name):
        return pkgutil.resolve_name(f"fanin.{place}")
    if not old and name in _MODULES:
        return importlib.import_module(f"fanin.{name}")
    if (new := _successor(old)) and not name.startswith("__"):
        return getattr(importlib.import_module(f"fanin.{new}"), name)
    return dgl_names.attribute(f"fanin.{old}".rstrip("."), name)


class _Finder:
    """It comes last, so it is asked only for modules that do not exist."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        package, _, old = name.partition(".")
        if package != "fanin":
            return None
        if (new := _successor(old)) is None or importlib.util.find_spec(f"fanin.{new}") is None:
            dgl_names.refuse_module(name)
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package="." not in old)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: attribute(module.__name__.removeprefix("fanin."), name)


sys.meta_path.append(_Finder())
