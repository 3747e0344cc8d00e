#!/usr/bin/env python3
"""Compare the newer families with transformers on a CPU, and time Qwen3.5 at ten times the length.

Qwen3.5's attention layers are quadratic in the length, so it is also timed with delta nets alone.
"""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import measure
import speed
from measure import Workload

FAMILIES = measure.WORKLOADS / "families"
LENGTHS = (2048, 20480)


def length_rows(weft: Path, name: str, workload: Workload, rounds: int) -> list[str]:
    def settings(length: int) -> list[str]:
        return [f"data.seq_len={length}", "train.global_batch=1", "train.steps=3"]

    runs = {str(length): partial(measure.run_weft, weft, workload, 1, settings(length)) for length in LENGTHS}
    short, long = measure.alternate(runs, rounds).values()
    seconds = LENGTHS[0] / short.tokens_per_s, LENGTHS[1] / long.tokens_per_s
    return [
        name,
        *(f"{each:.2f}" for each in (*seconds, seconds[1] / seconds[0])),
        *(speed.amount(each.peak_memory_mib) for each in (short, long)),
        speed.ratio(long.peak_memory_mib, short.peak_memory_mib),
    ]


def print_lengths(weft: Path, rounds: int) -> None:
    hybrid = Workload(str(FAMILIES / "qwen3.5-small"))
    rows = [length_rows(weft, "As it is", hybrid, rounds)]
    with tempfile.TemporaryDirectory() as folder:
        layers = {"layer_types": ["linear_attention"] * hybrid.config["num_hidden_layers"]}
        Path(folder, "config.json").write_text(json.dumps(hybrid.config | layers))
        shutil.copy(hybrid.folder / "run.toml", folder)
        rows.append(length_rows(weft, "Delta nets alone", Workload(folder), rounds))
    headings = [
        [f"{unit}, {length:,} tokens" for length in LENGTHS] + ["Ratio"] for unit in ("Seconds", "MiB")
    ]
    measure.print_markdown([f"`{hybrid.name}`", *headings[0], *headings[1]], rows)


def main() -> None:
    parser = measure.argument_parser(__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter with torch and transformers")
    parser.add_argument("--peers", nargs="+", choices=("eager", "compiled"), default=["eager", "compiled"])
    arguments = parser.parse_args()
    names = [speed.WEFT, *(speed.PEER_NAMES[peer] for peer in arguments.peers)]
    rows = []
    for folder in sorted(FAMILIES.iterdir()):
        workload = Workload(str(folder))
        workload.steps = 1 + speed.CPU_STEPS
        results = speed.compare(arguments, workload, libraries=None, profiled=False).results
        rates = [results[name].tokens_per_s for name in names]
        rows.append([f"`{workload.name}`", *map(speed.amount, rates), speed.ratio(rates[0], max(rates[1:]))])
    measure.print_table(["Tokens/s", *names, "weft / the faster PyTorch"], rows, arguments.rounds)
    print()
    print_lengths(arguments.weft, arguments.rounds)


if __name__ == "__main__":
    main()
