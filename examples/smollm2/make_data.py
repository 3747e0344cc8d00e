#!/usr/bin/env python3
"""Writes made-up data for lora.toml and dpo.toml beside them: which of two numbers is the larger."""

import itertools
import json
import random
from pathlib import Path

HERE = Path(__file__).resolve().parent


def turn(role: str, content: str) -> list[dict[str, str]]:
    return [{"role": role, "content": content}]


def main() -> None:
    numbers = random.Random(0).sample(list(itertools.permutations(range(10, 100), 2)), 400)
    with (HERE / "chats.jsonl").open("w") as chats, (HERE / "pairs.jsonl").open("w") as pairs:
        for a, b in numbers:
            question = turn("user", f"Which is larger, {a} or {b}?")
            right, wrong = (turn("assistant", f"{pick(a, b)} is larger.") for pick in (max, min))
            print(json.dumps({"messages": question + right}), file=chats)
            print(json.dumps({"prompt": question, "chosen": right, "rejected": wrong}), file=pairs)


if __name__ == "__main__":
    main()
