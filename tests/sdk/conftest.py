import pytest
import torch

from benchmarks import peers


@pytest.fixture(scope="session")
def dgl():
    return peers.dgl(torch.device("cpu")) or pytest.skip("DGL is not installed, so there is nothing to compare with")
