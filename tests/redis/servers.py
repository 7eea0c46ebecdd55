"""Real Redis servers and clusters on loopback, for any test. Each is a context manager.

DRYWOOD_TEST_REDIS_SERVER names another program than redis-server, such as valkey-server.
"""

import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

HOST = "127.0.0.1"
SLOTS = 16384
PATIENCE = 120  # Seconds. Only a hang takes this long.

Word = str | bytes | int


class RedisError(Exception):
    pass


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.01)


def make_certificate(folder: Path, name: str, subject: str = f"IP:{HOST}") -> tuple[Path, Path]:
    """A self-signed certificate, which is its own authority, and its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    kind = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={subject}"]
    command = ["openssl", *kind.split(), *names, "-out", str(certificate), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def encode_reply(value: Any) -> bytes:
    """A command is a list, so this encodes those too."""
    if isinstance(value, list):
        return b"*%d\r\n" % len(value) + b"".join(map(encode_reply, value))
    data = value if isinstance(value, bytes) else str(value).encode()
    return b"$%d\r\n%s\r\n" % (len(data), data)


def read_reply(stream: BinaryIO) -> Any:
    line = stream.readline()
    kind, rest = line[:1], line[1:-2]
    if kind == b"+":
        return rest
    if kind == b":":
        return int(rest)
    if kind == b"$":
        return None if rest == b"-1" else stream.read(int(rest) + 2)[:-2]
    if kind == b"*":
        return [read_reply(stream) for _ in range(int(rest))]
    raise RedisError(rest.decode() if line else "the connection closed")


class Server(AbstractContextManager["Server"]):
    """`settings` are redis-server's, such as "--maxmemory", "2mb". `tls` is a certificate and its
    key; the server then speaks only TLS."""

    def __init__(
        self, *settings: str, password: str = "", tls: tuple[Path, Path] | None = None
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="drywood-redis-"))
        self.settings, self.password, self.tls = settings, password, tls
        for tries_left in reversed(range(10)):
            # This and the cluster bus, 10,000 higher, lie below the ports that the system lends.
            self.port = random.SystemRandom().randrange(12000, 22000)
            try:
                self.start()
                return
            except RedisError:
                if not tries_left:
                    shutil.rmtree(self.folder)
                    raise

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder)

    @property
    def url(self) -> str:
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        return f"{'rediss' if self.tls else 'redis'}://{login}{HOST}:{self.port}"

    def start(self) -> None:
        """After `kill`, starts it again on the same port, empty."""
        command = [os.environ.get("DRYWOOD_TEST_REDIS_SERVER", "redis-server")]
        command += ["--bind", HOST, "--save", "", "--requirepass", self.password]
        command += ["--port", "0" if self.tls else str(self.port)]
        if self.tls:
            certificate, key = map(str, self.tls)
            command += ["--tls-port", str(self.port), "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", certificate, "--tls-ca-cert-file", certificate]
            command += ["--tls-key-file", key]
        log = self.folder / "log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, *self.settings], cwd=self.folder, stdout=output, stderr=output
            )
        wait_until(
            lambda: self.process.poll() is not None or "Ready to accept" in log.read_text(),
            "the server's start",
        )
        if self.process.poll() is not None:
            raise RedisError(log.read_text())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stall(self) -> None:
        """Connections still open, and nothing answers until `resume`."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def call(self, *words: Word) -> Any:
        """One command. Strings come back as bytes."""
        with ExitStack() as stack:
            link = stack.enter_context(socket.create_connection((HOST, self.port), PATIENCE))
            if self.tls:
                context = ssl.create_default_context(cafile=self.tls[0])
                context.load_cert_chain(*self.tls)
                link = stack.enter_context(context.wrap_socket(link, server_hostname=HOST))
            stream = stack.enter_context(link.makefile("rb"))
            if self.password:
                link.sendall(encode_reply(["AUTH", self.password]))
                read_reply(stream)
            link.sendall(encode_reply(list(words)))
            return read_reply(stream)

    def keys(self) -> list[bytes]:
        return sorted(self.call("KEYS", "*"))


class Cluster(AbstractContextManager["Cluster"]):
    """Servers that share the slots evenly. The other arguments are `Server`'s."""

    def __init__(self, *settings: str, size: int = 3, **options: Any) -> None:
        settings += ("--cluster-enabled", "yes")
        if options.get("tls"):
            settings += ("--tls-cluster", "yes")
        with ExitStack() as stack:
            self.nodes = [stack.enter_context(Server(*settings, **options)) for _ in range(size)]
            self.owners = [self.nodes[slot * size // SLOTS] for slot in range(SLOTS)]
            for index, node in enumerate(self.nodes):
                node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                slots = [slot for slot in range(SLOTS) if self.owners[slot] is node]
                node.call("CLUSTER", "ADDSLOTS", *slots)
                for other in self.nodes[:index]:
                    node.call("CLUSTER", "MEET", HOST, other.port)
            # Where full coverage is not required, a node is "ok" before it knows of all slots.
            ready = (b"state:ok", b"slots_assigned:%d" % SLOTS)
            wait_until(
                lambda: all(w in n.call("CLUSTER", "INFO") for n in self.nodes for w in ready),
                "the cluster's start",
            )
            self.stack = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    @property
    def url(self) -> str:
        return self.nodes[0].url

    def keys(self) -> list[bytes]:
        return sorted(key for node in self.nodes for key in node.call("KEYS", "*"))

    def slot_of(self, key: str | bytes) -> int:
        return int(self.nodes[0].call("CLUSTER", "KEYSLOT", key))

    def begin_move(self, slot: int) -> "Move":
        """Starts to move a slot to the next node."""
        return Move(self, slot)

    def move_slot(self, slot: int) -> None:
        self.begin_move(slot).finish()


class Move:
    """A slot on its way. Until `finish`, the source answers ASK for the keys that it lacks; after
    it, MOVED for all."""

    def __init__(self, cluster: Cluster, slot: int) -> None:
        self.cluster, self.slot = cluster, slot
        self.source = cluster.owners[slot]
        self.target = cluster.nodes[(cluster.nodes.index(self.source) + 1) % len(cluster.nodes)]
        self.tell([self.target], "IMPORTING", self.source)
        self.tell([self.source], "MIGRATING", self.target)

    def tell(self, nodes: Iterable[Server], state: str, about: Server) -> None:
        for node in nodes:
            node.call("CLUSTER", "SETSLOT", self.slot, state, about.call("CLUSTER", "MYID"))

    def carry(self, count: int = 1000) -> int:
        """Moves up to `count` keys, and returns how many."""
        keys = self.source.call("CLUSTER", "GETKEYSINSLOT", self.slot, count)
        login = ["AUTH", self.target.password] if self.target.password else []
        if keys:
            where: list[Word] = [HOST, self.target.port, "", 0, PATIENCE * 1000]
            self.source.call("MIGRATE", *where, *login, "KEYS", *keys)
        return len(keys)

    def finish(self) -> None:
        while self.carry():
            pass
        others = [node for node in self.cluster.nodes if node is not self.target]
        self.tell([self.target, *others], "NODE", self.target)
        self.cluster.owners[self.slot] = self.target
