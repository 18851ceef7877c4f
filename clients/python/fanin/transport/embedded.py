"""An engine in this process. The SDK imports the service here and nowhere else."""

import os

from fanin.errors import Unavailable
from fanin.transport import Transport


def start_engine(
    device: str, data_dir: str | os.PathLike[str] | None, memory_limit: int | str | None, workers: int
) -> Transport:
    try:
        from fanin_service.engine import Engine
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"running embedded needs the full `fanin` distribution, but {error.name} is not installed; "
            "install it, or pass a service's URL to fanin.connect"
        ) from error
    return Engine.on_device(device, data_dir=data_dir, memory_limit=memory_limit, workers=workers)
