#!/usr/bin/env python3
"""Measure the planner's first choice on two ranks against the other main layouts.

Exits 1 if, on some workload, it is not within 10% of the fastest.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import measure

RANKS = 2
WITHIN = 0.9
HEADINGS = ("Workload", "Layout", "Predicted tokens/s", "Measured", "Of the fastest")
# What a layout below does not name is left to the planner.
PLAIN = {"parallel.tp": 1, "parallel.sp": 1, "parallel.pp": 1, "parallel.ep": 1}
LAYOUTS: dict[str, dict[str, int | str]] = {
    "dp=2": {"parallel.zero": 0},
    "dp=2 zero=1": {"parallel.zero": 1},
    "tp=2": {"parallel.tp": 2, "parallel.tp_mode": "all_reduce"},
    "tp=2 reduce_scatter": {"parallel.tp": 2, "parallel.tp_mode": "reduce_scatter"},
    "sp=2": {"parallel.sp": 2},
    "pp=2": {"parallel.pp": 2},
    "ep=2": {"parallel.ep": 2},
}


def as_words(settings: dict[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


def best_plan(weft: Path, workload: measure.Workload, held: Sequence[str] = ()) -> Any:
    command = [str(weft.absolute()), "plan", str(workload.folder / "run.toml"), f"--ranks={RANKS}"]
    command += ["--gpu=cpu", "--json", *(f"--{setting}" for setting in held)]
    return json.loads(subprocess.check_output(command))[0]


def suits(workload: measure.Workload, layout: dict[str, int | str]) -> bool:
    if "parallel.ep" in layout and "num_experts_per_tok" not in workload.config:
        return False
    # Of a single sequence, a second data or pipeline rank could take no share at the same time.
    return workload.global_batch > 1 or "parallel.tp" in layout or "parallel.sp" in layout


def compare(weft: Path, workload: measure.Workload, rounds: int, steps: int) -> tuple[list[list[str]], float]:
    """The table's rows, and the first choice's share of the fastest speed."""
    first = best_plan(weft, workload)
    plans = {
        name: best_plan(weft, workload, as_words(PLAIN | layout))
        for name, layout in LAYOUTS.items()
        if suits(workload, layout)
    }
    choice = next((name for name, plan in plans.items() if plan["settings"] == first["settings"]), "another")
    plans[choice] = first
    # Other work on the machine only ever slows a run, so each layout's best round counts.
    speeds = dict.fromkeys(plans, 0.0)
    for _ in range(rounds):
        for name, plan in plans.items():
            settings = [*as_words(plan["settings"]), f"train.steps={steps}"]
            speed = measure.run_weft(weft, workload, RANKS, settings).tokens_per_s
            print(f"{workload.name}, {name}: {speed:,.0f} tokens/s", file=sys.stderr)
            speeds[name] = max(speeds[name], speed)
    fastest = max(speeds.values())
    rows = [
        [
            f"`{workload.name}`",
            f"**{name}**, the first choice" if name == choice else name,
            f"{plan['tokens_per_s']:,.0f}",
            f"{speeds[name]:,.0f}",
            f"{speeds[name] / fastest:.0%}",
        ]
        for name, plan in plans.items()
    ]
    return rows, speeds[choice] / fastest


def main() -> None:
    parser = measure.argument_parser(__doc__)
    parser.add_argument("workloads", nargs="*", type=measure.Workload, help="default: all")
    parser.add_argument(
        "--steps", type=measure.positive, default=2, help="the first is not timed (default: 2)"
    )
    arguments = parser.parse_args()

    rows: list[list[str]] = []
    shares: dict[str, float] = {}
    for workload in arguments.workloads or map(measure.Workload, measure.workload_names()):
        own_rows, shares[workload.name] = compare(arguments.weft, workload, arguments.rounds, arguments.steps)
        rows += own_rows
    measure.print_table(HEADINGS, rows, arguments.rounds)
    print()
    for name, share in shares.items():
        print(f"{name}: the first choice is {'' if share >= WITHIN else 'NOT '}within 10% of the fastest")
    sys.exit(0 if min(shares.values()) >= WITHIN else 1)


if __name__ == "__main__":
    main()
