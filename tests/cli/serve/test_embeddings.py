"""/v1/embeddings, with OpenAI's client too, and /v1/rerank."""

import os
import subprocess
from pathlib import Path

import openai
from servers import wait_until
from serving import ServerTest, ask

EMBED, RERANK = "/v1/embeddings", "/v1/rerank"
TEXTS = ["dry oak", "wet birch", "café 木"]


class EmbeddingTest(ServerTest):
    def make(self, name: str) -> Path:
        folder, model = self.home / name, self.home / f"{name}.dw"
        subprocess.run([os.environ["MAKE_TINY_MODEL"], folder, name], check=True)
        self.output("quantize", folder, model, "--effort=fast")
        return model

    def test_the_openai_client_beside_a_chat_model(self) -> None:
        model = self.make("bert")
        server = self.serve(model, self.model, self.make("bert_reranker"), "--api-key", "secret")
        self.assert_error(server.post({"input": "a"}, path=EMBED), 401, "invalid_api_key")
        server.headers["Authorization"] = "Bearer secret"
        records = self.records("embed", model, stdin="\n".join(TEXTS).encode())
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="secret") as client:
            self.assertEqual(
                [m.id for m in client.models.list()], ["tiny", "bert", "bert_reranker"]
            )
            self.assertEqual(client.models.retrieve("bert").id, "bert")
            create = client.embeddings.create
            packed = create(model="bert", input=TEXTS)  # The client asks for base64.
            plain = create(model="bert", input=TEXTS, encoding_format="float")
            self.assertEqual([i.embedding for i in plain.data], [r["embedding"] for r in records])
            self.assertEqual([item.index for item in packed.data], [0, 1, 2])
            for one, other in zip(packed.data, plain.data, strict=True):
                for a, b in zip(one.embedding, other.embedding, strict=True):
                    self.assertAlmostEqual(a, b, delta=1e-7)
            for size in (1, 2, 3):
                short = create(model="bert", input="oak", dimensions=size).data[0].embedding
                self.assertEqual(len(short), size)
                self.assertAlmostEqual(sum(x * x for x in short), 1, delta=1e-6)
            tokens = [2, *self.record("tokenize", model, stdin=TEXTS[0].encode())["tokens"], 3]
            for answer in (
                create(model="bert", input=tokens),
                create(model="bert", input=[tokens]),
            ):
                self.assertEqual(answer.data[0].embedding, packed.data[0].embedding)
                self.assertEqual(answer.usage.prompt_tokens, len(tokens))
        self.assertEqual(server.metric("embedded_texts_total", 'model="bert"'), 11)
        self.assertEqual(server.answer(ask())["model"], "tiny")
        self.assert_error(server.post(ask(model="bert")), 400, "unsupported", "/v1/embeddings")

    def test_a_large_answer_and_a_gateway(self) -> None:
        model = self.make("bert")
        server = self.serve(model, self.model)
        for _ in range(2):
            data = server.answer({"input": ["a"] * 2048}, path=EMBED)["data"]
            self.assertEqual(data[2047], data[0] | {"index": 2047})
        gateway = self.serve(model, "--upstream", server.url)
        self.assertEqual([m["id"] for m in gateway.get("/v1/models")[1]["data"]], ["tiny", "bert"])

    def test_rerank(self) -> None:
        model = self.make("bert_reranker")
        server = self.serve(model)
        records = self.records("rerank", model, "oak", stdin="\n".join(TEXTS).encode())
        order = sorted(range(3), key=lambda index: -records[index]["score"])
        results = server.answer({"query": "oak", "documents": TEXTS}, path=RERANK)["results"]
        self.assertEqual([result["index"] for result in results], order)
        self.assertAlmostEqual(
            results[0]["relevance_score"], records[order[0]]["score"], delta=1e-6
        )
        documents = [{"text": text} for text in TEXTS]
        body = {"query": "oak", "documents": documents, "top_n": 1, "return_documents": True}
        best = server.answer(body, path="/v2/rerank")["results"]
        self.assertEqual(best, [results[0] | {"document": documents[order[0]]}])
        self.assert_error(
            server.post({"documents": TEXTS}, path=RERANK), 400, "invalid_argument", "query"
        )
        self.assert_error(server.post({"input": "a"}, path=EMBED), 404, "model_not_found")

    def test_mistakes_on_a_server_without_a_chat_model(self) -> None:
        server = self.serve(self.make("bert"))
        self.assertEqual(server.get("/health")[1]["status"], "ok")
        self.assert_error(server.post(ask()), 400, "unsupported", "language model")
        self.assertEqual(server.get(EMBED)[0], 405)
        mistakes: list[tuple[object, str]] = [
            ({}, "input"),
            ({"input": []}, "1 to 2048"),
            ({"input": ["a"] * 2049}, "1 to 2048"),
            ({"input": ["a", [1]]}, "input[1]"),
            ({"input": [5, 1 << 40]}, "token ids"),
            ({"input": [[5], [80]]}, "0 to 79"),
            ({"input": "a", "dimensions": 49}, "1 to 48"),
            ({"input": "a", "encoding_format": "int8"}, "base64"),
            ({"input": "a", "input_type": "image"}, "input_type"),
        ]
        for body, words in mistakes:
            self.assert_error(server.post(body, path=EMBED), 400, "invalid_argument", words)
        self.assert_error(
            server.post({"input": "a", "model": "x"}, path=EMBED), 404, "model_not_found", "bert"
        )
        long = {"input": ["a", "?" * 200]}
        self.assert_error(server.post(long, path=EMBED), 400, "context_length_exceeded", "text 2")
        self.assertEqual(
            server.answer(long | {"truncate": True}, path=EMBED)["usage"]["total_tokens"], 99
        )
        query = server.answer({"input": "oak", "input_type": "search_query"}, path=EMBED)
        self.assertEqual(query, server.answer({"input": "find: oak"}, path=EMBED))

    def test_a_client_that_leaves_gives_up_its_place(self) -> None:
        server = self.serve(
            self.make("bert"), "--concurrency=1", "--max-queue=0", "--isa=reference"
        )
        body = {"input": ["?" * 90] * 2048}
        calls = [server.send("POST", EMBED, body) for _ in range(2)]
        wait_until(lambda: server.metric("http_responses_total", '"429"') == 1, "a refusal")
        for call in calls:
            call.close()
        wait_until(lambda: server.metric("http_responses_total", '"499"') == 1, "cancelling")
        server.answer({"input": "a"}, path=EMBED)
        self.assertEqual(server.metric("embedded_texts_total"), 1)
