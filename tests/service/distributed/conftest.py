import contextlib

import pytest

import fanin
from tests.support import scattering


@pytest.fixture(scope="package")
def engine():
    """With three real worker processes."""
    with contextlib.closing(scattering.start()) as started:
        yield started


@pytest.fixture
def scattered(engine):
    with scattering.connect(engine) as client:
        yield client


@pytest.fixture
def cluster(engine, scattered):
    """A plain client of that engine, whose graphs stay on its own device until they are distributed."""
    return fanin.Client(engine)


@pytest.fixture
def one_device():
    with fanin.connect(device="cpu") as client:
        yield client
