"""weft export writes over the run's own earlier export, and over no other model."""

import shutil
from pathlib import Path

from harness import WeftTest

RELEASED = Path(__file__).resolve().parents[1] / "released/e96c9fd"
FORGETFUL = ("checkpoint.every=1", "checkpoint.keep=1", "checkpoint.keep_every=0")


class TargetTest(WeftTest):
    def assert_refused(self, target: str, *parts: str, run: str = "out") -> None:
        before = self.snapshot(target)
        self.assert_one_message(self.weft("export", run, target, status=2).stderr, target, "--force", *parts)
        self.assertEqual(self.snapshot(target), before)

    def weights(self, model: str) -> bytes:
        return (self.folder / model / "model.safetensors").read_bytes()

    def assert_replaces(self, target: str, *flags: str, run: str = "out") -> None:
        self.weft("export", run, target, *flags)
        self.weft("export", run, "fresh", "--force")
        self.assertEqual(self.weights(target), self.weights("fresh"))

    def copy(self, source: str, name: str, marker: bool = True) -> None:
        shutil.copytree(self.folder / source, self.folder / name)
        if not marker:
            (self.folder / name / "weft_export.json").unlink()


class OtherModels(TargetTest):
    def setUp(self) -> None:
        super().setUp()
        self.train("train.out=first", "train.steps=2")
        self.weft("export", "first", "base")

    def test_the_base_model_is_safe_even_from_a_run_that_has_its_weights(self) -> None:
        self.train("model.from=base", "schedule.init_steps=5", "train.stop_after=2")
        (self.folder / "link").symlink_to("base")
        self.copy("base", "copy")
        self.copy("base", "unmarked", marker=False)
        self.weft("export", "out", "own")
        self.assertEqual(self.weights("own"), self.weights("base"))
        self.train("model.from=base", "schedule.init_steps=5")
        for target in ("base", "link"):
            self.assert_refused(target, "model.from")
        for target in ("copy", "unmarked"):
            self.assert_refused(target, "model.safetensors")
        self.assert_replaces("own")
        self.assert_replaces("base", "--force")

    def test_runs_checkpoints_and_parts_of_models(self) -> None:
        self.train("train.steps=2")  # The same bits as "first", but another run.
        self.assert_refused("base")
        for target in ("out", "first"):
            self.assert_refused(target, "run folder")
        for target in ("out/checkpoints", "first/checkpoints/step-000002"):
            self.assert_refused(target, "checkpoint")
        for name in (
            "config.json",
            "tokenizer.json",
            "pytorch_model.bin",
            "model-00001-of-00002.safetensors",
        ):
            (self.folder / f"with-{name}").mkdir()
            self.write(f"with-{name}/{name}", "{}")
            self.assert_refused(f"with-{name}", name)
        (self.folder / "notes").mkdir()
        self.write("notes/README.md", "mine")
        self.assert_replaces("notes")

    def test_a_detour_through_a_new_folder_hides_nothing(self) -> None:
        self.train("model.from=base")
        (self.folder / "deep").symlink_to("first/checkpoints")
        before = self.snapshot("base")
        for target in ("new/../base", "a/./b/../../base/", "base/new/..", "new/../deep/../../base"):
            self.assert_one_message(self.weft("export", "out", target, status=2).stderr, "model.from")
        for settings in (
            ("train.out=new/../base", "model.from=base"),
            ("train.out=base", "model.from=new/../base"),
        ):
            self.assert_one_message(self.train(*settings, status=2), "never writes to model.from")
        self.assertEqual(self.snapshot("base"), before)
        self.weft("export", "out", "new/../model")
        self.assertTrue((self.folder / "model/config.json").exists())
        self.assertFalse((self.folder / "new").exists())

    def test_a_marker_does_not_cover_weights_that_came_later(self) -> None:
        self.train()
        self.weft("export", "out", "model")
        shutil.copy(self.folder / "base/model.safetensors", self.folder / "model")
        self.assert_refused("model")


class OwnExport(TargetTest):
    def test_after_the_checkpoint_is_gone_and_both_folders_have_moved(self) -> None:
        self.train(*FORGETFUL, "train.stop_after=2")
        self.weft("export", "out", "model", "--dtype=bf16")
        (self.folder / "out/checkpoints/step-000002/pinned").unlink()
        self.train(*FORGETFUL)
        self.assertEqual(self.saved_steps(), [10])
        (self.folder / "out").rename(self.folder / "moved")
        (self.folder / "model").rename(self.folder / "renamed")
        self.assert_replaces("renamed", run="moved")

    def test_after_a_rewind_but_not_from_a_copy_that_went_its_own_way(self) -> None:
        self.train("train.stop_after=2")
        self.copy("out", "fork")
        self.train()
        self.weft("export", "out", "model")
        self.train("train.out=fork", "optimizer.lr=0.1", "train.allow_changes=true")
        self.assert_refused("model", run="fork")
        self.weft("rewind", "out", "--to=2")
        self.train("optimizer.lr=0.2", "train.allow_changes=true")
        self.assert_replaces("model")

    def test_one_that_the_release_wrote(self) -> None:
        shutil.copytree(RELEASED, self.folder, dirs_exist_ok=True)
        self.copy("model", "early")
        for run in ("runs/chat", "runs/fp16"):
            self.assert_refused("early", run=run)
        self.assert_refused("model", "model.from", run="runs/chat")
        self.assert_replaces("early", run="runs/sharded")

        (self.folder / "runs/sharded/checkpoints/step-000003/pinned").unlink()
        self.weft("train", "inputs/sharded.toml", *(f"--{setting}" for setting in FORGETFUL))
        self.assertEqual(self.saved_steps("runs/sharded"), [6])
        self.assert_replaces("model", run="runs/sharded")
