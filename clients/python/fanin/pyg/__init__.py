"""PyTorch Geometric models on Fanin's kernels: `accelerate` and loaders to train them, and `data` to deploy them."""

from fanin.optional import require, require_torch

require_torch("fanin.pyg")
require("torch_geometric", "fanin.pyg")

from fanin.pyg.live import data
from fanin.pyg.loaders import LinkNeighborLoader, NeighborLoader
from fanin.pyg.models import LayerReport, Report, accelerate, report, restore

__all__ = ["LayerReport", "LinkNeighborLoader", "NeighborLoader", "Report", "accelerate", "data", "report", "restore"]
