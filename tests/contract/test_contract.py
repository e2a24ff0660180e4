import pytest

from guardbus_contract import suite

from .hosts import DRIVERS, FOUND, HOSTS, MISSING

TestContract = suite(DRIVERS)


@pytest.mark.parametrize("host", HOSTS)
def test_the_host_is_under_test(host):
    if host in MISSING:
        pytest.skip(f"The contract suite leaves out {host}: {MISSING[host]} is not installed.")
    assert FOUND[host]
