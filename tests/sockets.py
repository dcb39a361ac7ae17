"""The check that what a test has started cannot be reached from another machine."""

import ipaddress
from contextlib import suppress

import psutil


def assert_on_loopback(pid):
    """Of this process and all that it has started."""
    addresses = []
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with suppress(psutil.Error):
            addresses += [ipaddress.ip_address(link.laddr.ip) for link in process.net_connections()]
    exposed = [address for address in addresses if not (getattr(address, "ipv4_mapped", None) or address).is_loopback]
    assert addresses and not exposed, exposed
