"""What the benchmarks share: workloads, timed runs, and the table.

Machines drift, so contenders take turns, and only ratios within one table mean much.
"""

import argparse
import json
import os
import platform
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE / "workloads"
CORES = len(os.sched_getaffinity(0))
GPU_TOKENS_PER_STEP = 16384
GPU_LEAST_SEQ_LEN = 1024
GPU_STEPS = 20
MPIEXEC = ["mpiexec", "--oversubscribe", "--bind-to", "none"]
MPI_AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def workload_names() -> list[str]:
    return sorted(run.parent.name for run in WORKLOADS.glob("*/run.toml"))


class Workload:
    """A folder with a run.toml and a config.json: one of ours by name, or any other by path."""

    def __init__(self, name: str) -> None:
        self.folder = WORKLOADS / name if name in workload_names() else Path(name).resolve()
        self.name = self.folder.name
        try:
            self.run = tomllib.loads((self.folder / "run.toml").read_text())
            self.config = json.loads((self.folder / "config.json").read_text())
        except OSError as error:
            raise argparse.ArgumentTypeError(
                f"cannot read {error.filename}; name a folder with a run.toml and a config.json, "
                f"or one of {', '.join(workload_names())}"
            ) from error
        self.seq_len: int = self.run["data"]["seq_len"]
        self.global_batch: int = self.run["train"]["global_batch"]
        self.steps: int = self.run["train"]["steps"]
        self.device = "cpu"
        self.precision = "fp32"

    def place(self, device: str, precision: str) -> None:
        """The files' sizes suit a CPU. A GPU gets steps that fill it, and more of them."""
        self.device, self.precision = device, precision
        if device == "cuda":
            positions = self.config.get("n_positions", GPU_LEAST_SEQ_LEN)
            self.seq_len = max(self.seq_len, min(positions, GPU_LEAST_SEQ_LEN))
            self.global_batch = max(self.global_batch, GPU_TOKENS_PER_STEP // self.seq_len)
            self.steps = max(self.steps, GPU_STEPS)

    def settings(self) -> list[str]:
        """Overrides that make weft run the workload as it is placed."""
        return [
            f"train.device={self.device}",
            f"train.precision={self.precision}",
            f"data.seq_len={self.seq_len}",
            f"train.global_batch={self.global_batch}",
            f"train.steps={self.steps}",
        ]

    def flops_per_token(self) -> int:
        return sum(self.product_and_attention_flops())

    def product_and_attention_flops(self) -> tuple[int, int]:
        return model_flops(self.config, self.seq_len)


def model_flops(config: Mapping[str, Any], seq_len: int) -> tuple[int, int]:
    """A token's forward and backward: 6 for each weight that multiplies it, and causal attention as half."""
    if config["model_type"] == "gpt2":
        layers, width = config["n_layer"], config["n_embd"]
        query_width = key_width = width
        mlp_weights = 2 * width * (config.get("n_inner") or 4 * width)
    else:
        layers, width = config["num_hidden_layers"], config["hidden_size"]
        heads = config["num_attention_heads"]
        head_dim = config.get("head_dim") or width // heads
        query_width, key_width = heads * head_dim, config.get("num_key_value_heads", heads) * head_dim
        mlp_width = config.get("moe_intermediate_size") or config["intermediate_size"]
        mlp_weights = 3 * width * mlp_width * config.get("num_experts_per_tok", 1)
    weights = layers * (2 * width * (query_width + key_width) + mlp_weights) + width * config["vocab_size"]
    return 6 * weights, 6 * layers * query_width * seq_len


@dataclass(frozen=True)
class Result:
    tokens_per_s: float
    resident_mib: float  # The peak of the largest process.
    peak_memory_mib: float  # By the trainer's allocator; 0 for PyTorch on a CPU.
    # The rest holds for weft alone, at the workload's own batch and sequence.
    start_seconds: float = 0  # From launch to the first step; pauses between later steps count too.
    timed_span: tuple[float, float] = (0, 0)  # When the steps after the first began and ended, by time.time.


def run_and_measure(command: Sequence[str], out: Path, tokens_per_step: int) -> Result:
    """Runs a command that trains into the run folder `out`. The first step is a warm-up."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        launched_at = time.time()
        try:
            process = subprocess.Popen(
                command, env=os.environ | MPI_AS_ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        except OSError as error:
            sys.exit(f"cannot start {command[0]}: {error.strerror}")
        # The peak that wait4 reports is the largest among a process and its descendants.
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"{log.read()}\nexit status {process.returncode} from: {shlex.join(command)}")
    metrics = out / "metrics.jsonl"
    steps = [row for row in map(json.loads, metrics.read_text().splitlines()) if "tokens_per_s" in row]
    if len(steps) < 2:
        sys.exit("the first step is not timed, so train.steps must be at least 2")
    ended_at = metrics.stat().st_mtime  # A row is written as its step ends.
    seconds = [tokens_per_step / row["tokens_per_s"] for row in steps]
    return Result(
        tokens_per_s=statistics.median(row["tokens_per_s"] for row in steps[1:]),
        resident_mib=usage.ru_maxrss / 1024,
        peak_memory_mib=max(row.get("peak_memory_mib", 0) for row in steps),
        start_seconds=ended_at - sum(seconds) - launched_at,
        timed_span=(ended_at - sum(seconds[1:]), ended_at),
    )


def run_weft(
    weft: Path, workload: Workload, ranks: int = 1, settings: Sequence[str] = (), wrapper: Sequence[str] = ()
) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "run"
        launcher = [*MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
        command = [*wrapper, *launcher, str(weft.absolute()), "train", str(workload.folder / "run.toml")]
        command += [f"--{setting}" for setting in (*settings, f"train.out={out}")]
        return run_and_measure(command, out, workload.global_batch * workload.seq_len)


def alternate(
    contenders: Mapping[str, Callable[[], Result]], rounds: int, end_round: Callable[[], None] = lambda: None
) -> dict[str, Result]:
    """Each contender's median speed over the rounds, and its highest memory."""
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for turn in range(1, rounds + 1):
        for name, run in contenders.items():
            result = run()
            results[name].append(result)
            print(f"round {turn} of {rounds}, {name}: {result.tokens_per_s:,.0f} tokens/s", file=sys.stderr)
        end_round()
    return {
        name: Result(
            tokens_per_s=statistics.median(result.tokens_per_s for result in runs),
            resident_mib=max(result.resident_mib for result in runs),
            peak_memory_mib=max(result.peak_memory_mib for result in runs),
            start_seconds=statistics.median(result.start_seconds for result in runs),
        )
        for name, runs in results.items()
    }


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_weft_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weft", type=Path, default=HERE.parent / "build/weft", help="default: build/weft")


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    add_weft_argument(parser)
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each takes (default: 3)")
    return parser


def cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def gpu_name() -> str:
    """Of the first card."""
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True).partition("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        return "a GPU that nvidia-smi cannot name"


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], rounds: int, gpu: str = "") -> None:
    print(f"{gpu + '; ' if gpu else ''}{cpu_name()}; cores: {CORES}; alternating rounds: {rounds}\n")
    print_markdown(headings, rows)


def print_markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
