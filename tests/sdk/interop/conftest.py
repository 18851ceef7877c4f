import pytest
import torch

import fanin
from benchmarks import peers


@pytest.fixture(scope="session")
def dgl():
    return peers.dgl(torch.device("cpu")) or pytest.skip("DGL is not installed, so there is nothing to compare with")


@pytest.fixture(params=["embedded", "rest"])
def engine(request):
    """What this folder tests is worked out in the SDK, so one device and one transport show it."""
    if request.param == "rest":
        request.getfixturevalue("http")
    with fanin.connect(request.getfixturevalue("url") if request.param == "rest" else None) as client:
        yield client
