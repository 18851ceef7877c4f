"""DGL's one hop of sampling, which keeps the graph's own numbering."""

from typing import Any

from fanin import arrays
from fanin.base import EID
from fanin.errors import require_choice
from fanin.graphs.core import require_graph
from fanin.graphs.field_views import Fields
from fanin.graphs.host_graph import HostGraph
from fanin.sampling.samples import Sample, made_of, seeds_of
from fanin.torch_hooks.dynamo import opaque

SIDES = {"in": "dst", "out": "src"}  # by `edge_dir`, the end at which a node's edges are sought


@opaque
def sample_neighbors(
    g: Any,
    nodes: Any,
    fanout: Any,
    edge_dir: str = "in",
    prob: str | None = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    _dist_training: bool = False,
    exclude_edges: Any = None,
    output_device: Any = None,
) -> Any:
    """A graph with all the nodes, and some of the edges of each of `nodes`.

    It follows `fanin.seed`, or else `torch.manual_seed`.

    Args:
        nodes: Some nodes, or a boolean mask. With several types, a dict by type.
        fanout: The most edges that a node keeps in each relation, or -1 for all, or a dict of those by relation.
        edge_dir: `"in"` or `"out"`.
        prob: The edge field to draw by. A weight of 0 is never drawn.
        replace: Whether an edge can be drawn more than once.
        copy_ndata: Whether it has the node fields, which it shares.
        copy_edata: Whether it has the edge fields. The field `fanin.EID` always holds the ids that its edges had.
        _dist_training: Has no effect.
        exclude_edges: The ids of edges that must not be drawn. With several relations, a dict by relation.
        output_device: Where its edges and fields come back.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.sampling.sample_neighbors(g, [2], -1).edata[fanin.EID]
        tensor([1, 2])
    """
    require_choice("sample_neighbors: 'edge_dir'", edge_dir, SIDES)
    seeds, by_position = seeds_of(require_graph("sample_neighbors", "g", g), nodes, None)
    how = {"prob": prob, "replace": bool(replace), "exclude": exclude_edges, "side": SIDES[edge_dir]}
    sample = Sample(g, seeds, [fanout], edge_fields=bool(copy_edata), by_position=by_position, **how)
    host = HostGraph({}, {ntype: g.num_nodes(ntype) for ntype in g.types.nodes}, g.id_dtype)
    for ntype in g.types.nodes if copy_ndata else ():
        host.set_fields(ntype, dict(Fields(g, [ntype])))
    for etype, (block,) in sample.edges.items():
        src, dst = (
            arrays.to_numpy(sample.nodes[ntype]["nodes"][block[side]])
            for ntype, side in ((etype[0], "src"), (etype[2], "dst"))
        )
        ids = g.as_ids(arrays.to_numpy(block["edge_ids"]))
        host.edges[etype] = src, dst
        host.set_fields(etype, sample.fields(etype, ids, block.get("edata", {})) | {EID: ids})
    sampled = made_of(g, g.client, host, g.home.derived(host.fields, g.torch_device))
    sampled.types = sampled.types.in_order(g.types.nodes)
    return sampled.to(output_device)
