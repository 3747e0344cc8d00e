#!/usr/bin/env python3
"""Checks that each link of the manual leads to a file and a heading. Addresses on the web are not fetched.

usage: scripts/check_links.py [ROOT]     the checkout, or an installation's share/weft
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

SOURCE_FOLDERS = ("benchmarks", "cmake", "cuda", "io", "mpi", "scripts", "slurm", "src", "tests")


def pages(root: Path) -> list[Path]:
    folders = (".", "benchmarks", "examples")
    return [*(root / folder / "README.md" for folder in folders), *root.glob("docs/**/*.md")]


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> Iterator[str]:
    """As GitHub names them."""
    seen: Counter[str] = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        name = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def links(root: Path) -> Iterator[tuple[Path, Path, str]]:
    """The file that holds each link, the folder that it starts from, and its target."""
    for page in pages(root):
        for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            yield page, page.parent, target
    sources = [file for folder in SOURCE_FOLDERS for file in root.glob(f"{folder}/**/*")]
    for file in [*root.glob("*"), *sources]:
        if file.is_file() and file.suffix != ".md":
            for target in re.findall(rb"docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_bytes()):
                yield file, root, target.decode()


def broken_links(root: Path) -> Iterator[str]:
    reached = {root / "README.md"}
    for file, folder, target in links(root):
        path, _, anchor = target.partition("#")
        goal = (folder / path).resolve() if path else file
        if not goal.exists() or (anchor and anchor not in anchors(goal)):
            yield f"{file.relative_to(root)}: {target} leads nowhere"
        if file == root / "README.md":
            reached.add(goal)
    for page in set(pages(root)) - reached:
        yield f"README.md has no link to {page.relative_to(root)}"


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(broken_links(folder.resolve())) or None)
