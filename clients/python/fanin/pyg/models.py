"""`accelerate`, `restore` and `report`."""

from typing import NamedTuple, TypeVar

from torch import nn
from torch_geometric.nn import MessagePassing

from fanin.errors import InvalidArgument, quote
from fanin.pyg import hooks
from fanin.pyg.layers import Forward, LayerForward

Model = TypeVar("Model", bound=nn.Module)


class LayerReport(NamedTuple):
    """How one message-passing layer ran at its latest call.

    Attributes:
        name: As in `model.named_modules()`.
        fused: Whether all its work on the edges ran in Fanin's programs.
        reason: If not, why, with the line. Otherwise it is empty.

    Examples:
        >>> from torch_geometric.nn import GCNConv
        >>> fanin.pyg.report(fanin.pyg.accelerate(GCNConv(4, 2)))[0]
        LayerReport(name='', fused=False, reason='it has not been called on any edges')
    """

    name: str
    fused: bool
    reason: str


class Report(list[LayerReport]):
    """A list with a `LayerReport` for each message-passing layer, which prints as one line for each.

    Examples:
        >>> from torch_geometric.nn import GCN
        >>> print(fanin.pyg.report(GCN(4, 2, num_layers=1)))
        convs.0: left to PyG: it has not been accelerated
    """

    def __str__(self) -> str:
        return "\n".join(f"{x.name or 'the layer'}: {'fused' if x.fused else f'left to PyG: {x.reason}'}" for x in self)


def accelerate(model: Model, strict: bool = False) -> Model:
    """Run every `MessagePassing` layer of a model on fused kernels, forward and backward, on its tensors' device.

    The model is changed in place. It is called, trained, copied, saved and loaded as before. Where a layer does
    something that has no kernel, PyG's own code runs, with a `FaninWarning`, and `report` says why.

    Args:
        model: A torch module that holds PyG's layers or your own, or one such layer.
        strict: Raise `InvalidArgument` where a layer would be left to PyG. Without it, a layer whose graphs are small
            and new at every call is also left to PyG, which is quicker there.

    Returns:
        The same model.

    Examples:
        >>> from torch_geometric.nn import SimpleConv
        >>> layer = fanin.pyg.accelerate(SimpleConv())
        >>> layer(torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0, 1], [2, 2]])).flatten()
        tensor([0., 0., 3.])
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"accelerate: 'model' is {quote(model)}; pass a torch module")
    restore(model)
    for name, module in model.named_modules():
        if isinstance(module, MessagePassing):
            LayerForward(module, module is model, name, strict).install()
            hooks.install(module)
        elif module is model or _may_use_pygs_utilities(module):
            Forward(module, module is model).install()
    return model


def _may_use_pygs_utilities(module: nn.Module) -> bool:
    """A model's other methods, such as `encode`, call these with no `forward` around them."""
    holds_layers = any(isinstance(each, MessagePassing) for each in module.modules())
    is_container = isinstance(module, nn.ModuleList | nn.ModuleDict)
    return (holds_layers and not is_container) or type(module).__module__.startswith("torch_geometric.nn.norm")


def restore(model: Model) -> Model:
    """Undo `accelerate`, so that the model runs on PyG's own code and can be saved without any trace of Fanin.

    Args:
        model: It is changed in place, and returned.

    Examples:
        >>> from torch_geometric.nn import GCNConv
        >>> fanin.pyg.report(fanin.pyg.restore(fanin.pyg.accelerate(GCNConv(4, 2))))[0].reason
        'it has not been accelerated'
    """
    for module in model.modules():
        if isinstance(forward := vars(module).get("forward"), Forward):
            forward.remove()
        if isinstance(module, MessagePassing):
            hooks.remove(module)
    return model


def report(model: nn.Module) -> Report:
    """Whether each message-passing layer was fused at its latest call, and if not, why.

    Args:
        model: An accelerated model that has been called.

    Examples:
        >>> from torch_geometric.nn import SimpleConv
        >>> layer = fanin.pyg.accelerate(SimpleConv())
        >>> out = layer(torch.ones(3, 1), torch.tensor([[0, 1], [2, 2]]))
        >>> print(fanin.pyg.report(layer))
        the layer: fused
    """
    layers = ((name, vars(x).get("forward")) for name, x in model.named_modules() if isinstance(x, MessagePassing))
    reasons = ((name, x.reason if isinstance(x, LayerForward) else "it has not been accelerated") for name, x in layers)
    return Report(LayerReport(name, not reason, reason) for name, reason in reasons)
