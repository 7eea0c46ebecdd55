"""A real cluster of three nodes, with TLS and a password."""

import re
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from client import StoreTest, pages
from servers import SLOTS, Cluster, make_certificate


class ClusterTest(StoreTest):
    cluster: Cluster
    url: str

    @classmethod
    def setUpClass(cls) -> None:
        stack = ExitStack()
        cls.addClassCleanup(stack.close)
        tls = make_certificate(Path(stack.enter_context(tempfile.TemporaryDirectory())), "ours")
        cls.cluster = stack.enter_context(Cluster(password="shared", tls=tls))
        cls.url = f"{cls.cluster.url}?ca_file={tls[0]}"

    def redirections(self) -> dict[str, int]:
        """How many the nodes have sent since the last call."""
        counts = {"MOVED": 0, "ASK": 0}
        for node in self.cluster.nodes:
            stats = node.call("INFO", "errorstats").decode()
            for kind, count in re.findall(r"errorstat_(MOVED|ASK):count=(\d+)", stats):
                counts[kind] += int(count)
            node.call("CONFIG", "RESETSTAT")
        return counts

    def test_keys_go_straight_to_their_nodes(self) -> None:
        for prefix in ["drywood:", "{}é", "{a", "}{tag}{"]:
            store = self.open(f"{self.url}&prefix={prefix}")
            self.assert_works(store, pages(30))
            self.assert_works(store, pages(5, seed=1))
            self.redirections()
            self.assert_works(store, pages(300, seed=2))
            self.assertEqual(self.redirections(), {"MOVED": 0, "ASK": 0})
        self.assertTrue(all(node.keys() for node in self.cluster.nodes))

    def test_each_stage_of_a_move(self) -> None:
        store, entries = self.open(self.url + "&prefix={stages}"), pages(20)
        self.assert_works(store, entries)
        move = self.cluster.begin_move(self.cluster.slot_of("{stages}"))
        move.carry(8)
        self.redirections()
        self.assert_ok(store.get(entries), entries)
        self.assertEqual(self.redirections(), {"MOVED": 0, "ASK": 8})

        self.assert_works(store, pages(5, seed=1))
        entries |= pages(5, seed=1)
        self.assert_ok(store.get([*entries, "missing"]), entries)
        move.finish()
        self.redirections()
        self.assert_ok(store.get(entries), entries)
        self.assertGreater(self.redirections()["MOVED"], 0)
        self.assert_ok(store.get(entries), entries)
        self.assertEqual(self.redirections(), {"MOVED": 0, "ASK": 0})

    def test_nothing_is_missed_while_a_slot_keeps_moving(self) -> None:
        store, entries = self.open(self.url + "&prefix={busy}"), pages(40, 5000)
        self.assert_works(store, entries)
        slot = self.cluster.slot_of("{busy}")
        self.redirections()

        def keep_moving() -> None:
            for _ in range(4):  # Three would bring it back to where it was.
                move = self.cluster.begin_move(slot)
                while move.carry(10):
                    pass
                move.finish()

        mover = threading.Thread(target=keep_moving)
        mover.start()
        self.addCleanup(mover.join)
        while mover.is_alive():
            self.assert_ok(store.get(entries), entries)
            self.assert_ok(store.put(entries))
        self.assert_ok(store.get(entries), entries)
        self.assertGreater(sum(self.redirections().values()), 0)

    def test_a_dead_node_spoils_only_its_keys_until_another_takes_over(self) -> None:
        cluster = self.keep(Cluster("--cluster-require-full-coverage", "no"))
        store, entries = self.open(cluster.url), pages(60)
        self.assert_works(store, entries)
        dead, heir, other = cluster.nodes
        lost = {key.decode().removeprefix("drywood:") for key in dead.call("KEYS", "*")}
        dead.kill()
        outcome = store.get(entries)
        self.assert_fails(outcome, "unavailable", str(dead.port))
        self.assertEqual(outcome.values, {n: v for n, v in entries.items() if n not in lost})

        slots = [slot for slot in range(SLOTS) if cluster.owners[slot] is dead]
        for node in (other, heir):
            node.call("CLUSTER", "DELSLOTS", *slots)
        heir.call("CLUSTER", "ADDSLOTS", *slots)
        self.await_recovery(lambda: store.put(entries))
        self.await_recovery(lambda: store.get(entries))
        self.assertEqual(len(heir.keys() + other.keys()), len(entries))
