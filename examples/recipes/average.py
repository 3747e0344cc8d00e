#!/usr/bin/env python3
"""Writes a model folder whose weights are the mean of several checkpoints of one run.

usage: average.py EXPORT OUT CHECKPOINT...

EXPORT is the last CHECKPOINT's, from weft export --dtype fp32. It gives the config, the tokenizer
and the tensors' shapes. OUT must be new.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from safetensors.numpy import load_file, save_file


def mean(indexes: list[h5py.File], name: str, exported: np.ndarray) -> np.ndarray:
    last = indexes[-1]["model"].get(name)
    if last is None or not np.array_equal(last[...].ravel(), exported.ravel()):
        sys.exit(
            f"{name} differs between the export and the last checkpoint. Export that checkpoint in fp32. "
            "If you did, the export merges or stacks this tensor: average exports instead."
        )
    total = sum(index["model"][name][...].astype(np.float64) for index in indexes)
    if not np.isfinite(total).all():
        sys.exit(f"{name} is not finite. weft inspect CHECKPOINT --check finds a missing shard.")
    return np.reshape(total / len(indexes), exported.shape).astype(np.float32)


def main(export: Path, out: Path, *checkpoints: Path) -> None:
    files = sorted(export.glob("model*.safetensors"))
    if not files or out.exists():
        sys.exit(f"{out} exists already." if files else f"{export} has no model*.safetensors.")
    indexes = [h5py.File(checkpoint / "index.h5", "r") for checkpoint in checkpoints]
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        partial = Path(scratch, "model")
        shutil.copytree(export, partial, ignore=shutil.ignore_patterns("*.safetensors", "weft_export.json"))
        for file in files:
            tensors = {name: mean(indexes, name, exported) for name, exported in load_file(file).items()}
            save_file(tensors, partial / file.name, metadata={"format": "pt"})
        partial.rename(out)
    print(f"{out} holds the mean of {len(indexes)} checkpoints")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
