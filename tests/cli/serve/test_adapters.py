"""LoRA adapters in the server and in the other commands."""

import json
import os
import subprocess

from serving import ServerTest, ask, content_of, text_of


class AdapterTest(ServerTest):
    def test_adapters_are_models(self) -> None:
        pirate, poet = self.adapter("pirate"), self.adapter("poet")
        flags = ("--lora", pirate, "--lora", f"bard={poet}", "--small", self.other)
        server = self.serve(self.model, *flags, "--class", "non-core")
        listed = {entry["id"]: entry["drywood"] for entry in server.get("/v1/models")[1]["data"]}
        self.assertEqual(list(listed), ["tiny", "bard", "pirate", "other"])
        self.assertEqual(len({entry["settings"] for entry in listed.values()}), 4)
        self.assertEqual(server.get("/v1/models/bard")[1]["id"], "bard")
        body = ask(ignore_eos=False)
        line = json.dumps(body).encode()
        texts = {self.alone(body)["text"]}
        for name, folder in (("pirate", pirate), ("bard", poet)):
            text = self.record("batch", self.model, "-", "--lora", folder, stdin=line)["text"]
            answer = server.answer(body | {"model": name, "logprobs": True})
            self.assertEqual((answer["model"], content_of(answer)), (name, text))
            self.assertEqual(text_of(server.stream(body | {"model": name, "stream": True})), text)
            texts.add(text)
        self.assertEqual(len(texts), 3)
        self.assert_error(server.post(ask(model=str(poet))), 404, "model_not_found", "bard, pirate")

    def test_adapter_outlives_a_loaded_model_and_passes_a_gateway(self) -> None:
        pirate = self.adapter("pirate")
        replica = self.serve(self.model, "--lora", pirate, "--memory", "2G")
        gateway = self.serve("--upstream", replica.url)
        text = content_of(gateway.answer(ask(model="pirate")))
        self.assertEqual(text, content_of(replica.answer(ask(model="pirate"))))
        self.assertNotEqual(text, content_of(gateway.answer(ask(model="tiny"))))

    def test_run_score_and_quantize(self) -> None:
        pirate = self.adapter("pirate")
        flags = ("--temperature", 0, "--max-tokens", 12)
        once = self.record("run", self.model, "Hi", *flags, "--lora", pirate)["tokens"]
        chat = self.record("run", self.model, *flags, "--lora", pirate, stdin=b"Hi\n")["tokens"]
        self.assertEqual(once, chat)
        self.assertNotEqual(once, self.record("run", self.model, "Hi", *flags)["tokens"])

        subprocess.run([os.environ["MAKE_TINY_MODEL"], self.home / "base"], check=True)
        self.output("quantize", "base", "merged.dw", "--bits=8", "--effort=fast", "--lora", pirate)
        plain, applied, merged = (
            self.record("score", *model, "Hi", "--choice", "Dry wood burns")["logprobs"][0]
            for model in ([self.other], [self.other, "--lora", pirate], ["merged.dw"])
        )
        self.assertLess(abs(merged - applied), abs(merged - plain) / 5)

    def test_refusals(self) -> None:
        dora, pirate = self.adapter("dora", use_dora=True), self.adapter("pirate")
        self.assert_fails(self.call("run", self.model, "Hi", "--lora", dora), "use_dora")
        self.assert_fails(self.call("run", pirate, "Hi"), "--lora")
        for name in ("tiny", "pirate"):
            flags = ("--port", 0, "--lora", pirate, "--lora", f"{name}={pirate}")
            self.assert_fails(self.call("serve", self.model, *flags), "is not free", 2)
