"""`fanin` on the CUDA emulator."""

from fanin_service import cli, engine
from tests.support import emulator

if __name__ == "__main__":
    engine.select_target = lambda name: emulator.shared_gpu()
    cli.main()
