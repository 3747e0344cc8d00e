"""Stopping and resuming, changed settings, and which checkpoints stay."""

import json
import shutil

from harness import LLAMA, ROUNDING, TEXT, WeftTest


class Resume(WeftTest):
    def assert_same_run(self, run: str, reference: str) -> None:
        self.assertEqual(self.steps(run), list(range(1, 11)))
        for key in ("loss", "grad_norm", "lr", "valid_loss"):
            self.assertEqual(self.column(key, run), self.column(key, reference), key)

    def test_a_resumed_run_is_bit_identical(self) -> None:
        # GPT-2 has dropout, and batches of 7 cross the end of an epoch after the stop.
        for config, ranks in (("config.json", 0), ("gpt2.json", 0), ("gpt2.json", 2)):
            with self.subTest(config=config, ranks=ranks):
                settings = (f"model.config={config}", "train.global_batch=7", "train.eval_every=2")
                run = f"{config}-{ranks}"
                self.train(*settings, f"train.out={run}-whole", ranks=ranks)
                self.train(*settings, f"train.out={run}", "train.stop_after=4", ranks=ranks)
                self.assertEqual(self.steps(run), [1, 2, 3, 4])
                self.assertIn("resumed from", self.train(*settings, f"train.out={run}", ranks=ranks))
                self.assert_same_run(run, f"{run}-whole")

    def test_steps_after_the_last_checkpoint_appear_once(self) -> None:
        self.train("checkpoint.every=5", "train.eval_every=1")
        shutil.copytree(self.folder / "out", self.folder / "whole")
        shutil.rmtree(self.folder / "out/checkpoints/step-000010")
        with (self.folder / "out/metrics.jsonl").open("a") as metrics:
            metrics.write('{"step":11,"lo')
        self.train("train.eval_every=1")
        self.assert_same_run("out", "whole")

    def test_a_run_continues_on_other_rank_counts(self) -> None:
        self.train("model.config=gpt2.json", "train.out=whole")
        for ranks, stop in ((2, 3), (3, 6), (0, 10)):
            self.train("model.config=gpt2.json", f"train.stop_after={stop}", ranks=ranks)
        self.assert_same_within_rounding("out", "whole")

    def test_a_resume_does_not_open_the_starting_model(self) -> None:
        self.train("train.out=first")
        self.train("model.from=first", "train.out=whole")
        self.train("model.from=first", "train.stop_after=5")
        shutil.rmtree(self.folder / "first")
        self.train("model.from=first")
        self.assert_same_run("out", "whole")

    def test_a_finished_run_says_so_and_changes_nothing(self) -> None:
        self.train()
        before = self.snapshot()
        self.assertIn("already finished", self.train())
        self.assertEqual(self.snapshot(), before)


class ChangedSettings(WeftTest):
    def setUp(self) -> None:
        super().setUp()
        self.train("train.stop_after=5")

    def test_changes_to_the_result_are_refused_with_both_values(self) -> None:
        self.write("other.txt", TEXT.upper())
        self.write("other.json", json.dumps(LLAMA | {"rope_theta": 500}))
        before = self.snapshot()
        for setting, shown in {
            "optimizer.lr=0.02": "was 0.01 and is now 0.02",
            "train.steps=20": "was 10 and is now 20",
            "train.global_batch=2": "was 4 and is now 2",
            "train.seed=1": "was 0 and is now 1",
            "data.seq_len=8": "was 16 and is now 8",
            "schedule.decay=linear": 'was "cosine" and is now "linear"',
            "data.train=other.txt": "other.txt",
            "model.config=other.json": "rope_theta",
        }.items():
            with self.subTest(setting):
                errors = self.train(setting, status=2)
                self.assert_one_message(errors, setting.split("=")[0], shown, "train.allow_changes=true")
                self.assertEqual(self.snapshot(), before)

    def test_an_edited_text_is_a_change(self) -> None:
        self.write("train.txt", TEXT.upper())
        self.assert_one_message(self.train(status=2), "data.train", "other tokens")

    def test_harmless_changes_need_no_permission(self) -> None:
        self.train("train.recompute=full", "train.micro_batch=1", "checkpoint.every=2", "train.eval_every=3")
        self.train("train.out=whole")
        for got, wanted in zip(self.column("loss"), self.column("loss", "whole"), strict=True):
            self.assertAlmostEqual(got, wanted, delta=ROUNDING)

    def test_an_allowed_change_takes_effect_and_is_logged(self) -> None:
        self.train("schedule.decay=constant", "train.allow_changes=true")
        self.assertEqual(self.column("lr")[5:], [0.01] * 5)
        change = json.loads((self.folder / "out/changes.jsonl").read_text())
        self.assertEqual(
            change, {"after_step": 5, "key": "schedule.decay", "old": '"cosine"', "new": '"constant"'}
        )

    def test_the_shape_never_changes(self) -> None:
        self.write("config.json", json.dumps(LLAMA | {"num_hidden_layers": 3}))
        errors = self.train("train.allow_changes=true", status=2)
        self.assert_one_message(errors, "shape", "2 layers", "3 layers")


class Keeping(WeftTest):
    def test_the_newest_and_the_first_of_each_span_stay(self) -> None:
        self.train("checkpoint.every=1", "checkpoint.keep_every=4")
        self.assertEqual(self.saved_steps(), [1, 4, 8, 9, 10])

    def test_a_stop_after_save_stays(self) -> None:
        rules = ("checkpoint.every=2", "checkpoint.keep=1", "checkpoint.keep_every=0")
        self.train(*rules, "train.stop_after=3")
        self.train(*rules)
        self.assertEqual(self.saved_steps(), [3, 10])

    def test_saving_can_be_turned_off(self) -> None:
        self.train("checkpoint.enabled=false", "checkpoint.every=1")
        self.assertEqual(self.saved_steps(), [])
