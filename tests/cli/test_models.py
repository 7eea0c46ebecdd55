"""The forms of MODEL, the cache of quantized models, quantize, info, tokenize and template."""

import json
import shutil
import signal
from pathlib import Path

from harness import ModelTest, limit_file_size
from mock_hub import REPOSITORY, MockHub

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": True}


def damage(path: Path) -> None:
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    path.write_bytes(content)


class Models(ModelTest):
    def serve_model(self) -> MockHub:
        return MockHub(self, {file.name: file.read_bytes() for file in self.folder.iterdir()})

    def default_file(self) -> Path:
        self.output("quantize", self.folder, "default.dw")
        return self.home / "default.dw"

    def test_quantize_reports_the_file_that_it_wrote(self) -> None:
        widths = []
        for bits in (3, 4, 5, 6, 8):
            report = self.record("quantize", self.folder, "out.dw", "--bits", bits, "--effort=fast")
            self.assertEqual(report["bytes"], (self.home / "out.dw").stat().st_size)
            self.assertGreater(report["bits_per_weight"], bits)
            widths.append(report["bits_per_weight"])
        self.assertEqual(widths, sorted(set(widths)))

    def test_tuning_resumes_from_a_named_checkpoint_and_removes_its_own(self) -> None:
        command = ("quantize", self.folder, "out.dw", "--text-tokens", 512, "--prune-ffn", "0.3")
        calibrated = self.record(*command, "--checkpoint", "kept")
        self.assertEqual(calibrated["text_tokens"], 512)
        self.assertNotIn("tuning_tokens", calibrated)
        for checkpoint in (("--checkpoint", "kept"), ()):
            tuned = self.record(*command, "--tune-minutes", "0.002", *checkpoint)
            self.assertEqual(tuned["kld_before_tuning"], calibrated["kld"])
            self.assertLessEqual(tuned["kld"], calibrated["kld"])
        self.assertEqual(sorted(path.name for path in self.home.iterdir()), ["kept", "out.dw"])
        self.assert_fails(self.call(*command, "--checkpoint", "kept", "--bits", 5), "another model")

    def test_a_failed_quantize_leaves_nothing(self) -> None:
        full = self.call("quantize", self.folder, "out.dw", preexec_fn=limit_file_size)
        self.assert_fails(full, "out.dw")
        self.assertEqual(list(self.home.iterdir()), [])

    def test_after_ctrl_c_quantize_and_first_use_resume_to_the_same_file(self) -> None:
        self.assertGreater(self.record("quantize", self.folder, "whole.dw")["kld"], 0)
        for command in (("quantize", self.folder, "out.dw"), ("info", self.folder)):
            status, said = self.interrupt("stderr", *command)
            self.assertEqual(status, -signal.SIGINT)
            self.assertIn(b"same command to resume", said)
            self.assertIn(b"Resuming", self.call(*command).stderr)
            self.assertEqual(list(self.home.rglob("*checkpoint*")), [])
        files = [self.home / "whole.dw", self.home / "out.dw", *self.entries()]
        self.assertEqual((len(files), len({file.read_bytes() for file in files})), (3, 1))

    def test_info_agrees_with_the_config(self) -> None:
        config = json.loads((self.folder / "config.json").read_text())
        info = self.record("info", self.model, "--verify")
        self.assertEqual(
            [info[key] for key in ("layers", "hidden", "vocabulary", "context", "quantized")],
            [config["num_hidden_layers"], config["hidden_size"], config["vocab_size"], 2048, True],
        )
        self.assertRegex(self.output("info", self.model), r"context +2048\n")

    def test_verify_finds_one_wrong_bit(self) -> None:
        damage(self.write("bad.dw", self.model.read_bytes()))
        self.assert_fails(self.call("info", "bad.dw", "--verify"), "bad.dw")

    def test_float_uses_the_folder_itself(self) -> None:
        self.assertFalse(self.record("info", self.folder, "--float")["quantized"])
        self.assertEqual(self.entries(), [])
        self.assert_fails(self.call("info", self.model, "--float"), "is quantized")

    def test_a_folder_is_quantized_once_even_by_two_processes(self) -> None:
        processes = [self.start("info", self.folder) for _ in range(2)]
        outcomes = [*map(self.finish, processes), self.call("info", f"{self.folder}/")]
        expected = self.output("info", self.default_file())
        self.assertEqual({o.stdout.decode() for o in outcomes}, {expected})
        self.assertEqual(sum(b"Quantizing" in o.stderr for o in outcomes), 1)

    def test_a_changed_source_replaces_the_entry_even_with_its_old_date(self) -> None:
        weights = self.copy_folder() / "model.safetensors"
        before = self.record("info", "copy")["fingerprint"]
        content = weights.read_bytes()
        changed = self.write("changed", content[:-64] + bytes(64))
        shutil.copystat(weights, changed)
        changed.replace(weights)
        self.assertNotEqual(self.record("info", "copy")["fingerprint"], before)
        self.assertEqual(len(self.entries()), 1)

    def test_a_damaged_entry_is_rebuilt(self) -> None:
        self.output("info", self.folder)
        (entry,) = self.entries()
        damage(entry)
        self.output("info", self.folder)
        self.assertEqual(entry.read_bytes(), self.default_file().read_bytes())

    def test_cache_variables_in_rising_priority(self) -> None:
        for name, below in (("XDG_CACHE_HOME", "drywood"), ("DRYWOOD_CACHE", "")):
            self.env[name] = str(self.home / name)
            self.output("info", self.folder)
            self.assertEqual(len(list((self.home / name / below).glob("*/*.dw"))), 1)

    def test_hf_downloads_what_is_needed_and_then_stays_off_the_network(self) -> None:
        hub = self.serve_model()
        name = f"hf:{REPOSITORY}"
        self.assertEqual(len(self.record("tokenize", name, stdin=b"q")["tokens"]), 1)
        self.assertIn("Hi", self.output("template", name, stdin=json.dumps(CHAT).encode()))
        self.assertEqual(hub.large_requests(), [])
        self.assertEqual(self.record("info", name), self.record("info", self.default_file()))
        hub.seen.clear()
        self.assertEqual(self.call("info", name).stderr, b"")
        self.assertEqual(hub.seen, [])

    def test_hf_completes_a_snapshot_that_another_program_began(self) -> None:
        hub = self.serve_model()
        repository = ".cache/huggingface/hub/models--acme--tiny"
        self.write(f"{repository}/refs/main", hub.commit.encode())
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            self.write(f"{repository}/snapshots/{hub.commit}/{name}", hub.files[name])
        self.assertTrue(self.record("info", f"hf:{REPOSITORY}")["chat_template"])
        self.assertEqual(hub.large_requests(), [])

    def test_tokenize_takes_stdin_byte_for_byte(self) -> None:
        (self.copy_folder() / "model.safetensors").unlink()
        text = b"\xef\xbb\xbf\r\n\x00\xff"
        tokens = self.record("tokenize", "copy", stdin=text)["tokens"]
        self.assertEqual(len(set(tokens)), len(text))
        self.assertEqual(
            self.output("tokenize", self.model, stdin=text).split(), [*map(str, tokens)]
        )
        self.assertGreater(len(self.record("tokenize", "copy", stdin=b"<|im_end|>")["tokens"]), 1)
        self.assertEqual(self.record("tokenize", "copy"), {"tokens": []})

    def test_template_prints_only_the_rendering(self) -> None:
        (self.copy_folder() / "model.safetensors").unlink()
        variables = json.dumps(CHAT).encode()
        text = self.output("template", "copy", stdin=variables)
        self.assertTrue(text.endswith("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"))
        self.assertEqual(self.output("template", self.model, stdin=variables), text)
        self.write("t.jinja", b"{{ messages | length }} {{ wood }}")
        own = b'\xef\xbb\xbf{"messages": [],\r\n"wood": "oak"}'
        self.assertEqual(self.output("template", "t.jinja", stdin=own), "0 oak")
        self.assertEqual(self.call("template", "t.jinja", stdin=b"{").returncode, 1)
