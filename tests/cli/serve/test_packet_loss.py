"""As test_faults.py, between two network namespaces."""

import ctypes
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from links import Hosts, run
from serving import TEXT
from test_faults import FaultTest


@contextmanager
def inside(namespace: str) -> Iterator[None]:
    """The sockets and processes that this thread makes meanwhile stay in that network."""
    enter = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{namespace}") as away:
        assert enter(away.fileno(), 0) == 0
        try:
            yield
        finally:
            assert enter(home.fileno(), 0) == 0


class PacketLoss(FaultTest):
    def test_a_long_prompt_over_a_link_that_loses_packets(self) -> None:
        probe = "unshare --net --mount ip tuntap add mode tun"
        if subprocess.run(probe, shell=True, check=False).returncode:
            self.skipTest("needs root, iproute2, namespaces and TUN devices")
        stack = ExitStack()
        self.addCleanup(stack.close)
        hosts = Hosts(stack)
        address = stack.enter_context(hosts.lossy(delay=0.02, jitter=0.03, loss=0.05))
        for host in (hosts.client, hosts.server):
            run(f"ip -n {host} link set lo up")
        body = self.long_request()
        with inside(hosts.server):
            replica = self.serve(self.model, "--host", address, *self.pace)
        with inside(hosts.client):
            gateway = self.serve("--upstream", f"tiny={replica.url}")
            gateway.await_metric("endpoint_up", 1)
            events = gateway.stream(body, path=TEXT)
        with inside(hosts.server):
            self.assert_long_answer(events, replica, body)
