#!/usr/bin/env python3
"""Set `weft plan`'s predictions beside the published speeds in published.toml, as a Markdown table.

It needs no GPU. benchmarks/README.md has the sources.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import measure

HEADINGS = ("Source", "Model", "GPUs", "Batch × length", "Layout", "Published", "Predicted", "Error", "Use")
# What a case does not name is held fixed too, so that the planner has nothing to choose.
PLAIN_LAYOUT = {
    "tp": 1,
    "tp_mode": "all_reduce",
    "sp": 1,
    "pp": 1,
    "schedule": "1f1b",
    "chunks": 1,
    "ep": 1,
    "zero": 0,
}
# Other trainers save other activations, so a published layout need not fit in weft. Only speed is compared.
AMPLE_MEMORY_GIB = 1000
# Fitted like the A100's share of the peak, for a card that has no preset.
OTHER_CARDS = {"H100, 500 W": 0.46}
FIT_ROUNDS = 8


def efficiencies(share: float) -> dict[str, float]:
    """As `gpu_time` in src/plan/time_constants.hpp sets them."""
    return {
        "product_efficiency": share,
        "attention_efficiency": share * 2 / 3,
        "product_half_size": 128,
        "attention_half_length": 512,
        "activation_cost": 1,
    }


class Case:
    def __init__(self, entry: Mapping[str, Any], config: Mapping[str, Any]) -> None:
        self.entry, self.config = entry, config
        self.card: str = entry["gpu"].upper() + (f", {entry['watts']} W" if "watts" in entry else "")
        self.fitted: bool = entry.get("fitted", False)
        self.layout: dict[str, Any] = PLAIN_LAYOUT | entry["parallel"]
        self.layout["zero_size"] = entry["gpus"] // (self.layout["tp"] * self.layout["pp"])

    def published(self) -> float:
        """Tokens/s on each GPU."""
        entry, config, seq_len = self.entry, self.config, self.entry["seq_len"]
        if "model_tflops" in entry:
            return entry["model_tflops"] * 1e12 / sum(measure.model_flops(config, seq_len))
        if "sc21_tflops" in entry:
            # Equation 3 of that paper counts recomputation, and the whole attention matrix.
            layers, width = config["n_layer"], config["n_embd"]
            flops = layers * width * (96 * width + 16 * seq_len) + 6 * width * config["vocab_size"]
            return entry["sc21_tflops"] * 1e12 / flops
        return entry["tokens_per_s"]

    def plan_command(self, weft: Path, folder: Path) -> list[str]:
        """Writes the files that the command reads into `folder`."""
        entry = self.entry
        (folder / "config.json").write_text(json.dumps(self.config))
        (folder / "run.toml").write_text(
            '[model]\nconfig = "config.json"\n'
            f'[data]\ntrain = "synthetic"\nseq_len = {entry["seq_len"]}\n'
            '[train]\nsteps = 1000\nprecision = "bf16"\n'
        )
        command = [str(weft.absolute()), "plan", str(folder / "run.toml"), "--json", f"--gpu={entry['gpu']}"]
        command += [f"--ranks={entry['gpus']}", f"--memory-gib={AMPLE_MEMORY_GIB}"]
        command += [f"--train.{key}={value}" for key, value in entry["train"].items()]
        return command + [f"--parallel.{key}={value}" for key, value in self.layout.items()]

    def predicted(self, weft: Path, constants: Mapping[str, float]) -> float:
        """Tokens/s on each GPU."""
        with tempfile.TemporaryDirectory() as scratch:
            command = [*self.plan_command(weft, Path(scratch)), f"--constants={json.dumps(constants)}"]
            try:
                result = subprocess.run(command, capture_output=True, text=True)
            except OSError as error:
                sys.exit(f"cannot start {command[0]}: {error.strerror}")
        if result.returncode != 0:
            sys.exit(f"{result.stderr}\nexit status {result.returncode} from: {shlex.join(command)}")
        plans = json.loads(result.stdout)
        if len(plans) != 1:
            sys.exit(f"{len(plans)} plans, where every key should be fixed, from: {shlex.join(command)}")
        return plans[0]["tokens_per_s"] / self.entry["gpus"]

    def description(self) -> list[str]:
        entry, train = self.entry, self.entry["train"]
        layout = [f"{key} {self.layout[key]}" for key in ("tp", "pp", "chunks", "ep") if self.layout[key] > 1]
        return [
            entry["source"],
            entry["model"],
            f"{entry['gpus']:,} {self.card}",
            f"{train['global_batch']:,} × {entry['seq_len']:,}",
            ", ".join([*layout, f"ZeRO {self.layout['zero']}", train["recompute"]]),
        ]


def read_cases() -> list[Case]:
    table = tomllib.loads((measure.HERE / "published.toml").read_text())
    return [Case(entry, table["models"][entry["model"]]) for entry in table["cases"]]


def fit_share(weft: Path, cases: Sequence[Case]) -> float:
    """The share of the peak at which the geometric mean of predicted over published is 1."""
    share = 0.75
    for _ in range(FIT_ROUNDS):
        ratios = [case.predicted(weft, efficiencies(share)) / case.published() for case in cases]
        share = min(1, share / statistics.geometric_mean(ratios))
    return share


def print_fit(weft: Path, cases: Sequence[Case]) -> None:
    for card in sorted({case.card for case in cases}):
        print(f"{card}: {fit_share(weft, [case for case in cases if case.card == card]):.2f}")


def summary(name: str, errors: Sequence[float]) -> str:
    mean, worst = statistics.mean(map(abs, errors)), max(errors, key=abs)
    return f"- {name}: {len(errors)} cases, mean absolute error {mean:.0%}, worst {worst:+.0%}."


def print_comparison(weft: Path, cases: Sequence[Case]) -> None:
    rows = []
    errors: dict[str, list[float]] = {"fitted": [], "held out": []}
    for case in cases:
        constants = efficiencies(OTHER_CARDS[case.card]) if case.card in OTHER_CARDS else {}
        published, predicted = case.published(), case.predicted(weft, constants)
        error, use = predicted / published - 1, "fitted" if case.fitted else "held out"
        errors[use].append(error)
        speeds = [f"{speed:,.{1 if speed < 100 else 0}f}" for speed in (published, predicted)]
        rows.append([*case.description(), *speeds, f"{error:+.0%}", use])
    measure.print_markdown(HEADINGS, rows)
    print("", *(summary(use.capitalize(), found) for use, found in errors.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    measure.add_weft_argument(parser)
    parser.add_argument("--fit", action="store_true", help="print the shares that suit the fitted cases")
    arguments = parser.parse_args()
    if arguments.fit:
        print_fit(arguments.weft, [case for case in read_cases() if case.fitted])
    else:
        print_comparison(arguments.weft, read_cases())


if __name__ == "__main__":
    main()
