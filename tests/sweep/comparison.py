"""Holds a finished run against the unbroken run on one rank."""

import json
import math
import struct
from array import array
from pathlib import Path
from typing import Any

Row = dict[str, Any]

# The largest relative errors. fp32 rounding stays below them, and a missing term is far above.
STEP_LIMITS = {"scored_tokens": 0, "lr": 1e-6, "loss": 1e-5, "aux_loss": 1e-4, "grad_norm": 1e-4}
UPDATE_LIMIT = 2e-3
# A key bias has no true gradient and hardly moves, so each element counts as having moved this far.
LEAST_UPDATE = 3e-5


class Mismatch(Exception):
    pass


def read_rows(run: Path) -> list[Row]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def read_weights(run: Path) -> dict[str, "array[float]"]:
    raw = (run / "exported/model.safetensors").read_bytes()
    base = 8 + struct.unpack_from("<Q", raw)[0]
    entries = json.loads(raw[8:base])
    entries.pop("__metadata__", None)
    spans = {name: entry["data_offsets"] for name, entry in entries.items()}
    return {name: array("f", raw[base + begin : base + end]) for name, (begin, end) in spans.items()}


def compare_steps(expected: list[Row], rows: list[Row]) -> dict[str, float]:
    if [row["step"] for row in rows] != [row["step"] for row in expected]:
        raise Mismatch(f"the metrics have steps {[row['step'] for row in rows]}")
    worst = dict.fromkeys(STEP_LIMITS, 0.0)
    for want, got in zip(expected, rows, strict=True):
        if want.get("skipped") or got.get("skipped"):
            raise Mismatch(f"step {want['step']} was skipped")
        if got.get("expert_load") != want.get("expert_load"):
            raise Mismatch(
                f"step {want['step']} routed otherwise, by a fault or a flipped near-tie: expert_load is "
                f"{got.get('expert_load')}, not {want.get('expert_load')}"
            )
        for key, limit in STEP_LIMITS.items():
            error = abs(got.get(key, 0) - want.get(key, 0)) / (abs(want.get(key, 0)) or 1)
            if not error <= limit:
                raise Mismatch(f"step {want['step']} has {key} {got.get(key)}, not {want.get(key)}")
            worst[key] = max(worst[key], error)
    return worst


def compare_updates(start: Path, reference: Path, run: Path) -> float:
    before, expected, weights = read_weights(start), read_weights(reference), read_weights(run)
    if weights.keys() != expected.keys():
        raise Mismatch(f"the tensors' names differ: {sorted(weights.keys() ^ expected.keys())[:4]}")
    worst = 0.0
    for name, want in expected.items():
        update = max(math.dist(want, before[name]), LEAST_UPDATE * math.sqrt(len(want)))
        error = math.dist(weights[name], want) / update
        if not error <= UPDATE_LIMIT:
            raise Mismatch(f"the update of {name} is off by {error:.2e} of its size")
        worst = max(worst, error)
    return worst


def compare(start: Path, reference: Path, run: Path) -> dict[str, float]:
    """Takes three exported run folders, and returns the worst error of each kind."""
    if (run / "metrics-earlier-1.jsonl").exists():
        raise Mismatch("the second leg started over instead of resuming")
    worst = compare_steps(read_rows(reference), read_rows(run))
    return worst | {"update": compare_updates(start, reference, run)}
