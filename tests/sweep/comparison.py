"""Holds a finished run against the unbroken run on one rank."""

import json
import math
import struct
from array import array
from itertools import chain
from pathlib import Path
from typing import Any

Row = dict[str, Any]

# A key bias has no true gradient and hardly moves, so each element counts as having moved this far.
LEAST_UPDATE = 3e-5
MEASUREMENTS = {"time", "tokens_per_s", "mfu", "peak_memory_mib"}


class Mismatch(Exception):
    pass


def limits_for(precision: str, reorders_sums: bool) -> dict[str, float]:
    """The largest relative errors. Rounding stays below them, and a missing term is above."""
    exact = {"scored_tokens": 0, "lr": 1e-6, "aux_loss": 1e-4}
    if precision == "fp32":
        return exact | {"loss": 1e-5, "z_loss": 1e-5, "grad_norm": 1e-4, "update": 2e-3}
    if not reorders_sums:
        return exact | {"loss": 1e-3, "grad_norm": 1e-2, "update": 0.05}
    # A token's sum in another order flips some roundings of 2^-4, and a few layers on the two runs' errors
    # are unrelated. In a tensor whose gradient is small, they can be as large as that.
    return exact | {"loss": 0.05, "grad_norm": 0.25, "whole_update": 0.4}


def read_rows(run: Path) -> list[Row]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def read_weights(run: Path) -> dict[str, "array[float]"]:
    raw = (run / "exported/model.safetensors").read_bytes()
    base = 8 + struct.unpack_from("<Q", raw)[0]
    entries = json.loads(raw[8:base])
    entries.pop("__metadata__", None)
    spans = {name: entry["data_offsets"] for name, entry in entries.items()}
    return {name: array("f", raw[base + begin : base + end]) for name, (begin, end) in spans.items()}


def compare_steps(expected: list[Row], rows: list[Row], limits: dict[str, float]) -> dict[str, float]:
    if [row["step"] for row in rows] != [row["step"] for row in expected]:
        raise Mismatch(f"the metrics have steps {[row['step'] for row in rows]}")
    worst = dict.fromkeys((key for key in limits if "update" not in key), 0.0)
    for want, got in zip(expected, rows, strict=True):
        if want.get("skipped") or got.get("skipped"):
            raise Mismatch(f"step {want['step']} was skipped")
        if got.get("expert_load") != want.get("expert_load"):
            raise Mismatch(
                f"step {want['step']} routed otherwise, by a fault or a flipped near-tie: expert_load is "
                f"{got.get('expert_load')}, not {want.get('expert_load')}"
            )
        for key in worst:
            error = abs(got.get(key, 0) - want.get(key, 0)) / (abs(want.get(key, 0)) or 1)
            if not error <= limits[key]:
                raise Mismatch(f"step {want['step']} has {key} {got.get(key)}, not {want.get(key)}")
            worst[key] = max(worst[key], error)
    return worst


def compare_updates(start: Path, reference: Path, run: Path, limits: dict[str, float]) -> dict[str, float]:
    """Tensor by tensor, or if `limits` has a "whole_update" all as one."""
    before, expected, weights = read_weights(start), read_weights(reference), read_weights(run)
    if weights.keys() != expected.keys():
        raise Mismatch(f"the tensors' names differ: {sorted(weights.keys() ^ expected.keys())[:4]}")
    key = "update" if "update" in limits else "whole_update"
    if key == "whole_update":
        before, expected, weights = (
            {"the model": array("f", chain(*map(tensors.__getitem__, expected)))}
            for tensors in (before, expected, weights)
        )
    worst = 0.0
    for name, want in expected.items():
        update = max(math.dist(want, before[name]), LEAST_UPDATE * math.sqrt(len(want)))
        error = math.dist(weights[name], want) / update
        if not error <= limits[key]:
            raise Mismatch(f"the update of {name} is off by {error:.2e} of its size")
        worst = max(worst, error)
    return {key: worst}


def check_resumed(run: Path) -> None:
    if (run / "metrics-earlier-1.jsonl").exists():
        raise Mismatch("the second leg started over instead of resuming")


def compare_bits(reference: Path, run: Path) -> None:
    """Takes two exported run folders."""
    check_resumed(run)
    for want, got in zip(read_rows(reference), read_rows(run), strict=True):
        if want.get("skipped"):
            raise Mismatch(f"step {want['step']} was skipped")
        for key in sorted((want.keys() | got.keys() | {"gradient_checksum"}) - MEASUREMENTS):
            if got.get(key) != want.get(key, "absent"):
                raise Mismatch(f"step {want['step']} has {key} {got.get(key)}, not {want.get(key)}")
    weights = read_weights(run)
    for name, values in read_weights(reference).items():
        if weights[name].tobytes() != values.tobytes():
            raise Mismatch(f"{name} has other bits")


def compare(start: Path, reference: Path, run: Path, limits: dict[str, float]) -> dict[str, float]:
    """Takes three exported run folders, and returns the worst error of each kind."""
    check_resumed(run)
    worst = compare_steps(read_rows(reference), read_rows(run), limits)
    return worst | compare_updates(start, reference, run, limits)
