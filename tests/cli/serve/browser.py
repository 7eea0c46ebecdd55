"""The built-in page in headless Chromium, used as a person would. browser.sh runs this."""

import json
import os
import re
import shutil
import subprocess
from typing import Any

from harness import PATIENCE, Argument
from playwright.sync_api import Browser, Locator, Request, expect, sync_playwright
from serving import SLOWLY, TOOL_TEMPLATE, Server, content_of
from test_nginx import NginxTest

MARKUP = "<img src=x onerror='document.title=1'><script>document.title=1</script>&lt;木"
# With these the tiny model's reply neither ends nor repeats itself.
ENDLESS = (*SLOWLY, "--temperature", 2, "--min-tokens", 60000, "--grace", 600)


class PageTest(NginxTest):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        expect.set_options(timeout=PATIENCE * 1000)
        driver = sync_playwright().start()
        cls.addClassCleanup(driver.stop)
        # The resolver's rule keeps the browser's own traffic on this machine.
        flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        cls.browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        cls.addClassCleanup(cls.browser.close)

    def open(self, url: str, **options: Any) -> None:
        """At the end of the test, nothing may have left `url` or broken the page's policy."""
        self.page = self.browser.new_page(**options)
        self.page.set_default_timeout(PATIENCE * 1000)
        self.requests: list[Request] = []
        messages: list[str] = []
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("console", lambda message: messages.append(message.text))
        self.page.on("pageerror", lambda error: messages.append(error.message))

        def check() -> None:
            self.page.close()
            self.assertEqual([r.url for r in self.requests if not r.url.startswith(url)], [])
            self.assertEqual([m for m in messages if not m.startswith("Failed to load")], [])

        self.addCleanup(check)
        self.page.goto(url)
        self.box = self.field("Message")
        self.turns = self.page.get_by_role("article")
        self.error = self.page.get_by_role("alert")

    def visit(self, *arguments: Argument, **options: Any) -> Server:
        server = self.serve(*arguments)
        self.open(server.url + "/", **options)
        expect(self.field("Model")).not_to_have_value("")
        return server

    def open_behind_proxy(self, server: Server) -> str:
        """Returns the proxy's origin."""
        port = self.keep_port()
        place = f"location /llm/ {{ proxy_pass {server.url}/; }}"
        self.start_nginx(f"server {{ listen 127.0.0.1:{port}; {place} }}")
        self.open(f"http://127.0.0.1:{port}/llm/")
        return f"http://127.0.0.1:{port}"

    def field(self, label: str) -> Locator:
        return self.page.get_by_label(label, exact=True)

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name)

    def last(self, part: str) -> Locator:
        return self.turns.last.locator(f".{part}")

    def text(self, part: str) -> str:
        return str(self.last(part).text_content())

    def sent(self) -> Any:
        return [r for r in self.requests if r.method == "POST"][-1].post_data_json

    def begin_turn(self, question: str) -> None:
        self.box.fill(question)
        with self.page.expect_request("**/completions"):
            self.box.press("Enter")

    def say(self, question: str) -> None:
        self.begin_turn(question)
        expect(self.button("Send")).to_be_visible()

    def constrain(self, schema: str) -> None:
        self.field("Answer in this JSON Schema").check()
        self.field("JSON Schema").fill(schema)

    def test_a_conversation_with_its_settings(self) -> None:
        embedder = self.home / "bert"
        subprocess.run([os.environ["MAKE_TINY_MODEL"], embedder, "bert"], check=True)
        server = self.visit(self.model, embedder, self.other, "--min-tokens", 12)
        expect(self.page.get_by_role("option")).to_have_text(["tiny", "other"])
        self.field("Model").select_option("other")
        for label, value in {
            "System prompt": "Be brief.",
            "Temperature": "0",
            "Max tokens": "12",
        }.items():
            self.field(label).fill(value)
        messages = [{"role": "system", "content": "Be brief."}]
        for question in ("Does oak burn?", "And birch?"):
            self.say(question)
            messages.append({"role": "user", "content": question})
            body = {"model": "other", "messages": messages, "temperature": 0, "max_tokens": 12}
            self.assertEqual(self.sent(), self.sent() | body)
            self.assertEqual(self.text("answer"), content_of(server.answer(body)))
            self.assertRegex(self.text("speed"), r"^12 tokens · \d+\.\d tokens/s")
            expect(self.last("notice")).to_contain_text("Cut off at the limit")
            messages.append({"role": "assistant", "content": self.text("answer")})

        self.box.fill("And ash?")
        before = self.turns.all_text_contents()
        self.page.reload()
        expect(self.field("Model")).to_have_value("other")
        expect(self.box).to_have_value("And ash?")
        self.assertEqual(self.turns.all_text_contents(), before)
        self.button("New chat").click()
        self.say("And ash?")
        self.assertEqual(
            self.sent()["messages"], [messages[0], {"role": "user", "content": "And ash?"}]
        )
        expect(self.turns).to_have_count(1)

    def test_an_answer_streams_until_it_is_stopped(self) -> None:
        server = self.visit(self.model, *ENDLESS)
        for stop in (self.button("Stop").click, lambda: self.box.press("Escape")):
            self.begin_turn("Go on")
            expect(self.last("answer")).not_to_have_text("")
            expect(self.last("answer")).not_to_have_text(self.text("answer"))
            self.box.fill("Next")
            stop()
            expect(self.last("notice")).to_have_text("Stopped.")
            expect(self.box).to_have_value("Next")
            server.await_metric("unfinished_requests", 0)  # Long before --grace.
        self.assertEqual(
            self.sent()["messages"][1]["content"],
            self.turns.first.locator(".answer").text_content(),
        )
        self.begin_turn("Go on")
        self.button("New chat").click()
        expect(self.button("Send")).to_be_visible()
        expect(self.turns).to_have_count(0)

    def test_a_question_without_an_answer_goes_back_into_the_box(self) -> None:
        server = self.visit(self.model, *ENDLESS)
        self.page.route("**/completions", lambda _: None)  # It is never answered.
        self.begin_turn("First")
        self.box.fill("Second")
        self.button("Stop").click()
        expect(self.box).to_have_value("First\nSecond")
        expect(self.turns).to_have_count(0)
        self.page.unroute_all(behavior="ignoreErrors")

        self.begin_turn("Go on")
        expect(self.last("answer")).not_to_have_text("")
        server.kill()
        expect(self.last("notice")).to_have_text("Cut off by an error.")
        expect(self.last("question")).to_have_text("Go on")
        self.say("Anyone there?")
        expect(self.error).to_contain_text("The connection failed")
        expect(self.box).to_have_value("Anyone there?")

    def test_the_example_schema_and_refused_ones(self) -> None:
        server = self.visit(self.model, "--seed", 1, "--temperature", 1)
        self.field("Answer in this JSON Schema").check()
        expect(self.box).to_have_value(re.compile("Ingrid"))
        self.say(self.box.input_value())
        self.assertCountEqual(json.loads(self.text("answer")), ["name", "age", "job"])
        expect(self.last("notice")).to_be_hidden()
        for schema in ('{"type": "string", "format": "regex"}', '{"type": '):
            self.constrain(schema)
            self.say("Again")
            status, refusal = server.post(self.sent())
            self.assertEqual(
                (status, self.error.text_content()), (400, refusal["error"]["message"])
            )
            expect(self.box).to_have_value("Again")
            expect(self.turns).to_have_count(1)

    def test_markup_stays_text(self) -> None:
        name = "<b>oak<img>"
        self.visit(f"{name}={self.model}")
        self.constrain(json.dumps({"const": MARKUP}))
        self.say(MARKUP)
        self.page.reload()
        self.assertEqual(json.loads(self.text("answer")), MARKUP)
        self.assertEqual((self.text("question"), self.text("model")), (MARKUP, name))
        expect(self.page.get_by_role("option")).to_have_text([name])
        self.constrain(json.dumps({"$ref": "<b>ash<img>"}))
        self.say("Again")
        expect(self.error).to_contain_text("<b>ash<img>")
        expect(self.page.locator("body :is(b, img, script)")).to_have_count(0)
        expect(self.page).to_have_title("drywood")

    def test_reasoning_is_apart(self) -> None:
        flags = ("--chat-template", TOOL_TEMPLATE, "--reasoning-budget", 6, "--temperature", 0)
        server = self.visit(self.model, *flags)
        self.constrain('{"const": "Yes"}')
        self.say("Does oak burn?")
        whole = server.answer(self.sent() | {"stream": False, "stream_options": None})
        self.assertEqual(
            self.text("reasoning"), whole["choices"][0]["message"]["reasoning_content"]
        )
        self.assertEqual(json.loads(self.text("answer")), "Yes")
        self.page.get_by_text("Reasoning").click()
        expect(self.last("reasoning")).to_be_visible()

    def test_the_keyboard_on_a_narrow_screen(self) -> None:
        self.visit(self.model, "--max-tokens", 4, viewport={"width": 320, "height": 560})
        self.page.keyboard.type("oak" * 30)
        self.page.keyboard.press("Shift+Enter")
        devtools = self.page.context.new_cdp_session(self.page)
        devtools.send(
            "Input.imeSetComposition", {"text": "き", "selectionStart": 1, "selectionEnd": 1}
        )
        devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
        self.page.keyboard.insert_text("木")
        self.page.keyboard.press("Enter")
        expect(self.last("speed")).to_be_visible()
        self.assertEqual(
            self.sent()["messages"], [{"role": "user", "content": "oak" * 30 + "\n木"}]
        )
        expect(self.box).to_be_focused()
        for part in (self.button("Send"), self.button("New chat"), self.last("question")):
            expect(part).to_be_in_viewport(ratio=1)

    def test_keys_behind_a_proxy_with_a_prefix(self) -> None:
        server = self.serve(self.model, "--api-key", "oak", "--max-tokens", 4)
        self.open_behind_proxy(server)
        expect(self.error).to_have_text("This server needs an API key.")
        for key, error in (("ash 木", "the API key is not one of this server's"), ("oak", "")):
            self.field("API key").fill(key)
            self.field("API key").press("Enter")
            expect(self.page.locator("#error")).to_have_text(error)
        self.say("Hello")
        expect(self.last("speed")).to_be_visible()
        self.page.reload()
        expect(self.field("API key")).to_be_visible()
        self.assertNotRegex(
            self.page.evaluate("JSON.stringify([sessionStorage, localStorage])"), r"\boak\b"
        )
        server.kill()
        self.say("Again")
        expect(self.error).to_have_text("The server answered 502.")

    def test_without_keys_a_proxys_origin_is_told_its_flag(self) -> None:
        origin = self.open_behind_proxy(self.serve(self.model))
        self.say("Hello")
        expect(self.error).to_contain_text(f"--cors {origin}")
        expect(self.box).to_have_value("Hello")
