#!/usr/bin/env python3
"""Check the machine code of Hopper's kernels for what no simulator can see.

ptxas can quietly serialise the wgmmas, move an array to local memory or, as 13.0 once did, give two live
operands the same registers. The marks below are those of code that was right and fast on a card. After a
change of compiler or kernel that moves one, run scripts/gpu-check before you change it here.

usage: scripts/check_sass.py PROGRAM     cuobjdump and nvdisasm come from scripts/install-deps --lint
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REGISTERS = 168  # 384 threads fill a multiprocessor; setmaxnreg then shares them out.

# By kernel and head size: how often each instruction occurs.
ATTENTION_MARKS = {
    ("forward", 64): {"HGMMA": 36, "WARPGROUP.DEPBAR": 6, "UTMALDG": 4, "UTMASTG": 1},
    ("forward", 128): {"HGMMA": 48, "WARPGROUP.DEPBAR": 6, "UTMALDG": 8, "UTMASTG": 2},
    ("backward", 64): {"HGMMA": 64, "WARPGROUP.DEPBAR": 8, "UTMALDG": 4, "UBLKRED": 1},
    ("backward", 128): {"HGMMA": 64, "WARPGROUP.DEPBAR": 8, "UTMALDG": 8, "UBLKRED": 1},
}


@dataclass(frozen=True)
class Kernel:
    name: str
    code: list[str]  # Instructions, without their predicates.
    registers: int
    stack_bytes: int

    def starting(self, prefix: str) -> list[str]:
        return [line for line in self.code if line.startswith(prefix)]


def read_kernels(program: str) -> list[Kernel]:
    tools = [str(path) for path in ROOT.glob("build/lint-venv/lib/*/site-packages/nvidia/*/bin")]
    environment = os.environ | {"PATH": os.pathsep.join([*tools, os.environ["PATH"]])}

    def dump(option: str) -> str:
        text = subprocess.check_output(["cuobjdump", "-arch=sm_90a", option, program], env=environment)
        return subprocess.check_output(["c++filt"], input=text).decode()

    usage = re.findall(r"Function (.*):\n\s*REG:(\d+) STACK:(\d+)", dump("-res-usage"))
    resources = {name: (int(registers), int(stack)) for name, registers, stack in usage}
    kernels = []
    for listing in dump("-sass").split("Function : ")[1:]:
        name = listing.partition("\n")[0]
        code = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+ )?(.*?) ?;", listing)
        kernels.append(Kernel(name, code, *resources[name]))
    return kernels


def common_faults(kernel: Kernel) -> Iterator[str]:
    if kernel.registers != REGISTERS:
        yield f"{kernel.registers} registers, not {REGISTERS}"
    if kernel.stack_bytes or kernel.starting("STL") or kernel.starting("LDL"):
        yield "it uses local memory"
    if len(kernel.starting("USETMAXREG")) != 2:
        yield "the warpgroups do not trade registers"
    if kernel.starting("MEMBAR.ALL.GPU") and "attention_backward" not in kernel.name:
        yield "it has a fence over the whole GPU"


def four_registers(first: str) -> set[int]:
    return set(range(int(first), int(first) + 4))


def operand_faults(kernel: Kernel) -> Iterator[str]:
    """Q is loaded once by LDSM and must stay put. P, which multiplies the transposed V, is rewritten."""
    loaded: set[int] = set()
    for line in kernel.starting("LDSM"):
        loaded |= four_registers(re.findall(r"\bR(\d+)", line)[0])
    for line in kernel.starting("HGMMA"):
        left = four_registers(re.findall(r"\bR(\d+)", line)[1])
        if ".tnspB" in line and left & loaded:
            yield f"P lies in Q's registers: {line}"
        if ".tnspB" not in line and not left <= loaded:
            yield f"Q is not where it was loaded: {line}"


def attention_faults(kernel: Kernel, direction: str, head_dim: int) -> Iterator[str]:
    for mark, expected in ATTENTION_MARKS[direction, head_dim].items():
        if (found := len(kernel.starting(mark))) != expected:
            yield f"{found} of {mark}, not {expected}"
    if direction == "forward":
        yield from operand_faults(kernel)


def gemm_faults(kernel: Kernel) -> Iterator[str]:
    """A letter for each mark: a step is `wa mmmM d r`, and pieces of the epilogue, `e`, lie between steps."""
    # FP8's wgrad waits for each step, to add it to its fp32 sums.
    pending = 0 if "e4m3" in kernel.name and "Fp32Epilogue" in kernel.name else 1
    letters = {
        r"SYNCS\.PHASECHK": "w",
        r"WARPGROUP\.ARRIVE": "a",
        r"[HQ]GMMA.*gsb0": "M",
        r"[HQ]GMMA": "m",
        rf"WARPGROUP\.DEPBAR\.LE gsb0, 0x{pending}": "d",
        r"SYNCS\.ARRIVE": "r",
        r"STSM|UTMASTG|UTMAREDG|MUFU\.EX2": "e",
    }
    marks = "".join(
        next((letter for pattern, letter in letters.items() if re.match(pattern, line)), "")
        for line in kernel.code
    )
    between = marks.split("wammmMdr")
    if len(between) < 3 or re.search("[mM]", "".join(between)):
        yield "its steps are not four wgmmas in flight together"
    elif not all("e" in part for part in between[1:-1]):
        yield "its epilogue does not run between the steps"
    if not kernel.starting("UTMALDG.3D.MULTICAST"):
        yield "it has no multicast load"
    if not kernel.starting("UTMAREDG" if "Fp32Epilogue" in kernel.name else "UTMASTG"):
        yield "it does not store by TMA"


def main(program: str) -> None:
    faults = []
    counts = {"attention": 0, "GEMM": 0}
    for kernel in read_kernels(program):
        if match := re.search(r"sm90::.*attention_(forward|backward)_kernel<\w+, (\d+)>", kernel.name):
            kind, found = "attention", attention_faults(kernel, match[1], int(match[2]))
        elif "sm90::gemm_kernel" in kernel.name:
            kind, found = "GEMM", gemm_faults(kernel)
        else:
            continue
        counts[kind] += 1
        faults += [f"{kernel.name}: {fault}" for fault in (*common_faults(kernel), *found)]
    faults += [f"{program} has no Hopper {kind} kernel" for kind, count in counts.items() if count == 0]
    if faults:
        sys.exit("\n".join(faults))
    print(f"All {counts['attention']} attention and {counts['GEMM']} GEMM kernels have their marks.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
