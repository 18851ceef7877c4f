import pytest

from tests.support import properties


@pytest.mark.parametrize(("check", "seed"), properties.CASES)
def test_an_operator_agrees_with_numpy(device, check, seed):
    check(device, seed)
