"""Reading a graph's description, which is the engine's reply to `DescribeGraph`."""

from fanin.ir import Node
from fanin.protocol.commands import Document, Frame


def frame_of(domain: Node) -> Frame:
    return domain.attrs["ntype" if domain.op == "nodes" else "etype"]


def entry_of(description: Document, frame: Frame) -> Document:
    if isinstance(frame, str):
        return next(entry for entry in description["node_types"] if entry["ntype"] == frame)
    return next(entry for entry in description["relations"] if tuple(entry["etype"]) == frame)


def count_of(description: Document, frame: Frame) -> int:
    return entry_of(description, frame)["num_nodes" if isinstance(frame, str) else "num_edges"]


def batch_sizes_of(description: Document, frame: Frame) -> list[int]:
    return entry_of(description, frame).get("batch_sizes") or [count_of(description, frame)]


def fields_of(description: Document, frame: Frame) -> dict[str, Document]:
    key, wanted = ("ntype", frame) if isinstance(frame, str) else ("etype", list(frame))
    return {field["name"]: field for field in description["fields"] if field.get(key) == wanted}


def time_unit(description: Document) -> str | None:
    """Of the time fields, if they came from dates."""
    timed = (field for field in description["fields"] if field["name"] == description.get("time"))
    return next((field["unit"] for field in timed if "unit" in field), None)
