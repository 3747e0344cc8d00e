#!/usr/bin/env python3
"""Compare weft's LoRA with its full fine-tune and with PEFT's LoRA on a CPU, as Markdown.

The adapters have rank 16, on every linear layer of the blocks. Memory is resident memory.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import measure
import speed
from measure import Result, Workload

LORA = ["lora.rank=16"]
SHORT = ["data.seq_len=64"]


def main() -> None:
    parser = measure.argument_parser(__doc__)
    parser.add_argument("--workload", type=Workload, default="gpt2-124m")
    parser.add_argument("--python", default=sys.executable, help="an interpreter with torch and peft")
    arguments = parser.parse_args()
    workload: Workload = arguments.workload
    run = partial(measure.run_weft, arguments.weft, workload, 1)
    with ExitStack() as lifetime:
        peer = speed.start_peer(lifetime, arguments.python, workload, "lora")
        peer[0].wait()
        contenders: dict[str, Callable[[], Result]] = {
            "weft, LoRA": partial(run, LORA),
            "weft, LoRA and NF4": partial(run, [*LORA, "model.quantize=nf4"]),
            "weft, full": run,
            "PEFT, LoRA": partial(speed.run_peer, peer),
        }
        results = measure.alternate(contenders, arguments.rounds)
    results |= {"weft, LoRA, 64 tokens": run(LORA + SHORT), "weft, full, 64 tokens": run(SHORT)}
    rows = [
        [name, f"{each.tokens_per_s:,.0f}", f"{each.resident_mib:,.0f}"] for name, each in results.items()
    ]
    measure.print_table([f"`{workload.name}`", "Tokens/s", "Peak MiB"], rows, arguments.rounds)


if __name__ == "__main__":
    main()
