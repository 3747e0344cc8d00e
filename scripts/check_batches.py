"""Check for scripts/lint that the unity build hides nothing.

A folder's sources are compiled as one. So a file could lean on its neighbour's includes, and a neighbour's
file-local function could win an overload in silence.

usage: check_batches.py FILE...     those outside the product's batches are passed over
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# clang-format starts a declaration in the first column. Other clashes than those of functions do not compile.
FUNCTION = re.compile(r"^(?!static_assert|using|template)[\w\[][^\n=(;{]*?[ &*>](\w+)\(", re.MULTILINE)


def batches() -> Iterator[tuple[list[Path], list[str]]]:
    """The sources of each of the product's batches, and the compiler's flags."""
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        if unit.parent.name == "Unity" and not unit.is_relative_to(BUILD / "tests"):
            words = shlex.split(entry["command"])
            sources = [Path(name) for name in re.findall(r'#include "(.*)"', unit.read_text())]
            yield sources, words[1 : words.index("-o")]


def clashes(sources: list[Path]) -> Iterator[str]:
    owners = defaultdict(set)
    for source in sources:
        for body in UNNAMED_NAMESPACE.findall(source.read_text()):
            for name in FUNCTION.findall(body):
                owners[name].add(str(source.relative_to(ROOT)))
    for name, files in owners.items():
        if len(files) > 1:
            yield f"{' and '.join(sorted(files))} share a batch, and each has a function {name}; rename one\n"


def errors_alone(path: Path, flags: list[str]) -> str:
    command = ["clang++-19", *flags, "-w", "-fsyntax-only", "-ferror-limit=3", "-xc++", str(path)]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    problem = f"{path.relative_to(ROOT)} does not compile alone:\n{result.stderr}"
    return problem if result.returncode != 0 else ""


def main() -> int:
    named = {Path(name).resolve() for name in sys.argv[1:]}
    problems: list[str] = []
    alone: dict[Path, list[str]] = {}
    for sources, flags in batches():
        if named.intersection(sources):
            problems += clashes(sources)
        # A source includes its own header first, and so checks that too.
        headers = [path for path in sources[0].parent.glob("*.hpp") if path.with_suffix(".cpp") not in named]
        alone |= dict.fromkeys(named.intersection(sources + headers), flags)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems += filter(None, pool.map(errors_alone, alone, alone.values()))
    print("".join(problems), end="")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
