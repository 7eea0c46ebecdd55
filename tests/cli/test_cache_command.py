"""`cache list` and `cache remove`, on caches in the test's own home."""

import fcntl
import shutil
from pathlib import Path
from typing import Any

from harness import ModelTest
from mock_hub import REPOSITORY, MockHub

NAME = f"hf:{REPOSITORY}"
HUB = ".cache/huggingface/hub"


class CacheCommand(ModelTest):
    def listed(self, *arguments: str | Path) -> list[tuple[str, str]]:
        entries = self.record("cache", *(arguments or ["list"]))["entries"]
        return [(entry["kind"], entry["model"]) for entry in entries]

    def tree(self) -> set[Path]:
        return {path for path in self.home.rglob("*") if ".locks" not in path.parts}

    def download(self) -> Path:
        MockHub(self, {file.name: file.read_bytes() for file in self.folder.iterdir()})
        self.output("info", NAME)
        return self.home / HUB / "models--acme--tiny"

    def foreign(self, repository: str, name: str, blob: str, commit: str = "a") -> Path:
        """Lays a file out as huggingface_hub does."""
        content = self.write(f"{HUB}/{repository}/blobs/{blob}", blob.encode() * 10)
        link = self.home / HUB / repository / "snapshots" / (commit * 40) / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to("../" * (name.count("/") + 2) + f"blobs/{blob}")
        return content

    def test_list_has_both_kinds_with_their_sizes(self) -> None:
        self.assertEqual(self.record("cache", "list"), {"entries": [], "bytes": 0})
        self.assertEqual(self.tree(), set())
        repository = self.download()
        self.foreign("datasets--acme--texts", "a.txt", "1")
        self.output("info", self.copy_folder())
        expected = [("download", NAME), ("quantized", str(self.home / "copy")), ("quantized", NAME)]
        self.assertEqual(self.listed(), expected)
        files = [path for path in repository.rglob("*") if path.is_file() and not path.is_symlink()]
        sizes = [
            sum(path.stat().st_size for path in files),
            *[self.entries()[0].stat().st_size] * 2,
        ]
        record: Any = self.record("cache", "list")
        self.assertEqual([entry["bytes"] for entry in record["entries"]], sizes)
        self.assertEqual(record["bytes"], sum(sizes))
        self.assertRegex(self.output("cache", "list"), rf"[\d.]+ kB +download +{NAME}\n")

    def test_remove_takes_only_what_was_named(self) -> None:
        for other in ("models--acme--tiny-2", "models--acme--tin", "datasets--acme--tiny"):
            self.foreign(other, "config.json", "1")
        self.output("info", self.copy_folder("tiny"))
        outside = self.write("outside/weights", b"mine")
        before = self.tree()
        repository = self.download()
        (repository / "snapshots/folder").symlink_to(outside.parent)
        (repository / "blobs/file").symlink_to(outside)
        both = [("download", NAME), ("quantized", NAME)]
        self.assertEqual(self.listed("remove", NAME, "--dry-run"), both)
        self.assertEqual(self.listed("remove", NAME, "--keep-download"), both[1:])
        self.output("info", NAME)
        self.assertEqual(self.listed("remove", NAME), both)
        self.assertEqual(self.tree(), before)

    def test_a_local_model_loses_only_its_copies(self) -> None:
        for name in ("one/tiny", "two/tiny"):
            self.output("info", self.copy_folder(name))
        own = [self.write(str(entry.with_name("notes.txt")), b"") for entry in self.entries()]
        self.assertEqual(
            self.listed("remove", "two/../one/tiny/"), [("quantized", f"{self.home}/one/tiny")]
        )
        self.assertTrue((self.home / "one/tiny/model.safetensors").exists())
        shutil.rmtree(self.home / "two")
        self.assertEqual(len(self.listed("remove", "two/tiny/")), 1)
        self.assertEqual((self.listed(), [path.exists() for path in own]), ([], [True, True]))

    def test_one_gguf_file_leaves_the_others(self) -> None:
        repository, name = "models--acme--gguf", "hf:acme/gguf"
        shared = self.foreign(repository, "m-Q4_K_M.gguf", "1")
        self.foreign(repository, "same.gguf", "1")
        older = self.foreign(repository, "m-Q4_K_M.gguf", "22", commit="b")
        parts = [
            self.foreign(repository, f"Q8/m-Q8_0-0000{i}-of-00002.gguf", f"{i}33") for i in (1, 2)
        ]
        self.foreign(repository, "m-F16.gguf", "4")
        self.foreign(repository, "n-F16.gguf", "5")
        (entry,) = self.record("cache", "list")["entries"]
        self.assertEqual([file["bytes"] for file in entry["files"]], [60, 10, 20, 10, 0])
        self.assert_fails(self.call("cache", "remove", f"{name}:F16"), "several files")
        self.assertEqual(self.record("cache", "remove", f"{name}:q4_k_m")["bytes"], 20)
        self.assertEqual(
            [path.exists() for path in (shared, older, *parts)], [True, False, True, True]
        )
        self.output("cache", "remove", f"{name}/Q8/m-Q8_0-00002-of-00002.gguf")
        left = sorted(
            path.name for path in self.home.glob(f"{HUB}/{repository}/**/*") if not path.is_dir()
        )
        self.assertEqual(left, ["1", "4", "5", "m-F16.gguf", "n-F16.gguf", "same.gguf"])

    def test_other_names_remove_nothing(self) -> None:
        repository = self.download()
        (repository.parent / "models--acme--linked").symlink_to(repository)
        before = self.tree()
        for name in (".", "/", "..", ".cache", "*", "tiny", "hf:acme/t", f"{NAME}:Q4", repository):
            self.assert_fails(self.call("cache", "remove", name), "the cache has nothing")
        for name in ("", "hf:", "hf:acme", "hf:../..", "hf:acme/tiny/..", "hf:acme/*"):
            self.assert_fails(self.call("cache", "remove", name), "", status=2)
        self.assert_fails(self.call("cache", "remove", REPOSITORY), f"Did you mean {NAME}?")
        self.assert_fails(self.call("cache", "remove", "hf:acme/linked"), "is a link")
        self.assertEqual(self.tree(), before)

    def test_nothing_goes_while_another_process_writes(self) -> None:
        self.download()
        (entry,) = self.entries()
        before = self.tree()
        for path, words in (
            (f"{HUB}/.locks/models--acme--tiny/{'f' * 64}.lock", "being downloaded"),
            (f"{entry.parent}.lock", "being quantized"),
        ):
            with open(self.write(path, b"")) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self.assert_fails(self.call("cache", "remove", NAME), words)
            self.assertLessEqual(before, self.tree())

    def test_a_model_in_use_goes_on(self) -> None:
        self.download()
        batch = self.start("batch", NAME, "-", "--max-tokens", 4, "--seed", 1)
        first = self.exchange(batch, b'{"prompt": "Oak"}\n')
        self.output("cache", "remove", NAME)
        self.assertEqual(self.exchange(batch, b'{"prompt": "Oak"}\n')["tokens"], first["tokens"])
        self.assertEqual((self.finish(batch).returncode, self.listed()), (0, []))
