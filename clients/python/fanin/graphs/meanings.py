"""The methods that say what fields stand for: the graph's times, and the text behind a field of categories."""

from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.graph_types import Relation
from fanin.protocol import commands


def set_time(g: GraphCore, field: str | None, unit: str | None = None) -> None:
    """Name the field that holds times, so that programs and samples can be asked for `as_of` a time. It is durable.

    Each relation and node type that has a field of that name is timed, and every edge or node that is added to it then
    needs a time. An edge with no time of its own has the later of its ends' times. Without those, it always counts.

    Args:
        field: Of int64 or float64, with one number in each row and none missing. None takes the times away.
        unit: If the field holds plain numbers that count from the start of 1970 in UTC: `"D"`, `"s"`, `"ms"`, `"us"`
            or `"ns"`. Dates and durations such as `"24h"` can then be used with it. A field of dates has its unit.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 1], [2, 2]))
        >>> g.edata["t"] = np.array([0, 86400])
        >>> g.set_time("t", unit="s")
        >>> g.in_degrees(lazy=True).at([2], as_of="1970-01-02T12:00", window="24h").numpy()
        array([1.], dtype=float32)
    """
    if not isinstance(field, str | None) or not isinstance(unit, str | None):
        raise InvalidArgument(f"set_time: {quote(field)} and {quote(unit)} must each be a name, or None")
    g.home.show_engine(g, field)
    g.client.send(commands.SetTime(g.ref, field, unit))
    g.home.time_field = field


def categories(g: GraphCore, field: str, *, ntype: str | None = None, etype: Relation = None) -> list[str | None]:
    """The text behind each code of a field of categories. Code 0 is None, and stands for a gap or for unseen text.

    The list is fixed when the field is loaded, so its length is the size that an embedding table needs.

    Args:
        field: The field's name.
        ntype: Or `etype`, whose field it is, if several have one of that name.

    Examples:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"src": [0, 1], "dst": [2, 2], "via": ["web", "app"]})
        >>> g = fanin.connect().create_graph(table, categories=["via"])
        >>> g.categories("via"), g.edata["via"].numpy()
        ([None, 'app', 'web'], array([2, 1]))
    """
    frames = ntype and g.types.node(ntype), g.types.relation(etype) if etype else None
    if (found := g.client.send(commands.ReadCategories(g.ref, field, *frames))["categories"]) is None:
        raise InvalidArgument(
            f"the field {quote(field)} holds no categories; name its column in 'categories' to load it"
        )
    return [None, *found]
