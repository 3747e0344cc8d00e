#!/usr/bin/env python3
"""Store what a release writes, and what it answers when it goes on, for tests/cli/released_test.py.

usage: scripts/record_release.py PROGRAM tests/released/COMMIT

First copy `inputs` there from the last release's folder, and add cases below for what is new. A folder holds
its own commands, so older ones are never written again. WEFT_MPIEXEC is as in tests/cli/harness.py.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

# Run folders hold absolute paths, so they are written in a place that says nothing of the machine.
ORIGIN = Path("/tmp/weft-release")
ANY = "<any>"
# Only their presence is recorded. Perplexity magnifies the rounding of the loss, which is compared.
UNSTABLE_FIELDS = {"tokens_per_s", "peak_memory_mib", "perplexity"}


@dataclass
class Command:
    line: str
    ranks: int = 0  # 0 for no launcher.
    result: str = ""  # The file or folder to compare, or "-" for standard output.
    status: int = 0


def tokenize(out: str) -> list[Command]:
    options = {"loom": "--threads 1", "dye": "--field text", "chats": "--chat-template chatml"}
    lines = [
        f"tokenize inputs/{name}.jsonl --tokenizer inputs/tokenizer --out {out}/{name} {option}"
        for name, option in options.items()
    ]
    return [*map(Command, lines[:-1]), Command(lines[-1], result=out)]


STOP = "--train.stop_after=3"
STORE = [
    *tokenize("tokens"),
    Command(f"train inputs/sharded.toml {STOP} --parallel.tp=2 --parallel.pp=2 --parallel.zero=1", 8),
    Command(f"train inputs/experts.toml {STOP} --parallel.ep=2 --parallel.zero=3", 2),
    Command(f"train inputs/fp16.toml {STOP}"),
    Command("export runs/sharded model --dtype bf16"),
    Command(f"train inputs/chat.toml {STOP}"),
]
# By run: the other ranks and layout that it also resumes on.
RESUME = {
    "sharded": (2, "--parallel.zero=3"),
    "experts": (4, "--parallel.ep=4"),
    "fp16": (2, "--parallel.tp=2"),
    "chat": (2, "--parallel.pp=2"),
}


def cases() -> dict[str, list[Command]]:
    """Each starts from a fresh copy. Names matter: "fp16" first widens the tolerance, and see `copy_for`."""

    def train(run: str, options: str, status: int = 0) -> Command:
        return Command(f"train inputs/{run}.toml --train.out=new {options}", 0, "new/metrics.jsonl", status)

    found = {}
    for run, (ranks, layout) in RESUME.items():
        metrics = f"runs/{run}/metrics.jsonl"
        found[f"{run}: read"] = [
            Command(f"inspect runs/{run} --json", result="-"),
            Command(f"inspect runs/{run}/checkpoints/step-000003 --check"),
            Command(f"eval inputs/{run}.toml", result="-"),
            Command(f"report runs/{run}", result=f"runs/{run}/report.html"),
            Command(f"export runs/{run} default", result="default"),
            Command(f"export runs/{run} master --dtype fp32", result="master"),
        ]
        found[f"{run}: resume"] = [
            Command(f"train inputs/{run}.toml", result=metrics),
            Command(f"train inputs/{run}.toml --train.seed=1", status=2),
            Command(f"stop runs/{run} --wait"),
            Command(f"rewind runs/{run} --to 3", result=metrics),
        ]
        found[f"{run}: other ranks"] = [Command(f"train inputs/{run}.toml {layout}", ranks, metrics)]
        found[f"{run}: in place"] = [
            Command(f"inspect runs/{run} --step 2 --json", result="-"),
            Command(f"train runs/{run}/run.toml --print-settings", result="-"),
        ]
    found["chat: in place"].append(
        Command("train runs/chat/run.toml --train.stop_after=5", result="runs/chat/metrics.jsonl")
    )
    overflow = "--loss_scale.min=16777216 --train.max_bad_steps=1"
    return found | {
        "token files": [
            *(Command(f"inspect tokens/{name} --json", result="-") for name in ("loom", "dye", "chats")),
            train("chat", "--data.train=tokens/chats --train.steps=2"),
            Command("train inputs/fp16.toml --train.out=other --data.train=tokens/loom", status=2),
        ],
        "tokenize again": tokenize("again"),
        "model folder": [
            Command("inspect model --json", result="-"),
            Command("generate model --prompt The --temperature 0 --max-tokens 4 --device cpu", result="-"),
            train("chat", "--data.train=tokens/loom --train.steps=2"),
        ],
        "branch": [train("chat", "--model.from=runs/chat --model.carry=all")],
        "fresh weights": [train("sharded", "--train.steps=3")],
        "fp16: failure": [train("fp16", overflow, status=1)],
    }


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def stable(row: dict[str, Any]) -> dict[str, Any]:
    return {field: ANY if field in UNSTABLE_FIELDS else value for field, value in row.items()}


def tensors(raw: bytes) -> dict[str, str]:
    (size,) = struct.unpack_from("<Q", raw)
    header, data = json.loads(raw[8 : 8 + size]), raw[8 + size :]
    header.pop("__metadata__", None)
    return {
        name: f"{entry['dtype']} {entry['shape']} {digest(data[slice(*entry['data_offsets'])])}"
        for name, entry in header.items()
    }


def file_facts(path: Path) -> Any:
    if path.is_dir():
        return {child.name: file_facts(child) for child in sorted(path.iterdir())}
    raw = path.read_bytes()
    if path.suffix == ".safetensors":
        return tensors(raw)
    if path.suffix == ".jsonl":
        return [stable(json.loads(line)) for line in raw.splitlines()]
    if path.suffix == ".html":
        (shown,) = json.loads(raw.split(b'id="data">')[1].split(b"</script>")[0])["runs"]
        loss = shown["metrics"]["curves"]["loss"]
        return {"loss": loss, "starts": len(shown["launches"]), "notes": shown["notes"]}
    if path.suffix == ".info" or path.name.endswith("config.json"):
        return json.loads(raw)
    return digest(raw)


def facts(command: Command, output: str, folder: Path) -> Any:
    """What a command that ran in `folder` has left, as JSON values that hold in any folder."""
    if command.result != "-":
        return file_facts(folder / command.result) if command.result else None
    output = output.replace(str(folder), ".")
    if "--print-settings" in command.line:
        return tomllib.loads(output)
    if command.line.startswith("generate"):
        return output
    answer = stable(json.loads(output))
    if "windows" in answer:  # The rest of a sequence is prose.
        answer["windows"] = [sequence | {"source": ANY} for sequence in answer["windows"]]
    return answer


def copy_for(case: str, stored: Path, folder: Path) -> None:
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    if case.endswith("in place"):
        # These two files name the data by absolute path, so they serve only a run that has not moved.
        for path in [*folder.glob("runs/*/launches.jsonl"), *folder.glob("runs/*/run.toml")]:
            path.write_bytes(path.read_bytes().replace(bytes(ORIGIN), bytes(folder)))


def listed(help_text: str) -> list[str]:
    """The commands, flags, keys and `key=choice` that a help text offers."""
    names = []
    for name, meaning in re.findall(r"^  ([\w.-]+)(.*(?:\n   .*)*)", help_text, re.MULTILINE):
        choices = re.search(r"One of (.*?)\.", " ".join(meaning.split()))
        names += [name, *(f"{name}={word}" for word in (re.split(", | or ", choices[1]) if choices else []))]
    return names


def run(program: Path, command: Command, folder: Path) -> str:
    launcher = shlex.split(os.environ.get("WEFT_MPIEXEC", "mpiexec --oversubscribe --bind-to none -n"))
    words = [*([*launcher, str(command.ranks)] if command.ranks else []), str(program), *command.line.split()]
    environment = os.environ | {"WEFT_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, errors="replace")
    if done.returncode != command.status:
        sys.exit(f"weft {command.line} exited {done.returncode}, not {command.status}:\n{done.stderr}")
    return done.stdout


def record(program: Path, stored: Path) -> None:
    ORIGIN.mkdir()
    try:
        shutil.copytree(stored / "inputs", ORIGIN / "inputs")
        for command in STORE:
            run(program, command, ORIGIN)
        for name in ("tokens", "runs", "model"):
            shutil.copytree(ORIGIN / name, stored / name)
    finally:
        shutil.rmtree(ORIGIN)

    names = listed(run(program, Command("--help"), stored))
    offered = {name: " ".join(listed(run(program, Command(f"{name} --help"), stored))) for name in names}
    answers: dict[str, list[dict[str, Any]]] = {}
    for case, commands in cases().items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve()
            copy_for(case, stored, folder)
            answers[case] = [
                {"command": asdict(command), "facts": facts(command, run(program, command, folder), folder)}
                for command in commands
            ]
    (stored / "expected.json").write_text(json.dumps({"help": offered, "cases": answers}, indent=1) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    target = Path(sys.argv[2]).resolve()
    if [path.name for path in target.glob("*")] != ["inputs"]:
        sys.exit(f"{target} must hold `inputs` and nothing else")
    record(Path(sys.argv[1]).resolve(), target)
