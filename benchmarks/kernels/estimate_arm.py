"""Has llvm-mca estimate how near the compiled Arm GEMM loops come to the multiply peak.

This is a model of a core with all data in L1, not a measurement.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

BLOCK_PRODUCTS = 16 * 32
CALIBRATED_GROUPS = 4  # In a span of a calibrated file.
I8MM_CPUS = ["neoverse-v1", "neoverse-v2", "neoverse-n2"]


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
        ["neoverse-n1", "cortex-a76", *I8MM_CPUS],
    ),
    KernelSet("neon-i8mm", r"smmla\s", 32, "smmla v{}.4s, v0.16b, v1.16b", I8MM_CPUS),
]

Code = list[tuple[int, str]]  # Addresses and instructions.


@dataclass(frozen=True, order=True)
class Form:
    weights: str
    short: bool  # Whether a span is one group.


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


def form_of(title: str) -> tuple[Form, int] | None:
    """What a function multiplies, and its products for one group."""
    # multiply_rows<ROWS, SHORT, PanelBlocks<Isa, BlockForm<REACH, bytes>>>
    if match := re.search(
        r"multiply_rowsILm(\d+)ELb([01])E\w*?PanelBlocksI\w+?Li(\d+)E\w+?E0E", title
    ):
        weights = "8 bits" if int(match[3]) > 32 else "3 to 6 bits"
        return Form(weights, match[2] == "1"), int(match[1]) * BLOCK_PRODUCTS
    # multiply_pairs<FOLDED, PAIRS>, for pairs of rows and half a block.
    if match := re.search(r"multiply_pairsILb([01])ELm(\d+)E", title):
        weights = "nibble scales" if match[1] == "1" else "byte scales"
        return Form(weights, False), int(match[2]) * BLOCK_PRODUCTS
    return None


def panel_functions(listing: str, kernels: KernelSet) -> dict[Form, tuple[int, Code]]:
    """For each form, the most products for one group, and that code."""
    found: dict[Form, tuple[int, Code]] = {}
    for function in listing.split("\n\n"):
        if named := form_of(function.partition("\n")[0]):
            form, products = named
            lines = re.findall(r"^ *([0-9a-f]+):\t(.*?)(?:\s+(?:<|//).*)?$", function, re.MULTILINE)
            entry = products, [(int(address, 16), text) for address, text in lines]
            found[form] = max(found.get(form, entry), entry)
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
    if len(loops) < (1 if short else 2):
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
    # What follows the scaling of the sums is for superblocks, which a default file lacks.
    scaled = max(at for at, text in code if end < at < outer_end and text.startswith("scvtf"))
    outer_end = min(at for at, text in code if at > scaled and branch_target(text) is not None)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", help="libdrywood.a, built for AArch64")
    parser.add_argument("--mca", default="llvm-mca", help="from 18 on, it has all the models")
    parser.add_argument("--objdump", default="aarch64-linux-gnu-objdump")
    arguments = parser.parse_args()

    print("| Kernels | `-mcpu` | LLVM's model | Peak a cycle | Weights | File | Products | Share |")
    print("|---|---|---|---|---|---|---|---|")
    for kernels in SETS:
        listing = disassemble(arguments.objdump, arguments.archive, kernels)
        functions = sorted(panel_functions(listing, kernels).items())
        for cpu in kernels.cpus:
            chains = [kernels.peak.format(register) for register in range(8, 32)]
            cycles, model = simulate(arguments.mca, cpu, chains)
            peak = round(len(chains) * kernels.products / cycles)
            for form, (group_products, code) in functions:
                span = one_span(code, kernels, form.short)
                products = group_products * (1 if form.short else CALIBRATED_GROUPS)
                count = sum(bool(re.match(kernels.multiplies, text)) for text in span)
                if count * kernels.products != products:
                    sys.exit(f"{kernels.name}: {count} multiplies do not make {products} products")
                share = products / simulate(arguments.mca, cpu, span)[0] / peak
                print(
                    f"| `{kernels.name}` | {cpu} | {model} | {peak} "
                    f"| {form.weights} "
                    f"| {'fast' if form.short else 'calibrated'} | {share * peak:.0f} | {share:.0%} |"
                )


if __name__ == "__main__":
    main()
