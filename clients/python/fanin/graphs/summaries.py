"""What a graph shows of itself at a prompt. It asks the engine once, and fetches no data."""

from collections.abc import Sequence

from fanin.errors import FaninError, quote
from fanin.graphs.field_views import MOST_LISTED, FieldReader, fields_in_brief, shortened
from fanin.protocol.commands import BIPARTITE, HOMOGENEOUS, Frame

_UNTYPED: dict[Frame, str] = {
    **{HOMOGENEOUS[0]: "ndata", BIPARTITE[0]: "srcdata", BIPARTITE[2]: "dstdata"},
    **dict.fromkeys((HOMOGENEOUS, BIPARTITE), "edata"),
}


def of_graph(reader: FieldReader) -> str:
    g, types = reader.graph, reader.graph.types
    title = " ".join(["fanin.Graph", *([quote(g.name)] if g.name else []), *(["block"] if g.is_block else [])])
    try:
        device = reader.describe()["device"]
    except FaninError as error:  # a debugger or a log may show a graph that is gone
        return f"<{title}: {error}>"

    def total(frames: Sequence[Frame], what: str) -> str:
        count = sum(map(reader.count, frames))
        return f"{count:,} {what}{'' if count == 1 else 's'}"

    def line(frame: Frame) -> str:
        fields = fields_in_brief(reader, frame)
        if is_untyped:
            return fields and f"{_UNTYPED[frame]}: {fields}"
        if not isinstance(frame, str):
            what = "edge"
        else:
            what = "node" if not g.is_block else "source" if frame in types.sides["src"] else "destination"
        return f"{quote(types.name(frame))}: {total([frame], what)}{fields and '; '}{fields}"

    is_untyped = all(frame in _UNTYPED for frame in types.frames)
    if g.is_block or types.relations == [BIPARTITE]:
        facts = [total(types.sides["src"], "source"), total(types.sides["dst"], "destination")]
    else:
        facts = [total(types.nodes, "keyed node" if g.is_keyed else "node")]
    facts.append(total(types.relations, "edge"))
    if (graphs := len(reader.batch_sizes(types.nodes[0]))) > 1:
        facts.append(f"in a batch of {graphs:,}")
    lines = [f"{title} on {device}{' at a service' if g.client.url else ''}: {', '.join(facts)}"]
    for frames in (types.nodes, types.relations):
        lines += shortened([line(frame) for frame in frames[:MOST_LISTED]], len(frames))
    return "<" + "\n  ".join(filter(None, lines)) + ">"
