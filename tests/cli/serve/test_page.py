"""The routes of the built-in page. browser.py uses the page itself."""

from contextlib import closing
from pathlib import Path

from serving import ServerTest, ask

FOLDER = Path(__file__).parents[3] / "lib/net/server/page"
FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "//page.js?v=1": ("page.js", "text/javascript"),
}


class Page(ServerTest):
    def test_each_file_comes_whole_with_a_strict_policy_and_needs_no_key(self) -> None:
        server = self.serve(self.model, "--api-key", "oak")
        for path, (name, kind) in FILES.items():
            with closing(server.send("GET", path)) as call:
                headers = call.response.headers
                self.assertEqual(call.response.status, 200)
                self.assertEqual(call.response.read(), (FOLDER / name).read_bytes())
            self.assertEqual(headers["Content-Type"], f"{kind}; charset=utf-8")
            self.assertEqual(headers["X-Content-Type-Options"], "nosniff")
            rules = dict(
                rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; ")
            )
            self.assertEqual(rules.pop("img-src"), "data:")
            self.assertEqual(rules.pop("require-trusted-types-for"), "'script'")
            self.assertEqual({rules["default-src"], rules["frame-ancestors"]}, {"'none'"})
            self.assertEqual(set(rules.values()), {"'none'", "'self'"})
        for path in ("/v1/", "/v1/page.js", "/page.js/models", "/v1/models"):
            self.assert_error(server.get(path), 401, "invalid_api_key")

    def test_head_has_the_headers_alone(self) -> None:
        with self.serve(self.model).connect() as link, link.makefile("rb") as stream:
            link.sendall(b"HEAD / HTTP/1.1\r\n\r\n")
            headers, _, body = stream.read().decode().partition("\r\n\r\n")
        lines = headers.split("\r\n")
        self.assertEqual((lines[0], body), ("HTTP/1.1 200 OK", ""))
        self.assertIn(f"Content-Length: {(FOLDER / 'index.html').stat().st_size}", lines)

    def test_other_methods_and_foreign_names_get_no_page(self) -> None:
        server = self.serve(self.model)
        self.assert_error(server.post({}, path="/"), 404, "path_not_found", "/v1/chat/completions")
        outcome = server.send("GET", "/", headers={"Host": "a.example"}).outcome()
        self.assert_error(outcome, 403, "host_refused")

    def test_without_keys_only_the_servers_own_origin_is_served(self) -> None:
        server = self.serve(self.model, "--allow-host", "llm.example")
        for host in (f"127.0.0.1:{server.port}", "localhost:8080", "[::1]:8080", "llm.example"):
            server.answer(ask(max_tokens=1), {"Host": host, "Origin": f"http://{host}"})
        for host, origin, code in (
            ("localhost:8080", "http://localhost:3000", "origin_refused"),
            ("localhost:8080", "http://localhost", "origin_refused"),
            ("localhost:8080", "https://localhost:8080", "origin_refused"),
            ("localhost:8080", "http://127.0.0.1:8080", "origin_refused"),
            ("localhost", "http://localhost.a.example", "origin_refused"),
            ("localhost:8080", "null", "origin_refused"),
            ("a.example:8080", "http://a.example:8080", "host_refused"),
            # This name passes the check of Host, as every name does on other interfaces.
            ("drywood", "http://drywood", "origin_refused"),
        ):
            self.assert_error(server.post(ask(), {"Host": host, "Origin": origin}), 403, code)
