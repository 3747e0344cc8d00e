"""Long histories and large token files fit under tight memory limits."""

import json
import os
import resource
import struct
import subprocess

from harness import TIME_LIMIT_SECONDS, WeftTest

GIB = 1 << 30


class Limited(WeftTest):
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
