import pytest

import fanin


@pytest.fixture(params=["embedded", "rest"])
def engine(request):
    """What this folder tests is worked out in the SDK, so one device and one transport show it."""
    if request.param == "rest":
        request.getfixturevalue("http")
    with fanin.connect(request.getfixturevalue("url") if request.param == "rest" else None) as client:
        yield client
