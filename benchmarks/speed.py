#!/usr/bin/env python3
"""Compare weft's training speed and memory with PyTorch's on the same cores or GPU, as a Markdown table.

A step is forward, backward, clipping and AdamW, on random tokens. Run nothing else meanwhile.
Memory is resident memory on a CPU, and what the allocator has handed out on a GPU.
"""

import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

import measure
from measure import Result, Workload

PEERS = ("eager", "compiled", "ddp")
HEADINGS = ("Workload", "Trainer", "Tokens/s", "Model GFLOP/s", "Peak MiB", "weft's speed", "weft's memory")


def ddp_ranks(workload: Workload) -> int:
    """The most ranks that get a core each and equal shares of the batch."""
    return max(ranks for ranks in range(1, measure.CORES + 1) if workload.global_batch % ranks == 0)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_peer(python: str, workload: Workload, peer: str) -> Result:
    command = [python]
    environment = {}
    if peer == "ddp":
        ranks = ddp_ranks(workload)
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        environment = {"OMP_NUM_THREADS": str(measure.CORES // ranks), "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as scratch:
        metrics = Path(scratch) / "metrics.jsonl"
        command += [str(measure.HERE / "torch_peer.py"), str(workload.folder), peer]
        command += [workload.device, workload.precision, str(metrics)]
        return measure.run_and_measure(command, environment, metrics)


def memory_mib(workload: Workload, result: Result) -> float:
    return result.peak_memory_mib if workload.device == "cuda" else result.resident_mib


def row_of(workload: Workload, trainer: str, result: Result, weft: Result) -> list[str]:
    return [
        f"{workload.name}, {workload.global_batch}x{workload.seq_len}, {workload.precision}",
        trainer,
        f"{result.tokens_per_s:,.0f}",
        f"{result.tokens_per_s * workload.flops_per_token() / 1e9:,.0f}",
        f"{memory_mib(workload, result):,.0f}",
        f"{weft.tokens_per_s / result.tokens_per_s:.2f}x",
        f"{memory_mib(workload, weft) / memory_mib(workload, result):.2f}x",
    ]


def main() -> None:
    names = measure.workload_names()
    parser = measure.argument_parser(__doc__)
    parser.add_argument("--workloads", nargs="+", type=Workload, help=f"default: {' '.join(names)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all; may be empty")
    parser.add_argument("--python", default=sys.executable, help="an interpreter with torch and transformers")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="cuda takes larger batches")
    parser.add_argument("--precision", choices=("fp32", "bf16", "fp16"), help="default: fp32; bf16 on cuda")
    arguments = parser.parse_args()
    on_gpu = arguments.device == "cuda"
    precision = arguments.precision or ("bf16" if on_gpu else "fp32")

    rows = []
    for workload in arguments.workloads or map(Workload, names):
        print(workload.name, file=sys.stderr)
        workload.place(arguments.device, precision)
        contenders = {"weft": partial(measure.run_weft, arguments.weft, workload, 1, workload.settings())}
        for peer in arguments.peers:
            if peer == "ddp" and on_gpu:
                print("no ddp: the comparison uses one GPU", file=sys.stderr)
                continue
            if peer == "ddp" and ddp_ranks(workload) == 1:
                print("no ddp: this batch cannot be shared evenly among these cores", file=sys.stderr)
                continue
            label = f"DDP, {ddp_ranks(workload)} ranks" if peer == "ddp" else peer
            contenders[f"PyTorch {label}"] = partial(run_peer, arguments.python, workload, peer)
        results = measure.alternate(contenders, arguments.rounds)
        rows += [row_of(workload, trainer, result, results["weft"]) for trainer, result in results.items()]
    measure.print_table(HEADINGS, rows, arguments.rounds, measure.gpu_name() if on_gpu else "")


if __name__ == "__main__":
    main()
