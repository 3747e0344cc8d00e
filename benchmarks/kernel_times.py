"""Where a GPU's time goes in a step of weft, from the lines that kernel_trace writes."""

import re
from collections.abc import Iterable

# The first pattern that a kernel's name matches gives its kind. cuBLASLt's kernels have several names.
KINDS = {
    "GEMM": "gemm|nvjet|cutlass|splitKreduce",
    "Attention backward": "attention_(backward|d)",
    "Attention forward": "attention",
    "Norms, bias gradients": "norm_(backward_)?kernel|column_|bias_dropout",
    "RoPE": "rope",
    "Activations": "activate",
    "Quantising": "quantize",
    "Loss": "cross_entropy|softmax_stats",
    "Routing, lookups": "route|sort_|balance_loss|unpermute|lookup",
    "Clipping, AdamW": "squares|total_|gradient_factor|adamw",
    "Copies, fills, other": "",
}
IDLE = "Idle"


def kind_of(name: str) -> str:
    return next(kind for kind, pattern in KINDS.items() if re.search(pattern, name))


def milliseconds_by_kind(lines: Iterable[str]) -> dict[str, float]:
    """For the last step, taken from one clipping to the next so that it holds everything once."""
    records = sorted((int(start), int(end), name) for start, end, name in map(str.split, lines))
    first, last = [i for i, (_, _, name) in enumerate(records) if "gradient_factor" in name][-2:]
    times: dict[str, float] = dict.fromkeys([*KINDS, IDLE], 0)
    now = records[first][1]
    # A GEMM starts early and waits for the kernel before it. That time belongs to the earlier one.
    for start, end, name in records[first + 1 : last + 1]:
        times[IDLE] += max(0, start - now) / 1e6
        times[kind_of(name)] += max(0, end - max(start, now)) / 1e6
        now = max(now, end)
    return times
