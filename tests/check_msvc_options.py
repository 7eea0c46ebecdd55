"""Usage: check_msvc_options.py CLANG

Checks the options that the build gives cl and clang-cl, on a machine that has neither Windows nor
Microsoft's headers. CMake takes clang in its cl mode for clang-cl, and for cl once __clang__ is
undefined. Nothing of the project is compiled.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CLANG = Path(sys.argv.pop(1)).resolve()
SOURCE = Path(__file__).resolve().parents[1]
PROBE = """
extern "C" float sum(float a, float b, float c) { return a * b + c; }
#if defined(__AVX512F__)
extern "C" void has_avx512() {}
#elif defined(__AVX2__)
extern "C" void has_avx2() {}
#endif
"""


def instructions_of(file: str) -> str | None:
    """The widest that a file may use, by its name."""
    name = Path(file).name
    return "avx512" if re.search("avx512|amx", name) else "avx2" if "avx" in name else None


class Options(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.compiler = self.folder / "clang-cl"
        self.compiler.symlink_to(CLANG)

    def configure(self, processor: str, build_type: str, flags: str) -> dict[str, list[str]]:
        """The options of each unit, without those that name files."""
        build = self.folder / f"{processor}-{build_type}"
        target = "aarch64" if processor == "ARM64" else "x86_64"
        settings = {
            "SYSTEM_NAME": "Windows",
            "SYSTEM_PROCESSOR": processor,
            "BUILD_TYPE": build_type,
            "CXX_COMPILER": self.compiler,
            # As a host might set it.
            "CXX_FLAGS": f"--target={target}-pc-windows-msvc -fmsc-version=1940 /fp:fast {flags}",
            # CMake finds these out by linking, for which the libraries are missing.
            "CXX_COMPILER_FORCED": "ON",
            "CXX_COMPILE_FEATURES": "cxx_std_11;cxx_std_14;cxx_std_17;cxx_std_20",
            "SIZEOF_VOID_P": 8,
            "PREFIX_PATH": "/usr;" + ";".join(map(str, Path("/usr/lib").glob("*-linux-gnu/cmake"))),
            "EXPORT_COMPILE_COMMANDS": "ON",
        }
        command = ["cmake", "-G", "Ninja", "-S", str(SOURCE), "-B", str(build)]
        command += [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
        command += [f"-DDRYWOOD_BUILD_{part}=OFF" for part in ("TOOLS", "EXAMPLES")]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        units = json.loads((build / "compile_commands.json").read_text())
        self.assertGreater(len(units), 30)
        names_file = re.compile(r"-I|-imsvc|-external:I|/F[od]|-c$|--$|.*\.(cpp|cxx)$")
        return {
            unit["file"]: [w for w in shlex.split(unit["command"])[1:] if not names_file.match(w)]
            for unit in units
        }

    def test_cl(self) -> None:
        for processor, build_type in (("AMD64", "Debug"), ("ARM64", "Release")):
            for file, options in self.configure(processor, build_type, "-U__clang__").items():
                with self.subTest(file=file, options=options):
                    self.check_cl(file, options)

    def check_cl(self, file: str, options: list[str]) -> None:
        def last(pattern: str) -> str | None:
            return next((w for w in reversed(options) if re.match(pattern, w)), None)

        self.assertLessEqual({"/utf-8", "/EHsc", "/bigobj", "/Zc:preprocessor"}, set(options))
        self.assertEqual(last("/fp:"), "/fp:precise")
        wide = instructions_of(file)
        self.assertEqual(last("/arch:"), wide and f"/arch:{wide.upper()}")
        self.assertIsNone(last(r"/RTC|/clang:|-(f(?!msc)|m|W|O|g)"))
        if wide or "neon" in Path(file).name:
            self.assertEqual((last("/O[d12]"), last("/Ob")), ("/O2", "/Ob2"))

    def test_clang_cl(self) -> None:
        """It must know every option, and fuse nothing."""
        probe = self.folder / "probe.cpp"
        probe.write_text(PROBE)
        units = self.configure("AMD64", "Release", "")
        for options, file in {tuple(options): file for file, options in units.items()}.items():
            with self.subTest(file=file, options=options):
                command = [str(self.compiler), *options, "/WX", "/c", "/Fa", "--", str(probe)]
                done = subprocess.run(
                    command, cwd=self.folder, capture_output=True, text=True, check=False
                )
                self.assertEqual((done.returncode, done.stderr), (0, ""))
                assembly = probe.with_suffix(".asm").read_text()
                self.assertIn("mulss", assembly)
                found = re.search(r"has_(\w+)", assembly)
                self.assertEqual(found and found[1], instructions_of(file))


if __name__ == "__main__":
    unittest.main()
