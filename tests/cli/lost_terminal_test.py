"""A run outlasts its terminal: hang-ups, closed pipes and closed streams."""

import os
import signal
import subprocess

from signals_test import ENDLESS, RunningTest


class LostTerminal(RunningTest):
    def start_in_shell(self, line: str) -> None:
        """`line` runs "$@", which is an endless run."""
        self.write("log", "")
        self.process = subprocess.Popen(
            ["sh", "-c", line, "sh", os.environ["WEFT_PROGRAM"], "train", "run.toml", f"--{ENDLESS}"],
            cwd=self.folder,
            env=os.environ | {"WEFT_CACHE_DIR": str(self.folder / "cache")},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        self.addCleanup(self.end, self.process)
        self.addCleanup(self.process.stderr.close)

    def assert_saves_on(self, number: signal.Signals, ranks: int = 0) -> None:
        done = self.step_count() if self.saved_steps() else 0
        self.start(ranks=ranks)
        self.wait_for_steps(done + 3)
        rank = max(0, ranks - 1)
        os.kill(self.pid(rank), number)
        self.assertIn(f"rank {rank} got {number.name}", self.finish(75))
        self.assert_saved_last_step()

    def test_each_signal_saves(self) -> None:
        self.addCleanup(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL))
        for number in (signal.SIGHUP, signal.SIGXCPU, signal.SIGUSR2):
            for ranks in (0, 2):
                with self.subTest(number.name, ranks=ranks):
                    self.assert_saves_on(number, ranks)

    def test_nohup_keeps_the_run_going(self) -> None:
        self.start_in_shell('exec nohup "$@" > log 2>&1')
        self.wait_for_steps()
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_steps(self.step_count() + 20)
        self.process.terminate()
        self.assertIn("got SIGTERM", self.finish(75))

    def test_a_closed_pipe_only_ends_the_log(self) -> None:
        for launcher, step in (("", 10), ("$WEFT_MPIEXEC 2", 40)):
            self.start_in_shell(f'exec {launcher} "$@" --train.stop_after={step} --checkpoint.every=1')
            self.process.stderr.readline()
            self.process.stderr.close()
            self.finish(0)
            self.assertEqual(self.saved_steps()[-1], step)

    def test_closed_streams_put_no_log_into_the_run_folder(self) -> None:
        self.start_in_shell('exec "$@" --train.stop_after=3 --checkpoint.every=1 <&- >&- 2>&-')
        self.finish(0)
        for path, (_, content) in self.snapshot().items():
            self.assertNotIn(b"saved /", content, path)
        self.train(ENDLESS, "train.stop_after=5")
        self.assertEqual(self.steps(), [1, 2, 3, 4, 5])
