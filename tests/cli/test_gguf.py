"""GGUF files as MODEL, from disk and from a mock hub."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import CommandTest, without_cuts
from mock_hub import REPOSITORY, MockHub

PARTS = ["split-00001-of-00002.gguf", "split-00002-of-00002.gguf"]
RUN = ("Hi", "--max-tokens", 2, "--temperature", 0)


class Gguf(CommandTest):
    files: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.files = Path(tempfile.mkdtemp(prefix="drywood-cli-"))
        cls.addClassCleanup(shutil.rmtree, cls.files)
        subprocess.run([os.environ["MAKE_TINY_GGUF"], cls.files], check=True)

    def serve(self) -> MockHub:
        files = {file.name: file.read_bytes() for file in self.files.iterdir()}
        return MockHub(self, files | {"Q4_0/" + name: files[name] for name in PARTS})

    def test_quantize_says_what_happened_and_what_it_cost(self) -> None:
        source = self.files / "q8_0.gguf"
        kept = self.record("quantize", source, "out.dw")
        (part,) = kept["conversions"]
        self.assertEqual((kept["import"], part["source_type"], part["bits"]), ("kept", "Q8_0", 8))
        outcome = self.call("quantize", source, "out.dw", "--bits", 4, "--json")
        small = json.loads(outcome.stdout)
        self.assertEqual(small["import"], "requantized")
        self.assertLess(small["bytes"], kept["bytes"])
        self.assertGreater(small["conversions"][0]["added_error"], 5 * part["added_error"])
        self.assertRegex(outcome.stderr.decode(), r"Requantized.*\n.*Q8_0 to 4 bits.*error of \d")
        self.assert_fails(self.call("quantize", source, "out.gguf"), "End the name in .dw", 2)

    def test_a_float_file_is_called_quantized_at_any_width(self) -> None:
        for bits in (4, 8):
            source = self.files / "f32.gguf"
            flags = ("--bits", bits, "--effort=fast", "--json")
            outcome = self.call("quantize", source, "out.dw", *flags)
            self.assertEqual(json.loads(outcome.stdout)["import"], "quantized")
            self.assertIn(b"Quantized the file's float weights", outcome.stderr)

    def test_a_failed_import_leaves_nothing_in_the_cache(self) -> None:
        self.assert_fails(self.call("info", self.files / "vocabulary.gguf"), "vocabulary only")
        self.assertEqual(list(self.home.glob(".cache/drywood/*")), [])

    def test_the_import_is_cached_until_any_part_changes(self) -> None:
        for name in PARTS:
            shutil.copy(self.files / name, self.home)
        first = self.call("run", PARTS[0], *RUN)
        self.assertIn(b"Kept the file's quality", first.stderr)
        again = self.call("run", PARTS[0], *RUN)
        self.assertEqual((again.returncode, again.stdout), (0, first.stdout))
        self.assertEqual(without_cuts(again.stderr), "")
        long = self.call("run", PARTS[0], *RUN, "--context", 9999)
        self.assert_fails(long, "found 9999")
        self.assertNotIn(b"Quantizing", long.stderr)
        (self.home / PARTS[1]).unlink()
        self.assert_fails(self.call("run", PARTS[0], *RUN), "part 2 of 2 is missing")

    def test_a_file_is_known_by_its_content_and_can_run_in_float(self) -> None:
        shutil.copy(self.files / "q4_0.gguf", self.home / "blob")
        self.assertTrue(self.record("info", "blob")["quantized"])
        self.assertFalse(self.record("info", "blob", "--float")["quantized"])
        self.assertTrue(self.record("run", "blob", *RUN, "--float")["tokens"])

    def test_a_vocabulary_tokenizes_and_renders_but_does_not_run(self) -> None:
        path = self.files / "vocabulary.gguf"
        self.assertEqual(self.output("tokenize", path, stdin=b"ab"), "100 101\n")
        chat = b'{"messages": [{"role": "user", "content": "Hi"}]}'
        text = self.output("template", path, stdin=chat)
        self.assertEqual(text, "<|im_start|>user\nHi<|im_end|>\n")
        self.assert_fails(self.call("run", path, "Hi"), "vocabulary only")

    def test_pull_takes_one_file_with_all_its_parts(self) -> None:
        hub = self.serve()
        path = Path(self.record("pull", f"{REPOSITORY}/Q4_0/{PARTS[1]}")["file"])
        self.assertEqual(path.parts[-4:], ("snapshots", hub.commit, "Q4_0", PARTS[1]))
        self.assertEqual(sorted(file.name for file in path.parent.iterdir()), PARTS)
        self.assertEqual(len(hub.large_requests()), 2)
        whole = self.record("info", self.files / "q4_0.gguf")
        self.assertEqual(self.record("info", path), whole)

    def test_a_large_hf_file_is_judged_by_its_start(self) -> None:
        hub = self.serve()
        large = hub.files["q4_0.gguf"] + bytes(17 << 20)
        hub.files = {"m.gguf": large.replace(b"llama", b"mamba")}
        refusal = 'hf:acme/tiny/m.gguf: the architecture "mamba" is not supported'
        self.assert_fails(self.call("pull", REPOSITORY + "/m.gguf"), refusal)
        self.assertEqual(list(self.home.rglob("blobs/*")), [])
        hub.files = {"m.gguf": large}
        outcome = self.call("pull", REPOSITORY + "/m.gguf")
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        self.assertRegex(outcome.stderr, rb"take about 18.*a context of 2048 tokens.*That fits")

    def test_an_hf_file_is_downloaded_once(self) -> None:
        hub = self.serve()
        name = f"hf:{REPOSITORY}/q4_0.gguf"
        text = self.output("run", name, *RUN)
        self.assertEqual([seen.path for seen in hub.large_requests()], ["/q4_0.gguf"])
        hub.seen.clear()
        self.assertEqual((self.output("run", name, *RUN), hub.seen), (text, []))
        self.env["HF_HUB_OFFLINE"] = "1"
        self.assert_fails(self.call("info", f"hf:{REPOSITORY}/q8_0.gguf"), "q8_0.gguf is not in")

    def test_a_tag_names_the_file_that_has_it(self) -> None:
        hub = self.serve()
        model = hub.files["q4_0.gguf"]
        others = ["m-Q4_K.gguf", "m-IQ4_K_M.gguf", "m-Q4_K_M_L.gguf", "mmproj-m-Q4_K_M.gguf"]
        others.append("mtp-m-Q4_K_M.gguf")
        hub.files = dict.fromkeys(others, b"other") | {"m.Q4_K_M.gguf": model}
        name = f"hf:{REPOSITORY}:q4_k_m"
        text = self.output("run", name, *RUN)
        self.assertEqual([seen.path for seen in hub.large_requests()], ["/m.Q4_K_M.gguf"])
        hub.seen.clear()
        self.assertEqual((self.output("run", name, *RUN), hub.seen), (text, []))
        self.env["HF_HUB_OFFLINE"] = "1"
        self.assertEqual(self.output("run", name, *RUN), text)
        self.assert_fails(self.call("info", f"hf:{REPOSITORY}:Q4_K"), "tiny:Q4_K is not in")

    def test_a_tag_finds_the_parts_in_its_folder(self) -> None:
        hub = self.serve()
        parts = [name.replace("split", "m-Q5_K_M") for name in PARTS]
        hub.files |= {"Q5_K_M/" + new: hub.files[old] for new, old in zip(parts, PARTS)}
        path = Path(self.record("pull", f"{REPOSITORY}:Q5_K_M")["file"])
        self.assertEqual(path.parts[-2:], ("Q5_K_M", parts[0]))
        self.assertEqual(sorted(file.name for file in path.parent.iterdir()), parts)

    def test_a_tag_that_names_no_file_or_several_lists_the_choices(self) -> None:
        hub = self.serve()
        hub.files["imatrix-Q8_0.gguf"] = b"other"
        self.assert_fails(self.call("pull", REPOSITORY + ":Q8_0"), "imatrix-Q8_0.gguf, q8_0.gguf")
        self.assert_fails(self.call("pull", REPOSITORY + ":Q6_K"), "It has ascii.gguf, f32.gguf")
        for tag in ("", "..", "a b"):
            self.assert_fails(self.call("pull", f"{REPOSITORY}:{tag}"), "a tag such as", 2)
        self.assertEqual(hub.large_requests(), [])

    def test_a_gated_file_is_named_as_gated(self) -> None:
        hub = self.serve()
        hub.gate, hub.hashes["q4_0.gguf"] = "hf_madeUp", "*" * 64
        self.assert_fails(self.call("pull", REPOSITORY + "/q4_0.gguf"), "acme/tiny is gated")

    def test_an_error_names_the_hf_file(self) -> None:
        self.serve()
        name = f"hf:{REPOSITORY}/vocabulary.gguf"
        self.assert_fails(self.call("run", name, "Hi"), f"drywood: {name}: ")

    def test_a_wrong_name_lists_the_choices_and_downloads_nothing(self) -> None:
        hub = self.serve()
        choices = f"It has ascii.gguf, f32.gguf, q4_0.gguf, q8_0.gguf, {PARTS[0]}, vocabulary.gguf"
        self.assert_fails(self.call("pull", REPOSITORY), choices)
        self.assert_fails(self.call("tokenize", "hf:" + REPOSITORY), choices)
        self.assert_fails(self.call("pull", REPOSITORY + "/q5.gguf"), choices)
        self.assert_fails(self.call("pull", REPOSITORY + "/../q4_0.gguf"), "plain names", 2)
        del hub.files[PARTS[1]]
        self.assert_fails(self.call("pull", f"{REPOSITORY}/{PARTS[0]}"), "has no " + PARTS[1])
        self.assertEqual(hub.large_requests(), [])
