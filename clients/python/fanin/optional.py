"""Libraries that the SDK can be installed without."""

import importlib.util
import sys
from typing import Any

from fanin.errors import Unavailable


class TorchMissing(Unavailable, ModuleNotFoundError):
    """Caught as one of Fanin's errors, or as a failed import."""


def require_torch(feature: str, advice: str = "run `pip install torch`") -> None:
    if not sys.modules.get("torch") and not importlib.util.find_spec("torch"):
        missing = TorchMissing(f"{feature} needs torch, which is not installed; {advice}")
        missing.name = "torch"
        raise missing


def require(library: str, feature: str) -> Any:
    try:
        return importlib.import_module(library)
    except ModuleNotFoundError:
        raise Unavailable(f"{feature} needs {library}, which is not installed; run `pip install {library}`") from None
