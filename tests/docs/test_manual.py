"""Checks every link and every fenced block of the manual.

Samples run with tiny models and files under the names that the manual uses, and with this test's
own servers in place of any address. A shell block runs if it calls only programs in `RUNNABLE`.
Any other, such as an install, is checked without running it, and so is one that directly follows
the line `<!-- not run: REASON -->`.
"""

import grp
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import DRYWOOD, PATIENCE, Argument, CommandTest, ModelTest
from pages import PAGES, ROOT, Block, blocks_of, prose_of
from servers import Server as Redis
from serving import LAMP, ServerTest

BLOCKS = [block for page in PAGES for block in blocks_of(page)]
RUNNABLE = {"drywood", "curl", "echo", "printf", "cat", "cut", "sha256sum", "chgrp", "chmod"}
# The profiler measures the machine, which takes many seconds with any model.
EXCEPTIONS = {"git diff": True, "openssl rand": True, "drywood profile": False}
SHELL_TOKEN = re.compile(
    r"""#.*|(?P<end>[\n;|&()])|(?P<word>(?:[^\s;|&()'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+)"""
)
# A server stays up until the next one starts or the page ends. `curl` reaches it as $SERVER.
SHELL_PRELUDE = r"""
set -eo pipefail
stop_server() { [[ -z $server ]] || { kill "$server"; wait "$server"; }; }
trap stop_server EXIT
curl() { [[ $* == *"${SERVER:?}"/* ]] && command curl --silent --show-error --fail-with-body "$@"; }
drywood() {
  [[ $1 == serve ]] || { "$DRYWOOD" "$@"; return; }
  stop_server
  mkfifo address
  "$DRYWOOD" "$@" --port 0 --json >address &
  server=$!
  SERVER=$(head -n 1 address | grep -o 'http://127.0.0.1:[0-9]*')
  rm address
}
"""


def blocks_in(*languages: str) -> list[Block]:
    return [block for block in BLOCKS if block.language in languages]


def script_of(block: Block) -> str:
    if block.language == "sh":
        return block.text
    return "".join(re.findall(r"^\$ (.*\n)", block.text, re.MULTILINE))


def commands_of(script: str) -> Iterator[list[str]]:
    """The words of each simple command, without the variables that it sets."""
    words: list[str] = []
    for token in SHELL_TOKEN.finditer(script.replace("\\\n", " ") + "\n"):
        if word := token["word"]:
            if inner := re.search(r'"\$\((.*)\)', word):
                yield from commands_of(inner[1])
            if words or not re.match(r"\w+=", word):
                words += shlex.split(word)
        elif token["end"] and words:
            yield words
            words = []


def is_runnable(block: Block) -> bool:
    return block.may_run and all(
        EXCEPTIONS.get(" ".join(words[:2]), words[0] in RUNNABLE)
        for words in commands_of(script_of(block))
    )


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class TextTest(CommandTest):
    def test_links(self) -> None:
        for page in PAGES:
            prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
            for target in re.findall(r"\]\((?!https://)([^)]*)\)", prose):
                with self.subTest(page=page.name, target=target):
                    path, _, anchor = target.partition("#")
                    file = page.parent / path if path else page
                    self.assertTrue(file.exists())
                    if anchor:
                        self.assertIn(anchor, anchors_of(file))

    def test_named_source_files_exist(self) -> None:
        folders = r"(?:benchmarks|cmake|docs|examples|include|lib|tests|\.ci)"
        for page in PAGES:
            text = page.read_text(encoding="utf-8")
            for path in re.findall(rf"[`\s]({folders}/[\w./*-]*[\w*])", text):
                with self.subTest(page=page.name, path=path):
                    # A placeholder such as NAME stands for any name.
                    self.assertTrue(list(ROOT.glob(re.sub(r"\b[A-Z]{4,}\b", "*", path))))

    def test_every_block_has_a_test(self) -> None:
        checked = {"sh", "console", "python", "json", "gbnf", "cmake"}
        for block in BLOCKS:
            # CMakeLists.txt compiles all C++, and tests/package/c.sh runs one page's C. Text is
            # for what is not code, such as a diagram.
            elsewhere = {"cpp", "text"} | ({"c"} if block.page.name == "c.md" else set())
            self.assertIn(block.language, checked | elsewhere, str(block))
        for page in PAGES:
            self.assertNotRegex(prose_of(page), "```|~~~", page.name)

    def test_shell_syntax_and_flags(self) -> None:
        build_files = "".join(file.read_text() for file in ROOT.glob("CMake[LP]*"))
        for block in blocks_in("sh", "console"):
            with self.subTest(block=str(block)):
                script = script_of(block)
                subprocess.run(["bash", "-n"], input=script.encode(), check=True)
                for name in re.findall(r"-D(DRYWOOD_\w+)|--preset (\w+)", script):
                    self.assertRegex(build_files, rf'option\({name[0]} |"name": "{name[1]}"')
                for words in commands_of(script):
                    if Path(words[0]).name == "drywood":
                        self.check_flags(words[1:])

    def check_flags(self, words: list[str]) -> None:
        names = [word for word in words[:2] if word.isalpha()]
        if names:
            self.assertRegex(self.output("--help"), rf"(?m)^ +{names[0]} ")
        usage = self.output(*names, "--help")
        for flag in (word.partition("=")[0] for word in words if re.match(r"--\w", word)):
            self.assertRegex(usage, rf"(?m)^ +(-\w,)?{flag}\s")

    def test_json(self) -> None:
        for block in blocks_in("json"):
            with self.subTest(block=str(block)):
                rest = block.text
                while rest := rest.lstrip():
                    rest = rest[json.JSONDecoder().raw_decode(rest)[1] :]

    def test_cmake(self) -> None:
        def cmake(*arguments: Argument) -> None:
            done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, check=False)
            self.assertEqual(done.returncode, 0, done.stderr.decode())

        prefix = self.home / "prefix"
        cmake("--install", Path(DRYWOOD).parent, "--component", "library", "--prefix", prefix)
        start = "cmake_minimum_required(VERSION 3.22)\nproject(host CXX)\n"
        start += f'add_executable(host "{ROOT}/examples/hello/hello.cpp")\n'
        for index, block in enumerate(blocks_in("cmake")):
            with self.subTest(block=str(block)):
                host = self.write(f"{index}/CMakeLists.txt", (start + block.text).encode()).parent
                sources = [
                    f"-DCMAKE_PREFIX_PATH={prefix}",
                    f"-DFETCHCONTENT_SOURCE_DIR_DRYWOOD={ROOT}",
                ]
                offline = "-DFETCHCONTENT_FULLY_DISCONNECTED=ON"
                cmake("-S", host, "-B", host / "build", "-G", "Ninja", offline, *sources)


class SampleTest(ModelTest, ServerTest):
    context = 2048

    def setUp(self) -> None:
        super().setUp()
        self.env.update(DRYWOOD=DRYWOOD, KEY="a key", no_proxy="127.0.0.1")
        self.env.update({name: value for name, value in os.environ.items() if "PYTHON" in name})
        self.env["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix or ""
        for name in {n for b in BLOCKS for n in re.findall(r"hf:([\w.-]+/[\w.-]+)", b.text)}:
            reference = f".cache/huggingface/hub/models--{name.replace('/', '--')}/refs/main"
            snapshot = self.write(reference, b"c" * 40).parents[1] / "snapshots" / ("c" * 40)
            variant = (
                "bert_reranker" if "marco" in name else "bert" if "MiniLM" in name else "plain"
            )
            subprocess.run([os.environ["MAKE_TINY_MODEL"], snapshot, variant], check=True)

    def make_files(self) -> None:
        """The inputs that the shell samples name."""
        for name in ("smollm2.dw", "granite.dw", "small.dw"):
            shutil.copy(self.model, self.home / name)
        self.output("quantize", "hf:sentence-transformers/all-MiniLM-L6-v2", "minilm.dw")
        self.output("quantize", "hf:cross-encoder/ms-marco-MiniLM-L6-v2", "reranker.dw")
        subprocess.run([os.environ["MAKE_TINY_GGUF"], self.home], check=True)
        shutil.copy(self.home / "q8_0.gguf", self.home / "model-Q8_0.gguf")
        shutil.copy(self.home / "q4_0.gguf", self.home / "model-Q4_K_M.gguf")
        (snapshot,) = self.home.glob(".cache/huggingface/hub/models--ORG--NAME/snapshots/*")
        shutil.copy(self.home / "model-Q4_K_M.gguf", snapshot)
        self.adapter("adapters/pirate")
        self.adapter("adapters/poet")
        self.write("tools.json", json.dumps([LAMP]).encode())
        self.write("schema.json", json.dumps(LAMP["parameters"]).encode())
        self.write("notes.txt", b"Oak burns slowly.\nBirch lights fast.\n")
        self.write("manual.txt", b"Stack the logs under a roof. " * 8)
        self.write("wiki.test.raw", b"Oak is a hardwood. " * 500)
        self.execute("bash", "-c", "git init --quiet && git add --intent-to-add notes.txt")

    def localize(self, text: str, addresses: dict[str, str]) -> str:
        """Fails for an address that has no stand-in, so that no sample reaches another server."""
        return re.sub(r"\b(?:https?|rediss?)://[\w.:-]+", lambda url: addresses[url[0]], text)

    def execute(self, *command: Argument) -> str:
        done = subprocess.run(
            list(map(str, command)),
            env=self.env,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
        output = done.stdout.decode(errors="replace")
        self.assertEqual(done.returncode, 0, output[-500:] + done.stderr.decode()[-2000:])
        return output

    def test_shell(self) -> None:
        self.make_files()
        redis = Redis()
        self.addCleanup(redis.__exit__)
        addresses = {"http://127.0.0.1:8080": "${SERVER:?}", "redis://cache": redis.url}
        addresses |= {f"http://big{n}:8080": self.serve(self.model).url for n in (1, 2)}
        own_group = f"chgrp -R {grp.getgrgid(os.getgid()).gr_name}"
        for page in PAGES:
            blocks = [b for b in blocks_in("sh", "console") if b.page == page and is_runnable(b)]
            with self.subTest(page=page.name):
                script = "".join(f"echo {block} >&2\n{script_of(block)}" for block in blocks)
                script = self.localize(script, addresses).replace("chgrp -R staff", own_group)
                output = self.execute("bash", "-c", SHELL_PRELUDE + script)
                for block in (block for block in blocks if block.language == "console"):
                    for shown in re.split(r"(?m)^\$ .*\n", block.text):
                        self.assertIn(shown, output)

    def test_python(self) -> None:
        addresses = {"http://127.0.0.1:8080": self.serve(f"granite={self.model}").url}
        # tests/python runs python.md, and also looks at the cache that it leaves.
        for page in {b.page for b in blocks_in("python") if b.page.name != "python.md"}:
            with self.subTest(page=page.name):
                samples = "".join(b.text for b in blocks_in("python") if b.page == page)
                self.execute(sys.executable, "-c", self.localize(samples, addresses))

    def test_grammars(self) -> None:
        for block in blocks_in("gbnf"):
            case = json.dumps({"grammar": block.text, "texts": []}).encode()
            self.assertNotIn("error", self.record("match", self.folder, stdin=case), str(block))
