"""Runs commands through the driver, with one launch for each rank count."""

import os
import select
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

# These suit one machine with fewer cores than ranks.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


@dataclass(frozen=True)
class Command:
    draw: int
    ranks: int
    words: list[str]


@dataclass
class Launcher:
    mpiexec: list[str]  # Followed by the number of ranks.
    driver: Path
    device: str
    limit_seconds: float  # For one command.
    jobs: int
    failures: dict[int, str] = field(default_factory=dict)  # By draw. Its later commands are left out.

    def run(self, commands: list[Command]) -> None:
        """A draw's commands of one rank count run in their order."""
        launches: dict[tuple[int, int], list[Command]] = {}
        for command in commands:
            # One rank keeps only one core busy and starts at once, so its commands are shared out.
            share = command.draw % self.jobs if command.ranks == 1 else 0
            launches.setdefault((command.ranks, share), []).append(command)
        lists = sorted(launches.values(), key=lambda each: -len(each) * each[0].ranks)
        with ThreadPoolExecutor(self.jobs) as pool:
            list(pool.map(self.run_list, lists))

    def run_list(self, commands: list[Command]) -> None:
        while commands := [command for command in commands if command.draw not in self.failures]:
            done, problem = self.launch(commands)
            if problem:
                culprit = commands[min(done, len(commands) - 1)]
                self.failures[culprit.draw] = f"{culprit.words[0]} on {culprit.ranks} ranks {problem}"
            commands = commands[done:]

    def launch(self, commands: list[Command]) -> tuple[int, str]:
        """Returns how many commands were done, and what went wrong after them, if anything."""
        with tempfile.TemporaryDirectory(prefix="weft-launch-") as folder:
            listing, log = Path(folder, "list"), Path(folder, "log")
            listing.write_text("".join("\t".join(command.words) + "\n" for command in commands))
            ranks = commands[0].ranks
            mpiexec = [*self.mpiexec, str(ranks)] if ranks > 1 else []
            with (
                log.open("w") as errors,
                subprocess.Popen(
                    [*mpiexec, self.driver, self.device, listing],
                    # Launchers that start together race to make their session folder, so each gets its own.
                    env=MPI_ENVIRONMENT | dict(os.environ) | {"TMPDIR": folder},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                ) as process,
            ):
                done, hung = self.follow(process)
            if done == len(commands) and process.returncode == 0 and not hung:
                return done, ""
            ending = f"hung for {self.limit_seconds:g} s" if hung else f"exited {process.returncode}"
            last_lines = log.read_text(errors="replace").splitlines()[-12:]
            return done, "\n    ".join([f"{ending}; the log ends:", *last_lines])

    def follow(self, process: "subprocess.Popen[bytes]") -> tuple[int, bool]:
        """Counts the driver's reports until it ends or falls silent, and says whether it fell silent."""
        assert process.stdout is not None
        output = b""
        while select.select([process.stdout], [], [], self.limit_seconds)[0]:
            if not (more := os.read(process.stdout.fileno(), 4096)):
                return output.count(b"done"), False
            output += more
        process.terminate()  # A launcher that is killed outright leaves its ranks behind.
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
        return output.count(b"done"), True
