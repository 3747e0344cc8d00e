#!/usr/bin/env python3
"""Train the GPU workloads with weft and with a tuned PyTorch on one card, and print Markdown.

Each run is a process of its own, and its speed is the median step after the first. A further run of weft,
under CUPTI, gives a step's time by kind of kernel. The Python that runs this must have PyTorch for the peer.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import kernel_times
import measure
from measure import Result, Workload

PEER = [sys.executable, str(measure.HERE / "tuned_peer.py")]


def fill_compiler_cache(workloads: Sequence[Workload]) -> None:
    """Side by side, since compiling takes far longer than the timed steps."""
    processes = [subprocess.Popen([*PEER, workload.folder], stdout=sys.stderr) for workload in workloads]
    for process in processes:
        process.wait()


def run_peer(workload: Workload) -> Result:
    with tempfile.TemporaryDirectory() as out:
        tokens = workload.global_batch * workload.seq_len
        return measure.run_and_measure([*PEER, str(workload.folder), out], Path(out), tokens)


def trace_step(weft: Path, workload: Workload, tracer: Path) -> dict[str, float]:
    with tempfile.NamedTemporaryFile("r") as trace:
        injection = ["env", f"CUDA_INJECTION64_PATH={tracer.absolute()}", f"WEFT_KERNEL_TRACE={trace.name}"]
        measure.run_weft(weft, workload, settings=["train.steps=3"], wrapper=injection)
        return kernel_times.milliseconds_by_kind(trace)


def speed_row(workload: Workload, results: dict[str, Result]) -> list[str]:
    weft, peer = results["weft"], results.get("peer")
    flops = weft.tokens_per_s * workload.flops_per_token()
    row = [
        workload.name,
        f"{weft.tokens_per_s:,.0f}",
        f"{flops / 1e12:.0f}",
        f"{weft.peak_memory_mib / 1024:.1f}",
    ]
    row.append(f"{results['fp8'].tokens_per_s / weft.tokens_per_s:.2f}" if "fp8" in results else "")
    if peer is None:
        return [*row, "", "", ""]
    ratio = weft.tokens_per_s / peer.tokens_per_s
    return [*row, f"{peer.tokens_per_s:,.0f}", f"{peer.peak_memory_mib / 1024:.1f}", f"{ratio:.2f}"]


def print_kernel_times(steps: dict[str, dict[str, float]]) -> None:
    totals = [sum(step.values()) for step in steps.values()]
    rows = [
        [kind, *(f"{step[kind]:.1f} ({step[kind] / sum(step.values()):.0%})" for step in steps.values())]
        for kind in [*kernel_times.KINDS, kernel_times.IDLE]
    ]
    print()
    measure.print_markdown(["ms in a step", *steps], [*rows, ["All", *(f"{total:.1f}" for total in totals)]])


def parse_arguments() -> argparse.Namespace:
    parser = measure.argument_parser(__doc__)
    ours = [Workload(str(run.parent)) for run in sorted(measure.WORKLOADS.glob("gpu/*/run.toml"))]
    parser.add_argument(
        "--workloads", type=Workload, nargs="+", default=ours, help="folders; default: all six"
    )
    tracer = measure.HERE.parent / "build/kernel_trace.so"
    parser.add_argument("--tracer", type=Path, default=tracer, help="default: build/kernel_trace.so")
    parser.add_argument("--no-peer", action="store_true", help="time weft alone")
    parser.add_argument("--fp8", action="store_true", help="time weft in fp8 too")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    with_peer = not arguments.no_peer and importlib.util.find_spec("torch") is not None
    if with_peer:
        fill_compiler_cache(arguments.workloads)
    else:
        print("There is no peer: it was not wanted, or this Python has no PyTorch.\n")

    rows = []
    for workload in arguments.workloads:
        print(workload.name, file=sys.stderr)
        contenders: dict[str, Callable[[], Result]] = {
            "weft": partial(measure.run_weft, arguments.weft, workload)
        }
        if arguments.fp8:
            contenders["fp8"] = partial(
                measure.run_weft, arguments.weft, workload, settings=["train.precision=fp8"]
            )
        if with_peer:
            contenders["peer"] = partial(run_peer, workload)
        rows.append(speed_row(workload, measure.alternate(contenders, arguments.rounds)))
    headings = [
        "Workload",
        "weft tokens/s",
        "TFLOP/s",
        "GiB",
        "fp8 / bf16",
        "Peer tokens/s",
        "Peer GiB",
        "weft / peer",
    ]
    measure.print_table(headings, rows, arguments.rounds, measure.gpu_name())

    if not arguments.tracer.exists():
        print(f"\nKernels were not timed: {arguments.tracer} is built only where the toolkit has CUPTI.")
        return
    print_kernel_times(
        {each.name: trace_step(arguments.weft, each, arguments.tracer) for each in arguments.workloads}
    )


if __name__ == "__main__":
    main()
