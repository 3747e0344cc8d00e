"""A run folder may be copied or moved, and its checkpoints may lie elsewhere."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from harness import ROUNDING, WeftTest
from signals_test import RunningTest

RELEASED = Path(__file__).resolve().parents[1] / "released/e96c9fd"
SAVES = ("checkpoint.every=2", "checkpoint.keep=10")


class Copies(WeftTest):
    def test_the_run_file_of_a_copy_trains_the_copy(self) -> None:
        self.train("train.stop_after=4")
        shutil.copytree(self.folder / "out", self.folder / "copy")
        before = self.snapshot()
        self.weft("train", "copy/run.toml", "--train.stop_after=10")
        self.assertEqual(self.steps("copy"), list(range(1, 11)))
        self.assertEqual(self.snapshot(), before)

    def test_a_folder_that_the_user_writes_into_that_file_is_obeyed(self) -> None:
        self.train("train.stop_after=4")
        path = self.folder / "out/run.toml"
        path.write_text(path.read_text().replace('/out"', '/second"'))
        self.weft("train", "out/run.toml")
        self.assertEqual(self.steps("second"), [1, 2, 3, 4])
        path.write_text(path.read_text().replace('/second"', '/else/out"'))
        self.weft("train", "out/run.toml", "--train.stop_after=6")
        self.assertEqual((self.steps("else/out")[-1], self.steps()[-1]), (6, 4))

    def test_a_run_of_the_release_goes_on_where_it_has_moved_with_its_inputs(self) -> None:
        shutil.copytree(RELEASED, self.folder, dirs_exist_ok=True)
        self.weft("train", "runs/fp16/run.toml", "--train.stop_after=5")
        self.assertEqual(self.steps("runs/fp16"), [1, 2, 3, 4, 5])


class CopyOfARunningJob(RunningTest):
    def test_the_lock_belongs_to_the_original(self) -> None:
        self.start("train.stop_after=100000000")
        self.wait_for_steps()
        (self.folder / "link").symlink_to("out")
        for name, copier in (("copy", shutil.copy), ("hard", os.link)):
            shutil.copytree(self.folder / "out", self.folder / name, copy_function=copier)
            self.assertIn("no job is running", self.weft("stop", name, "--wait").stderr)
        self.train("train.out=copy")
        self.assert_one_message(self.train("train.out=link", status=2), "in use")
        self.weft("stop", "out", "--wait")
        self.finish(0)


class LinkedCheckpoints(WeftTest):
    def link(self, target: Path) -> None:
        (self.folder / "out").mkdir()
        (self.folder / "out/checkpoints").symlink_to(target)

    def test_storage_that_is_away_starts_nothing(self) -> None:
        storage = self.folder / "storage"
        storage.mkdir()
        self.link(storage)
        self.train("train.stop_after=4")
        storage.rename(self.folder / "away")
        before = self.snapshot("out/metrics.jsonl")
        for ranks in (0, 2):
            self.assert_one_message(self.train(status=2, ranks=ranks), "out/checkpoints", str(storage))
        storage.mkdir()  # As a mount point with nothing mounted.
        self.assert_one_message(self.train(status=2), "out/checkpoints", "mount")
        self.assertEqual(self.snapshot("out/metrics.jsonl"), before)
        (self.folder / "away").rename(storage)
        self.train()
        self.assertEqual(self.steps(), list(range(1, 11)))
        for checkpoint in storage.glob("step-*"):
            shutil.rmtree(checkpoint)
        self.assertIn("no checkpoint to resume from", self.train())

    def test_a_newest_checkpoint_that_is_away_is_not_passed_over(self) -> None:
        self.train("train.stop_after=4")
        (self.folder / "out/checkpoints/step-000008").symlink_to("/nowhere")
        self.assert_one_message(self.train(status=2), "step-000008", "/nowhere")

    def test_storage_that_cannot_be_written_starts_nothing(self) -> None:
        self.link(Path("/proc"))  # Permissions alone would not stop root.
        self.assert_one_message(self.train(status=2), "cannot write to", "out/checkpoints")
        self.assertEqual(os.listdir(self.folder / "out"), ["checkpoints"])

    def test_a_copy_does_not_train_into_the_storage_of_the_original(self) -> None:
        (self.folder / "storage").mkdir()
        self.link(self.folder / "storage")
        self.train("train.stop_after=4")
        shutil.copytree(self.folder / "out", self.folder / "copy", symlinks=True)
        self.assert_one_message(self.train("train.out=copy", status=2), "link to the checkpoints of")
        (self.folder / "out").rename(self.folder / "moved")
        self.train("train.out=moved")

    def test_a_run_folder_that_is_away_starts_nothing(self) -> None:
        self.train("train.steps=1")
        (self.folder / "link").symlink_to("/nowhere")
        for words in (
            ("train", "run.toml", "--train.out=link"),
            ("train", "run.toml", "--train.out=link/run"),
            ("export", "out", "link"),
            ("inspect", "link"),
        ):
            self.assert_one_message(self.weft(*words, status=2).stderr, "a link to /nowhere", "mount")

    def test_rewind_with_another_file_system(self) -> None:
        if not os.access("/dev/shm", os.W_OK) or Path("/dev/shm").stat().st_dev == self.folder.stat().st_dev:
            self.skipTest("there is no second file system")
        self.link(Path(self.enterContext(tempfile.TemporaryDirectory(dir="/dev/shm"))))
        self.train(*SAVES)
        losses = self.column("loss")
        for _ in range(2):
            self.weft("rewind", "out", "--to=4")
            self.assertEqual((self.saved_steps(), self.steps()), ([2, 4], [1, 2, 3, 4]))
            self.assertEqual(self.saved_steps("out/rewound/to-000004-1"), [6, 8, 10])
            self.weft("inspect", "out/rewound/to-000004-1/checkpoints/step-000010", "--check")
            self.train(*SAVES)
            self.assertEqual(self.column("loss"), losses)


class OwnCheckpoints(WeftTest):
    def test_model_from_cannot_take_a_run_back(self) -> None:
        self.train(*SAVES, "train.stop_after=6")
        for allowed in ("false", "true"):
            settings = ("model.from=out/checkpoints/step-000002", f"train.allow_changes={allowed}")
            errors = self.train(*settings, status=2)
            self.assert_one_message(errors, f"weft rewind {self.folder}/out --to 2")
            self.assertNotIn("allow_changes", errors)
        self.assertEqual(self.steps()[-1], 6)

    def test_eval_scores_what_it_is_given_and_names_the_step(self) -> None:
        self.train(*SAVES, "train.eval_every=2", "parallel.tp=2", ranks=2)
        losses = dict(zip(self.steps(having="valid_loss"), self.column("valid_loss"), strict=True))
        self.weft("export", "out/checkpoints/step-000002", "model")
        for words, ranks, step, loss in (
            (["run.toml"], 0, 10, losses[10]),
            (["out"], 0, 10, losses[10]),
            (["out/"], 2, 10, losses[10]),
            (["out/checkpoints/step-000004"], 0, 4, losses[4]),
            (["run.toml", "--model.from=out/checkpoints/step-000006"], 0, 6, losses[6]),
            (["out", "--model.from", "model"], 0, None, losses[2]),
        ):
            with self.subTest(words):
                score = json.loads(self.weft("eval", *words, ranks=ranks).stdout)
                self.assertEqual(score["step"], step)
                self.assertAlmostEqual(score["valid_loss"], loss, delta=ROUNDING)
        self.assert_one_message(self.weft("eval", "model", status=2).stderr, "--model.from=model")
