"""A gateway in front of real replicas."""

import socket
from typing import Any

from servers import wait_until
from serving import SLOWLY, TEXT, ServerTest, ask, endless, upstream


class Gateway(ServerTest):
    def test_it_changes_nothing(self) -> None:
        replica = self.serve(self.model, self.other, "--api-key", "inner")
        replica.headers["Authorization"] = "Bearer inner"
        keys = ("--upstream-key-file", self.write("key", b"inner\n"))
        gateway = self.serve("--upstream", replica.url, *keys, "--api-key", "a", "--api-key", "b")
        gateway.headers["Authorization"] = "Bearer a"
        self.assertEqual([m["id"] for m in gateway.get("/v1/models")[1]["data"]], ["tiny", "other"])

        def essence(answer: Any) -> Any:
            details = [answer["drywood"][name] for name in ("tokens", "logprobs", "logits_hash")]
            return answer["model"], answer["choices"], answer["usage"]["total_tokens"], details

        rich = ask("é\0", top_k=9, repetition_penalty=1.3, seed=-5, stop="ab", return_tokens=True)
        for body in (rich, rich | {"model": "other", "add_generation_prompt": False, "top_p": 0}):
            self.assertEqual(essence(gateway.answer(body)), essence(replica.answer(body)))
        scored = ask(regex="[a-z]{9}", logit_bias={"100": -100, "101": 3}, dry_multiplier=1)
        scored |= {"top_logprobs": 2, "prompt_logprobs": 3, "return_tokens": True, "stream": False}
        ours, its = (server.answer(scored) for server in (gateway, replica))
        self.assertEqual(essence(ours), essence(its))
        for name, size in (("top_logprobs", 9), ("prompt_logprobs", 3), ("prompt_top_logprobs", 3)):
            self.assertEqual(ours["drywood"][name], its["drywood"][name])
            self.assertEqual(len(ours["drywood"][name]), size)
        for prompt in ("Oak", [5, 6]):
            body = rich | {"messages": None, "prompt": prompt}
            answers = [essence(server.answer(body, path=TEXT)) for server in (gateway, replica)]
            self.assertEqual(*answers)
        for key, cached in (("a", True), ("b", False)):
            usage = gateway.answer(rich, {"Authorization": f"Bearer {key}"})["usage"]
            self.assertEqual(usage["prompt_tokens_details"]["cached_tokens"] > 0, cached)
        self.assert_error(gateway.post(ask("x" * 70_000)), 400, "context_length_exceeded")
        spelled = [server.answer(ask(logprobs=True))["choices"] for server in (gateway, replica)]
        self.assertEqual(*spelled)

    def test_flags_for_engines_need_one(self) -> None:
        replica = self.serve(self.model)
        template = ("--chat-template", self.write("t.jinja", b"Hi"))
        for flag in (("--store", self.home / "kv"), ("--memory", "1G"), template):
            outcome = self.call("serve", *upstream(replica.port), *flag, "--port", 0)
            self.assert_fails(outcome, "local model", 2)

    def test_an_abandoned_request_is_cancelled_on_the_replica(self) -> None:
        replica = self.serve(self.model, "--grace", 600, *SLOWLY)
        call = self.begin(self.serve(*upstream(replica.port), "--grace", 0), endless())
        next(call.events())
        call.close()
        replica.await_metric("endpoint_running", 0)

    def test_classes(self) -> None:
        large = self.serve(self.model)
        gateway = self.serve(*upstream(large.port), "--small", self.other, "--escalate", 1)

        def route(kind: str | None) -> tuple[str, str]:
            answer = gateway.answer(ask(**{"class": kind}))
            return answer["model"], answer["drywood"]["reason"]

        self.assertEqual(route(None), ("tiny", "requested"))
        for spelling in "non-core", "non_core":
            self.assertEqual(route(spelling), ("other", "non_core"))
        self.assertEqual(route("auto"), ("tiny", "low_confidence"))
        large.kill()
        self.assert_error(gateway.post(ask()), 503, "unavailable")
        self.assertEqual(route("auto"), ("other", "large_failed"))
        wait_until(lambda: gateway.get("/health")[1]["status"] == "degraded", "the health check")

    def test_models_take_turns_in_a_memory_budget(self) -> None:
        sizes = ("--context", 512, "--kv-memory", "20M", "--memory", "36M")
        server = self.serve(self.model, self.other, *sizes)
        self.assertTrue(
            all(m["drywood"]["fingerprint"] for m in server.get("/v1/models")[1]["data"])
        )
        hopeless = self.call("serve", self.model, "--memory", 1000, "--port", 0)
        self.assert_fails(hopeless, "memory")
        self.assertNotIn(b"kv_memory", hopeless.stderr)
        body = ask(ignore_eos=False)
        for name, path in (("tiny", self.model), ("other", self.other), ("tiny", self.model)):
            answer = server.answer(body | {"model": name})
            self.assertEqual(
                answer["drywood"]["logits_hash"], self.alone(body, path)["logits_hash"]
            )
        self.assertEqual(server.metric("model_unloads_total"), 2)

    def test_a_bad_upstream_is_named_without_its_password(self) -> None:
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            place = f"me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
            for url, words, status in (
                (f"http://{place}", "NAME=URL", 1),
                (f"ftp://{place}", "", 2),
            ):
                outcome = self.call("serve", "--upstream", url, "--port", 0)
                self.assert_fails(outcome, words, status)
                self.assertNotIn(b"hunter2", outcome.stderr)
            gateway = self.serve("--upstream", f"tiny=http://{place}")
            refusal = gateway.post(ask())
            self.assert_error(refusal, 503, "unavailable")
            self.assertEqual(gateway.get("/health")[0], 503)
        self.assertNotIn("hunter2", str(refusal) + gateway.metrics() + gateway.log.read_text())
