"""A real primary and its replica change places, and leave their clients' connections open."""

from client import StoreTest, pages
from proxy import Proxy
from servers import HOST, Server, wait_until


class Failover(StoreTest):
    def setUp(self) -> None:
        self.old = self.keep(Server("--repl-diskless-sync-delay", "0"))
        self.new = self.keep(Server("--replicaof", HOST, str(self.old.port)))
        wait_until(lambda: b"link_status:up" in self.new.call("INFO"), "the replication")

    def promote(self) -> None:
        self.new.call("REPLICAOF", "NO", "ONE")

    def test_an_address_that_moves_to_the_new_primary(self) -> None:
        # Like a name in DNS, the proxy sends only new connections to its new target.
        address = self.keep(Proxy(self.old.port))
        store = self.open(f"redis://{HOST}:{address.port}")
        self.assert_works(store, pages(3))
        self.promote()
        self.old.call("REPLICAOF", HOST, self.new.port)
        address.target = self.new.port
        entries = pages(50, seed=1)
        self.assert_works(store, entries)
        self.assertEqual(self.new.call("EXISTS", *(f"drywood:{name}" for name in entries)), 50)
        self.assertEqual(address.connections, 2)

    def test_a_url_that_names_both_follows_the_primary(self) -> None:
        store = self.open(f"{self.new.url},{HOST}:{self.old.port}")
        self.assert_works(store, pages(3))
        self.promote()
        self.old.call("REPLICAOF", HOST, self.new.port)
        self.assert_works(store, pages(3, seed=1))

    def test_a_primary_that_has_lost_its_replicas(self) -> None:
        store = self.open(f"{self.old.url},{HOST}:{self.new.port}")
        self.assert_works(store, pages(3))
        self.promote()
        self.old.call("CONFIG", "SET", "min-replicas-to-write", 2)
        self.assert_works(store, pages(3, seed=1))

    def test_a_replica_that_has_lost_its_primary(self) -> None:
        store = self.open(f"{self.new.url},{HOST}:{self.keep(Server()).port}")
        self.new.call("CONFIG", "SET", "replica-serve-stale-data", "no")
        self.old.kill()
        wait_until(lambda: b"link_status:down" in self.new.call("INFO"), "the loss")
        self.assert_ok(store.find("a"))

    def test_a_lone_replica_refuses_writes_and_still_serves_reads(self) -> None:
        entries = pages(3)
        self.assert_ok(self.open(self.old.url).put(entries))
        wait_until(lambda: len(self.new.keys()) == 3, "the replication")
        store = self.open(self.new.url)
        self.assert_fails(store.put(pages(3, seed=1)), "unavailable", "READONLY")
        self.assert_ok(store.get(entries), entries)
