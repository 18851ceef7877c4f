import importlib

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def dgl_nn(dgl):
    return importlib.import_module("dgl.nn")
