"""What the cache of quantized models keeps and removes."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from harness import DRYWOOD, ModelTest


class Cache(ModelTest):
    def quantizes(self, source: str | Path, program: str | Path = DRYWOOD) -> bool:
        done = subprocess.run(
            [program, "info", source], env=self.env, cwd=self.home, capture_output=True, check=True
        )
        return b"Quantizing" in done.stderr

    def program(self, name: str, trailer: bytes = b"") -> Path:
        """A copy of the command. With a trailer, it stands for another build."""
        path = self.write(name, Path(DRYWOOD).read_bytes() + trailer)
        path.chmod(0o755)
        return path

    def age(self) -> None:
        for path in self.home.glob(".cache/drywood/*/*"):
            os.utime(path, (0, 0))

    def test_copies_share_an_entry_and_builds_keep_their_own(self) -> None:
        programs = [DRYWOOD, self.program("same"), self.program("other", b"1")]
        made = [self.quantizes(self.folder, program) for program in programs * 2]
        self.assertEqual(made, [True, False, True, False, False, False])
        self.age()
        self.assertFalse(self.quantizes(self.folder))
        self.assertEqual(len(self.entries()), 1)

    def test_entries_of_other_builds_do_not_pile_up(self) -> None:
        self.quantizes(self.folder)
        (entry,) = self.entries()
        for build in range(5):
            slot = shutil.copytree(entry.parent, f"{str(entry.parent)[:-24]}{build:024x}")
            for path in Path(slot).iterdir():
                os.utime(path, (time.time() - 3600 * (build + 1),) * 2)
        self.assertFalse(self.quantizes(self.folder))
        kept = {path.parent.name[-24:] for path in self.entries() if path != entry}
        self.assertEqual(kept, {f"{build:024x}" for build in range(3)})

    def test_a_name_suits_every_file_system(self) -> None:
        self.quantizes(self.copy_folder("a:b?" + "木" * 40))
        (entry,) = self.entries()
        self.assertRegex(entry.parent.name, r"^a_b_+-[0-9a-f-]+$")

    def test_every_file_of_settings_is_part_of_the_key(self) -> None:
        self.copy_folder()
        self.quantizes("copy")
        for name in (
            "added_tokens.json",
            "special_tokens_map.json",
            "chat_template.json",
            "additional_chat_templates/default.jinja",
        ):
            self.write(f"copy/{name}", b"{}")
            self.assertTrue(self.quantizes("copy"), name)
        self.assertEqual(len(self.entries()), 1)

    def test_the_copy_of_a_private_model_is_private(self) -> None:
        self.addCleanup(os.umask, os.umask(0o022))
        for name, mode in (("own", 0o600), ("team", 0o640), ("public", 0o644)):
            folder = self.copy_folder(name)
            folder.chmod(0o755)
            (folder / "model.safetensors").chmod(mode)
            self.quantizes(folder)
        modes = [entry.parent.stat().st_mode & 0o777 for entry in sorted(self.entries())]
        self.assertEqual(modes, [0o700, 0o755, 0o750])

    def test_an_entry_goes_with_its_source(self) -> None:
        for name in ("deep/gone", "emptied", "kept"):
            self.quantizes(self.copy_folder(name))
        own = self.write(".cache/drywood/mine/model.dw", b"not an entry")
        shutil.rmtree(self.home / "deep")
        (self.home / "emptied/model.safetensors").unlink()
        self.assertFalse(self.quantizes("kept"))
        left = sorted(path.name[:4] for path in own.parents[1].iterdir())
        self.assertEqual((left, own.exists()), (["kept", "mine"], True))

    def test_an_entry_outlasts_a_drive_that_is_away(self) -> None:
        self.quantizes(self.copy_folder("drive/model"))
        # Another device now answers at the drive's place, as it does after an unmount.
        shutil.rmtree(self.home / "drive")
        (self.home / "drive").symlink_to("/dev")
        self.quantizes(self.folder)
        self.assertEqual(len(self.entries()), 2)
        self.age()
        self.assertFalse(self.quantizes(self.folder))
        self.assertEqual(len(self.entries()), 1)

    def test_a_partial_file_goes_only_once_its_run_is_dead(self) -> None:
        self.quantizes(self.folder)
        cache = self.home / ".cache/drywood"
        before = set(cache.rglob("*"))
        process, drain = self.start_blocked("stderr", "info", self.copy_folder())
        while process.poll() is None and not any(cache.glob("*/*.work")):
            time.sleep(0.01)
        (work,) = cache.glob("*/*.work")
        work.with_name(".drywood-1-0.partial").touch()
        self.quantizes(self.folder)
        self.assertTrue(any(cache.glob("*/.*.partial")))
        process.kill()
        drain()
        process.wait()
        self.quantizes(self.folder)
        self.assertEqual((list(cache.glob("*/.*.partial")), work.exists()), ([], True))
        shutil.rmtree(self.home / "copy")  # Now nothing can resume from the work.
        self.quantizes(self.folder)
        self.assertEqual(set(cache.rglob("*")), before)
