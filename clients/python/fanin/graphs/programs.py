"""The methods that keep a model with its graph, and ask it about nodes."""

import operator
from collections.abc import Sequence
from typing import Any

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.lazy.builder import Builder
from fanin.lazy.values import Value
from fanin.protocol import commands, node_keys


def deploy(g: GraphCore, name: str, value: Value) -> None:
    """Keep a value as a program, with a copy of its weights. It replaces one of that name, atomically.

    `value` has a row for each node, as a model gives when it is called on a stored field. The program reads
    fields by name, and the graph as it is at each run.
    """
    commands.check_name(name, "program")
    if not isinstance(value, Value):
        raise InvalidArgument(
            f"deploy: 'value' is {quote(value)}; call the model on a stored field, as in model(g, g.ndata['x'])"
        )
    builder, g = Builder(g.client), g
    g.client.send(commands.Deploy(g.ref, name, builder.adopt(value), builder.bindings))


def undeploy(g: GraphCore, name: str) -> None:
    commands.check_name(name, "program")
    g.client.send(commands.Undeploy(g.ref, name))


def programs(g: GraphCore) -> list[str]:
    """Their names, sorted. `info()["programs"]` describes them."""
    return sorted(program["name"] for program in g.describe()["programs"])


def run(
    g: GraphCore, name: str, nodes: Any = None, fanout: int | Sequence[int] | None = None, seed: int = 0
) -> arrays.Array:
    """A deployed program's rows for some nodes, or for all. Only their receptive field is computed.

    Args:
        fanout: At most this many edges of each node, drawn as `node_flow` draws them: one count, or one for
            each layer with the input layer first.
    """
    commands.check_name(name, "program")
    chosen = None if nodes is None else node_keys.listed(nodes, "'nodes'")
    counts = None if fanout is None else integers(fanout, "'fanout'")
    out = g.client.send(commands.RunProgram(g.ref, name, chosen, counts, integers(seed, "'seed'")))["out"]
    return arrays.to_numpy(out) if g.torch_device is None else arrays.to_device(out, g.torch_device)


def integers(given: Any, label: str) -> Any:
    try:
        return operator.index(given) if node_keys.is_one(given) else [operator.index(each) for each in given]
    except TypeError:
        raise InvalidArgument(f"{label} is {quote(given)}; pass integers") from None
