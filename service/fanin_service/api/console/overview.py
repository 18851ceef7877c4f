"""What the console polls. It is read from descriptions and counters, so no graph is loaded, moved or kept for it."""

import bisect
import heapq

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool

from fanin.protocol import commands
from fanin.protocol.commands import Document
from fanin_service.api.server.health import Health
from fanin_service.api.server.metrics import Metrics
from fanin_service.engine import Engine
from fanin_service.store.residency.entry import Entry

PATH, ACCESS_PATH = "/console/overview", "/console/access"
PAGE, _LARGEST = 100, 4
_LISTED = ("name", "num_nodes", "num_edges", "device", "bytes")
_NOT_KEPT = {"cache-control": "no-store"}


def router(engine: Engine, health: Health, metrics: Metrics, needs_key: bool) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get(ACCESS_PATH)
    async def access() -> Response:
        """Spares a newly opened console a refusal, which would be logged and counted."""
        return JSONResponse({"needs_key": needs_key}, headers=_NOT_KEPT)

    @routes.get(PATH)
    async def overview(graph: str | None = None, after: str = "") -> Response:
        """A page of graphs in brief, and one in full: the one that is named, or else the first."""
        live = {"state": health.state, "traffic": metrics.traffic.describe() | metrics.queue()}
        return await run_in_threadpool(lambda: JSONResponse(live | _stored(engine, graph, after), headers=_NOT_KEPT))

    return routes


def _stored(engine: Engine, chosen: str | None, after: str) -> Document:
    named, ledger = [entry for entry in engine.catalog.all() if commands.is_named(entry.name)], engine.catalog.ledger
    start = bisect.bisect(named, after, key=lambda entry: entry.name)
    shown = next((entry for entry in named if chosen in (None, entry.name)), None)
    resident = [entry for entry in named if entry.graph and not entry.graph.placement]
    return {
        "service": engine.send(commands.DescribeService()) | {"used_bytes": ledger and ledger.held},
        "graphs": _in_brief(engine, named[start : start + PAGE]),
        "page": {
            "start": start,
            "previous": None if not start else named[start - PAGE - 1].name if start > PAGE else "",
            "next": named[start + PAGE - 1].name if start + PAGE < len(named) else None,
        },
        "largest": _in_brief(engine, heapq.nlargest(_LARGEST, resident, key=lambda entry: entry.description["bytes"])),
        "off_device": sum(entry.graph is None for entry in named),
        "graph": shown and _without_batch_sizes(engine.catalog.describe(shown)) | {"first_keys": _first_keys(shown)},
    }


def _in_brief(engine: Engine, entries: list[Entry]) -> list[Document]:
    return [{name: graph[name] for name in _LISTED} for graph in map(engine.catalog.describe, entries)]


def _first_keys(entry: Entry) -> list[list[str]]:
    keys = graph.keys if (graph := entry.graph) else {}
    return [[ntype, key] for ntype, each in keys.items() if len(each) and (key := str(each.first())).isprintable()]


def _without_batch_sizes(graph: Document) -> Document:
    """A batch has a size for each of its graphs, which may be millions."""
    frames = {
        kind: [{name: value for name, value in frame.items() if name != "batch_sizes"} for frame in graph[kind]]
        for kind in ("node_types", "relations")
    }
    sizes = next((frame.get("batch_sizes") for frame in graph["node_types"]), None)
    return graph | frames | {"batch_size": sizes and len(sizes)}
