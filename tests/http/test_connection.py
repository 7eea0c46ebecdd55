"""URLs, secrets, TLS and timeouts."""

import base64
import subprocess
from collections.abc import Iterator
from pathlib import Path

from client import HELLO, HttpTest, Record, ask, drive, probe
from upstream import DONE, HOST, SILENCE, STREAM, Call, Upstream, delta, document, event, refusal

SECRET = "hunter2-0123456789"


class Urls(HttpTest):
    def test_paths_and_queries(self) -> None:
        server = self.keep(Upstream())
        for tail, base, query in (("", "/v1", ""), ("/", "/v1", ""), ("/a/b/?c=d", "/a/b", "?c=d")):
            self.assertEqual(probe(server.url + tail)["name"], f"m@{server.url}{base}")
            self.assertEqual(server.calls[-1].path, f"{base}/models{query}")

    def test_a_bad_url_is_refused_without_being_shown(self) -> None:
        server = self.keep(Upstream())
        at = server.address
        for url in (
            "",
            f"u:{SECRET}@{at}",
            f"ftp://u:{SECRET}@{at}",
            f"http://u:{SECRET}@{HOST}:99999",
            f"http://{at}/{SECRET}@{at}",
            f"http://{at}?{SECRET}@{at}",
            f"http://u:{SECRET} @{at}",
            f"http://u:{SECRET}%0A@{at}",
            f"http://{at}/#{SECRET}",
            f"http:///{at}",
        ):
            outcome = probe(url)
            self.assert_fails(outcome, "invalid_argument", "URL")
            self.assertNotIn(SECRET, outcome["message"])
        self.assertEqual(server.connections, 0)

    def test_bad_options(self) -> None:
        server = self.keep(Upstream())
        cases: list[Record] = [
            {"api_key": f"{SECRET}\r\nX: y"},
            {"timeout": 0},
            {"silence_timeout": 10**15},
            {"resume_timeout": -1},
            {"max_response_bytes": 0},
            {"ca_file": str(self.folder() / "none")},
            {"ca_file": str(self.folder())},
            {"model": ""},
        ]
        for options in cases:
            outcome = probe(server.url, **options)
            self.assert_fails(outcome, "invalid_argument", next(iter(options)))
            self.assertNotIn(SECRET, outcome["message"])
        both = probe(f"http://u:p@{server.address}", api_key="k")
        self.assert_fails(both, "invalid_argument", "not both")


class Secrets(HttpTest):
    def test_a_key_or_a_password_goes_with_every_request(self) -> None:
        server = self.keep(Upstream())
        self.assert_says(ask(server.url, api_key=SECRET), "Hi")
        self.assert_says(ask(f"http://me:a%2F%40b@{server.address}"), "Hi")
        basic = "Basic " + base64.b64encode(b"me:a/@b").decode()
        given = [call.headers["authorization"] for call in server.calls]
        self.assertEqual(given, [f"Bearer {SECRET}"] * 2 + [basic] * 2)

    def test_no_message_holds_a_secret_that_the_server_repeats(self) -> None:
        server = self.keep(Upstream())
        for response in (
            refusal(401, message=f"Bad key {SECRET[:12]}..."),
            refusal(500, message="x" * 390 + SECRET),
            document(f"?{SECRET}".encode()),
            STREAM + event({"choices": "x" * 70 + SECRET}),
            STREAM + event({"error": SECRET}),
        ):
            server.respond = response
            for outcome in (
                ask(server.url, api_key=SECRET),
                ask(f"http://me:{SECRET}@{server.address}"),
                ask(f"{server.url}?{SECRET}"),
                ask(f"{server.url}?a=1&key={SECRET}&"),
            ):
                code = "internal" if response.startswith(b"HTTP/1.1 500") else "unavailable"
                self.assert_fails(outcome, code, f"{server.url}/v1: ")
                self.assertNotIn(SECRET[:7], outcome["message"])

    def test_redirects_are_not_followed(self) -> None:
        server, other = self.keep(Upstream()), self.keep(Upstream())
        server.respond = document(b"", 307, f"Location: {other.url}/v1/chat/completions\r\n")
        self.assert_fails(ask(server.url, api_key=SECRET), "unavailable", "redirects")
        server.models = server.respond
        self.assert_fails(probe(server.url, api_key=SECRET), "unavailable", "redirects")
        self.assertEqual(other.connections, 0)

    def test_loopback_is_not_reached_through_a_proxy(self) -> None:
        server, proxy = self.keep(Upstream()), self.keep(Upstream())
        self.assert_says(ask(server.url, env={"http_proxy": proxy.url}), "Hi")
        self.assertEqual(proxy.connections, 0)


class Tls(HttpTest):
    def certificate(self, subject: str) -> tuple[Path, Path]:
        certificate, key = self.folder() / "crt", self.folder() / "key"
        kind = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=t"
        files = ["-out", str(certificate), "-keyout", str(key)]
        command = ["openssl", *kind.split(), "-addext", f"subjectAltName={subject}", *files]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    def test_only_a_trusted_certificate_for_the_host_gets_the_key(self) -> None:
        right, wrong = self.certificate(f"IP:{HOST}"), self.certificate("DNS:other.invalid")
        server, impostor = self.keep(Upstream(tls=right)), self.keep(Upstream(tls=wrong))
        for url, trusted in ((server.url, ""), (server.url, wrong[0]), (impostor.url, wrong[0])):
            self.assert_fails(ask(url, api_key=SECRET, ca_file=str(trusted)), "unavailable", "cert")
        self.assertEqual(server.calls + impostor.calls, [])
        self.assert_says(ask(server.url, ca_file=str(right[0])), "Hi")


class Waiting(HttpTest):
    def test_a_connection_is_kept(self) -> None:
        body = event(delta("Hi", "stop")) + DONE
        server = self.keep(Upstream(document(body, 200, "Content-Type: text/event-stream\r\n")))
        for reply in drive("generate", [server.url], requests=[HELLO] * 3):
            self.assert_says(reply, "Hi")
        self.assertEqual(server.connections, 1)

    def test_a_response_that_stays_open_after_its_end_is_left(self) -> None:
        server = self.keep(
            Upstream(lambda _: [STREAM + event(delta("Hi", "stop")) + DONE, SILENCE])
        )
        self.assert_says(ask(server.url), "Hi")

    def test_silence_ends_a_request_and_a_health_check(self) -> None:
        server = self.keep(Upstream(lambda _: [SILENCE]))
        self.assert_fails(ask(server.url, silence_timeout=50), "unavailable", "silent for 50 ms")
        server.models = [SILENCE]
        self.assertEqual(probe(server.url, timeout=50)["code"], "unavailable")

    def test_nobody_listens(self) -> None:
        server = self.keep(Upstream())
        server.stop_listening()
        self.assert_fails(ask(server.url), "unavailable", "onnect")

    def test_a_stop_ends_a_silent_request(self) -> None:
        pipe = self.cancel_pipe()

        def respond(_: Call) -> Iterator[bytes]:
            yield STREAM
            pipe.write_text("")
            yield SILENCE

        reply = ask(self.keep(Upstream(respond)).url, HELLO | {"cancel_pipe": str(pipe)})
        self.assertEqual((reply["code"], reply["finish"]), ("cancelled", "cancelled"))
