"""Trains tiny random models on random layouts, and compares each with an unbroken run on one rank."""

import argparse
import shlex
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from comparison import Mismatch, compare, compare_bits, limits_for
from draws import STEPS, Draw, make_draw, make_exact_draw
from features import coverage_report
from launcher import Command, Launcher

ROOT = Path(__file__).resolve().parents[2]
DRAWS_AT_ONCE = 1000  # Bounds the files that are held in memory.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/sweep", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="decides all draws (default: 0)")
    add("--draws", type=int, default=48, help="how many to run (default: 48)")
    add("--only", type=int, metavar="NUMBER", help="run this draw alone")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="cuda also works under scripts/gpusim")
    add("--precision", choices=("fp32", "fp8"), default="fp32", help="fp8 draws wider models")
    add("--tuning", action="store_true", help="also draw frozen tensors, LoRA, NF4, Muon, DPO and the like")
    add("--exact", action="store_true", help="with train.exact, and for equal bits between random layouts")
    add("--keep", type=Path, metavar="FOLDER", help="leave the runs in this new folder")
    add("--limit", type=float, default=120, metavar="SECONDS", help="a longer leg has hung (default: 120)")
    add("--jobs", type=int, default=2, help="launches at a time (default: 2)")
    add("--driver", type=Path, default=ROOT / "build/tests/sweep/sweep_driver", help="the built sweep_driver")
    add("--mpiexec", default="mpiexec --oversubscribe --bind-to none -n", help="followed by the rank count")
    arguments = parser.parse_args()
    if min(arguments.draws, arguments.jobs, arguments.limit) <= 0:
        parser.error("--draws, --jobs and --limit must be above 0")
    if not arguments.driver.is_file():
        parser.error(f"{arguments.driver} is missing; run scripts/build")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists; give --keep a new folder")
    return arguments


def plan_waves(draw: Draw, folder: Path) -> list[list[Command]]:
    """Four waves of commands: the start, the reference and the first leg, the resume, and the exports."""
    run_file = "imported.toml" if draw.imported else "fresh.toml"

    def train(ranks: int, file: str, out: str, *overrides: str) -> Command:
        return Command(
            draw.number, ranks, ["train", str(folder / file), f"train.out={folder / out}", *overrides]
        )

    def export(out: str) -> Command:
        return Command(draw.number, 1, ["export", str(folder / out), str(folder / out / "exported")])

    # A model to import takes one long step, which moves its biases off 0 and its norms off 1. For fresh
    # weights, a step at a rate of 0 shows what they were.
    rate = 0.01 if draw.run["train.precision"] == "fp8" else 0.1
    first_step = f"optimizer.lr={rate}" if draw.imported else "schedule.init_steps=1"
    start = [train(1, "fresh.toml", "start", "train.stop_after=1", first_step), export("start")]
    other = draw.reference
    reference = train(
        other.ranks if other else 1, run_file, "reference", *(other.overrides() if other else [])
    )
    legs = [
        train(layout.ranks, run_file, "run", f"train.stop_after={stop}", *layout.overrides())
        for layout, stop in zip(draw.layouts, (draw.stop_after, STEPS), strict=False)
    ]
    return [start, [reference, legs[0]], legs[1:], [export("reference"), export("run")]]


def run_draws(draws: list[Draw], folder: Path, launcher: Launcher, worst: dict[str, float]) -> None:
    """Adds to the launcher's failures, and raises the `worst` errors."""
    homes = {draw.number: folder / f"draw-{draw.number}" for draw in draws}
    for draw in draws:
        draw.write(homes[draw.number])
    for wave in zip(*(plan_waves(draw, homes[draw.number]) for draw in draws), strict=True):
        launcher.run([command for commands in wave for command in commands])
    for draw in draws:
        if draw.number in launcher.failures:
            continue
        home = homes[draw.number]
        # A GPU's attention and GEMMs cut their sums by the size of the micro-batch.
        limits = limits_for(draw.run["train.precision"], draw.splits_sums() or launcher.device == "cuda")
        try:
            if draw.reference:
                compare_bits(home / "reference", home / "run")
                continue
            for key, error in compare(home / "start", home / "reference", home / "run", limits).items():
                worst[key] = max(worst.get(key, 0), error)
        except (Mismatch, OSError, ValueError) as error:
            launcher.failures[draw.number] = str(error)


def main() -> int:
    arguments, started = parse_arguments(), time.monotonic()
    numbers = range(arguments.draws) if arguments.only is None else [arguments.only]
    make = make_exact_draw if arguments.exact else partial(make_draw, tunes=arguments.tuning)
    draws = [make(arguments.seed, number, arguments.precision) for number in numbers]
    launcher = Launcher(
        shlex.split(arguments.mpiexec),
        arguments.driver.resolve(),
        arguments.device,
        arguments.limit,
        arguments.jobs,
    )
    worst: dict[str, float] = {}
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    for begin in range(0, len(draws), DRAWS_AT_ONCE):
        with tempfile.TemporaryDirectory(prefix="weft-sweep-", dir=in_memory) as folder:
            run_draws(draws[begin : begin + DRAWS_AT_ONCE], Path(folder), launcher, worst)
            if arguments.keep:
                shutil.copytree(folder, arguments.keep, dirs_exist_ok=True)

    failures = launcher.failures
    repeat = (
        f"scripts/sweep --seed {arguments.seed} --device {arguments.device} --precision {arguments.precision}"
    )
    repeat += " --exact" if arguments.exact else " --tuning" if arguments.tuning else ""
    print(draws[0].describe() if arguments.only is not None else coverage_report(draws))
    for draw in draws:
        if draw.number in failures:
            print(f"FAIL draw {draw.number}: {failures[draw.number]}")
            if arguments.only is None:
                print(draw.describe())
            print(f"  repeat: {repeat} --only {draw.number}")
    if worst:
        print(
            "worst errors of those that passed:",
            ", ".join(f"{key} {error:.1e}" for key, error in worst.items()),
        )
    print(
        f"{len(draws) - len(failures)} passed, {len(failures)} failed, in {time.monotonic() - started:.0f} s"
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
