"""A token file that changes under a run is named, and no step is taken on its new bytes."""

import os
import random
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

from signals_test import ENDLESS, RunningTest

TOKENS = 20_000


def truncate(path: Path) -> None:
    os.truncate(path, 0)


def fill(byte: int) -> Callable[[Path], None]:
    def overwrite(path: Path) -> None:
        with path.open("r+b") as file:
            file.write(bytes([byte]) * path.stat().st_size)

    return overwrite


def replace(path: Path) -> None:
    path.with_suffix(".new").write_bytes(bytes(path.stat().st_size))
    path.with_suffix(".new").rename(path)


def move_and_fill(path: Path) -> None:
    fill(0)(path.rename(path.with_suffix(".moved")))


class ChangedTokens(RunningTest):
    def setUp(self) -> None:
        super().setUp()
        self.restore()

    def restore(self) -> None:
        for prefix in ("tokens", "held"):
            self.write_tokens(prefix, random.Random(prefix).choices(range(256), k=TOKENS))

    def assert_stops(self, name: str, change: Callable[[Path], None], *settings: str, ranks: int = 0) -> str:
        settings = ("data.train=tokens", "data.valid=held", "train.eval_windows=8", *settings)
        for run in ("out", "unbroken"):
            shutil.rmtree(self.folder / run, ignore_errors=True)
        self.start(*settings, ranks=ranks)
        self.wait_for_steps(5)
        change(self.folder / name)
        errors = self.finish(1)
        self.assert_one_message(errors, str(self.folder / name))
        self.assert_saved_last_step()

        self.restore()
        stop = f"train.stop_after={self.steps()[-1] + 2}"
        for run in ("out", "unbroken"):
            self.train(ENDLESS, *settings, stop, f"train.out={run}", ranks=ranks)
        for key in ("loss", "valid_loss"):
            self.assertEqual(self.column(key), self.column(key, "unbroken"))
        return errors

    def test_each_kind_of_change(self) -> None:
        for name, change, verb in (
            ("tokens.bin", truncate, "was truncated"),
            ("tokens.idx", truncate, "was truncated"),
            ("tokens.bin", fill(0), "was written to"),
            ("tokens.bin", fill(255), "was written to"),
            ("tokens.idx", fill(255), "was written to"),
            ("tokens.bin", replace, "was replaced"),
            ("tokens.bin", move_and_fill, "was moved to"),
        ):
            with self.subTest(name, verb=verb):
                self.assertIn(f"{name} {verb}", self.assert_stops(name, change))

    def test_a_folder_that_has_moved_is_still_watched(self) -> None:
        (self.folder / "first").mkdir()
        self.write_tokens("first/tokens", [1, 2, 3] * TOKENS)
        self.start("data.train=first/tokens")
        self.wait_for_steps()
        moved = (self.folder / "first").rename(self.folder / "second")
        self.wait_for_steps(self.step_count() + 20)
        fill(0)(moved / "tokens.bin")
        self.assert_one_message(self.finish(1), "first/tokens.bin was moved to", "second/tokens.bin")
        self.assert_saved_last_step()

    def test_a_file_that_lives_on_under_a_hard_link(self) -> None:
        os.link(self.folder / "tokens.bin", self.folder / "other")
        self.assertIn("other names", self.assert_stops("tokens.bin", Path.unlink))

    def test_validation_data(self) -> None:
        for change in (truncate, fill(255)):
            self.assert_stops("held.bin", change, "train.eval_every=1")

    def test_on_several_ranks(self) -> None:
        for layout, change in (("dp=2", truncate), ("pp=2", fill(255)), ("tp=2", fill(0))):
            with self.subTest(layout):
                self.assert_stops("tokens.bin", change, f"parallel.{layout}", ranks=2)

    def test_what_leaves_the_bytes_alone_leaves_the_run_alone(self) -> None:
        self.start("data.train=tokens")
        self.wait_for_steps()
        path = self.folder / "tokens.bin"
        path.chmod(0o444)
        shutil.copy(path, self.folder / "same").rename(path)
        (self.folder / "tokens.idx").rename(self.folder / "elsewhere")
        shutil.rmtree(self.folder / "cache")
        self.wait_for_steps(self.step_count() + 20)
        self.process.send_signal(signal.SIGUSR1)
        self.finish(75)
