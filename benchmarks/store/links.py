"""Two network namespaces, joined by a shaped link and by a lossy one. Needs root and iproute2.

Not every kernel has netem, so this file, run as a program, carries the lossy link's packets between
two TUN devices.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def run(line: str) -> None:
    subprocess.run(line.split(), check=True)


@contextmanager
def running(*command: str) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


class Hosts:
    """A client and a server, which last as long as `stack`. Each link yields the server's address."""

    def __init__(self, stack: ExitStack) -> None:
        self.client, self.server = (f"drywood-{os.getpid()}-{side}" for side in "cs")
        for name in (self.client, self.server):
            run(f"ip netns add {name}")
            stack.callback(run, f"ip netns delete {name}")

    def address(self, device: str, network: str) -> str:
        for number, name in enumerate((self.client, self.server), 1):
            run(f"ip -n {name} address add {network}.{number}/30 dev {device}")
            run(f"ip -n {name} link set {device} up")
        return f"{network}.2"

    @contextmanager
    def shaped(self, rate: str) -> Iterator[str]:
        run(f"ip -n {self.client} link add name wire type veth peer name wire netns {self.server}")
        try:
            for name in (self.client, self.server):
                run(f"tc -n {name} qdisc add dev wire root tbf rate {rate} burst 128k latency 50ms")
            yield self.address("wire", "192.0.2")
        finally:
            run(f"ip -n {self.client} link delete wire")

    @contextmanager
    def lossy(self, delay: float, jitter: float, loss: float) -> Iterator[str]:
        """Each way, a packet is lost with the chance `loss`, or else takes `delay` seconds and up
        to `jitter` more. Order is kept."""
        relay = [sys.executable, __file__, str(delay), str(jitter), str(loss)]
        with running(*inside(self.client), *relay) as process:
            assert process.stdout
            process.stdout.readline()
            run(f"ip -n {self.client} link set far netns {self.server}")
            run(f"ip -n {self.server} link set far name lossy")
            yield self.address("lossy", "198.51.100")


def inside(namespace: str) -> list[str]:
    return ["ip", "netns", "exec", namespace]


def open_tun(name: bytes) -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name, IFF_TUN | IFF_NO_PI))
    return descriptor


def carry_packets(delay: float, jitter: float, loss: float) -> None:
    near, far = open_tun(b"lossy"), open_tun(b"far")
    print("ready", flush=True)
    chance = random.Random()
    bound_for: dict[int, deque[tuple[float, bytes]]] = {near: deque(), far: deque()}
    while True:
        due = min((queue[0][0] for queue in bound_for.values() if queue), default=None)
        pause = None if due is None else max(due - time.monotonic(), 0)
        for source in select.select([near, far], [], [], pause)[0]:
            packet = os.read(source, 1 << 16)
            if chance.random() >= loss:
                arrival = time.monotonic() + delay + chance.uniform(0, jitter)
                bound_for[far if source == near else near].append((arrival, packet))
        for sink, queue in bound_for.items():
            while queue and queue[0][0] <= time.monotonic():
                try:
                    os.write(sink, queue.popleft()[1])
                except OSError:  # The other end is not up yet.
                    continue


if __name__ == "__main__":
    carry_packets(*map(float, sys.argv[1:]))
