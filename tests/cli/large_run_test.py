"""Long histories and large token files fit under tight memory limits."""

import json
import os
import resource
import signal
import struct
import subprocess

from harness import TIME_LIMIT_SECONDS
from signals_test import ENDLESS, RunningTest

GIB = 1 << 30


class Limited(RunningTest):
    def limited(self, limit: int, size: int, *words: str) -> str:
        done = subprocess.run(
            [os.environ["WEFT_PROGRAM"], *words],
            cwd=self.folder,
            env=os.environ | {"WEFT_CACHE_DIR": str(self.folder / "cache")},
            preexec_fn=lambda: resource.setrlimit(limit, (size, size)),
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_SECONDS,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_a_long_history_is_read_a_row_at_a_time(self) -> None:
        self.train("train.stop_after=2")
        path = self.folder / "out/metrics.jsonl"
        path.write_text(path.read_text() * 100_000)  # As parsed rows, 400 MB.
        facts = json.loads(self.limited(resource.RLIMIT_DATA, 64 << 20, "inspect", "out", "--json"))
        self.assertEqual(facts["last_step"], 2)

    def test_so_it_is_by_a_resume_that_owes_a_validation(self) -> None:
        self.write_tokens("held", [1, 2, 3, 4] * 2_000_000)  # Its validation outlasts the signal.
        self.start("data.valid=held", "train.eval_every=1", "train.eval_windows=500000")
        self.wait_for_steps(1)
        self.process.send_signal(signal.SIGUSR1)
        self.finish(75)
        self.assertEqual(self.steps(having="valid_loss"), [])
        path = self.folder / "out/metrics.jsonl"
        path.write_text(path.read_text() * 300_000)  # As parsed rows, 600 MB.
        settings = (ENDLESS, "data.valid=held", "train.eval_windows=2", "train.stop_after=1")
        self.limited(resource.RLIMIT_DATA, 256 << 20, "train", "run.toml", *(f"--{one}" for one in settings))
        last = json.loads(path.read_text().rsplit("\n", 2)[1])
        self.assertEqual((last["step"], last["valid_tokens"]), (1, 32))

    def test_a_token_file_may_take_most_of_the_address_space(self) -> None:
        documents, length = 4, GIB // 2
        with (self.folder / "big.bin").open("wb") as file:
            file.truncate(2 * documents * length)
        index = struct.pack("<QBQQ4i", 1, 8, documents, documents + 1, *[length] * documents)
        index += struct.pack("<9q", *range(0, 2 * documents * length, 2 * length), *range(documents + 1))
        (self.folder / "big.idx").write_bytes(b"MMIDIDX\0\0" + index)
        settings = ("--data.train=big", "--data.valid_fraction=0.25", "--train.eval_windows=2")
        self.limited(resource.RLIMIT_AS, 6_000_000 * 1024, "train", "run.toml", *settings)
        self.assertEqual(self.steps(), list(range(1, 11)))
