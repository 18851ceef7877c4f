import importlib

import pytest


@pytest.fixture(scope="session")
def dgl_nn(dgl):
    return importlib.import_module("dgl.nn")
