"""Routes that cut a graph, and move it to the workers and back."""

from fastapi import APIRouter, Response

from fanin import commands
from fanin.commands import Frame, Share
from fanin.errors import InvalidArgument
from fanin_service.api import json_tensors, schemas
from fanin_service.api.graphs import RefDep
from fanin_service.api.messages import ExchangeDep, read_body

router = APIRouter(prefix="/v1", tags=["partitions"])


@router.post("/graphs/{graph}/partition", openapi_extra=schemas.request_body(schemas.reference(schemas.Cutting)))
def partition(ref: RefDep, exchange: ExchangeDep) -> Response:
    """A vertex cut: `edge_part` for each relation, `replication_factor` and `imbalance`. The graph is not changed."""
    asked = read_body(schemas.Cutting, exchange.body)
    weights = None if asked.weights is None else [json_tensors.decode(x, "'weights'", "float64") for x in asked.weights]
    command = commands.PartitionGraph(ref, asked.parts, asked.method, asked.seed, weights)
    return exchange.encode(exchange.client.send(command))


@router.post("/graphs/{graph}/distribute", openapi_extra=schemas.request_body(schemas.reference(schemas.Distribution)))
def distribute(ref: RefDep, exchange: ExchangeDep) -> Response:
    """Move the graph and its fields to the workers, and describe it. The service needs `--workers`."""
    given = read_body(schemas.Distribution, exchange.body)
    edge_part = [json_tensors.decode_ids(raw, "'edge_part'") for raw in given.edge_part]
    return exchange.encode(exchange.client.send(commands.Distribute(ref, edge_part, given.parts)))


@router.post("/graphs/{graph}/undistribute")
def undistribute(ref: RefDep, exchange: ExchangeDep) -> Response:
    """Bring the graph back to the service's own device, and describe it."""
    return exchange.encode(exchange.client.send(commands.Undistribute(ref)))


@router.post("/parts", openapi_extra=schemas.request_body(schemas.reference(schemas.PartUpload)))
def load_part(exchange: ExchangeDep) -> Response:
    """One part of a partitioned graph, in order from 0. The last makes the graph, on the service's `--workers`."""
    given = read_body(schemas.PartUpload, exchange.body)
    shares = dict(map(_share, given.shares))
    if len(shares) < len(given.shares):
        raise InvalidArgument("'shares' names a node type or a relation twice")
    command = commands.LoadPart(shares=shares, **given.model_dump(exclude={"shares"}))
    return exchange.encode(exchange.client.send(command))


def _share(given: schemas.Share) -> tuple[Frame, Share]:
    frame = given.etype or given.ntype
    if frame is None or (given.etype and given.ntype):
        raise InvalidArgument("each of 'shares' needs either 'ntype' or 'etype'")
    named = {"ids": given.ids} | ({"src": given.src, "dst": given.dst} if given.etype else {})
    return frame, Share(
        total=given.total,
        data=json_tensors.decode_fields(given.data),
        keys=None if given.keys is None else json_tensors.decode_nodes(given.keys, "'keys'"),
        batch_sizes=given.batch_sizes,
        **{name: json_tensors.decode_ids(raw, f"'{name}'") for name, raw in named.items()},
    )
