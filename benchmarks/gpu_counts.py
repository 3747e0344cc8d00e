#!/usr/bin/env python3
"""Count what one bf16 training step asks of a simulated Hopper: launches, host waits and memory traffic.

The counts are exact and repeat, but they are no timings. Every load is counted, also one that a real card
would serve from its caches. The minimum is each operand of each operation read or written once, as if
no id were repeated.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS, WIDTH, HEADS, MLP_WIDTH, VOCABULARY, TOKENS = 2, 128, 2, 256, 512, 128
HALF, FLOAT = 2, 4  # Bytes.

# The first pattern that a kernel's name matches gives its operation.
OPERATIONS = {
    "GEMMs": "gemm",
    "attention backward": "attention_(backward|d)",
    "attention": "attention",
    "norm backward, bias gradients": "norm_backward|column_",
    "norm, dropout, residual": "norm_|bias_dropout",
    "activation": "activate",
    "rotary": "rope",
    "routing": "route|sort_|balance_loss|unpermute",
    "lookups": "lookup",
    "loss": "cross_entropy|softmax_stats",
    "clipping, AdamW": "squares|total_|gradient_factor|adamw",
}


@dataclass(frozen=True)
class Model:
    family: str
    kv_heads: int = HEADS
    experts: int = 0
    chosen: int = 1  # The MLPs that a token passes in a block.

    def config(self) -> dict[str, object]:
        shared: dict[str, object] = {"model_type": self.family, "vocab_size": VOCABULARY}
        if self.family == "gpt2":
            sizes = {"n_layer": LAYERS, "n_embd": WIDTH, "n_head": HEADS, "n_inner": MLP_WIDTH}
            dropout = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.1)
            return {**shared, **sizes, **dropout, "n_positions": TOKENS, "bos_token_id": 0, "eos_token_id": 0}
        if self.experts:
            shared |= {"num_local_experts": self.experts, "num_experts_per_tok": self.chosen}
        return shared | {
            "num_hidden_layers": LAYERS,
            "hidden_size": WIDTH,
            "intermediate_size": MLP_WIDTH,
            "num_attention_heads": HEADS,
            "num_key_value_heads": self.kv_heads,
        }

    def least_bytes(self) -> dict[str, float]:
        """For each token, leaving out indices, statistics and the parameters that are vectors."""
        gpt2 = self.family == "gpt2"
        row = HALF * WIDTH
        keys = WIDTH // HEADS * self.kv_heads
        qkv, hidden = WIDTH + 2 * keys, MLP_WIDTH * (1 if gpt2 else 2)
        mlp_weights = (hidden + MLP_WIDTH) * WIDTH * max(self.experts, 1)
        weights = LAYERS * (WIDTH * (qkv + WIDTH + self.experts) + mlp_weights) + WIDTH * VOCABULARY
        parameters = weights + WIDTH * (TOKENS if gpt2 else VOCABULARY)

        # A linear layer's input and output each pass through three products, and so does its weight.
        features = 3 * WIDTH + qkv + self.chosen * (2 * WIDTH + hidden + MLP_WIDTH)
        products = 3 * HALF * (LAYERS * features + WIDTH + VOCABULARY)
        products += (2 * HALF + FLOAT) * weights // TOKENS
        # A fused activation adds a write of its result, and on the way back a pass over its input.
        products += LAYERS * self.chosen * HALF * 2 * hidden
        norms = 2 * LAYERS + 1
        least: dict[str, float] = {
            "GEMMs": products,
            "attention": LAYERS * HALF * (qkv + WIDTH),
            "attention backward": LAYERS * HALF * 2 * (qkv + WIDTH),
            "norm, dropout, residual": norms * 2 * row,
            "norm backward, bias gradients": (4 * norms - 1) * row,
            "lookups": 3 * row + 2 * FLOAT * WIDTH,
            "loss": 2 * HALF * VOCABULARY,
            "clipping, AdamW": (8 * FLOAT + HALF) * parameters / TOKENS,
        }
        if gpt2:
            # A block has one sum with its norm and one without, and two masks on the way back.
            least["norm, dropout, residual"] += (LAYERS * (2 + 3 + 2 * 2) + 2 * 2) * row
            least["norm backward, bias gradients"] += LAYERS * HALF * (qkv + hidden + 2 * WIDTH)
            least["lookups"] = 2 * least["lookups"] + row
            return least
        least["rotary"] = LAYERS * 4 * HALF * (WIDTH + keys)
        least["GEMMs"] += LAYERS * row * (5 if self.experts else 2)  # Residuals, and the router's operands.
        if self.experts:
            least["routing"] = LAYERS * row * (4 + 4 * self.chosen)
            least["lookups"] += LAYERS * row * (1 + self.chosen)
        return least


MODELS = {
    "Llama": Model("llama", kv_heads=1),
    "GPT-2 with dropout": Model("gpt2"),
    "Mixtral": Model("mixtral", kv_heads=1, experts=4, chosen=2),
}


def operation_of(kernel: str) -> str:
    name = kernel.replace("(anonymous namespace)", "").partition("(")[0]
    return next((each for each, pattern in OPERATIONS.items() if re.search(pattern, name)), "other")


def count_run(weft: Path, model: Model, steps: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "config.json").write_text(json.dumps(model.config()))
        (folder / "run.toml").write_text(
            f"""model.config = "config.json"
            data = {{train = "synthetic", seq_len = {TOKENS}}}
            train = {{steps = {steps}, global_batch = 1, device = "cuda", precision = "bf16"}}
            optimizer = {{lr = 1e-4, weight_decay = 0.1, clip_grad_norm = 1.0}}
            checkpoint.enabled = false"""
        )
        command = [str(ROOT / "scripts/gpusim"), str(weft.absolute()), "train", str(folder / "run.toml")]
        command += [f"--train.out={folder / 'out'}"]
        environment = os.environ | dict.fromkeys(
            ("WEFT_GPUSIM_COUNTERS", "WEFT_GPUSIM_PROFILE"), str(folder / "counts")
        )
        environment["WEFT_GPUSIM_ARCH"] = "90"
        run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            sys.exit(f"{run.stderr}\nexit status {run.returncode} from: {shlex.join(command)}")
        processes = [json.loads(path.read_text()) for path in folder.glob("counts/*.json")]
        profiles = [line for path in folder.glob("counts/*.jsonl") for line in path.read_text().splitlines()]

    counts: Counter[str] = Counter()
    for process in processes:
        counts["host waits"] += process["host_waits"]
        for call, times in process["calls"].items():
            counts[re.sub("(2D)?Async", "", call)] += times
        counts["launches"] += sum(kernel["launches"] for kernel in process["kernels"].values())
    for profile in map(json.loads, profiles):
        counts[operation_of(profile["kernel"])] += profile["read_bytes"] + profile["written_bytes"]
    return counts


def count_step(weft: Path, model: Model) -> Counter[str]:
    """What a second step adds, which leaves out the start of a run."""
    return count_run(weft, model, 2) - count_run(weft, model, 1)


def print_table(heading: str, rows: Sequence[Sequence[str]]) -> None:
    print()
    for cells in ([heading, *MODELS], ["---"] * (1 + len(MODELS)), *rows):
        print(f"| {' | '.join(cells)} |")


def traffic(counted: float, least: float) -> str:
    if not least:
        return f"{counted:,.0f}" if counted else ""
    return f"{counted:,.0f} / {least:,.0f} = {counted / least:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--weft", type=Path, default=ROOT / "build/weft", help="default: build/weft")
    weft = parser.parse_args().weft

    steps = [count_step(weft, model) for model in MODELS.values()]
    print(f"Simulated, in bf16: {LAYERS} blocks of width {WIDTH}, and {TOKENS} tokens a step.")
    queued = {
        "Launches of weft's kernels": "launches",
        "Fills": "cudaMemset",
        "Copies": "cudaMemcpy",
        "Host waits": "host waits",
    }
    print_table("In a step", [[name, *(str(step[key]) for step in steps)] for name, key in queued.items()])

    least = [model.least_bytes() for model in MODELS.values()]
    rows = [
        [
            name,
            *(
                traffic(step[name] / TOKENS, floor.get(name, 0))
                for step, floor in zip(steps, least, strict=True)
            ),
        ]
        for name in sorted([*OPERATIONS, "other"])
    ]
    between = OPERATIONS.keys() - {"GEMMs", "attention", "attention backward", "clipping, AdamW"}
    totals = [
        traffic(sum(step[name] for name in between) / TOKENS, sum(floor.get(name, 0) for name in between))
        for step, floor in zip(steps, least, strict=True)
    ]
    rows.append(["All but GEMMs, attention and the update", *totals])
    print_table("Bytes a token: counted / minimum", [row for row in rows if any(row[1:])])


if __name__ == "__main__":
    main()
