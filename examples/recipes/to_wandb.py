#!/usr/bin/env python3
"""Copies a run's settings and metrics to Weights & Biases, as a new run there.

usage: to_wandb.py RUN_DIR     WANDB_PROJECT and W&B's other variables apply
"""

import json
import sys
import tomllib
from pathlib import Path

import wandb


def main(folder: Path) -> None:
    settings = tomllib.loads((folder / "run.toml").read_text())
    with wandb.init(name=folder.resolve().name, config=settings) as run:
        for line in (folder / "metrics.jsonl").read_text().splitlines(keepends=True):
            if line.endswith("\n"):  # A running job may be halfway through its last row.
                row = json.loads(line)
                run.log(row, step=row["step"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
