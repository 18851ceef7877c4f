"""The route that takes a partitioned graph, a part at a time."""

from fastapi import APIRouter, Response

from fanin.errors import InvalidArgument
from fanin.protocol import commands
from fanin.protocol.commands import Frame, Share
from fanin_service.api.routes import schemas
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.messages import ExchangeDep, read_body

router = APIRouter(prefix="/v1", tags=["partitions"])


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
