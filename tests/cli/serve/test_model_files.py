"""What happens to a model's file while it is served changes no answer."""

import shutil
from pathlib import Path
from typing import Any

from serving import Client, ServerTest, ask


def answers(server: Client, *models: str) -> list[Any]:
    return [server.answer(ask(model=name))["drywood"]["logits_hash"] for name in models]


class ModelFiles(ServerTest):
    context = 512

    def live_copy(self, name: str = "live.dw") -> Path:
        return self.write(name, self.model.read_bytes())

    def assert_survives(self, server: Client, files: list[Path], *models: str) -> None:
        expected = answers(server, *models)
        other = self.other.read_bytes()
        for content in (b"", other[: len(other) // 2], other, None):
            for file in files:
                if content is None:
                    file.unlink()
                else:
                    file.write_bytes(content)
            self.assertEqual(answers(server, *models), expected)

    def test_a_model_and_its_draft(self) -> None:
        files = [self.live_copy(), self.live_copy("draft.dw")]
        self.assert_survives(self.serve(files[0], "--draft", files[1]), files, "live")

    def test_models_that_are_loaded_again(self) -> None:
        files = [self.live_copy(), self.live_copy("draft.dw")]
        folder = self.home / "folder"
        shutil.copytree(self.model.with_suffix(""), folder)
        scratch = self.home / "scratch"
        scratch.mkdir()
        self.env["TMPDIR"] = str(scratch)
        room_for_one = ("--kv-memory", "20M", "--memory", "60M")
        server = self.serve(files[0], folder, "--draft", files[1], *room_for_one)
        self.assertEqual(list(scratch.iterdir()), [])
        self.assert_survives(server, [*files, folder / "model.safetensors"], "live", "folder")
        self.assertEqual(server.metric("model_unloads_total"), 9)

    def test_a_mapped_model_is_not_replaced_in_silence(self) -> None:
        live = self.live_copy()
        server = self.serve(live, self.other, "--mmap", "--kv-memory", "20M", "--memory", "36M")
        answers(server, "live", "other")
        self.write("new.dw", self.other.read_bytes()).replace(live)
        self.assert_error(server.post(ask(model="live")), 503, "unavailable", "has changed")

    def test_a_half_written_file_is_refused_at_the_start(self) -> None:
        whole = self.model.read_bytes()
        start, gap = len(whole) * 8 // 10, len(whole) // 20
        live = self.write("live.dw", whole[:start] + bytes(gap) + whole[start + gap :])
        self.assert_fails(self.call("serve", live, "--port", 0), "live.dw")
