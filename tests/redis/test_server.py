"""One real server: values, options, logins and TLS."""

import random
import subprocess
from urllib.parse import quote

from client import Store, StoreTest, pages
from proxy import Proxy
from servers import HOST, Server, make_certificate

SECRET = "hunter2-Zx"


class Values(StoreTest):
    def test_random_calls_match_a_dictionary(self) -> None:
        server = self.keep(Server())
        store, source = self.open(server.url), random.Random(1)
        model: dict[str, bytes] = {}
        sizes = [0, 1, 2, 99, 100, 101, 70_000, 300_000]
        for _ in range(150):
            names = [f"n-{i}" for i in source.sample(range(30), source.randrange(8))]
            held = {name: model[name] for name in names if name in model}
            action = source.randrange(4)
            if action == 0:
                entries = {name: source.randbytes(source.choice(sizes)) for name in names}
                self.assert_ok(store.put(entries))
                model.update(entries)
            elif action == 1:
                self.assert_ok(store.find(names), dict.fromkeys(held, b""))
            elif action == 2:
                limit = source.choice(sizes)
                fitting = {name: value for name, value in held.items() if len(value) <= limit}
                self.assert_ok(store.get(names, limit), fitting)
            elif held:
                server.call("DEL", f"drywood:{min(held)}")
                del model[min(held)]
        self.assertEqual(server.keys(), sorted(f"drywood:{name}".encode() for name in model))

    def test_a_large_batch_comes_in_order_on_one_connection(self) -> None:
        proxy = self.keep(Proxy(self.keep(Server()).port))
        store, entries = (
            self.open(f"redis://{HOST}:{proxy.port}"),
            pages(5000) | pages(9, 700_000, 1),
        )
        self.assert_works(store, entries)
        self.assertEqual(list(store.get(entries).values), list(entries))
        self.assertEqual(proxy.connections, 1)

    def test_oversized_and_foreign_values_are_passed_over_unread(self) -> None:
        server = self.keep(Server())
        proxy = self.keep(Proxy(server.port))
        server.call("SETRANGE", "drywood:huge", 20_000_000, "x")
        server.call("LPUSH", "drywood:list", "x")
        server.call("SET", "drywood:fine", "x")
        store = self.open(f"redis://{HOST}:{proxy.port}")
        self.assert_ok(store.get(["huge", "list", "fine"], 1000), {"fine": b"x"})
        self.assertLess(proxy.delivered, 2000)

    def test_threads_share_a_store(self) -> None:
        self.assert_ok(self.open(self.keep(Server()).url).call("crowd", pages(8)))

    def test_database_prefix_and_expiry(self) -> None:
        server = self.keep(Server())
        for options, key, low, high in [
            ("", "drywood:a", 604_000, 604_800),
            ("?expiry_s=900&prefix=my%20app/", "my app/a", 600, 900),
            ("/0?expiry_s=0&prefix=", "a", -1, -1),
        ]:
            self.assert_works(self.open(server.url + options), {"a": b"1"})
            self.assertTrue(low <= server.call("TTL", key) <= high, options)
        self.assert_works(self.open(server.url + "/3"), {"b": b"2"})
        self.assertIn(b"db3:keys=1", server.call("INFO", "keyspace"))
        self.assert_fails(self.open(server.url + "/99").put({"c": b""}), "unavailable", "DB index")
        self.assertEqual(len(server.keys()), 3)


class Urls(StoreTest):
    """Opening connects to nothing, and these stores are never used."""

    def test_descriptions_leave_out_the_login(self) -> None:
        for url, description in [
            (f"redis://me:{SECRET}@cache.invalid", "redis://cache.invalid:6379"),
            (f"redis://{SECRET}@[::1]:7/2?prefix=x", "redis://[::1]:7/2"),
            (f"redis://:a/{SECRET}@b@c.invalid:1/", "redis://c.invalid:1"),
            (f"rediss://a.invalid:1,[::1]?password={SECRET}", "rediss://a.invalid:1,[::1]:6379"),
        ]:
            self.assertEqual(self.open(url).description, description)

    def test_bad_ones_name_the_cause_and_quote_nothing(self) -> None:
        for url, words in [
            (f"http://:{SECRET}@h", "redis:// or rediss://"),
            (f"redis://me:{SECRET}", "a port from 1"),
            (f"redis://:{SECRET}@", "HOST"),
            ("redis://h:65536", "a port from 1"),
            ("redis://[::1]x1", "HOST"),
            (f"redis://h/{SECRET}", "database number"),
            (f"redis://:{SECRET}%@h", "%25"),
            (f"redis://:{SECRET}%-1@h", "%25"),
            (f"redis://h?password={SECRET}@x", "%40"),
            (f"redis://h?{SECRET}", "only the options"),
            (f"redis://h?expiry_s={SECRET}", "whole number"),
            ("redis://h?timeout_ms=0", "timeout from 1"),
            ("redis://h?ca_file=x", "rediss://"),
            ("rediss://h?key_file=x", "needs certificate_file"),
            (f"rediss://h?ca_file={self.folder()}/none", "No such file"),
            ("redis://" + "h" * 9000, "at most 8192"),
        ]:
            with self.subTest(url[:60]), Store(url) as store:
                self.assert_fails(store.opened, "invalid_argument", words)
                self.assertNotIn(SECRET, store.opened.message)


class Logins(StoreTest):
    def test_passwords_and_users(self) -> None:
        server = self.keep(Server(password=f"{SECRET} ?%/@:é"))
        rights = ["~drywood:*", "+exists", "+getrange", "+get"]
        server.call("ACL", "SETUSER", "edge", "on", f">{SECRET}", *rights, "+set")
        server.call("ACL", "SETUSER", "reader", "on", f">{SECRET}", *rights)
        place, entries = f"{HOST}:{server.port}", pages(2)
        for arguments in [
            [server.url],
            [f"redis://{quote(server.password, safe='')}@{place}"],
            [f"redis://{place}", server.password],
            [f"redis://edge:{SECRET}@{place}", "overridden"],
            [f"redis://edge@{place}", SECRET],
            [f"redis://edge@{place}?password={SECRET}"],
        ]:
            self.assert_works(self.open(*arguments), entries)
        reader = self.open(f"redis://reader:{SECRET}@{place}")
        self.assert_fails(reader.put(entries), "unavailable", "NOPERM")
        self.assert_ok(reader.get([*entries, "missing"]), entries)
        self.assert_fails(
            self.open(f"redis://{place}").get("a"), "invalid_argument", "needs a pass"
        )

    def test_a_refusal_writes_nothing_and_hides_the_password(self) -> None:
        # The last of these quotes the arguments of the command that it does not know.
        for server in [Server(password="other"), Server(), Server("--rename-command", "AUTH", "")]:
            outcome = self.open(f"redis://{HOST}:{self.keep(server).port}", SECRET).put(pages(1))
            self.assert_fails(outcome, "invalid_argument", "refused the user or the password")
            self.assertNotIn(SECRET, outcome.message)
            self.assertEqual(server.keys(), [])


class Tls(StoreTest):
    def test_the_certificate_is_verified(self) -> None:
        folder = self.folder()
        ours, other = make_certificate(folder, "ours"), make_certificate(folder, "other")
        server = self.keep(Server(tls=ours, password=SECRET))
        trusting = f"{server.url}?ca_file={ours[0]}"
        for url, words in [
            (server.url, "self"),
            (f"{server.url}?ca_file={other[0]}", "self"),
            (f"{trusting}&server_name=cache.invalid", "ostname mismatch"),
            (f"{trusting}&server_name=127.0.0.2", "IP address mismatch"),
        ]:
            self.assert_fails(self.open(url).put(pages(1)), "invalid_argument", words)
        self.assertNotEqual(self.open(server.url.replace("rediss", "redis")).get("a").code, "ok")
        self.assertEqual(server.keys(), [])
        self.assert_works(self.open(trusting), pages(300) | pages(8, 700_000, 1))

    def test_a_name_stands_in_for_the_address(self) -> None:
        named = make_certificate(self.folder(), "named", "DNS:cache.invalid")
        url = f"{self.keep(Server(tls=named)).url}?ca_file={named[0]}"
        self.assert_fails(self.open(url).get("a"), "invalid_argument", "IP address mismatch")
        self.assert_works(self.open(url + "&server_name=cache.invalid"), pages(2))

    def test_client_certificates(self) -> None:
        folder = self.folder()
        certificate, key = make_certificate(folder, "ours")
        server = self.keep(Server("--tls-auth-clients", "yes", tls=(certificate, key)))
        url = f"{server.url}?ca_file={certificate}"
        self.assertEqual(self.open(url).get("a").code, "unavailable")
        url += f"&certificate_file={certificate}&key_file="
        self.assert_works(self.open(f"{url}{key}"), pages(2))

        locked = folder / "locked.key"
        lock = ["openssl", "pkey", "-in", str(key), "-aes128", "-passout", "pass:x", "-out"]
        subprocess.run([*lock, str(locked)], check=True)
        for bad in (locked, make_certificate(folder, "other")[1]):
            self.assert_fails(
                self.keep(Store(f"{url}{bad}")).opened, "invalid_argument", "key_file"
            )
