"""Frameworks, an evaluation harness and a browser, each as it comes. slow_clients.sh runs this."""

import asyncio
import functools
import http.server
import json
import os
import queue
import shutil
import subprocess
import threading
from typing import Any

import agents
import lm_eval
import openai
import pydantic_ai
from harness import PATIENCE
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from lm_eval.tasks import TaskManager
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from test_clients import FORECAST, PERSON, QUESTION, GraniteTest, Person

CAPITALS = {
    "France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Norway": "Oslo", "Kenya": "Nairobi",
    "Egypt": "Cairo", "Canada": "Ottawa", "Latvia": "Riga", "Nepal": "Kathmandu", "Ghana": "Accra",
    "Chile": "Santiago", "Cuba": "Havana", "Oman": "Muscat", "Mali": "Bamako", "Fiji": "Suva",
    "Laos": "Vientiane", "Togo": "Lomé", "Malta": "Valletta", "Qatar": "Doha", "Samoa": "Apia",
}  # fmt: skip

PAGE = """<script type="module">
let report;
try {
  const response = await fetch(new URLSearchParams(location.search).get("api"), {
    method: "POST",
    headers: {"Content-Type": "application/json", Authorization: "Bearer oak", "X-Stainless-OS": "?"},
    body: JSON.stringify({stream: true, messages: [{role: "user", content: "Count to twenty."}]}),
  });
  report = [];
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part; !(part = await reader.read()).done;) report.push(part.value);
} catch (error) {
  report = String(error);
}
await fetch("/", {method: "POST", body: JSON.stringify(report)});
</script>"""


class Page(http.server.BaseHTTPRequestHandler):
    def __init__(self, reports: "queue.Queue[Any]", *arguments: Any) -> None:
        self.reports = reports
        super().__init__(*arguments)

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE.encode())

    def do_POST(self) -> None:
        self.reports.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments: Any) -> None:
        pass


class Frameworks(GraniteTest):
    def setUp(self) -> None:
        super().setUp()
        self.cities: list[str] = []

        def get_weather(city: str) -> str:
            """Get the current weather in a city."""
            self.cities.append(city)
            return FORECAST

        self.get_weather = get_weather

    def url(self) -> str:
        return self.serve(self.granite()).url + "/v1"

    def assert_forecast(self, text: Any) -> None:
        self.assertEqual(self.cities, ["Oslo"])
        self.assertIn("17", text)
        self.cities.clear()

    def test_langchain(self) -> None:
        model = ChatOpenAI(model="granite", base_url=self.url(), api_key="oak")
        weather = tool(self.get_weather)
        bound = model.bind_tools([weather])
        messages = [HumanMessage(QUESTION), asked := bound.invoke(QUESTION)]
        messages += [weather.invoke(call) for call in asked.tool_calls]
        self.assert_forecast("".join(chunk.content for chunk in bound.stream(messages)))
        for method in ("json_schema", "function_calling"):
            person = model.with_structured_output(Person, method=method).invoke(PERSON)
            self.assertEqual(person, Person(name="Ingrid", age=34))

    def test_pydantic_ai(self) -> None:
        provider = OpenAIProvider(base_url=self.url(), api_key="oak")
        for kind in (OpenAIChatModel, OpenAIResponsesModel):
            model = kind("granite", provider=provider)
            self.assert_forecast(
                pydantic_ai.Agent(model, tools=[self.get_weather]).run_sync(QUESTION).output
            )
            person = pydantic_ai.Agent(model, output_type=Person).run_sync(PERSON).output
            self.assertEqual(person, Person(name="Ingrid", age=34))

    def test_agents_sdk(self) -> None:
        agents.set_tracing_disabled(True)
        agents.set_default_openai_client(
            openai.AsyncOpenAI(base_url=self.url(), api_key="oak"), False
        )
        agent = agents.Agent(
            "Forecaster", model="granite", tools=[agents.function_tool(self.get_weather)]
        )

        async def run() -> None:
            self.assert_forecast((await agents.Runner.run(agent, QUESTION)).final_output)
            streamed = agents.Runner.run_streamed(agent, QUESTION)
            self.assertGreater(len([event async for event in streamed.stream_events()]), 10)
            self.assert_forecast(streamed.final_output)
            clerk = agents.Agent("Clerk", model="granite", output_type=Person)
            self.assertEqual(
                (await agents.Runner.run(clerk, PERSON)).final_output, Person(name="Ingrid", age=34)
            )

        asyncio.run(run())

    def test_lm_eval(self) -> None:
        cities = list(CAPITALS.values())
        rows = [
            {
                "country": country,
                "choices": [cities[(i + k - i % 4) % len(cities)] for k in range(4)],
                "label": i % 4,
            }
            for i, country in enumerate(CAPITALS)
        ]
        (self.home / "capitals.jsonl").write_text("\n".join(map(json.dumps, rows)))
        task = {
            "task": "capitals",
            "dataset_path": "json",
            "dataset_kwargs": {
                "data_files": {"test": str(self.home / "capitals.jsonl")},
                "cache_dir": str(self.home),
            },
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": "Question: What is the capital of {{country}}?\nAnswer:",
            "doc_to_choice": "choices",
            "doc_to_target": "label",
            "metric_list": [{"metric": "acc"}],
        }

        def evaluate(backend: str, **arguments: Any) -> tuple[float, list[float]]:
            found = lm_eval.simple_evaluate(
                backend, arguments, tasks=[dict(task)], batch_size=8, device="cpu", bootstrap_iters=0,
                task_manager=TaskManager(include_defaults=False),
            )  # fmt: skip
            scores = [
                score
                for sample in found["samples"]["capitals"]
                for score, _ in sample["filtered_resps"]
            ]
            return found["results"]["capitals"]["acc,none"], scores

        ours, scores = evaluate(
            "local-completions", model="granite", base_url=self.url() + "/completions"
        )
        theirs, expected = evaluate(
            "hf", pretrained=os.environ["DRYWOOD_TEST_FLOAT_MODEL"], dtype="float32"
        )
        gap = sum(abs(a - b) for a, b in zip(scores, expected, strict=True)) / len(scores)
        size = -sum(expected) / len(expected)
        print(f"accuracy {ours} and {theirs}; scores of {size:.2f} differ by {gap:.3f} on average")
        self.assertGreater(theirs, 0.7)  # Chance is 0.25.
        self.assertLessEqual(abs(ours - theirs), 0.101)
        self.assertLess(gap, 0.1 * size)

    def test_a_page_of_another_origin_streams_a_reply(self) -> None:
        reports: queue.Queue[Any] = queue.Queue()
        pages = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Page, reports))
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        self.addCleanup(pages.server_close)
        self.addCleanup(pages.shutdown)
        origin = f"http://127.0.0.1:{pages.server_port}"

        def visit(*flags: str) -> Any:
            api = self.serve(self.granite(), *flags).url + "/v1/chat/completions"
            # The resolver's rule keeps the browser's own traffic on this machine.
            command = [shutil.which("chromium"), "--headless", "--no-sandbox", "--no-proxy-server"]
            command += [
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                "--remote-debugging-port=0",
            ]
            command += [f"--user-data-dir={self.home / str(len(flags))}", f"{origin}/?api={api}"]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
                try:
                    return reports.get(timeout=PATIENCE)
                finally:
                    browser.terminate()

        self.assertIn("Failed to fetch", visit())
        parts = visit("--cors", origin)
        self.assertGreater(len(parts), 3)
        self.assertTrue("".join(parts).endswith("data: [DONE]\n\n"))
