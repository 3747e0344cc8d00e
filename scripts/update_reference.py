#!/usr/bin/env python3
"""Writes the generated parts of docs/reference from the program: each section's keys, each command's help.

A part lies between the lines "<!-- generated: NAME -->" and "<!-- end -->". The rest is written by hand.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PART = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def key_tables(program: str) -> dict[str, str]:
    names, rule, *rows = subprocess.check_output([program, "--key-table"], text=True).splitlines(True)
    tables: dict[str, str] = {}
    for row in rows:
        section = row.removeprefix("| `").partition(".")[0]
        tables[section] = tables.get(section, names + rule) + row
    return tables


def help_texts(program: str) -> dict[str, str]:
    overview = subprocess.check_output([program, "--help"], text=True)
    texts = {"weft": overview}
    for command in re.findall(r"^  (\w+) ", overview, re.MULTILINE):
        text = subprocess.check_output([program, command, "--help"], text=True)
        # The keys have a page of their own.
        texts[command] = re.sub(r"\nThe run file's keys\..*(?=\nExample)", "", text, flags=re.DOTALL)
    return {name: f"```text\n{text}```\n" for name, text in texts.items()}


def filled(page: Path, parts: dict[str, str]) -> str:
    text = page.read_text()
    if unmatched := parts.keys() ^ {name for _, name, _ in PART.findall(text)}:
        sys.exit(f"{page} and the program do not both have: {', '.join(sorted(unmatched))}")
    return PART.sub(lambda part: f"{part[1]}\n{parts[part[2]]}\n{part[3]}", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a page is stale")
    parser.add_argument("--program", default=str(ROOT / "build/weft"))
    arguments = parser.parse_args()
    for name, parts in ("keys", key_tables(arguments.program)), ("commands", help_texts(arguments.program)):
        page = ROOT / f"docs/reference/{name}.md"
        text = filled(page, parts)
        if not arguments.check:
            page.write_text(text)
        elif text != page.read_text():
            sys.exit(f"{page} is out of date. Run scripts/update_reference.py.")


if __name__ == "__main__":
    main()
