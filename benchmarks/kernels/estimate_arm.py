"""Has llvm-mca estimate how near the compiled Arm GEMM loops come to the multiply peak.

This is a model of a core with all data in L1, not a measurement. It exits with 1 if a loop misses
the aim.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

AIM = 0.6
BLOCK_PRODUCTS = 16 * 32
CALIBRATED_GROUPS = 4  # In a span of a calibrated file.


@dataclass
class KernelSet:
    name: str
    multiplies: str  # Matches the instructions that multiply bytes.
    products: int  # Of one such instruction.
    peak: str  # One of them, on the accumulator {}.
    cpus: list[str]  # For `-mcpu`.


SETS = [
    KernelSet(
        "neon",
        r"sm(lal|ull)2?\s+v\d+\.8h",
        8,
        "smlal v{}.8h, v0.8b, v1.8b",
        ["cortex-a72"],
    ),
    # LLVM has no model of the Cortex-A76. It takes the A57's, which has no dot product, although it
    # has one of the Neoverse N1, the A76's version for servers.
    KernelSet(
        "neon-dot",
        r"sdot\s",
        16,
        "sdot v{}.4s, v0.16b, v1.4b[0]",
        ["neoverse-n1", "cortex-a76"],
    ),
]

Code = list[tuple[int, str]]  # Addresses and instructions.


def run(command: list[str], text: str = "") -> str:
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def disassemble(objdump: str, archive: str, kernels: KernelSet) -> str:
    """Only the set's own object, and with mangled names: some of Eigen's take forever to expand."""
    member = kernels.name.replace("-", "_") + ".cpp.o"
    if member not in run(["ar", "t", archive]).split():
        sys.exit(f"{archive} has no {member}; expected a build for AArch64")
    with tempfile.TemporaryDirectory() as folder:
        run(["ar", "x", f"--output={folder}", archive, member])
        return run([objdump, "-d", "--no-show-raw-insn", str(Path(folder, member))])


def panel_functions(listing: str, kernels: KernelSet) -> dict[tuple[int, bool], tuple[int, Code]]:
    """By the weights' reach and whether spans are short: the most rows at once, and that code."""
    # multiply_rows<ROWS, SHORT, PanelBlocks<Isa, REACH>>
    title = re.compile(r"multiply_rowsILm(\d+)ELb([01])E\w*?PanelBlocksI\w+?Li(\d+)E")
    found: dict[tuple[int, bool], tuple[int, Code]] = {}
    for function in listing.split("\n\n"):
        if match := title.search(function.partition("\n")[0]):
            lines = re.findall(r"^ *([0-9a-f]+):\t(.*?)(?:\s+(?:<|//).*)?$", function, re.MULTILINE)
            entry = int(match[1]), [(int(address, 16), text) for address, text in lines]
            key = int(match[3]), match[2] == "1"
            found[key] = max(found.get(key, entry), entry)
    if not found:
        sys.exit(f"{kernels.name}: this compiler has named the loops in an unknown way")
    return found


def branch_target(instruction: str) -> int | None:
    match = re.fullmatch(r"(?:b|b\.\w+|[ct]bn?z)\s(?:.*, )?([0-9a-f]+)", instruction)
    return int(match[1], 16) if match else None


def one_span(code: Code, kernels: KernelSet, short: bool) -> list[str]:
    """The instructions of one span: the loop over groups, unrolled in the loop over spans."""
    multiplies = [address for address, text in code if re.match(kernels.multiplies, text)]
    loops = sorted(
        (end - start, start, end)
        for end, text in code
        if (start := branch_target(text)) is not None
        and start <= multiplies[0]
        and multiplies[-1] < end
    )
    if len(loops) != (1 if short else 2):
        sys.exit(f"{kernels.name}: this compiler has laid out the loops in an unknown way")

    def between(first: int, last: int) -> list[str]:
        return [
            text if branch_target(text) is None else re.sub(r"\w+$", ".", text)
            for address, text in code
            if first <= address <= last
        ]

    _, start, end = loops[0]
    if short:
        return between(start, end)
    _, outer_start, outer_end = loops[1]
    groups = between(start, end) * CALIBRATED_GROUPS
    return between(outer_start, start - 1) + groups + between(end + 1, outer_end)


def simulate(mca: str, cpu: str, instructions: list[str]) -> tuple[float, str]:
    """Cycles for one pass, and the name of the scheduling model that LLVM took."""
    passes = 100
    command = [mca, "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={passes}"]
    report = run(command, "\n".join(instructions) + "\n")
    cycles = re.search(r"Total Cycles:\s+(\d+)", report)
    model = re.search(r"- (\w+?)Unit", report)
    if not cycles or not model:
        sys.exit(f"{mca} gave a report of an unknown form")
    return int(cycles[1]) / passes, model[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", help="libdrywood.a, built for AArch64")
    parser.add_argument("--mca", default="llvm-mca", help="from 17 on, it has the N1's model")
    parser.add_argument("--objdump", default="aarch64-linux-gnu-objdump")
    arguments = parser.parse_args()

    print("| Kernels | `-mcpu` | LLVM's model | Peak a cycle | Weights | File | Share |")
    print("|---|---|---|---|---|---|---|")
    missed = False
    for kernels in SETS:
        listing = disassemble(arguments.objdump, arguments.archive, kernels)
        functions = sorted(panel_functions(listing, kernels).items())
        for cpu in kernels.cpus:
            chains = [kernels.peak.format(register) for register in range(8, 32)]
            cycles, model = simulate(arguments.mca, cpu, chains)
            peak = round(len(chains) * kernels.products / cycles)
            for (reach, short), (rows, code) in functions:
                span = one_span(code, kernels, short)
                products = rows * BLOCK_PRODUCTS * (1 if short else CALIBRATED_GROUPS)
                count = sum(bool(re.match(kernels.multiplies, text)) for text in span)
                if count * kernels.products != products:
                    sys.exit(f"{kernels.name}: {count} multiplies do not make {products} products")
                share = products / simulate(arguments.mca, cpu, span)[0] / peak
                missed |= share < AIM
                print(
                    f"| `{kernels.name}` | {cpu} | {model} | {peak} "
                    f"| {'8' if reach > 32 else '4 to 6'} bits "
                    f"| {'fast' if short else 'calibrated'} | {share:.0%} |"
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
