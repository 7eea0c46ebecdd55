"""The flags that set defaults for requests, and the values by which a request lifts them."""

import json
from typing import Any

from serving import TEXT, Client, ServerTest, ask, upstream

BARE = ask(max_tokens=None, temperature=None, seed=None)
LIMITS = ("max_tokens", "max_completion_tokens", "max_new_tokens", "n_predict")


def tokens(server: Client, body: dict[str, Any]) -> Any:
    return server.answer(body | {"return_tokens": True})["drywood"]["tokens"]


class Defaults(ServerTest):
    context = 128

    def test_a_flag_counts_unless_the_request_has_the_field(self) -> None:
        given = {"max_tokens": 9, "temperature": 2, "top_k": 5, "top_p": 0.9, "min_p": 0.1}
        given |= {"repetition_penalty": 1.5, "seed": 3}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        plain, server = self.serve(self.model), self.serve(self.model, *flags)
        self.assertEqual(tokens(server, BARE), tokens(plain, BARE | given))
        own = ask(max_tokens=20, top_k=0, top_p=1, min_p=0, repetition_penalty=1)
        self.assertEqual(tokens(server, own), tokens(plain, own))
        raw = server.answer({"prompt": "Oak", "ignore_eos": True}, path=TEXT)
        self.assertEqual(raw["usage"]["completion_tokens"], 9)

    def test_minus_one_lifts_a_bound_and_asks_for_a_fresh_seed(self) -> None:
        flags = ("--max-tokens", 2, "--top-k", 1, "--seed", 3)
        plain, server = self.serve(self.model), self.serve(self.model, *flags)
        body = ask(max_tokens=None, temperature=9, top_k=-1)
        whole = tokens(plain, body | {"top_k": 0})
        self.assertGreater(len(whole), 16)
        for name in LIMITS:
            self.assertEqual(tokens(server, body | {name: -1}), whole)
            self.assertEqual(tokens(server, body | {"n_predict": -1} | {name: 5}), whole[:5])
        gateway = self.serve(*upstream(server.port))
        self.assertEqual(tokens(gateway, body | {"max_tokens": -1}), whole)
        raw = server.answer(body | {"messages": None, "prompt": "a", "max_tokens": -1}, path=TEXT)
        self.assertEqual(raw["usage"]["completion_tokens"], self.context - 1)
        self.assertEqual(len({server.answer(ask(seed=-1))["drywood"]["seed"] for _ in "abc"}), 3)

        line = {"prompt": "a", "temperature": 9, "seed": 7}
        lifted = [line | {"top_k": -1, name: -1} for name in LIMITS] + [line | {"seed": -1}] * 2
        batch = ("batch", self.model, "-", "--context", self.context)
        *results, one, other = self.records(
            *batch, *flags, stdin="\n".join(map(json.dumps, lifted)).encode()
        )
        expected = self.record(*batch, stdin=json.dumps(line | {"top_k": 0}).encode())["tokens"]
        self.assertGreater(len(expected), 2)
        self.assertEqual([result["tokens"] for result in results], [expected] * len(LIMITS))
        self.assertNotEqual(one["seed"], other["seed"])

    def test_a_gateway_is_told_of_defaults_and_passes_on_the_largest_seed(self) -> None:
        choices = [(), ("--temperature", 1), ("--max-tokens", 5), ("--stop", "a")]
        servers = [self.serve(self.model, *flags) for flags in choices]
        told = [server.get("/v1/models/tiny")[1]["drywood"] for server in servers]
        self.assertEqual(len({info["settings"] for info in told}), len(choices))
        self.assertEqual([info["greedy"] for info in told], [True, False, True, True])
        body = ask(seed=2**64 - 1)
        gateway = self.serve(*upstream(servers[0].port))
        self.assertEqual(tokens(gateway, body), tokens(servers[0], body))

    def test_only_a_limit_of_the_requests_own_lets_a_cycle_go_on(self) -> None:
        replica = self.serve(self.model, "--context", 4096)
        gateway = self.serve(*upstream(replica.port), "--max-tokens", 3000)
        # A penalty below 1 draws a reply to the tokens that it already has.
        body = ask(messages=None, prompt="a", temperature=0, repetition_penalty=0.01)
        for server in (replica, gateway):
            for limit, finish in ((None, "repetition"), (3000, "length")):
                answer = server.answer(body | {"max_tokens": limit}, path=TEXT)
                self.assertEqual(answer["choices"][0]["finish_reason"], "length")
                self.assertEqual(answer["drywood"]["finish"], finish)
