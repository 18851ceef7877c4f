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
    """Keep a model on the engine as a program, with a copy of its weights, for `run` to answer from.

    The program reads fields by name, and the graph as it is at each run.

    Args:
        name: The program's name. It replaces one of that name, atomically.
        value: A lazy Value with a row for each node, as a model gives when it is called on a stored field.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.run("total")
        array([0., 1., 3.])
    """
    commands.check_name(name, "program")
    if hasattr(type(value), "as_value"):  # as a PyG model's parts give
        value = value.as_value()
    if not isinstance(value, Value):
        raise InvalidArgument(
            f"deploy: 'value' is {quote(value)}; call the model on a stored field, as in model(g, g.ndata['x'])"
        )
    builder, g = Builder(g.client), g
    g.client.send(commands.Deploy(g.ref, name, builder.adopt(value), builder.bindings))


def undeploy(g: GraphCore, name: str) -> None:
    """Delete the deployed program called `name`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.undeploy("total")
        >>> g.programs()
        []
    """
    commands.check_name(name, "program")
    g.client.send(commands.Undeploy(g.ref, name))


def programs(g: GraphCore) -> list[str]:
    """The names of the deployed programs, sorted. `info()["programs"]` describes them.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.programs()
        ['total']
    """
    return sorted(program["name"] for program in g.describe()["programs"])


def run(
    g: GraphCore, name: str, nodes: Any = None, fanout: int | Sequence[int] | None = None, seed: int = 0
) -> arrays.Array:
    """Run a deployed program. For a few nodes, only the nodes and edges that they depend on are computed.

    Args:
        name: The name that `deploy` was given.
        nodes: One node, or several. By default, all.
        fanout: At most this many edges of each node, drawn as `node_flow` draws them: one count, or one for each layer
            with the input layer first. By default, every edge.
        seed: Chooses the sample, with `fanout`.

    Returns:
        An array with a row for each of `nodes`, in their order.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.run("total", nodes=[2, 1])
        array([3., 1.])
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
