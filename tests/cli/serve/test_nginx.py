"""examples/nginx/drywood.conf in the real nginx, before two gateways that share a real Redis."""

import hashlib
import os
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

import servers
from event_proxies import Dam
from harness import Argument
from servers import HOST, make_certificate, wait_until
from serving import SLOWLY, Client, Server, ServerTest, ask, endless, text_of

EXAMPLE = Path(__file__).parents[3] / "examples/nginx/drywood.conf"
NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin") or "nginx"
FRAME = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    include drywood.conf;
}
"""
KEY = {"Authorization": "Bearer oak"}


class NginxTest(ServerTest):
    def keep_port(self) -> int:
        # Bound and not listening, this keeps the port for nginx.
        keeper = socket.socket()
        self.addCleanup(keeper.close)
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind((HOST, 0))
        return int(keeper.getsockname()[1])

    def start_nginx(self, text: str) -> None:
        self.write("drywood.conf", text.encode())
        frame = self.write("nginx.conf", FRAME.encode())
        process = subprocess.Popen([NGINX, "-p", self.home, "-c", frame, "-e", "stderr"])
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        wait_until(lambda: process.poll() or (self.home / "nginx.pid").exists(), "nginx's start")
        self.assertIsNone(process.poll())


class Nginx(NginxTest):
    def gateway(self, *flags: Argument) -> Server:
        server = self.serve(self.model, "--api-key", "oak", *flags)
        server.headers |= KEY
        return server

    def nginx(self, first: Server | Dam, second: Server | Dam) -> Client:
        """Changes only what the example tells its user to."""
        self.certificate, key = make_certificate(self.home, "front")
        port = self.keep_port()
        text = EXAMPLE.read_text()
        for old, new in {
            "127.0.0.1:8081": f"{HOST}:{first.port}",
            "127.0.0.1:8082": f"{HOST}:{second.port}",
            "listen 443": f"listen {HOST}:{port}",
            "/etc/ssl/certs/drywood.crt": self.certificate,
            "/etc/ssl/private/drywood.key": key,
        }.items():
            self.assertEqual(text.count(old), 1)
            text = text.replace(old, str(new))
        self.start_nginx(text)
        return Client(port, KEY, tls=ssl.create_default_context(cafile=self.certificate))

    def test_requests_spread_and_streams_find_their_gateway(self) -> None:
        gateways = [self.gateway(*SLOWLY) for _ in range(2)]
        front = self.nginx(*gateways)
        for _ in range(30):
            front.answer(ask(max_tokens=1))
        self.assertTrue(all(gateway.metric("requests_total") for gateway in gateways))

        body = ask(stream=True)
        text = text_of(gateways[0].stream(body))
        for key in ({}, {"Idempotency-Key": "a:b:7"}):
            self.assert_whole(front.event_by_event(body, key), text)
        unseeded = [front.answer(ask(seed=None), {"Idempotency-Key": "once"}) for _ in range(8)]
        self.assertEqual(unseeded, unseeded[:1] * 8)

        for _ in range(4):
            call = self.begin(front, endless())
            events = call.events()
            next(events)
            path = "/v1/requests/" + str(call.response.getheader("X-Request-Id"))
            self.assertEqual(front.send("DELETE", path).outcome()[0], 200)
            self.assertEqual(list(events)[-1].chunk["error"]["code"], "cancelled")
        missed = [gateway.metric("http_responses_total", "404") for gateway in gateways]
        self.assertEqual(missed, [0, 0])

    def test_gateways_share_a_prompt_through_redis(self) -> None:
        with servers.Server() as redis:
            store = ("--store", redis.url, "--store-wait-ms", 60_000)
            first, second = self.gateway(*store), self.gateway(*store)
            front = self.nginx(first, second)
            body = ask("Oak, ash and elm. " * 30, max_tokens=5)
            cold = front.answer(body)
            author, heir = (first, second) if first.metric("requests_total") else (second, first)
            self.stop(author)
            warm = front.answer(body)
            self.assertGreater(heir.metric("engine_fetched_pages_total"), 0)
            cached = [a["usage"]["prompt_tokens_details"]["cached_tokens"] for a in (cold, warm)]
            self.assertEqual(cached[0], 0)
            self.assertGreater(cached[1], 500)
            self.assertEqual(warm["drywood"]["logits_hash"], cold["drywood"]["logits_hash"])

            # As docs/serving.md derives a key's tenant.
            tenant = hashlib.sha256(b"drywood tenant\noak").hexdigest()
            prompt = "Birch and larch. " * 30
            file = ("--prompt-file", self.write("prompt", prompt.encode()), "--raw")
            self.output("warm", self.model, *file, "--context", 65536, "--tenant", tenant, *store)
            usage = front.answer({"prompt": prompt}, path="/v1/completions")["usage"]
            self.assertGreater(usage["prompt_tokens_details"]["cached_tokens"], 400)

    def test_a_draining_gateway_keeps_its_streams_and_gets_no_others(self) -> None:
        gateways = [self.gateway("--drain-timeout", 600, *SLOWLY) for _ in range(2)]
        front = self.nginx(*gateways)
        call = self.begin(front, endless(), {"Idempotency-Key": "k"})
        first = next(call.events())
        (draining,) = (gateway for gateway in gateways if gateway.metric("unfinished_requests"))
        draining.process.terminate()
        wait_until(lambda: draining.get("/health")[0] == 503, "the drain")
        body = ask(stream=True, max_tokens=3)

        def passed_on() -> float:
            self.assertEqual(front.get("/health")[0], 200)
            self.assertEqual(front.event_by_event(body)[-1].data, "[DONE]")
            return draining.metric("http_responses_total", "404")

        wait_until(passed_on, "a stream whose key belongs to the draining gateway")
        with closing(self.begin(front, endless(), {"Last-Event-ID": first.id})) as again:
            self.assertEqual(next(again.events()).chunk["id"], first.chunk["id"])
        self.assertEqual(front.send("DELETE", "/v1/requests/k").outcome()[0], 200)
        self.assertEqual(draining.process.wait(), 0)

    def test_an_edge_node_outlives_a_gateway(self) -> None:
        gateways = [self.gateway(*SLOWLY) for _ in range(2)]
        body = ask(max_tokens=100, stream=True)
        with Dam(gateways[0].port) as one, Dam(gateways[1].port) as two:
            upstream = ("--upstream", f"https://{HOST}:{self.nginx(one, two).port}")
            upstream += ("--upstream-key-file", self.write("key", b"oak"))
            self.assert_fails(self.call("serve", *upstream, "--port", 0), "certificate")
            edge = self.serve(*upstream, "--upstream-ca-file", self.certificate)
            stream = self.begin(edge, body).events()
            events = [next(stream), next(stream)]
            doomed, heir = gateways if one.events else reversed(gateways)
            held, free = (one, two) if one.events else (two, one)
            free.events = 2
            doomed.kill()
            held.closing.set()
            events += stream
        self.assertEqual(heir.metric("engine_generated_tokens_total"), 100)
        self.assert_whole(events, text_of(heir.stream(body)))

    def test_its_own_refusals(self) -> None:
        gateways = [self.gateway() for _ in range(2)]
        front = self.nginx(*gateways)
        self.assert_error(front.post(ask(), {"Authorization": ""}), 401, "invalid_api_key")
        self.assert_error(front.post(ask(model="gpt")), 404, "model_not_found")
        self.assert_error(front.post(bytes(5 << 20)), 413, "body_too_large")
        with closing(front.send("GET", "/metrics")) as call:
            self.assertEqual(call.response.status, 404)
        for gateway in gateways:
            gateway.kill()
        self.assert_error(front.post(ask()), 502, None, "no gateway")
