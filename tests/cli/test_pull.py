"""`pull`, against a mock hub."""

import fcntl
import json
import os
import pty
import random
import shutil
import signal
import ssl
import subprocess
import time
from pathlib import Path

from harness import PATIENCE, CommandTest, limit_file_size
from mock_hub import REPOSITORY, MockHub, blob_name

WEIGHTS = random.Random(1).randbytes(100_000)
CONFIG = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
    "vocab_size": 320,
}
NEEDED = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": b"{}",
    "chat_template.jinja": b"",
    "model.safetensors": WEIGHTS,
}
UNNEEDED = {"README.md": b"Read me", "pytorch_model.bin": b"pickle", "onnx/x.safetensors": b"other"}
TOKEN = "hf_madeUpForThisTest"


def contents(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in folder.iterdir()}


class Pull(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.hub = MockHub(self, NEEDED | UNNEEDED)
        self.cache = self.home / ".cache/huggingface/hub"
        self.repository = self.cache / "models--acme--tiny"
        self.blob = self.repository / "blobs" / blob_name("model.safetensors", WEIGHTS)
        self.partial = self.blob.with_suffix(".incomplete")

    def pull(self) -> Path:
        return Path(self.output("pull", REPOSITORY).removesuffix("\n"))

    def assert_refused(self, words: str) -> None:
        self.assert_fails(self.call("pull", REPOSITORY), words)
        self.assert_unpublished()

    def assert_unpublished(self) -> None:
        self.assertFalse(self.blob.exists())
        self.assertEqual({path.name for path in self.repository.glob("*")} - {"blobs"}, set())

    def ranges(self) -> list[object]:
        return [seen.range for seen in self.hub.large_requests()]

    def use_shards(self, *names: str) -> None:
        index = {"weight_map": {f"tensor{i}": name for i, name in enumerate(names)}}
        self.hub.files.pop("model.safetensors", None)
        self.hub.files["model.safetensors.index.json"] = json.dumps(index).encode()
        self.hub.files.update({name: name.encode() for name in names})

    def test_writes_the_standard_layout_with_only_the_needed_files(self) -> None:
        snapshot = self.pull()
        self.assertEqual(snapshot, self.repository / "snapshots" / self.hub.commit)
        self.assertEqual(contents(snapshot), NEEDED)
        self.assertEqual((self.repository / "refs/main").read_text(), self.hub.commit)
        for name, content in NEEDED.items():
            self.assertEqual(
                os.readlink(snapshot / name), "../../blobs/" + blob_name(name, content)
            )
        self.assertEqual(len(contents(self.blob.parent)), len(NEEDED))

    def test_cache_variables_in_rising_priority(self) -> None:
        for name, below in (
            ("XDG_CACHE_HOME", "huggingface/hub"),
            ("HF_HOME", "hub"),
            ("HF_HUB_CACHE", ""),
        ):
            self.env[name] = f"~/{name}"
            self.assertEqual(self.pull().parents[2], self.home / name / below)

    def test_downloads_again_only_what_is_new_or_damaged(self) -> None:
        self.pull()
        self.hub.commit = "d" * 40
        self.hub.files["config.json"] = NEEDED["config.json"] + b" "
        self.assertEqual(
            contents(self.pull()), NEEDED | {"config.json": NEEDED["config.json"] + b" "}
        )
        self.assertEqual((self.repository / "refs/main").read_text(), "d" * 40)
        self.assertEqual(self.ranges(), [None])
        self.blob.write_bytes(WEIGHTS[::-1])
        self.assertEqual(contents(self.pull())["model.safetensors"], WEIGHTS)

    def test_follows_the_index_of_shards(self) -> None:
        self.use_shards("a.safetensors", "b.safetensors", "a.safetensors")
        names = {name for name in contents(self.pull()) if name.endswith(".safetensors")}
        self.assertEqual(names, {"a.safetensors", "b.safetensors"})

    def test_fetches_every_file_of_settings_and_templates(self) -> None:
        names = [
            f"additional_chat_templates/{name}.jinja" for name in ("default", "tool_use", "rag")
        ]
        names += ["added_tokens.json", "special_tokens_map.json", "generation_config.json"]
        names += ["chat_template.json", "processor_config.json"]
        self.hub.files.update({name: name.encode() for name in names})
        snapshot = self.pull()
        self.assertEqual([(snapshot / name).read_text() for name in names], names)

    def test_says_whether_the_model_fits_before_it_downloads_weights(self) -> None:
        huge = {"hidden_size": 65536, "head_dim": 64, "intermediate_size": 1 << 20}
        mixture = {"model_type": "granitemoe", "num_local_experts": 1024, "num_experts_per_tok": 1}
        deep = {"hidden_size": 256, "intermediate_size": 65536, "num_hidden_layers": 64}
        for change, words in (
            ({}, b"That fits the memory"),
            (huge | {"num_hidden_layers": 1024}, b"very slowly"),
            (mixture | deep | {"num_key_value_heads": 2}, b"A token reads only about 1."),
        ):
            shutil.rmtree(self.cache, ignore_errors=True)
            self.hub.files["config.json"] = json.dumps(CONFIG | change).encode()
            outcome = self.call("pull", REPOSITORY)
            self.assertEqual(outcome.returncode, 0, outcome.stderr)
            self.assertIn(words, outcome.stderr.partition(b"Downloading model.safetensors")[0])
        self.assertNotIn(b"memory", self.call("pull", REPOSITORY).stderr)

    def test_checks_the_config_before_it_downloads_weights(self) -> None:
        for change, words in (
            ({"model_type": "mamba"}, '"mamba" is not supported'),
            ({"quantization_config": {"quant_method": "awq"}}, "already quantized"),
            ({"hidden_act": "relu"}, "hidden_act"),
        ):
            self.hub.files["config.json"] = json.dumps(CONFIG | change).encode()
            self.assert_refused(words)
            self.assert_refused("drywood: hf:acme/tiny/config.json")
        self.assertEqual(self.hub.large_requests(), [])

    def test_waits_until_a_rate_limit_is_reset(self) -> None:
        self.hub.refusals = [(429, {"RateLimit": '"api"; r=0; t=1', "Retry_After": "9999"})]
        outcome = self.call("pull", REPOSITORY)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        self.assertIn(b"Waiting 2 s", outcome.stderr)
        first, second = self.hub.seen[:2]
        self.assertGreaterEqual(second.time - first.time, 1)
        self.hub.refusals = [(429, {"RateLimit": '"pages";r=5;t=9, "api";r=0;t=7200'})]
        self.assert_fails(self.call("pull", REPOSITORY), "a wait of 7201 s")

    def test_a_bad_token_is_named_by_where_it_is(self) -> None:
        file = self.write(".cache/huggingface/token", TOKEN.encode())
        for origin, reason in (
            (str(file), "Invalid credentials in Authorization header"),
            ("HF_TOKEN", 'User Access Token "laptop" is expired'),
        ):
            self.hub.refusals = [(401, {"X_Error_Message": reason})]
            self.assert_refused(f"refused the token in {origin}")
            self.env["HF_TOKEN"] = TOKEN
        self.assert_fails(self.call("pull", "acme/other"), "not found")

    def test_no_token_is_sent_if_implicit_ones_are_disabled(self) -> None:
        self.write(".cache/huggingface/token", TOKEN.encode())
        self.env.update(HF_TOKEN=TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="True")
        self.hub.gate = TOKEN
        self.assert_refused("unset HF_HUB_DISABLE_IMPLICIT_TOKEN")
        self.hub.gate = None
        self.pull()
        self.assertEqual({seen.authorization for seen in self.hub.seen}, {None})

    def test_removes_only_leftovers_that_are_of_no_use(self) -> None:
        self.pull()
        recent, old, running = (self.blob.with_name(c * 64 + ".incomplete") for c in "abc")
        link = self.repository / "refs/.drywood-1.partial"
        for path in (self.partial, recent, old, running, link):
            path.write_bytes(b"part")
        for path in (old, running):
            os.utime(path, (0, 0))
        with open(
            self.cache / ".locks" / self.repository.name / f"{running.stem}.lock", "w"
        ) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.pull()
        self.assertEqual(set(self.blob.parent.glob("*.incomplete")), {recent, running})
        self.assertFalse(link.exists())

    def test_retries_and_resumes(self) -> None:
        self.hub.faults = ["busy", "cut", "cut"]
        self.assertEqual(contents(self.pull()), NEEDED)
        self.assertEqual(self.ranges(), [None, None, "bytes=50000-", "bytes=75000-"])

    def test_starts_over_if_the_server_ignores_the_range(self) -> None:
        self.hub.faults = ["cut", "no range"]
        self.assertEqual(contents(self.pull()), NEEDED)
        self.assertEqual(self.ranges(), [None, "bytes=50000-"])

    def test_starts_over_if_the_kept_part_was_bad(self) -> None:
        self.write(str(self.partial), b"not the weights")
        self.assertEqual(contents(self.pull()), NEEDED)
        self.assertEqual(self.ranges(), ["bytes=15-", None])

    def test_ctrl_c_publishes_nothing_and_the_next_pull_resumes(self) -> None:
        self.hub.faults = ["stall"]
        process = self.start("pull", REPOSITORY)
        self.assertTrue(self.hub.stalled.wait(PATIENCE))
        while process.poll() is None and self.partial.stat().st_size < 50_000:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        outcome = self.finish(process)
        self.assertEqual((outcome.returncode, outcome.stdout), (-signal.SIGINT, b""))
        self.assert_unpublished()
        self.assertEqual(contents(self.pull()), NEEDED)
        self.assertEqual(self.ranges(), [None, "bytes=50000-"])

    def test_keeps_no_wrong_content(self) -> None:
        for faults, words in (
            (["damage"] * 2, "hash"),
            (["excess"], "more than the 100000 bytes"),
            (["circle"] * 20, "redirected"),
        ):
            self.hub.faults = faults
            self.assert_refused(words)
            self.assertFalse(self.partial.exists())
        self.hub.hashes["config.json"] = "e" * 40
        self.assert_refused("config.json")

    def test_a_full_disk_leaves_no_partial_file(self) -> None:
        outcome = self.call("pull", REPOSITORY, preexec_fn=limit_file_size)
        self.assert_fails(outcome, "Free some space")
        self.assertFalse(self.partial.exists())
        self.assert_unpublished()

    def test_refuses_names_that_would_leave_the_cache(self) -> None:
        self.hub.commit = "../../outside"
        self.assert_refused("40 hex digits")
        self.hub.commit = "c" * 40
        self.hub.hashes["model.safetensors"] = "../../../outside"
        self.assert_refused("no valid hash")
        self.use_shards("../../outside.safetensors")
        self.assert_refused("plain .safetensors file names")
        self.assertEqual(list(self.home.rglob("*outside*")), [])

    def test_says_what_is_missing(self) -> None:
        self.assert_fails(self.call("pull", "acme/other"), "acme/other: not found")
        del self.hub.files["tokenizer.json"]
        self.assert_refused("has no tokenizer.json")
        del self.hub.files["model.safetensors"]
        self.assert_refused("safetensors weights")

    def test_the_token_opens_a_gate_and_goes_nowhere_else(self) -> None:
        self.hub.gate = TOKEN
        self.assert_refused("is gated")
        self.write(".cache/huggingface/token", TOKEN.encode() + b"\r\n")
        outcomes = [self.call("pull", REPOSITORY)]
        self.assertEqual(outcomes[0].returncode, 0)
        self.assertEqual([seen.authorization for seen in self.hub.large_requests()], [None])

        self.blob.unlink()
        for token, words in ((TOKEN + "2", "is gated"), (TOKEN + "\r\nX-More: 1", "HF_TOKEN")):
            self.env["HF_TOKEN"] = token
            outcomes.append(self.call("pull", REPOSITORY))
            self.assert_fails(outcomes[-1], words)
        self.assertFalse([o for o in outcomes if TOKEN.encode() in o.stdout + o.stderr])

    def test_offline_mode_asks_nobody(self) -> None:
        self.env["HF_HUB_OFFLINE"] = "True"
        self.assert_refused("HF_HUB_OFFLINE")
        self.assertEqual(self.hub.seen, [])
        self.env["HF_HUB_OFFLINE"] = "0"
        snapshot = self.pull()
        self.hub.seen.clear()
        self.env["HF_HUB_OFFLINE"] = "1"
        self.assertEqual((self.pull(), self.hub.seen), (snapshot, []))

    def test_waits_for_another_downloader_and_uses_its_blob(self) -> None:
        path = self.cache / ".locks" / self.repository.name / f"{self.blob.name}.lock"
        with self.write(str(path), b"").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = self.start("pull", REPOSITORY)
            assert process.stderr
            self.assertTrue(any(b"Waiting" in line for line in process.stderr))
            self.blob.write_bytes(WEIGHTS)
        self.assertEqual(self.finish(process).returncode, 0)
        self.assertEqual(self.ranges(), [])

    def test_draws_a_bar_only_on_a_terminal(self) -> None:
        self.assertNotIn(b"%", self.call("pull", REPOSITORY).stderr)
        self.blob.unlink()
        screen, terminal = pty.openpty()
        self.assertEqual(self.call("pull", REPOSITORY, stderr=terminal).returncode, 0)
        os.close(terminal)
        self.assertRegex(os.read(screen, 4096), rb"\[[# ]+\] +\d+%")
        os.close(screen)

    def test_checks_certificates_against_the_usual_variables(self) -> None:
        key, certificate = self.home / "key.pem", self.home / "certificate.pem"
        request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
        request += " -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            [*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        secure = MockHub(self, NEEDED, tls)
        self.assert_refused("SSL_CERT_FILE")
        for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
            self.env[name] = str(certificate)
            self.assertEqual(contents(self.pull()), NEEDED)
            self.env[name] = ""
        self.env["SSL_CERT_FILE"] = str(certificate)
        self.blob.unlink()
        secure.cdn_url = self.hub.cdn_url
        self.assert_fails(self.call("pull", REPOSITORY), "not https")
